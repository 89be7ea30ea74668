"""One field of a window: chosen channels at chosen times, stacked and normalised."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.attrs import STORED
from shardkit.core.fields import Array
from shardkit.core.lazy import LazyArray
from shardkit.core.source import Source
from shardkit.pixels.standardizing import standardize
from shardkit.series.forcings import Computed
from shardkit.series.normalization import Normalization
from shardkit.series.offsets import Offsets
from shardkit.series.selection import DATA, data_field

Rescaling = tuple[NDArray[np.float64], NDArray[np.float64]]
"""A mean and a std for each plane, in the units of the stored values."""


class Steps(NamedTuple):
    """The frames that one field of some windows is made from."""

    frames: Indices
    """The source's index for each window and time."""
    source_times: Indices
    """The time of every sample of the source."""

    def at(self, windows: Indices) -> "Steps":
        """The steps of some of the windows."""
        return Steps(self.frames[windows], self.source_times)


class Stack:
    """One field of windows, such as their inputs.

    At each of its times it has one plane for each name: a channel of the frames, a static array, or
    a computed forcing.
    """

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        offsets: Offsets,
        rescaling: Rescaling | None,
        computed: Mapping[str, Computed] = MappingProxyType({}),
    ) -> None:
        self._time_count, self._has_time_axis = len(offsets.counts), offsets.has_axis
        self._frames = data_field(source)
        self._plane_shape = tuple(size or 0 for size in self._frames.shape[1:])
        self._names, self._plane_count = list(names), len(names)

        # Plane `_channel_places[i]` of each time is channel `_channels[i]` of its frame.
        channels = list(self._frames.channels or ())
        places = [place for place, name in enumerate(names) if name in channels]
        self._channel_places = np.array(places, np.int64)
        self._channels = np.array([channels.index(names[place]) for place in places], np.int64)
        self._computed_by_place = {
            place: computed[name] for place, name in enumerate(names) if name in computed
        }
        self._static_by_place = {
            place: source.static[name]
            for place, name in enumerate(names)
            if name not in channels and name not in computed
        }

        self.field = self._field(names, is_rescaled=rescaling is not None)
        self._mean_and_std = None
        if rescaling is not None:
            by_plane = (-1, *[1] * len(self._plane_shape))
            mean, std = (each.astype(self.field.dtype).reshape(by_plane) for each in rescaling)
            self._mean_and_std = mean, std

    def _field(self, names: Sequence[str], is_rescaled: bool) -> Array:
        dtype = self._frames.dtype
        if is_rescaled or self._static_by_place or self._computed_by_place:
            dtype = np.result_type(dtype, np.float32)
        frame_dims = self._frames.dims or [f"axis{n}" for n in range(len(self._frames.shape))]
        shape = [len(names), *self._plane_shape]
        dims = ["channel", *frame_dims[1:]]
        if self._has_time_axis:
            shape, dims = [self._time_count, *shape], ["time", *dims]
        return Array(dtype, shape, dims, names)

    def read(self, source: Source, steps: Steps, column: NDArray[Any], slots: Indices) -> None:
        """Fill some rows of a column. `steps` has a window for each slot."""
        self._gather(source, steps, column, slots)
        if self._mean_and_std:
            by_time = column.reshape(-1, self._time_count, self._plane_count, *self._plane_shape)
            for slot in slots.tolist():
                for planes in by_time[slot]:
                    self._rescale(planes)

    def _gather(self, source: Source, steps: Steps, column: NDArray[Any], slots: Indices) -> None:
        """Fill the rows with the planes as they are stored or computed."""
        planes = column.reshape(-1, *self._plane_shape)
        frames = steps.frames.ravel()
        times_in_column = (slots[:, None] * self._time_count + np.arange(self._time_count)).ravel()
        first_planes = times_in_column * self._plane_count
        if len(self._channels):
            places = first_planes[:, None] + self._channel_places
            self._read_channels(source, frames, planes, places)
        for place, array in self._static_by_place.items():
            planes[first_planes + place] = array
        for place, forcing in self._computed_by_place.items():
            for first, time in zip(first_planes, steps.source_times[frames].tolist(), strict=True):
                planes[first + place] = forcing.at(time, ())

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

    def read_lazily(self, source: Source, steps: Steps) -> list[LazyArray] | None:
        """The unread stack of each window, if the source can read crops of frames."""
        if not (self.field.dense and len(self._plane_shape) == 2):
            return None
        unread = source.read_lazily(DATA, steps.frames.ravel())
        if unread is None:
            return None
        count, shape = steps.frames.shape[1], self.field.dense[0]
        return [
            LazyStack(self, unread[window * count : (window + 1) * count], times, shape)
            for window, times in enumerate(steps.source_times[steps.frames].tolist())
        ]

    def crop(self, unread: "LazyStack", rows: slice, columns: slice, out: NDArray[Any]) -> None:
        """Put a crop of one window's planes into `out`, which has a time axis."""
        for frame, time, planes in zip(unread.frames, unread.times, out, strict=True):
            if len(self._channels):
                planes[self._channel_places] = frame.crop_channels(self._channels, rows, columns)
            for place, array in self._static_by_place.items():
                planes[place] = array[rows, columns]
            for place, forcing in self._computed_by_place.items():
                planes[place] = forcing.at(time, (rows, columns))
            self._rescale(planes)

    def _rescale(self, planes: NDArray[Any]) -> None:
        """Take one time's planes from the stored normalisation to the wanted one, in place."""
        if self._mean_and_std:
            standardize(planes, *self._mean_and_std, planes)

    # The parts of the stored form

    @property
    def has_stored_form(self) -> bool:
        """Whether reading widens or rescales some stored channels, to float32."""
        if self._computed_by_place:  # A stored form's other planes are the same at every time.
            return False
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


def rescaling_to(
    wanted: Normalization | None, source: Source, names: Sequence[str]
) -> Rescaling | None:
    """What takes stored values to wanted ones; None if they are those already."""
    mean, std = np.zeros(len(names)), np.ones(len(names))
    stored_mean, stored_std = mean.copy(), std.copy()
    if wanted:
        mean, std = wanted.figures(names)
    stored = Normalization.in_attrs(source, STORED)
    if stored:  # It holds for the channels alone: static arrays are stored as they are.
        channels = data_field(source).channels or ()
        places = [place for place, name in enumerate(names) if name in channels]
        stored_mean[places], stored_std[places] = stored.figures([names[each] for each in places])
    if np.array_equal(mean, stored_mean) and np.array_equal(std, stored_std):
        return None
    return (mean - stored_mean) / stored_std, std / stored_std


@dataclass(frozen=True)
class LazyStack(LazyArray):
    """One field of one window, as the unread frames that they come from."""

    stack: Stack
    frames: list[LazyArray]
    times: list[int]
    shape: tuple[int, ...]

    @override
    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        size = rows.stop - rows.start, columns.stop - columns.start
        cropped = np.empty((*self.shape[:axis], *size), self.stack.field.dtype)
        channel_count = len(self.stack.field.channels or ())
        self.stack.crop(self, rows, columns, cropped.reshape(-1, channel_count, *size))
        return cropped
