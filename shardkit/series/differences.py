"""The statistics that time steps add to a conversion.

Forecast models scale their targets by the change over one step, and normalise every split by the
training split's mean and std.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.core.attrs import (
    FROM_TRAINING,
    MAPPED_SINCE_STORED,
    STEP,
    TRAINING,
    TRAINING_DIFFERENCES,
)
from shardkit.core.extra_statistics import ExtraStatistics, Measurer
from shardkit.core.fields import Array
from shardkit.core.schema import Columns
from shardkit.core.source import Source
from shardkit.core.stats import Stats, channel_moments
from shardkit.series.normalization import Normalization
from shardkit.series.selection import DATA, MEMBER, TIME

MEMBERS = "members"
"""In `attrs`: the numbers of an ensemble's members."""

_Frame = NDArray[Any]


class StepStatistics(ExtraStatistics):
    """The `ExtraStatistics` of frames with named channels that are a usual time apart."""

    shared_names = FROM_TRAINING

    @override
    def suits(self, source: Source) -> bool:
        field = source.schema.get(DATA)
        has_frames = isinstance(field, Array) and field.channels and field.dense
        return bool(has_frames and TIME in source.schema and source.attrs.get(STEP))

    @override
    def measurer(self, source: Source) -> Measurer:
        return _Differences(source).add

    @override
    def reach(self, written: Source) -> int:
        return len(written.attrs.get(MEMBERS, [0]))

    @override
    def across_seam(self, written: Source, start: int, stop: int) -> list[Stats]:
        member_count = self.reach(written)
        before = np.arange(max(start - member_count, 0), start)
        after = np.arange(start, min(start + member_count, stop))
        differences = _Differences(written)
        differences.add(written.read_columns(before))
        return differences.add(written.read_columns(after), remember=False)

    @override
    def shared_attrs(self, train: Source, stats: Stats) -> dict[str, Any]:
        if train.attrs.get(MAPPED_SINCE_STORED):  # Their physical values cannot be known.
            return {}
        figures = Normalization.from_stats(train, stats)
        attrs = {TRAINING: figures.to_json()}
        if figures.diff_std:
            attrs[TRAINING_DIFFERENCES] = dict(figures.diff_std)
        return attrs


class _Differences:
    """A measurer of each frame against its member's frame one step earlier."""

    def __init__(self, source: Source) -> None:
        self._step = source.attrs[STEP]
        self._latest: dict[int, tuple[int, _Frame]] = {}
        self._scratch = np.empty(0)

    def add(self, columns: Columns, remember: bool = True) -> list[Stats]:
        """Mergeable statistics of the differences that these samples, in time order, complete."""
        times = np.asarray(columns[TIME]).tolist()
        members = np.asarray(columns.get(MEMBER, [0] * len(times))).tolist()
        pairs = []
        for time, member, frame in zip(times, members, columns[DATA], strict=True):
            earlier_time, earlier_frame = self._latest.pop(member, (None, frame))
            if earlier_time == time - self._step:
                pairs.append((frame, earlier_frame))
            if remember:
                self._latest[member] = time, frame
        return [self._measure(pairs)] if pairs else []

    def _measure(self, pairs: list[tuple[_Frame, _Frame]]) -> Stats:
        channel_count, *plane_shape = pairs[0][0].shape
        shape = (channel_count, len(pairs), *plane_shape)
        if self._scratch.shape != shape:  # Fresh memory for each batch would cost page faults.
            self._scratch = np.empty(shape)
        with np.errstate(invalid="ignore"):
            for number, (later, earlier) in enumerate(pairs):
                np.subtract(later, earlier, out=self._scratch[:, number], dtype=np.float64)
        found = channel_moments(self._scratch)
        count, mean, std = found["count"], found["mean"], found["std"]
        return {DATA: {"diff_count": count, "diff_mean": mean, "diff_std": std}}
