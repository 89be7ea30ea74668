"""Which offered sample each stored one is, by key. Whatever no stored sample matches is new."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.key_hashes import ABSENT, KeyHashes, KeyIndex, all_hashes
from shardkit.core.origins import origin_of
from shardkit.core.source import Source, as_source
from shardkit.operations.convert.appending.sides import Held, Offer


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
        self._offers = offers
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
