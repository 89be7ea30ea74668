"""Comparing a dataset with the source that it was converted from, key by key."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardkit.base.errors import DataError, cause_of
from shardkit.base.memory import is_samples_fault
from shardkit.base.randomness import Indices
from shardkit.core.fields import Field
from shardkit.core.key_hashes import all_hashes
from shardkit.core.partition import Partition
from shardkit.core.passed_images import is_image
from shardkit.core.schema import KEY, Sample
from shardkit.core.source import Omitted, Source, sample_error, stored_sample
from shardkit.datasets.dataset import Dataset
from shardkit.execution.workers import Report

Run = Callable[[Callable[[Any, Report], Any], Sequence[Any]], list[Any]]
"""Applies a function to each task, in workers, and returns the results in order."""

NO_PARTNER = -1


class Mismatch(NamedTuple):
    """A stored sample that is not what the source gives."""

    row: int
    key: str | None
    cause: str
    source_error: Exception | None = None
    """Why the source's sample could not be read, if that is the cause."""


class _ShardTask(NamedTuple):
    number: int
    rows: Indices
    partners: Indices


@dataclass(frozen=True)
class Pairing:
    """The samples of a dataset, each with the source's sample of the same key."""

    data: Dataset
    candidates: Source
    """The source's samples in the order in which they are written, with those that it omits."""
    partners: Indices
    """For each stored sample, its index among the candidates, or `NO_PARTNER`."""

    @classmethod
    def of(cls, data: Dataset, candidates: Source) -> "Pairing":
        """Read all the keys. Samples that share one are paired in their order."""
        waiting: defaultdict[int, deque[int]] = defaultdict(deque)
        for index, key in enumerate(all_hashes(data).tolist()):
            waiting[key].append(index)
        partners = np.full(len(data), NO_PARTNER)
        for candidate, key in enumerate(all_hashes(candidates).tolist()):
            if waiting.get(key):
                partners[waiting[key].popleft()] = candidate
        return cls(data, candidates, partners)

    @property
    def unpaired(self) -> Indices:
        """The candidates that the dataset lacks."""
        return np.setdiff1d(np.arange(len(self.candidates)), self.partners)

    def mismatches(
        self,
        run: Run,
        most_in_a_shard: int | None = None,
        rows: Indices | None = None,
        names: Sequence[str] | None = None,
    ) -> list[list[Mismatch]]:
        """For each shard, its samples that differ from their partners.

        With `rows` or `names`, only those samples or fields are compared.
        """
        shards = Partition(self.data.shard_counts)
        chosen = np.arange(len(self.data)) if rows is None else rows
        tasks = [
            _ShardTask(number, chosen[places], self.partners[chosen[places]])
            for number, _, places in shards.split(chosen)
        ]
        fields = list(self.data.schema if names is None else names)
        work = _Comparison(self.data, self.candidates, fields, most_in_a_shard)
        found = dict(zip((task.number for task in tasks), run(work, tasks), strict=True))
        return [found.get(number, []) for number in range(len(self.data.shards))]


def first_readable_key(candidates: Source, indices: Indices) -> str | None:
    """The key of the first of these candidates that is neither omitted nor faulty."""
    for index in indices[:, None]:
        try:
            return str(candidates.read_measured(index)[0][KEY][0])
        except Exception as error:
            if not is_samples_fault(error):
                raise
    return None


@dataclass(frozen=True)
class _Comparison:
    """What a worker does: compare some fields of one shard's samples with their partners'."""

    data: Dataset
    source: Source
    names: Sequence[str]
    most: int | None

    def __call__(self, task: _ShardTask, report: Report) -> list[Mismatch]:
        compared = map(self._compare, task.rows.tolist(), task.partners.tolist())
        found = list(itertools.islice(filter(None, compared), self.most))
        report(1, self.data.shards[task.number].entry.size)
        return found

    def _compare(self, row: int, partner: int) -> Mismatch | None:
        key = None
        try:
            ours = stored_sample(self.data, row, [KEY, *self.names])
            key = ours[KEY]
            if partner == NO_PARTNER:
                raise DataError("the source has no such sample")
            return self._compare_with_source(row, ours, partner)
        except Exception as error:
            if not is_samples_fault(error):
                raise
            return Mismatch(row, key, cause_of(error))

    def _compare_with_source(self, row: int, ours: Sample, partner: int) -> Mismatch | None:
        try:
            theirs = stored_sample(self.source, partner, [KEY, *self.names])
        except Exception as error:
            if not is_samples_fault(error):
                raise
            named = sample_error(self.source, partner, error)
            is_omitted = isinstance(error, Omitted)
            return Mismatch(row, ours[KEY], cause_of(error), error if is_omitted else named)
        for name in self.names:
            if not _are_same(self.data.schema[name], ours[name], theirs[name]):
                raise DataError(f"its {name!r} differs from {self.source.describe_sample(partner)}")
        return None


def _are_same(field: Field, ours: Any, theirs: Any) -> bool:
    """Whether two stored values are equal bit for bit, or as images, pixel for pixel."""
    if ours is None or theirs is None:
        return ours is theirs
    if isinstance(ours, str | bytes) and isinstance(theirs, str | bytes) and ours == theirs:
        return True
    if is_image(field):
        ours, theirs = field.decode(ours), field.decode(theirs)
    if isinstance(ours, str | bytes):
        return False
    return bool(ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes())
