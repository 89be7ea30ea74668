"""The statistics of a grown dataset, from those that it had and the shards that came and went."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.fields import Array
from shardkit.core.partition import Partition
from shardkit.core.source import Source
from shardkit.core.stats import DIFFERENCE_MOMENTS, FieldStats, Stats, merge_all
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest_stats import STATISTICS
from shardkit.execution.workers import Report
from shardkit.operations.convert.draft import measure_seam
from shardkit.operations.convert.job import ShardResult
from shardkit.operations.convert.options import Options

_COUNTS = ("count", "diff_count", "nan_count", "all_nan_samples", "images", "jpegs")
_EXTREMES = ("min", "max", "min_size", "max_size")
_OF_THE_CONVERSION = ("reencoded", "new_jpegs")
"""What was done to the inputs. No stored sample shows it, so it cannot be measured again."""
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Growth:
    """A dataset before and after an append."""

    old: Dataset
    new: Dataset
    written: Sequence[ShardResult]
    """The results of the new shards."""
    extra: ExtraStatistics | None
    options: Options
    as_offered: Source | None
    """The old dataset's samples as the source gives them, if it gives all and measures itself."""

    def statistics(self) -> tuple[Stats, list[str]]:
        """The new dataset's statistics, and notes on those that can no longer be known."""
        before = dict(self.old.stats)
        gone = _lacking(self.old, self.new)
        lost = self._measure(self.old, self.old, gone)
        own = self._of_samples(before, lost) if self._are_plain(before) or not gone else None
        if own is None:
            own, between = self._measured_again()
        else:
            between = self._of_neighbours(before, lost)
        stats = {name: own.get(name, {}) | between.get(name, {}) for name in own | between}
        return stats, _notes_on_dropped(before, stats)

    def _of_samples(self, before: Stats, lost: Sequence[tuple[Stats, Stats]]) -> Stats | None:
        """None if an extreme may have gone with the lost shards."""
        gained = merge_all([result.stats for result in self.written])
        with_gained = merge_all([before, gained])
        if not lost:
            return with_gained
        removed = merge_all([own for own, _ in lost])
        if any(
            _held_extreme(before[n], removed[n], gained[n]) for n in with_gained.keys() & removed
        ):
            return None
        return _without(with_gained, removed)

    def _of_neighbours(self, before: Stats, lost: Sequence[tuple[Stats, Stats]]) -> Stats:
        if not self.extra:
            return {}
        old_seams, new_seams = self._seams(self.old), self._seams(self.new)
        vanished = [bounds for seam, bounds in old_seams.items() if seam not in new_seams]
        arisen = [bounds for seam, bounds in new_seams.items() if seam not in old_seams]
        gained = [*(each.differences for each in self.written), *self._across(self.new, arisen)]
        removed = [*(between for _, between in lost), *self._across(self.old, vanished)]
        earlier = {name: found for name, each in before.items() if (found := _between(each))}
        total = self._merged([earlier, *gained])
        return _without(total, self._merged(removed)) if any(removed) else total

    def _measured_again(self) -> tuple[Stats, Stats]:
        """The statistics of samples and of neighbours, from all the shards that stay."""
        came = _lacking(self.new, self.old)
        staying = sorted(set(range(len(self.old.shards))) - set(_lacking(self.old, self.new)))
        assert len(staying) + len(came) == len(self.new.shards)
        measured = self._measure(self.as_offered or self.old, self.old, staying)
        own = merge_all([*(own for own, _ in measured), *(each.stats for each in self.written)])
        if not (self.as_offered or self._are_plain(self.old.stats)):
            own = {
                n: each for n, each in own.items() if self._is_plain(n, self.old.stats.get(n, {}))
            }
        within = [*(each for _, each in measured), *(each.differences for each in self.written)]
        seams = list(self._seams(self.new).values())
        return own, self._merged([*within, *self._across(self.new, seams)])

    def _are_plain(self, stats: Mapping[str, FieldStats]) -> bool:
        return all(self._is_plain(name, figures) for name, figures in stats.items())

    def _is_plain(self, name: str, figures: FieldStats) -> bool:
        """Whether the stored values alone give these figures. With nodata left out, they do not."""
        field = self.old.schema[name]
        if not (isinstance(field, Array) and "count" in figures):
            return "histogram" not in figures
        if not field.dense:
            return False
        counted = sum(figures["count"]) + sum(figures.get("nan_count", ()))
        return counted == len(self.old) * math.prod(field.dense[0])

    def _measure(
        self, source: Source, layout: Dataset, shards: Sequence[int]
    ) -> list[tuple[Stats, Stats]]:
        starts = Partition(layout.shard_counts).starts
        tasks = [np.arange(starts[number], starts[number + 1]) for number in shards]
        batch_size = math.ceil(_BATCH_BYTES * len(layout) / layout.size)
        work = functools.partial(_measure_shard, source, self.extra, batch_size)
        return self.options.run("Measuring", sum(map(len, tasks)), work, tasks)

    def _seams(self, data: Dataset) -> dict[tuple[str, ...], tuple[int, int]]:
        """Each shard's bounds, by the names of the shards that a look across its seam involves."""
        if not self.extra:
            return {}
        shards, reach = Partition(data.shard_counts), self.extra.reach(data)
        names, starts = [shard.entry.name for shard in data.shards], shards.starts.tolist()
        seams = {}
        for number in range(1, len(names)):
            earliest, _ = shards.locate(max(starts[number] - reach, 0))
            seams[tuple(names[earliest : number + 1])] = starts[number], starts[number + 1]
        return seams

    def _across(self, data: Dataset, seams: Sequence[tuple[int, int]]) -> list[Stats]:
        if not self.extra:
            return []
        return self.options.run("", 0, functools.partial(measure_seam, self.extra, data), seams)

    def _merged(self, parts: Sequence[Stats]) -> Stats:
        measured = [part for part in parts if part]
        return self.extra.merge(measured) if self.extra and measured else {}


def _lacking(data: Dataset, other: Dataset) -> list[int]:
    """The numbers of a dataset's shards that another does not have."""
    names = {shard.entry.name for shard in other.shards}
    return [number for number, shard in enumerate(data.shards) if shard.entry.name not in names]


def _measure_shard(
    source: Source, extra: ExtraStatistics | None, batch_size: int, rows: Indices, report: Report
) -> tuple[Stats, Stats]:
    """The statistics of a shard's samples, and of neighbours among them."""
    measurer = extra.measurer(source) if extra else None
    own, between = [], []
    for first in range(0, len(rows), batch_size):
        batch = rows[first : first + batch_size]
        columns, stats = source.read_measured(batch)
        own.append(stats)
        between += measurer(columns) if measurer else []
        report(len(batch), 0)
    return merge_all(own), extra.merge(between) if extra and between else {}


def _between(figures: Mapping[str, Any]) -> FieldStats:
    """The figures that are of neighbouring samples: the differences, and a source's own."""
    of_samples = STATISTICS - set(DIFFERENCE_MOMENTS)
    return cast(FieldStats, {key: each for key, each in figures.items() if key not in of_samples})


def _held_extreme(
    whole: Mapping[str, Any], lost: Mapping[str, Any], gained: Mapping[str, Any]
) -> bool:
    """Whether the lost samples had a least or greatest value that the gained ones do not reach."""
    for key in whole.keys() & lost.keys() & gained.keys() & set(_EXTREMES):
        extreme = np.array(whole[key], float)
        further = np.fmin if key.startswith("min") else np.fmax
        is_reached = further(extreme, gained[key]) == np.array(gained[key], float)
        if ((extreme == lost[key]) & ~is_reached).any():
            return True
    return False


def _without(whole: Stats, part: Stats) -> Stats:
    """The statistics of a whole less a part of it, which is merged in with negative counts.

    The extremes stay the whole's, and figures that cannot be taken apart are left out.
    """
    negative = {}
    for name, figures in cast(Mapping[str, Mapping[str, Any]], part).items():
        counts = {key: np.negative(figures[key]).tolist() for key in _COUNTS if key in figures}
        kept = ("mean", "std", "diff_mean", "diff_std", *_EXTREMES)
        negative[name] = cast(FieldStats, {k: figures[k] for k in kept if k in figures} | counts)
    return merge_all([whole, negative])


def _notes_on_dropped(before: Stats, after: Stats) -> list[str]:
    notes = []
    for name, figures in before.items():
        dropped = sorted(figures.keys() - after.get(name, {}).keys() - set(_OF_THE_CONVERSION))
        if dropped:
            notes.append(
                f"Dropped the statistics {', '.join(dropped)} of {name!r}, which could not be "
                "brought up to date; to have them again, convert all the inputs with --overwrite"
            )
    return notes
