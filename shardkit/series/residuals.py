"""Targets as their change since the window's own time, and the deviations that scale them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import STEP, STORED
from shardkit.core.source import Source, as_source
from shardkit.series.names import short_name
from shardkit.series.normalization import Normalization
from shardkit.series.offsets import Offsets
from shardkit.series.selection import DATA, data_field
from shardkit.series.stacks import LazyStack, Stack, Steps


def residual_scaling(
    source: Source,
    channels: Sequence[str],
    leads: Offsets,
    residual: bool | Mapping[str, float],
    normalize: Normalization | Source | bool,
    normalization: Normalization | None,
) -> Normalization:
    """What takes the channels' changes to targets: a mean of 0, and the differences' deviation.

    `normalization` is what the `normalize` argument stands for.
    """
    static = [name for name in channels if name not in (data_field(source).channels or ())]
    if static:
        raise UsageError(f"{static[0]!r} is static, so it has no residual; leave it out of targets")
    deviations: Mapping[str, float]
    if isinstance(residual, Mapping):
        deviations = residual
    elif normalization is None:
        deviations = dict.fromkeys(channels, 1.0)
    elif isinstance(normalize, bool | Normalization):
        deviations = normalization.diff_std or {}
    else:
        deviations = _of_training(as_source(normalize), channels, leads, normalization)

    by_short_name = {short_name(name): float(value) for name, value in deviations.items()}
    scales = {name: by_short_name.get(short_name(name), math.nan) for name in channels}
    for name, scale in scales.items():
        if not 0 <= scale < math.inf:
            raise UsageError(
                f"residual targets need the deviation of the differences of {name!r}, which is not "
                "among these statistics; pass normalize=train, where train is the training data, "
                f"or the deviations themselves, as in residual={{{name!r}: 1.5}}"
            )
    return Normalization(dict.fromkeys(channels, 0.0), scales)


def _of_training(
    train: Source, channels: Sequence[str], leads: Offsets, known: Normalization
) -> Mapping[str, float]:
    """The deviations over one step of the training data: from its statistics, or else measured."""
    if known.diff_std and set(channels) <= known.diff_std.keys() and not leads.in_months:
        return known.diff_std
    shortest_lead = min(filter(None, leads.counts), default=0)
    step = "1mo" if leads.in_months else f"{train.attrs.get(STEP) or shortest_lead}s"
    changes = train.windows(channels, channels, lead=step, residual=True)
    return Normalization.of(changes.select("targets").rename({"targets": DATA})).std


class ResidualStack(Stack):
    """Targets less the frame at the window's own time, which is the first of each row of steps."""

    def __init__(
        self, source: Source, names: Sequence[str], offsets: Offsets, scaling: Normalization
    ) -> None:
        zeros, scales = scaling.figures(names)
        stored = Normalization.in_attrs(source, STORED)
        if stored:
            scales = scales / stored.figures(names)[1]
        super().__init__(source, names, offsets, (zeros, scales))

    @override
    def read(self, source: Source, steps: Steps, column: NDArray[Any], slots: Indices) -> None:
        self._gather(source, steps._replace(frames=steps.frames[:, 1:]), column, slots)
        start = np.empty((self._plane_count, *self._plane_shape), column.dtype)
        in_order = np.arange(self._plane_count)[None]
        for frames, slot in zip(steps.frames, slots.tolist(), strict=True):
            self._read_channels(source, frames[:1], start, in_order)
            self._finish(column[slot], start)

    def _finish(self, stacked: NDArray[Any], start: NDArray[Any]) -> None:
        """Take the frames of one window to its residuals, in place."""
        # Subtracting first keeps the digits of a small change in a large value.
        for planes in stacked.reshape(-1, *start.shape):
            planes -= start
            self._rescale(planes)

    @override
    def crop(self, unread: LazyStack, rows: slice, columns: slice, out: NDArray[Any]) -> None:
        start, *later = unread.frames
        for frame, planes in zip(later, out, strict=True):
            planes[...] = frame.crop_channels(self._channels, rows, columns)
        self._finish(out, start.crop_channels(self._channels, rows, columns))

    @property
    @override
    def has_stored_form(self) -> bool:
        return False
