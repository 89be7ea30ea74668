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
    values: NDArray[Any]
    """(bands, height, width)."""
    missing: NDArray[np.bool_]
    """The same shape; true outside too."""
    outside: NDArray[np.bool_]
    """(height, width): where the raster has no pixel at all."""

    @classmethod
    def blank(cls, bands: Sequence[Band], box: Box) -> "Patch":
        shape = (len(bands), box.height, box.width)
        return cls(np.zeros(shape, bands[0].dtype), np.ones(shape, bool), np.ones(shape[1:], bool))

    def paste(self, where: tuple[slice, slice], part: "Patch") -> None:
        for whole, piece in zip(self, part, strict=True):
            whole[..., *where] = piece


@dataclass(frozen=True)
class Layer:
    """Bands of one file and one dtype."""

    raster: Raster
    bands: tuple[Band, ...]
    grid: Grid
    """The scene's."""
    offset: tuple[int, int] | None
    """The raster's row and column at the scene's first pixel; None if it must be warped."""
    nodata: float | None

    @classmethod
    def over(
        cls, base: Raster, raster: Raster, bands: Sequence[Band], nodata: float | None
    ) -> "Layer":
        """Raises if the raster cannot be laid over `base`."""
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
        inside = box.overlap(self.grid.box)
        if inside and self.offset:
            covered = self.raster.grid.box._replace(row=-self.offset[0], column=-self.offset[1])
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
        target = self.grid.part(box)
        if not (under := target.footprint_in(self.raster.grid, _WARP_MARGIN)):
            return Patch.blank(self.bands, box)
        if under.height * under.width > _PIXELS_IN_A_WARP and box.height * box.width > 1:
            patch = Patch.blank(self.bands, box)
            for half in box.halves():
                patch.paste(half.slices_in(box), self._warped(reader, half))
            return patch
        nearest = target.nearest_in(self.raster.grid.part(under))
        values, missing = (
            each.reshape(len(self.bands), -1)[:, nearest]
            for each in reader.read(self.raster, self.bands, under, self.nodata)
        )
        return Patch(values, missing | (nearest < 0), nearest < 0)
