"""Bands of rasters as they fall on a grid: as stored, shifted, warped, or several as a mosaic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.rasters import Band, Raster, Reader, in_dtype
from shardkit.sources.geotiff.resampling import NEAREST, Interpolation

_PIXELS_IN_A_WARP = 1 << 22
_WARP_MARGIN = 2


class Patch(NamedTuple):
    """A layer's pixels in one box of its grid."""

    values: NDArray[Any]
    """(bands, height, width)."""
    missing: NDArray[np.bool_]
    """The same shape; true outside too."""
    outside: NDArray[np.bool_]
    """(height, width): where the raster has no pixel at all."""

    @classmethod
    def blank(cls, bands: Sequence[Band], box: Box) -> "Patch":
        """A patch that lies wholly outside the raster."""
        shape = (len(bands), box.height, box.width)
        return cls(np.zeros(shape, bands[0].dtype), np.ones(shape, bool), np.ones(shape[1:], bool))

    def without(self, hidden: NDArray[np.bool_]) -> "Patch":
        """The same, as if the raster did not have some of the pixels."""
        return Patch(self.values, self.missing | hidden, self.outside | hidden)

    def paste(self, where: tuple[slice, slice], part: "Patch") -> None:
        """Copy a smaller patch into these rows and columns."""
        for whole, piece in zip(self, part, strict=True):
            whole[..., *where] = piece


class Layer(ABC):
    """Bands that share a dtype, to be read in the pixels of one grid."""

    raster: Raster
    """The file that it is read from, or the first of several."""
    bands: tuple[Band, ...]
    nodata: float | None
    """A value that means missing, beside what the file declares."""
    grid: Grid
    covered: Box | None
    """The part of the grid beyond which it has no pixels."""

    @abstractmethod
    def _read_covered(self, reader: Reader, box: Box) -> Patch:
        """The pixels in a box that lies within `covered`."""

    @abstractmethod
    def steps(self) -> list["Layer"]:
        """This layer, and all that it is made from."""

    def read(self, reader: Reader, box: Box) -> Patch:
        """The pixels in a box of the grid, which may reach outside grid and file."""
        inside = box.overlap(self.covered) if self.covered else None
        if inside == box:
            return self._read_covered(reader, box)
        patch = Patch.blank(self.bands, box)
        if inside:
            patch.paste(inside.slices_in(box), self._read_covered(reader, inside))
        return patch

    @property
    def stored(self) -> list["Stored"]:
        """The bands of files that it reads."""
        return [step for step in self.steps() if isinstance(step, Stored)]

    def has_step(self, kind: type["Layer"]) -> bool:
        """Whether it is, or is made from, a layer of this kind."""
        return any(isinstance(step, kind) for step in self.steps())


class Stored(Layer):
    """Bands as their file holds them. `grid` is the file's, or one that it borrows."""

    def __init__(
        self, raster: Raster, bands: Sequence[Band], nodata: float | None, grid: Grid
    ) -> None:
        self.raster, self.bands, self.nodata = raster, tuple(bands), nodata
        self.grid, self.covered = grid, grid.box

    @override
    def steps(self) -> list[Layer]:
        return [self]

    @override
    def _read_covered(self, reader: Reader, box: Box) -> Patch:
        values, missing = reader.read(self.raster, self.bands, box, self.nodata)
        return Patch(values, missing, np.zeros(values.shape[1:], bool))


class _Derived(Layer):
    """A layer that is made from others, and has the bands of the first."""

    def __init__(self, parts: Sequence[Layer], grid: Grid, covered: Box | None) -> None:
        self._parts, self._inner = parts, parts[0]
        self.raster, self.bands, self.nodata = parts[0].raster, parts[0].bands, parts[0].nodata
        self.grid, self.covered = grid, covered

    @override
    def steps(self) -> list[Layer]:
        return [self, *(step for part in self._parts for step in part.steps())]


class Shifted(_Derived):
    """A layer on a grid whose pixels coincide with its own.

    `offset` is the layer's own row and column at that grid's first pixel.
    """

    def __init__(self, inner: Layer, grid: Grid, offset: tuple[int, int]) -> None:
        self._down, self._across = offset
        covered = inner.grid.box.moved(-self._down, -self._across)
        super().__init__([inner], grid, covered.overlap(grid.box))

    @override
    def _read_covered(self, reader: Reader, box: Box) -> Patch:
        return self._inner.read(reader, box.moved(self._down, self._across))


class Extended(_Derived):
    """A layer with its outermost pixels repeated once on every side."""

    def __init__(self, inner: Layer) -> None:
        grid = inner.grid.part(Box(-1, -1, inner.grid.height + 2, inner.grid.width + 2))
        super().__init__([inner], grid, grid.box)

    @override
    def _read_covered(self, reader: Reader, box: Box) -> Patch:
        own = self._inner.grid
        rows = (np.arange(box.height) + box.row - 1).clip(0, own.height - 1)
        columns = (np.arange(box.width) + box.column - 1).clip(0, own.width - 1)
        top, left = int(rows[0]), int(columns[0])
        under = Box(top, left, int(rows[-1]) - top + 1, int(columns[-1]) - left + 1)
        patch = self._inner.read(reader, under)
        return Patch(*(array.take(rows - top, -2).take(columns - left, -1) for array in patch))


class Warped(_Derived):
    """A layer resampled onto another grid."""

    def __init__(self, inner: Layer, grid: Grid, resampling: str) -> None:
        super().__init__([inner], grid, grid.box)
        self._interpolation = None
        self._margin = _WARP_MARGIN
        if resampling != NEAREST:
            self._interpolation = Interpolation(resampling, inner.grid, grid)
            self._margin += self._interpolation.reach

    @override
    def _read_covered(self, reader: Reader, box: Box) -> Patch:
        """Resample a box, in halves while too much of the inner layer lies under it."""
        target = self.grid.part(box)
        under = target.footprint_in(self._inner.grid, self._margin)
        if under is None:
            return Patch.blank(self.bands, box)
        if under.height * under.width > _PIXELS_IN_A_WARP and box.height * box.width > 1:
            patch = Patch.blank(self.bands, box)
            for half in box.halves():
                patch.paste(half.slices_in(box), self._read_covered(reader, half))
            return patch
        source, given = self._inner.grid.part(under), self._inner.read(reader, under)
        nearest = target.nearest_in(source)
        values, missing, outside = (
            array.reshape(*array.shape[:-2], -1)[..., nearest] for array in given
        )
        outside |= nearest < 0
        missing |= outside
        if self._interpolation:
            for band in range(len(self.bands)):
                plane, absent = given.values[band], given.missing[band]
                smooth, is_known = self._interpolation.apply(plane, absent, source, target)
                is_known &= ~outside
                np.copyto(values[band], smooth, where=is_known)
                missing[band] &= ~is_known
        return Patch(values, missing, outside)


class Mosaic(_Derived):
    """Layers on one grid. Each pixel comes from the first in which it is not missing."""

    def __init__(self, parts: Sequence[Layer]) -> None:
        super().__init__(parts, parts[0].grid, parts[0].grid.box)

    @override
    def _read_covered(self, reader: Reader, box: Box) -> Patch:
        whole = Patch.blank(self.bands, box)
        for part in self._parts:
            inside = box.overlap(part.covered) if part.covered else None
            if not inside:
                continue
            values, missing, outside = (array[..., *inside.slices_in(box)] for array in whole)
            if not missing.any():
                continue
            patch = part.read(reader, inside)
            np.copyto(values, patch.values, where=outside | (missing & ~patch.missing))
            missing &= patch.missing
            outside &= patch.outside
        # The files may have different nodata values, and the layer declares the first one's.
        for band, plane, absent in zip(self.bands, whole.values, whole.missing, strict=True):
            marker = in_dtype(band.nodata, band.dtype)
            if marker is not None:
                plane[absent] = marker
        return whole
