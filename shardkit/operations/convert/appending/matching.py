"""Which offered sample each stored one is, by key. Whatever no stored sample matches is new."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.core.fields import Image
from shardkit.core.key_hashes import ABSENT, KeyHashes, KeyIndex, all_hashes, hashes_of, keys_at
from shardkit.core.origins import origin_of
from shardkit.core.source import Source, as_source
from shardkit.operations.convert.appending.sides import Held, Offer
from shardkit.storage.naming import without_suffix


@dataclass(frozen=True)
class Link:
    """The samples that one stored split and one offered split both have."""

    offer: Offer
    rows: Indices
    """Their indices in the stored split, ascending."""
    places: Indices
    """Their indices among the offer's candidates."""


class Matching:
    """The links of every stored split. A sample stays in its split, wherever it is offered now."""

    def __init__(self, held: Mapping[str, Held], offers: Mapping[str, Offer]) -> None:
        self._held, self._offers = held, offers
        self._keys_cross_splits = _are_distinct([*held.values()]) and _are_distinct(
            [*offers.values()]
        )
        self.links = {name: self._links_of(split) for name, split in held.items()}
        self.moved = sum(
            len(link.rows)
            for name, links in self.links.items()
            for link in links
            if link.offer.name != name
        )
        """How many stored samples are offered in another split."""
        if self.moved:
            _require_dealt_one_by_one(next(iter(offers.values())))

    def _offers_for(self, split: Held) -> list[Offer]:
        return [o for o in self._offers.values() if o.name == split.name or self._keys_cross_splits]

    def _links_of(self, split: Held) -> list[Link]:
        links = []
        for offer in self._offers_for(split):
            places = offer.index.find(split.keys)
            rows = np.flatnonzero(places != ABSENT)
            if len(rows):
                links.append(Link(offer, rows, places[rows]))
        return links

    def unmatched(self, offer: Offer) -> Indices:
        """The candidates of an offer that the dataset lacks."""
        is_new = np.ones(len(offer.keys), bool)
        for link in itertools.chain(*self.links.values()):
            if link.offer is offer:
                is_new[link.places] = False
        return np.flatnonzero(is_new)

    def require_same_keys_for_files(self, offer: Offer) -> None:
        """Raise if a stored image would be added again, under a key with or without its suffix.

        `a.jpg` has the key "a" until there is an `a.png`, and from then on it has "a.jpg".
        """
        if not offer.recipe.call or Image() not in offer.source.schema.values():
            return
        new, other_keys = self.unmatched(offer), {}
        for place, key in zip(new.tolist(), keys_at(offer.candidates, new), strict=True):
            file = offer.candidates.describe_sample(place)
            suffix = file.removeprefix(without_suffix(file))
            if key and suffix:
                other = key.removesuffix(suffix) if key.endswith(suffix) else key + suffix
                other_keys[other] = file
        hashes = hashes_of(other_keys)
        for split in self._held.values():
            if offer in self._offers_for(split):
                is_lost = (split.index.find(hashes) != ABSENT) & (
                    offer.index.find(hashes) == ABSENT
                )
                for key, file in itertools.compress(other_keys.items(), is_lost):
                    raise DataError(
                        f"{split.folder} has the sample {quoted(key)}, and {file} may be that one "
                        "under another key, since files keep their suffixes only while they share "
                        "a name; give the newer file another name, or convert all the inputs "
                        "with --overwrite"
                    )

    def state_of(self, split: Held, keys: KeyHashes) -> str:
        """What the ledger would say of the offered samples with these keys. Empty if unknown."""
        offers = self._offers_for(split)
        for offer in offers:
            places = offer.index.find(keys)
            if (places != ABSENT).all():
                return offer.recipe.state_at(offer.candidates, places)
        if len(offers) > 1 and self._whole:
            whole, index = self._whole
            places = index.find(keys)
            if (places != ABSENT).all():
                return offers[0].recipe.state_at(whole, places)
        return ""

    @functools.cached_property
    def _whole(self) -> tuple[Source, KeyIndex] | None:
        """The source that was divided into the offers, for shards whose samples it dealt apart."""
        first, *others = (origin_of(offer.source).whole for offer in self._offers.values())
        is_known = all(offer.recipe.call for offer in self._offers.values())
        if not (is_known and hasattr(first, "schema") and all(each is first for each in others)):
            return None
        whole = as_source(first).for_writing(None)
        return whole, KeyIndex(all_hashes(whole))


def _are_distinct(splits: Sequence[Held | Offer]) -> bool:
    """Whether a key names one sample in all the splits, and not one in each."""
    if any(split.is_numbered for split in splits):
        return False
    pairs = itertools.combinations(splits, 2)
    return all((a.index.find(b.keys) == ABSENT).all() for a, b in pairs)


def _require_dealt_one_by_one(offer: Offer) -> None:
    """Groups that were dealt anew could put new samples in one split, and their kin in another."""
    by = origin_of(offer.source).arguments.get("by", "scene")
    if by != "scene":
        raise UsageError(
            f"with the new inputs, splitting by {by!r} deals the old samples otherwise, so new "
            "ones could leak across splits; append the new inputs alone to the split that they "
            "belong to, as with -o FOLDER/train"
        )
