"""An append to all the splits of a dataset together."""

import dataclasses
from collections.abc import Mapping

from shardkit.base.units import plural
from shardkit.core.attrs import FROM_TRAINING, TRAINING, Attrs
from shardkit.core.origins import origin_of
from shardkit.core.source import Source
from shardkit.core.views import Subset
from shardkit.datasets.manifest import Manifest
from shardkit.operations.convert.appending.addition import Addition
from shardkit.operations.convert.appending.changes import Arrivals, review, screened
from shardkit.operations.convert.appending.classes import (
    CATEGORY_IDS,
    CLASSES,
    extended_classes,
    shared_ignore,
)
from shardkit.operations.convert.appending.fitting import (
    Fitted,
    require_same_fields,
    require_same_meaning,
)
from shardkit.operations.convert.appending.history import with_step
from shardkit.operations.convert.appending.matching import Matching
from shardkit.operations.convert.appending.report import Appended
from shardkit.operations.convert.appending.sides import Held, Offer
from shardkit.operations.convert.appending.target import options_for
from shardkit.operations.convert.draft import Draft
from shardkit.operations.convert.ledger import write_ledger
from shardkit.operations.convert.options import Options
from shardkit.operations.convert.output import Output, extend
from shardkit.operations.convert.summary import Outcome
from shardkit.operations.convert.work import Work


class Append:
    """The plan of an append: an `Addition` for each finished split, and a `Draft` for a new one.

    Making one writes nothing to disk. It raises if the sources do not fit the dataset.
    """

    def __init__(
        self,
        sources: Mapping[str, Source],
        outputs: Mapping[str, Output],
        finished: Mapping[str, Manifest],
        options: Options,
        may_replace: bool,
    ) -> None:
        for name, manifest in finished.items():
            options = options_for(manifest, options, outputs[name].folder)
        self._outputs, self._options = outputs, options
        held = {name: Held(name, outputs[name].folder, m, options) for name, m in finished.items()}
        self._model = held.get("train") or next(iter(held.values()))
        for name, source in sources.items():
            _require_fit(source, held.get(name), self._model)
        self._classes = _joint_classes(finished, sources)

        offers = {name: Offer(name, source, options) for name, source in sources.items()}
        for offer in offers.values():
            offer.require_unique_keys()
        self._matching = Matching(held, offers)
        for offer in offers.values():
            self._matching.require_same_keys_for_files(offer)
        self._additions = self._plan_additions(held, offers, may_replace)
        self._drafts = {
            name: self._plan_new_split(offer)
            for name, offer in offers.items()
            if name not in held and len(self._matching.unmatched(offer))
        }

    @property
    def works(self) -> dict[str, Work]:
        """What there is to write, by split."""
        return {**self._additions, **self._drafts}

    def _plan_additions(
        self, held: Mapping[str, Held], offers: Mapping[str, Offer], may_replace: bool
    ) -> dict[str, Addition]:
        matching, options = self._matching, self._options
        classes = {name: self._classes_of(split.manifest.attrs) for name, split in held.items()}
        reviews = {
            name: review(
                split, matching, split.manifest.attrs | classes[name], options, may_replace
            )
            for name, split in held.items()
        }
        trusted = [entry for each in reviews.values() for entry in each.trusted]
        has_omitted = any(split.manifest.omitted for split in held.values())
        additions = {}
        for name, split in held.items():
            offer = offers.get(name)
            arrivals = Arrivals(matching.unmatched(offer)) if offer else Arrivals.none()
            if offer and has_omitted:
                arrivals = screened(offer, arrivals.places, trusted, options)
            additions[name] = Addition(
                split, offer, matching.links[name], reviews[name], arrivals, classes[name], options
            )
        return additions

    def _classes_of(self, attrs: Mapping[str, object]) -> Attrs:
        return self._classes if CLASSES in attrs else {}

    def _plan_new_split(self, offer: Offer) -> Draft:
        source, new = offer.source, self._matching.unmatched(offer)
        attrs = {**source.attrs, **self._classes_of(source.attrs)}
        stored = self._model.manifest.attrs
        attrs |= {name: stored[name] for name in FROM_TRAINING if name in stored}
        if len(new) < len(offer.keys):
            source = Subset(offer.candidates, new)
        fitted = Fitted(source, source.schema, attrs)
        fitted.origin = origin_of(offer.source)
        return Draft(fitted, self._options, offer.name)

    def carry_out(self) -> dict[str, Outcome]:
        """Write the new shards, and publish all the splits' manifests if anything has changed."""
        grown = {name: each.write(self._outputs[name]) for name, each in self._additions.items()}
        new = {name: each.write(self._outputs[name]) for name, each in self._drafts.items()}
        outcomes: dict[str, Outcome] = {**grown, **new}
        if self._matching.moved:
            first = next(iter(grown.values()))
            moved = plural(self._matching.moved, "sample")
            first.notes = [*first.notes, f"Left {moved} in another split than the input now gives"]
        if new or any(each.changes_anything for each in grown.values()):
            self._publish(grown, new)
        else:
            extend(self._outputs, {})
        for name, outcome in outcomes.items():
            write_ledger(self._outputs[name].folder, outcome.entries)
        return outcomes

    def _publish(self, grown: Mapping[str, Appended], new: Mapping[str, Outcome]) -> None:
        outcomes = {**grown, **new}
        splits = sorted(filter(None, outcomes))
        splits = splits or self._model.manifest.splits  # A split that was copied out on its own.
        shared: Attrs = {}
        if "train" in new and TRAINING not in self._model.manifest.attrs:
            shared = self._drafts["train"].shared_attrs(new["train"].manifest)
        for name, outcome in outcomes.items():
            manifest = outcome.manifest
            if name in grown:
                source = self._additions[name].history()
            else:
                source = with_step(None, {name: manifest.source}, name)
            attrs = manifest.attrs | shared
            outcome.manifest = dataclasses.replace(
                manifest, attrs=attrs, splits=splits, source=source
            )
        # Splits with new samples last, so that a run after a kill still finds something to do.
        order = sorted(outcomes, key=lambda name: name in grown and grown[name].changes_samples)
        extend(self._outputs, {name: outcomes[name].manifest for name in order})


def _require_fit(source: Source, split: Held | None, model: Held) -> None:
    """A new split may have other fields, as a test split has no labels."""
    if split:
        require_same_fields(source.schema, split.manifest.schema, split.folder)
    require_same_meaning(source, (split or model).data, (split or model).folder)


def _joint_classes(finished: Mapping[str, Manifest], sources: Mapping[str, Source]) -> Attrs:
    """The attrs that name the classes of all the splits from now on."""
    named = [manifest.attrs for manifest in finished.values() if CLASSES in manifest.attrs]
    if not named:
        return {}
    longest = max(named, key=lambda attrs: len(attrs[CLASSES]))  # A kill may have left them apart.
    classes = {name: longest[name] for name in (CLASSES, CATEGORY_IDS) if name in longest}
    ignore: Attrs = {}
    for source in sources.values():
        classes = extended_classes(classes, source.attrs)
        ignore |= shared_ignore(longest, source.attrs)
    return classes | ignore
