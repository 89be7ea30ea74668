"""One field of a window: chosen channels at chosen times, stacked and normalised."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import STORED
from shardkit.core.description import DROPPED_BY_MAP
from shardkit.core.fields import Array
from shardkit.core.lazy import LazyArray
from shardkit.core.source import Source
from shardkit.pixels.standardizing import standardize
from shardkit.series.names import resolve_channels
from shardkit.series.normalization import Normalization
from shardkit.series.offsets import Offsets
from shardkit.series.selection import DATA, data_field

_Rescaling = tuple[NDArray[np.float64], NDArray[np.float64]]
"""A mean and a std for each plane, in the units of the stored values."""


class Stack:
    """The inputs or the targets of windows.

    At each of its times it has one plane for each name: a channel of the frames, or a static array.
    """

    def __init__(
        self,
        source: Source,
        wanted: str | Sequence[str] | None,
        offsets: Offsets,
        normalization: Normalization | None,
    ) -> None:
        self._time_count, self._has_time_axis = len(offsets.counts), offsets.has_axis
        self._frames = data_field(source)
        self._plane_shape = tuple(size or 0 for size in self._frames.shape[1:])
        channels = list(self._frames.channels or ())
        static = {
            name: array for name, array in source.static.items() if array.shape == self._plane_shape
        }
        names = _resolved(_listed(wanted, channels), [*channels, *static], source.notes)
        if not names:
            raise UsageError("inputs and targets each need at least one channel")
        self._names, self._plane_count = names, len(names)

        # Plane `_channel_places[i]` of each time is channel `_channels[i]` of its frame.
        places = [place for place, name in enumerate(names) if name in channels]
        self._channel_places = np.array(places, np.int64)
        self._channels = np.array([channels.index(names[place]) for place in places], np.int64)
        self._static_by_place = {
            place: static[name] for place, name in enumerate(names) if name not in channels
        }

        rescaling = _rescaling(names, places, Normalization.in_attrs(source, STORED), normalization)
        self.field = self._field(names, is_rescaled=rescaling is not None)
        self._mean_and_std = None
        if rescaling is not None:
            by_plane = (-1, *[1] * len(self._plane_shape))
            mean, std = (each.astype(self.field.dtype).reshape(by_plane) for each in rescaling)
            self._mean_and_std = mean, std

    def _field(self, names: Sequence[str], is_rescaled: bool) -> Array:
        dtype = self._frames.dtype
        if is_rescaled or self._static_by_place:
            dtype = np.result_type(dtype, np.float32)
        frame_dims = self._frames.dims or [f"axis{n}" for n in range(len(self._frames.shape))]
        shape = [len(names), *self._plane_shape]
        dims = ["channel", *frame_dims[1:]]
        if self._has_time_axis:
            shape, dims = [self._time_count, *shape], ["time", *dims]
        return Array(dtype, shape, dims, names)

    def read(self, source: Source, frames: Indices, column: NDArray[Any], slots: Indices) -> None:
        """Fill some rows of a column. `frames` has the source's index for each slot and time."""
        planes = column.reshape(-1, *self._plane_shape)
        time_count = self._time_count
        times_in_column = (slots[:, None] * time_count + np.arange(time_count)).ravel()
        first_planes = times_in_column * self._plane_count
        if len(self._channels):
            places = first_planes[:, None] + self._channel_places
            self._read_channels(source, frames.ravel(), planes, places)
        for place, array in self._static_by_place.items():
            planes[first_planes + place] = array
        for first in first_planes.tolist():
            self._rescale(planes[first : first + self._plane_count])

    def _read_channels(
        self, source: Source, frames: Indices, planes: NDArray[Any], places: Indices
    ) -> None:
        if planes.dtype == self._frames.dtype:
            source.read_channels(DATA, frames, self._channels, planes, places)
            return
        narrow = np.empty((places.size, *self._plane_shape), self._frames.dtype)
        in_order = np.arange(places.size).reshape(places.shape)
        source.read_channels(DATA, frames, self._channels, narrow, in_order)
        planes[places.ravel()] = narrow

    def read_lazily(self, source: Source, frames: Indices) -> list[LazyArray] | None:
        """The unread stack for each row of `frames`, if the source can read crops of frames."""
        if not (self.field.dense and len(self._plane_shape) == 2):
            return None
        unread = source.read_lazily(DATA, frames.ravel())
        if unread is None:
            return None
        time_count, shape = self._time_count, self.field.dense[0]
        firsts = range(0, len(unread), time_count)
        return [LazyStack(self, unread[first : first + time_count], shape) for first in firsts]

    def crop(self, frame: LazyArray, rows: slice, columns: slice, out: NDArray[Any]) -> None:
        """Put a crop of one time's planes into `out`."""
        out[self._channel_places] = frame.crop_channels(self._channels, rows, columns)
        for place, array in self._static_by_place.items():
            out[place] = array[rows, columns]
        self._rescale(out)

    def _rescale(self, planes: NDArray[Any]) -> None:
        """Take one time's planes from the stored normalisation to the wanted one, in place."""
        if self._mean_and_std:
            standardize(planes, *self._mean_and_std, planes)

    # The parts of the stored form

    @property
    def has_stored_form(self) -> bool:
        """Whether reading widens or rescales some stored channels, to float32."""
        changes_them = bool(self._mean_and_std) or self.field.dtype != self._frames.dtype
        return changes_them and len(self._channels) > 0 and self.field.dtype == np.float32

    def of_stored_channels(self) -> "Stack":
        """This stack without its static planes, and with the values as the frames hold them."""
        names = [self._names[place] for place in self._channel_places]
        stored = copy.copy(self)
        stored._names, stored._plane_count = names, len(names)
        stored._channel_places = np.arange(len(names))
        stored._static_by_place, stored._mean_and_std = {}, None
        stored.field = stored._field(names, is_rescaled=False)
        return stored

    def channel_figures(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The mean and std that rescale `of_stored_channels`, shaped to broadcast over a time."""
        mean, std = self._figures()
        return mean[self._channel_places], std[self._channel_places]

    def static_planes(self) -> tuple[list[str], NDArray[Any]]:
        """The names of the static planes, and their rescaled values."""
        places = list(self._static_by_place)
        planes = np.empty((len(places), *self._plane_shape), self.field.dtype)
        for plane, array in zip(planes[:, None], self._static_by_place.values(), strict=True):
            plane[...] = array
        mean, std = self._figures()
        return [self._names[place] for place in places], (planes - mean[places]) / std[places]

    def _figures(self) -> tuple[NDArray[Any], NDArray[Any]]:
        ones = np.ones((self._plane_count, *[1] * len(self._plane_shape)), self.field.dtype)
        return self._mean_and_std or (np.zeros_like(ones), ones)


def _listed(wanted: str | Sequence[str] | None, every_channel: Sequence[str]) -> Sequence[str]:
    if wanted is None:
        return every_channel
    return [wanted] if isinstance(wanted, str) else wanted


def _resolved(wanted: Sequence[str], known: Sequence[str], notes: Sequence[str]) -> list[str]:
    try:
        return resolve_channels(wanted, known)
    except UsageError as error:
        dropped = [note for note in notes or () if note.startswith(DROPPED_BY_MAP)]
        raise UsageError(". ".join([str(error), *dropped])) from None


def _rescaling(
    names: Sequence[str],
    channel_places: list[int],
    stored: Normalization | None,
    wanted: Normalization | None,
) -> _Rescaling | None:
    """What takes stored values to wanted ones; None if they are those already."""
    mean, std = np.zeros(len(names)), np.ones(len(names))
    stored_mean, stored_std = mean.copy(), std.copy()
    if wanted:
        mean, std = wanted.figures(names)
    if stored:  # Static arrays are always stored as they are.
        channels = [names[place] for place in channel_places]
        stored_mean[channel_places], stored_std[channel_places] = stored.figures(channels)
    if np.array_equal(mean, stored_mean) and np.array_equal(std, stored_std):
        return None
    return (mean - stored_mean) / stored_std, std / stored_std


@dataclass(frozen=True)
class LazyStack(LazyArray):
    """The inputs or the targets of one window, as the unread frames that they come from."""

    stack: Stack
    frames: list[LazyArray]
    shape: tuple[int, ...]

    @override
    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        size = rows.stop - rows.start, columns.stop - columns.start
        cropped = np.empty((*self.shape[:axis], *size), self.stack.field.dtype)
        by_time = cropped.reshape(len(self.frames), -1, *size)
        for frame, planes in zip(self.frames, by_time, strict=True):
            self.stack.crop(frame, rows, columns, planes)
        return cropped
