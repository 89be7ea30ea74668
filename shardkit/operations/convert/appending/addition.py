"""An append to one finished split: its plan, its writing, and its new manifest."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.base.version import __version__
from shardkit.core.attrs import FROM_TRAINING, MEANINGS, PROVISIONAL, STEP, Attrs, are_alike
from shardkit.core.joins import Concatenation
from shardkit.core.key_hashes import hashes_of
from shardkit.core.origins import origin_of
from shardkit.core.partition import Partition
from shardkit.core.source import InputState, Source, digest
from shardkit.core.views import Subset
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import Manifest, Shard, to_plain_json
from shardkit.datasets.shards import Folder
from shardkit.operations.convert.appending.changes import Arrivals, Review
from shardkit.operations.convert.appending.fitting import Fitted
from shardkit.operations.convert.appending.history import Step, as_history, steps_of, with_step
from shardkit.operations.convert.appending.layout import Stretch, lay_out
from shardkit.operations.convert.appending.matching import Link
from shardkit.operations.convert.appending.report import Appended
from shardkit.operations.convert.appending.sides import Held, Offer
from shardkit.operations.convert.appending.statistics import Growth
from shardkit.operations.convert.job import Job, ShardPlan, ShardResult
from shardkit.operations.convert.ledger import Entry
from shardkit.operations.convert.options import Options
from shardkit.operations.convert.output import Output
from shardkit.operations.convert.plan import estimate_sample_size, plan_tasks
from shardkit.operations.convert.work import Work
from shardkit.storage.checksums import checksum

_SHARD_NUMBER = re.compile(r"shard-(\d+)")


class _Pool(Concatenation):
    """A split's stored samples, and after them the offered ones, in the dataset's form."""

    @override
    def input_state(self, indices: Indices) -> InputState:
        """Samples of one offer have the state that it gives them, which the ledger compares."""
        (part, _, _), *others = self._partition.split(indices)
        if others:
            return super().input_state(indices)
        return self.parts[part].input_state(indices - self._partition.starts[part])


class Addition(Work):
    """The plan for adding to one split. Stored shards stay, unless a sample in them must change.

    Args:
        held: The split as it stands.
        offer: What is offered for it, if anything is.
        links: Its samples that are offered, for it or for another split.
        review: How those compare.
        arrivals: The offer's samples that the dataset lacks.
        classes: The attrs that name the classes from now on.
        options: How to write.
    """

    def __init__(
        self,
        held: Held,
        offer: Offer | None,
        links: Sequence[Link],
        review: Review,
        arrivals: Arrivals,
        classes: Attrs,
        options: Options,
    ) -> None:
        self.held, self._offer, self._links = held, offer, links
        self._review, self._arrivals = review, arrivals
        self.source = offer.source if offer else held.data
        self.options, self.split = options, held.name
        self.blank = dataclasses.replace(held.manifest, attrs=held.manifest.attrs | classes)
        self._offers = list(
            dict.fromkeys([*filter(None, [offer]), *(each.offer for each in links)])
        )
        self._pool = self._pooled()
        new = arrivals.places + len(held.keys)
        self._stretches = lay_out(held, self._pool, new, review.replaced, self._read_from)
        self.job = self._job()
        self.sample_size = estimate_sample_size(self.job) if len(self.job.source) else 0.0
        self._plans = self._plan_stretches()
        self.tasks = list(itertools.chain(*self._plans))

    def _pooled(self) -> _Pool:
        sources = [self.held.checked, *(offer.candidates for offer in self._offers)]
        parts = [Fitted(each, self.blank.schema, self.blank.attrs) for each in sources]
        for part in parts:
            part.static = {}  # They were compared before, and the dataset keeps its own.
        return _Pool(parts)

    @cached_property
    def _partners(self) -> Indices:
        """For each stored sample, the pool's index of the one offered for its key, or its own."""
        counts = [len(self.held.keys), *(len(offer.keys) for offer in self._offers)]
        starts = dict(zip(self._offers, Partition(counts).starts[1:], strict=False))
        partners = np.arange(len(self.held.keys))
        for link in self._links:
            partners[link.rows] = starts[link.offer] + link.places
        return partners

    @cached_property
    def _is_as_offered(self) -> Indices:
        """For each stored sample, whether it will be what the source gives."""
        is_as_offered = self._review.is_same.copy()
        is_as_offered[self._review.replaced] = True
        return is_as_offered

    @property
    def _read_from(self) -> Indices:
        """The offered sample wherever that is the one to keep, as a source may know more of it."""
        return np.where(self._is_as_offered, self._partners, np.arange(len(self._partners)))

    @property
    def _is_covered(self) -> bool:
        """Whether the source gives every sample, so that it alone describes the dataset."""
        return bool(self._is_as_offered.all())

    def _job(self) -> Job:
        to_write = [each.samples for each in self._stretches if each.samples is not None]
        origins = [origin_of(offer.source) for offer in self._offers]
        made_by = to_plain_json([origin.to_json(hashed=True) for origin in origins])
        is_shuffled = self.blank.options.get("shuffle")
        extra = self.source.extra_statistics() or self.held.data.extra_statistics()
        return Job(
            source=Subset(self._pool, np.concatenate([np.empty(0, np.int64), *to_write])),
            format=self.options.format,
            compressed=self.blank.compressed,
            on_error=self.options.on_error,
            of_neighbours=None if is_shuffled else extra,
            identity=digest(__version__, checksum(self.blank.to_bytes()), made_by),
            has_own_code=any(origin.has_own_code for origin in origins),
            stored_names=self.blank.names,
            is_resumable=not self.options.fresh,
        )

    def _plan_stretches(self) -> list[list[list[ShardPlan]]]:
        """The tasks of each stretch. Shards get numbers that none has had before."""
        named = (_SHARD_NUMBER.match(shard.name) for shard in self.blank.shards)
        numbers = itertools.count(1 + max((int(name[1]) for name in named if name), default=-1))
        plans, start = [], 0
        for stretch in self._stretches:
            tasks = [
                [ShardPlan(next(numbers), start + a, start + b, size) for _, a, b, size in task]
                for task in self._tasks_of(stretch)
            ]
            plans.append(tasks)
            start = tasks[-1][-1].stop if tasks else start
        return plans

    def _tasks_of(self, stretch: Stretch) -> list[list[ShardPlan]]:
        if stretch.samples is None:
            return []
        limits = self.options.shard_size, self.options.shard_samples
        count = len(stretch.samples)
        if stretch.shard is not None and count == self.blank.shards[stretch.shard].samples:
            limits = None, count
        return plan_tasks(Subset(self._pool, stretch.samples), self.sample_size, *limits)

    @override
    def write(self, output: Output) -> Appended:
        self.require_no_faults()
        results = self.write_shards(output, self.tasks) if self.tasks else []
        self._require_nothing_lost(results)
        written = [result for result in results if result.shard]
        shards = list(self._shards_in_order(results))
        manifest = dataclasses.replace(self.blank, shards=shards, attrs=self._attrs(results))
        remarks = list(self.notes)
        if written:
            stats, dropped = self._growth(output, manifest, written).statistics()
            manifest = dataclasses.replace(self._with_findings(manifest, results), stats=stats)
            remarks += dropped
        kept = self.outcome(manifest, results)
        return Appended(
            manifest=manifest,
            states=[],
            kept=kept.kept,
            is_in_doubt=kept.is_in_doubt,
            entries=self._entries(results),
            before=self.held.manifest,
            results=results,
            replaced=len(self._review.replaced),
            unchanged=int(self._review.is_same.sum()),
            notes=remarks,
            skipped=[*self.source.faults, *self._review.skipped],
        )

    @property
    @override
    def notes(self) -> list[str]:
        notes = self._source_notes() if self._offer else []
        outdated, replaced = self._review.outdated, len(self._review.replaced)
        if outdated:
            notes.append(f"Kept {plural(outdated, 'final sample')} in place of provisional ones")
        rewritten = [s for s in self._stretches if s.shard is not None and s.samples is not None]
        if rewritten:
            why = (
                f"{plural(replaced, 'sample')} replaced" if replaced else "new times between others"
            )
            notes.append(f"{plural(len(rewritten), 'stored shard')} to write again, with {why}")
        return notes

    def _source_notes(self) -> list[str]:
        return list(Fitted(self.source, self.blank.schema, self.blank.attrs).notes)

    def _shards_in_order(self, results: Sequence[ShardResult]) -> Iterator[Shard]:
        remaining = iter(results)
        for stretch, tasks in zip(self._stretches, self._plans, strict=True):
            if stretch.samples is None and stretch.shard is not None:
                yield self.blank.shards[stretch.shard]
            own = itertools.islice(remaining, sum(map(len, tasks)))
            yield from (result.shard for result in own if result.shard)

    def _left_out(self, results: Sequence[ShardResult]) -> Indices:
        """The samples of the pool that were to be written, and were skipped or omitted."""
        plans = itertools.chain(*self.tasks)
        rows = [p.start + row for p, r in zip(plans, results, strict=True) for row in r.left_out]
        assert isinstance(self.job.source, Subset)
        return self.job.source.in_parent(np.array(rows, np.int64))

    def _require_nothing_lost(self, results: Sequence[ShardResult]) -> None:
        lost = np.intersect1d(self._left_out(results), self._read_from)
        if len(lost):
            raise DataError(
                f"{self._pool.describe_sample(int(lost[0]))} cannot be read, and its shard must be "
                "written again; nothing was appended. Mend it, or run `shardkit verify`"
            )

    def _attrs(self, results: Sequence[ShardResult]) -> Attrs:
        """The dataset's attrs, without those that the new samples make untrue."""
        attrs = dict(self.blank.attrs)
        theirs = self._offer.source.attrs if self._offer and self.tasks else {}
        own_rules = {*FROM_TRAINING, PROVISIONAL, STEP, "category_ids"}
        own_rules |= {name for name, meaning in MEANINGS.items() if meaning.must_agree}
        for name in theirs.keys() & attrs.keys() - own_rules:
            if self._is_covered:
                attrs[name] = theirs[name]
            elif not are_alike(name, attrs[name], theirs[name]):
                del attrs[name]
        if STEP in attrs and not attrs[STEP]:  # A single time has no step.
            attrs[STEP] = theirs.get(STEP)
        attrs[PROVISIONAL] = self._provisional_keys(results)
        if not attrs[PROVISIONAL]:
            del attrs[PROVISIONAL]
        return attrs

    def _provisional_keys(self, results: Sequence[ShardResult]) -> list[str]:
        is_provisional = np.concatenate([s.is_provisional for s in (self.held, *self._offers)])
        keys = np.concatenate([side.keys for side in (self.held, *self._offers)])
        stored = np.flatnonzero(self.held.is_provisional | ~self._review.is_same)
        added = np.setdiff1d(self._arrivals.places + len(self.held.keys), self._left_out(results))
        present = np.concatenate([self._read_from[stored], added])
        attrs = [self.blank.attrs, *(offer.source.attrs for offer in self._offers)]
        listed = sorted({key for each in attrs for key in each.get(PROVISIONAL, ())})
        is_still = np.isin(hashes_of(listed), keys[present[is_provisional[present]]])
        return list(itertools.compress(listed, is_still))

    def _growth(self, output: Output, manifest: Manifest, written: list[ShardResult]) -> Growth:
        stored = {shard.entry.name: shard for shard in self.held.data.shards}
        names = [shard.name for shard in manifest.shards if shard.name not in stored]
        stored |= {s.entry.name: s for s in Folder.of(output.target, manifest, names).shards}
        folder = Folder(output.folder, manifest, [stored[shard.name] for shard in manifest.shards])
        knows_more = self._is_covered and self.source.measures_itself
        as_offered: Source | None = Subset(self._pool, self._partners) if knows_more else None
        extra = self.job.of_neighbours
        return Growth(self.held.data, Dataset([folder]), written, extra, self.options, as_offered)

    def _with_findings(self, manifest: Manifest, results: Sequence[ShardResult]) -> Manifest:
        """The manifest with what is known of the inputs. Earlier findings stay unless covered."""
        earlier = dataclasses.replace(manifest, notes=[], omitted={}, skipped=[])
        earlier = earlier if self._is_covered else manifest
        omitted = Counter(earlier.omitted) + self._arrivals.omitted
        omitted = sum((result.omitted for result in results), omitted)
        skipped = [*self.source.faults, *(message for each in results for message in each.skipped)]
        return dataclasses.replace(
            manifest,
            notes=list(dict.fromkeys([*earlier.notes, *self._source_notes()])),
            omitted=dict(sorted(omitted.items())),
            skipped=list(dict.fromkeys([*earlier.skipped, *skipped])),
        )

    def _entries(self, results: Sequence[ShardResult]) -> list[Entry]:
        new = [Entry.of(each, self._offers[0].recipe) for each in results]
        return [*self._review.entries, *self._arrivals.entries, *new]

    def history(self) -> Step:
        """The manifest's `source` from now on."""
        calls = {offer.name: origin_of(offer.source).to_json() for offer in self._offers}
        if not calls:
            # With other splits' new classes, it is no longer just what its source gives.
            is_as_before = self.blank.attrs == self.held.manifest.attrs
            return self.blank.source if is_as_before else as_history(steps_of(self.blank.source))
        return with_step(None if self._is_covered else self.blank.source, calls, self.split)
