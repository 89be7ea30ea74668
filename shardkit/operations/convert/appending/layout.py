"""Where an append's samples go: after the stored ones, or for time steps, in order of time."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.core.attrs import STEP
from shardkit.core.fields import Scalar
from shardkit.core.source import Source, stored_sample
from shardkit.datasets.manifest import Manifest
from shardkit.operations.convert.appending.sides import Held
from shardkit.series.selection import MEMBER, TIME

_Moment = tuple[int, ...]
"""A sample's time, and its ensemble member if it has one."""


@dataclass(frozen=True)
class Stretch:
    """Consecutive samples of the grown dataset, as indices into the pool of stored and offered."""

    shard: int | None
    """The stored shard that holds or held them, if they are not all new."""
    samples: Indices | None = None
    """None if the shard stays as it is."""


def is_in_time_order(manifest: Manifest) -> bool:
    """Whether a dataset is a series of time steps, which its readers expect in order."""
    has_times = STEP in manifest.attrs and manifest.schema.get(TIME) == Scalar("int64")
    return has_times and not manifest.options.get("shuffle")


def lay_out(
    split: Held, pool: Source, new: Indices, replaced: Sequence[int], read_from: Indices
) -> list[Stretch]:
    """The grown dataset, in order.

    Args:
        split: The dataset as it stands.
        pool: Its samples, and after them the offered ones.
        new: The samples of the pool to add.
        replaced: The stored samples that get other content.
        read_from: For each stored sample, where in the pool a new shard takes it from.
    """
    count = len(split.manifest.shards)
    moment_of = _moment_reader(pool)
    inside: Mapping[int, list[int]] = {}
    before: Mapping[int, list[int]] = {count: new.tolist()}
    if is_in_time_order(split.manifest):
        inside, before = _placed_by_time(split, sorted(new.tolist(), key=moment_of), moment_of)
    affected = {split.shards.locate(row)[0] for row in replaced}

    stretches = []
    for number in range(count + 1):
        if before.get(number):
            stretches.append(Stretch(None, np.array(before[number])))
        if number in inside:
            samples = [*read_from[split.rows_of(number)].tolist(), *inside[number]]
            stretches.append(Stretch(number, np.array(sorted(samples, key=moment_of))))
        elif number in affected:
            stretches.append(Stretch(number, read_from[split.rows_of(number)]))
        elif number < count:
            stretches.append(Stretch(number))
    return stretches


def _moment_reader(pool: Source) -> Callable[[int], _Moment]:
    names = [name for name in (TIME, MEMBER) if name in pool.schema]

    @functools.cache
    def moment_of(index: int) -> _Moment:
        return tuple(map(int, stored_sample(pool, index, names).values()))

    return moment_of


def _placed_by_time(
    split: Held, new: Sequence[int], moment_of: Callable[[int], _Moment]
) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    """By shard, the new samples that fall within its times, and those that come just before it.

    It is a search, so that few stored times are read.
    """
    starts = split.shards.starts.tolist()
    lasts = [start - 1 for start in starts[1:]]
    inside, before = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for index in new:
        number = bisect.bisect_left(lasts, moment_of(index), key=moment_of)
        is_inside = number < len(lasts) and moment_of(starts[number]) < moment_of(index)
        (inside if is_inside else before)[number].append(index)
    return dict(inside), dict(before)
