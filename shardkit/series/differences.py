"""Statistics of the change over one time step, by which forecast models scale their targets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.core.fields import Array
from shardkit.core.schema import Columns
from shardkit.core.source import Source
from shardkit.core.stats import DIFFERENCE_MOMENTS, Stats, channel_stats
from shardkit.series.selection import DATA, MEMBER, TIME

STEP = "step_seconds"
"""In `attrs`: the usual time between samples."""
MEMBERS = "members"


def has_steps(source: Source) -> bool:
    field = source.schema.get(DATA)
    is_frames = isinstance(field, Array) and field.channels and field.dense
    return bool(is_frames and TIME in source.schema and source.attrs.get(STEP))


class Differences:
    """Is shown samples in time order, and measures each against the one a step before it."""

    def __init__(self, source: Source) -> None:
        self._step = source.attrs[STEP]
        self._latest: dict[int, tuple[int, NDArray[Any]]] = {}
        self._scratch = np.empty(0)

    def add(self, columns: Columns, remember: bool = True) -> list[Stats]:
        """Mergeable statistics of the differences that these samples complete."""
        times = columns[TIME].tolist()
        members = columns[MEMBER].tolist() if MEMBER in columns else [0] * len(times)
        pairs = []
        for time, member, frame in zip(times, members, columns[DATA], strict=True):
            earlier = self._latest.pop(member, None)
            if earlier and time - earlier[0] == self._step:
                pairs.append((frame, earlier[1]))
            if remember:
                self._latest[member] = time, frame
        if not pairs:
            return []
        shape = (len(pairs[0][0]), len(pairs), *pairs[0][0].shape[1:])
        changes = self._scratch = self._scratch if self._scratch.shape == shape else np.empty(shape)
        with np.errstate(invalid="ignore"):
            for number, (later, before) in enumerate(pairs):
                np.subtract(later, before, out=changes[:, number], dtype=np.float64)
        found = channel_stats(changes)
        return [{DATA: {key: found[key.removeprefix("diff_")] for key in DIFFERENCE_MOMENTS}}]


def across_seam(source: Source, start: int, stop: int) -> list[Stats]:
    """The differences that reach from before sample `start` into the samples up to `stop`."""
    depth, differences = len(source.attrs.get(MEMBERS, [0])), Differences(source)
    differences.add(source.read_columns(np.arange(max(start - depth, 0), start)))
    after = source.read_columns(np.arange(start, min(start + depth, stop)))
    return differences.add(after, remember=False)
