"""Reading any part of some frames in physical units, however they are stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.core.attrs import STORED
from shardkit.core.source import Source, sample_error
from shardkit.series.normalization import Normalization
from shardkit.series.selection import DATA, data_field


class PhysicalFrames:
    """A source's frames as floats, with any stored normalisation undone."""

    def __init__(self, source: Source) -> None:
        self._source, self._field = source, data_field(source)
        self._stored = Normalization.in_attrs(source, STORED)
        self.channels = list(self._field.channels or ())
        self.plane_shape = tuple(size or 0 for size in self._field.shape[1:])
        self.dtype = np.result_type(self._field.dtype, np.float32)

    def read(self, index: int, channels: Indices, points: Sequence[Indices] = ()) -> NDArray[Any]:
        """Some channels of one frame: whole, or at the `points` that are listed for each axis."""
        try:
            planes = self._read_stored(index, channels, points)
        except Exception as error:
            raise sample_error(self._source, index, error) from error
        planes = planes.astype(self.dtype, copy=False)
        if self._stored:
            names = [self.channels[channel] for channel in channels]
            planes = self._stored.undo(planes, names, -planes.ndim)
        return planes

    def _read_stored(
        self, index: int, channels: Indices, points: Sequence[Indices]
    ) -> NDArray[Any]:
        box = [slice(int(along.min()), int(along.max()) + 1) for along in points]
        planes = self._read_box(index, channels, box)
        for axis, (along, span) in enumerate(zip(points, box, strict=True), start=1):
            if (np.diff(along) != 1).any():
                planes = planes.take(along - span.start, axis)
        return planes

    def _read_box(self, index: int, channels: Indices, box: Sequence[slice]) -> NDArray[Any]:
        indices = np.array([index])
        if len(box) == 2 and (unread := self._source.read_lazily(DATA, indices)):
            return unread[0].crop_channels(channels, *box)
        planes = np.empty((len(channels), *self.plane_shape), self._field.dtype)
        self._source.read_channels(DATA, indices, channels, planes, np.arange(len(channels))[None])
        return planes[:, *box]
