"""Bands of a raster as they fall on a scene's grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.rasters import Band, Raster, Reader

_PIXELS_IN_A_WARP = 1 << 22
_WARP_MARGIN = 2


class Patch(NamedTuple):
    """A layer's pixels in one box of the scene's grid."""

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

    def paste(self, where: tuple[slice, slice], part: "Patch") -> None:
        """Copy a smaller patch into these rows and columns."""
        for whole, piece in zip(self, part, strict=True):
            whole[..., *where] = piece


@dataclass(frozen=True)
class Layer:
    """Bands of one file that share a dtype, with how that file lies on the scene's grid."""

    raster: Raster
    bands: tuple[Band, ...]
    grid: Grid
    """The scene's."""
    offset: tuple[int, int] | None
    """The raster's row and column at the scene's first pixel; None if it must be warped."""
    nodata: float | None
    """A value that means missing, beside what the file declares."""

    @classmethod
    def over(
        cls, base: Raster, raster: Raster, bands: Sequence[Band], nodata: float | None
    ) -> "Layer":
        """Lay bands of `raster` over the grid of `base`. Raises if the two cannot be aligned."""
        grid, own = base.grid, raster.grid
        if own == grid:
            return cls(raster, tuple(bands), grid, (0, 0), nodata)
        if not (grid.is_placed and own.is_placed):
            if own.box != grid.box:
                raise DataError(
                    f"{raster.file} has {own.height}x{own.width} pixels and {base.file} has "
                    f"{grid.height}x{grid.width}, and one has no coordinates to align them by; "
                    "georeference both, or export them at one size"
                )
            return cls(raster, tuple(bands), grid, (0, 0), nodata)
        if not grid.footprint_in(own):
            raise DataError(
                f"{raster.file} does not overlap {base.file}; check their coordinates and CRS, "
                "and that they belong together"
            )
        return cls(raster, tuple(bands), grid, grid.offset_in(own), nodata)

    def read(self, reader: Reader, box: Box) -> Patch:
        """The pixels in a box of the scene's grid, which may reach outside scene and file."""
        inside = box.overlap(self.grid.box)
        if inside and self.offset:
            down, across = self.offset
            covered = self.raster.grid.box._replace(row=-down, column=-across)
            inside = inside.overlap(covered)
        if inside == box:
            return self._copied(reader, box) if self.offset else self._warped(reader, box)
        patch = Patch.blank(self.bands, box)
        if inside:
            patch.paste(inside.slices_in(box), self.read(reader, inside))
        return patch

    def _copied(self, reader: Reader, box: Box) -> Patch:
        down, across = self.offset or (0, 0)
        own = box._replace(row=box.row + down, column=box.column + across)
        values, missing = reader.read(self.raster, self.bands, own, self.nodata)
        return Patch(values, missing, np.zeros(values.shape[1:], bool))

    def _warped(self, reader: Reader, box: Box) -> Patch:
        """Resample by nearest neighbour, in halves while too much of the file lies under `box`."""
        target = self.grid.part(box)
        under = target.footprint_in(self.raster.grid, _WARP_MARGIN)
        if under is None:
            return Patch.blank(self.bands, box)
        if under.height * under.width > _PIXELS_IN_A_WARP and box.height * box.width > 1:
            patch = Patch.blank(self.bands, box)
            for half in box.halves():
                patch.paste(half.slices_in(box), self._warped(reader, half))
            return patch
        nearest = target.nearest_in(self.raster.grid.part(under))
        outside = nearest < 0
        values, missing = reader.read(self.raster, self.bands, under, self.nodata)
        values = values.reshape(len(self.bands), -1)[:, nearest]
        missing = missing.reshape(len(self.bands), -1)[:, nearest]
        return Patch(values, missing | outside, outside)
