"""Scenes while they are assembled from predictions, in scratch files."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.predictions.placing import Placed
from shardkit.sources.geotiff.rasters import in_dtype

_STORED_AS = {"bool": "uint8", "float16": "float32"}  # GeoTIFF has neither.


@dataclass(frozen=True)
class Merging:
    """How predictions become a file's values. The fields are `write_predictions`' arguments."""

    blend: bool
    argmax: bool
    nodata: float | None

    def mosaic(self, scratch: Path, first: Placed) -> "Mosaic":
        """An empty mosaic for predictions like `first`. Raises if they do not suit the options."""
        count, dtype = len(first.values), first.values.dtype
        if self.blend and dtype.kind != "f":
            raise UsageError(
                f"blend averages scores, and these predictions are {dtype}; pass the scores of "
                "the classes as floats, with argmax=True to get classes"
            )
        if self.argmax and count < 2:
            raise UsageError("argmax needs a band of scores for each class, as (C, H, W)")
        if self.argmax and self.nodata in range(count):
            raise UsageError(f"nodata={self.nodata} is one of the {count} classes; choose another")
        return (_Blended if self.blend else _Deepest)(scratch, first, self)

    def file_dtype(self, values: NDArray[Any]) -> np.dtype[Any]:
        """The dtype of a file of such predictions. Raises if it cannot hold `nodata`."""
        choices = [np.dtype(_STORED_AS.get(values.dtype.name, values.dtype))]
        if self.argmax:
            integers = map(np.dtype, ("uint8", "int16", "int32"))
            choices = [dtype for dtype in integers if len(values) - 1 <= np.iinfo(dtype).max]
        for dtype in choices:
            if self.nodata is None or in_dtype(self.nodata, dtype) is not None:
                return dtype
        raise UsageError(f"{choices[0]} predictions cannot hold the nodata value {self.nodata}")


class _Planes:
    """An array (C, H, W) in a file, at first all zero.

    It is mapped for each use. So its pages do not add up in memory, and scenes may outnumber file
    descriptors.
    """

    def __init__(self, path: Path, dtype: DTypeLike, count: int, grid: Grid) -> None:
        self._path, self._dtype, self._count, self._box = path, np.dtype(dtype), count, grid.box
        self._mapped("w+")

    def _mapped(self, mode: Literal["r+", "w+"]) -> NDArray[Any]:
        shape = self._count, self._box.height, self._box.width
        return np.memmap(self._path, self._dtype, mode, shape=shape)

    def part(self, box: Box) -> NDArray[Any]:
        """A writable view of a box."""
        return self._mapped("r+")[:, *box.slices_in(self._box)]


class Mosaic(ABC):
    """One scene's values so far, and a weight for each pixel: 0 if it has no value yet.

    Attributes:
        scratch: The start of the names of its temporary files.
        grid: With `count`, `dtype` and `nodata`, what its GeoTIFF will have.
    """

    _values: _Planes
    _weights: _Planes

    def __init__(self, scratch: Path, first: Placed, merging: Merging) -> None:
        self.scratch, self.grid, self.nodata = scratch, first.grid, merging.nodata
        self.count = 1 if merging.argmax else len(first.values)
        self.dtype = merging.file_dtype(first.values)
        self._merging, self._given = merging, (len(first.values), first.values.dtype)

    def _planes(self, name: str, dtype: DTypeLike, count: int = 1) -> _Planes:
        return _Planes(self.scratch.with_suffix(f".{name}"), dtype, count, self.grid)

    def add(self, tile: Placed) -> None:
        """Take in the part of a prediction that lies within the scene."""
        if not self._is_same_grid(tile.grid):
            raise DataError(
                f"two scenes are called {tile.scene!r}; write each dataset to its own folder. If "
                "it is one scene, load its tiles without moving their `transform`"
            )
        if (len(tile.values), tile.values.dtype) != self._given:
            raise UsageError(f"the predictions for {tile.scene!r} differ in their bands or dtype")
        if tile.box.row == tile.box.column == 0:
            self.grid = tile.grid  # This tile's transform is the scene's, with no rounding.
        inside = tile.box.overlap(self.grid.box)
        if not inside:
            return
        rows, columns = inside.slices_in(tile.box)
        values, valid = tile.values[:, rows, columns], tile.valid[rows, columns]
        if self._merging.blend or self._merging.argmax:
            valid = valid & ~np.isnan(values).any(axis=0)
        down, across = _depths(tile.box.height)[rows], _depths(tile.box.width)[columns]
        self._merge(inside, values, self._weights_for(down, across) * valid)

    def _is_same_grid(self, grid: Grid) -> bool:
        own = self.grid
        return grid.box == own.box and grid.crs == own.crs and grid.offset_in(own) == (0, 0)

    def covered(self, box: Box) -> NDArray[np.bool_]:
        """Which pixels of a box have a value."""
        covered: NDArray[np.bool_] = self._weights.part(box)[0] > 0
        return covered

    def _bands_of(self, values: NDArray[Any]) -> NDArray[Any]:
        """The file's bands for some predicted values."""
        bands = values.argmax(axis=0)[None] if self._merging.argmax else values
        return np.asarray(bands, self.dtype)

    @abstractmethod
    def _weights_for(self, down: NDArray[Any], across: NDArray[Any]) -> NDArray[Any]:
        """The weights of a tile's pixels, from the depths of its rows and of its columns."""

    @abstractmethod
    def _merge(self, box: Box, values: NDArray[Any], weights: NDArray[Any]) -> None:
        """Combine some values with those that a box has already."""

    @abstractmethod
    def read(self, box: Box) -> NDArray[Any]:
        """The file's bands in a box. Pixels that are not `covered` may hold anything."""


def _depths(length: int) -> NDArray[np.uint16]:
    """Each pixel's distance from the nearer end of a side, from 1, as far as uint16 goes."""
    steps = np.arange(1, length + 1)
    return np.minimum(steps, steps[::-1]).clip(max=2**16 - 1).astype(np.uint16)


class _Deepest(Mosaic):
    """A mosaic whose pixels each come from the tile in which they lie farthest from the edge."""

    def __init__(self, scratch: Path, first: Placed, merging: Merging) -> None:
        super().__init__(scratch, first, merging)
        self._values = self._planes("values", self.dtype, self.count)
        self._weights = self._planes("depths", np.uint16)

    @override
    def _weights_for(self, down: NDArray[Any], across: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.minimum.outer(down, across))

    @override
    def _merge(self, box: Box, values: NDArray[Any], weights: NDArray[Any]) -> None:
        depths = self._weights.part(box)
        np.copyto(self._values.part(box), self._bands_of(values), where=weights > depths)
        np.maximum(depths, weights, out=depths)

    @override
    def read(self, box: Box) -> NDArray[Any]:
        return self._values.part(box)


class _Blended(Mosaic):
    """A mosaic of weighted means, kept as sums until it is read."""

    def __init__(self, scratch: Path, first: Placed, merging: Merging) -> None:
        super().__init__(scratch, first, merging)
        self._precision = np.result_type(first.values, np.float32)
        self._values = self._planes("sums", self._precision, len(first.values))
        self._weights = self._planes("weights", self._precision)

    @override
    def _weights_for(self, down: NDArray[Any], across: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.multiply.outer(down, across, dtype=self._precision))

    @override
    def _merge(self, box: Box, values: NDArray[Any], weights: NDArray[Any]) -> None:
        self._values.part(box)[...] += np.where(weights > 0, values, 0) * weights
        self._weights.part(box)[...] += weights

    @override
    def read(self, box: Box) -> NDArray[Any]:
        return self._bands_of(self._values.part(box) / np.maximum(self._weights.part(box), 1))
