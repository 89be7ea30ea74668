"""Comparing a dataset with the source that it was converted from, key by key."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardkit.base.errors import DataError, cause_of
from shardkit.base.memory import is_samples_fault
from shardkit.base.randomness import Indices
from shardkit.core.fields import Field
from shardkit.core.partition import Partition
from shardkit.core.passed_images import is_image
from shardkit.core.schema import KEY
from shardkit.core.source import Source, stored_sample
from shardkit.datasets.dataset import Dataset
from shardkit.execution.workers import Report

Run = Callable[[Callable[[Any, Report], Any], Sequence[Any]], list[Any]]
"""Applies a function to each task, in workers, and returns the results in order."""

NO_PARTNER = -1

_KEYS_AT_ONCE = 4096


class Mismatch(NamedTuple):
    """A stored sample that is not what the source gives."""

    key: str | None
    cause: str


class _ShardTask(NamedTuple):
    number: int
    start: int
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
        waiting: defaultdict[str | None, deque[int]] = defaultdict(deque)
        for index, key in enumerate(_keys(data)):
            waiting[key].append(index)
        partners = np.full(len(data), NO_PARTNER)
        for candidate, key in enumerate(_keys(candidates)):
            if waiting.get(key):
                partners[waiting[key].popleft()] = candidate
        return cls(data, candidates, partners)

    @property
    def unpaired(self) -> Indices:
        """The candidates that the dataset lacks."""
        return np.setdiff1d(np.arange(len(self.candidates)), self.partners)

    def first_readable_key(self, indices: Indices) -> str | None:
        """The key of the first of these candidates that is neither omitted nor faulty."""
        for index in indices[:, None]:
            try:
                return str(self.candidates.read_measured(index)[0][KEY][0])
            except Exception as error:
                if not is_samples_fault(error):
                    raise
                continue
        return None

    def mismatches(self, run: Run, most_in_a_shard: int | None = None) -> list[list[Mismatch]]:
        """For each shard, its samples that differ from their partners."""
        bounds = itertools.pairwise(Partition(self.data.shard_counts).starts.tolist())
        tasks = [
            _ShardTask(number, start, self.partners[start:stop])
            for number, (start, stop) in enumerate(bounds)
        ]
        work = functools.partial(_compare_shard, self.data, self.candidates, most_in_a_shard)
        return run(work, tasks)


def _keys(source: Source) -> Iterator[str | None]:
    """Each sample's key, or None where it cannot be read."""
    for start in range(0, len(source), _KEYS_AT_ONCE):
        yield from _keys_at(source, np.arange(start, min(start + _KEYS_AT_ONCE, len(source))))


def _keys_at(source: Source, indices: Indices) -> list[str | None]:
    try:
        return list(source.read_columns(indices, [KEY])[KEY])
    except Exception as error:
        if not is_samples_fault(error):
            raise
        if len(indices) == 1:
            return [None]
        return [key for one in indices[:, None] for key in _keys_at(source, one)]


def _compare_shard(
    data: Dataset, source: Source, most: int | None, task: _ShardTask, report: Report
) -> list[Mismatch]:
    pairs = enumerate(task.partners.tolist(), task.start)
    compared = (_compare_sample(data, index, source, partner) for index, partner in pairs)
    found = list(itertools.islice(filter(None, compared), most))
    report(1, data.shards[task.number].entry.size)
    return found


def _compare_sample(data: Dataset, index: int, source: Source, partner: int) -> Mismatch | None:
    key = None
    try:
        ours = stored_sample(data, index)
        key = ours[KEY]
        if partner == NO_PARTNER:
            raise DataError("the source has no such sample")
        theirs = stored_sample(source, partner)
        for name, field in data.schema.items():
            if not _are_same(field, ours[name], theirs[name]):
                raise DataError(f"its {name!r} differs from {source.describe_sample(partner)}")
    except Exception as error:
        if not is_samples_fault(error):
            raise
        return Mismatch(key, cause_of(error))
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
