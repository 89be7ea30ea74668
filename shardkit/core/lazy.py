"""Stored arrays of which a part can be read without the rest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.storage.reading import File


class LazyArray(ABC):
    """One sample's array, not yet read."""

    shape: tuple[int, ...]

    @abstractmethod
    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        """The array with `rows` taken of one axis, counted from 0, and `columns` of the next."""

    def crop_channels(self, channels: Indices, rows: slice, columns: slice) -> NDArray[Any]:
        """A crop of some planes of an array of shape (channels, rows, columns)."""
        return self.crop(1, rows, columns)[channels]


class ArrayInMemory(LazyArray):
    """An array that many samples share, so that each copies only its crop."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self.shape = array, array.shape

    @override
    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        return self._array[(*[slice(None)] * axis, rows, columns)]


@dataclass(frozen=True)
class ArrayInFile(LazyArray):
    """Elements that lie in C order from an offset on."""

    open: Callable[[], File]
    """Called for each read, so that a batch of these holds no files open."""
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @override
    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        planes = self._read(range(math.prod(self.shape[:axis])), axis, rows, columns)
        return planes.reshape(*self.shape[:axis], *planes.shape[1:])

    @override
    def crop_channels(self, channels: Indices, rows: slice, columns: slice) -> NDArray[Any]:
        return self._read(channels.tolist(), 1, rows, columns)

    def _read(
        self, planes: range | list[int], axis: int, rows: slice, columns: slice
    ) -> NDArray[Any]:
        """One read of whole rows for each plane. A read for each row would be slower."""
        height, width, *after = self.shape[axis:]
        row_bytes = width * math.prod(after) * self.dtype.itemsize
        size = rows.stop - rows.start, columns.stop - columns.start
        cropped = np.empty((len(planes), *size, *after), self.dtype)
        band = None if size[1] == width else np.empty((size[0], width, *after), self.dtype)
        file = self.open()
        for plane, target in zip(planes, cropped, strict=True):
            offset = self.offset + (plane * height + rows.start) * row_bytes
            file.read_into(offset, (target if band is None else band).reshape(-1).view(np.uint8))
            if band is not None:
                target[...] = band[:, columns]
        return cropped
