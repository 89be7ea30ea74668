"""The grid that a scene is put on: its own, or one with the CRS and resolution asked for."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.grid import Grid, crs_text
from shardkit.sources.geotiff.rasters import Raster

_MOST_REFINEMENT = 1000
_SLIVER = 1e-6  # Of a pixel.


@dataclass(frozen=True)
class Projection:
    """The CRS and the pixel size of the samples. None leaves each scene its own."""

    crs: str | None
    resolution: float | None

    @classmethod
    def checked(cls, crs: str | int | None, resolution: float | None) -> "Projection":
        """A projection from the user's arguments. Raises if they are not valid."""
        is_size = isinstance(resolution, numbers.Real) and 0 < resolution < math.inf
        if resolution is not None and not is_size:
            raise UsageError(f"the resolution is a pixel's side, above 0; not {resolution!r}")
        if crs is None:
            return cls(None, resolution)
        try:
            with gdal_settings():
                code = f"EPSG:{crs}" if str(crs).isdecimal() else crs
                return cls(crs_text(CRS.from_user_input(code)), resolution)
        except (CRSError, ValueError):
            raise UsageError(f"{crs!r} is no CRS; give a code such as EPSG:32633, or WKT") from None

    def with_common_resolution(self, bases: Sequence[Raster]) -> "Projection":
        """With a CRS alone, all scenes get the finest pixel of those in it, or else the first's."""
        if not self.crs or self.resolution:
            return self
        grids = [base.grid for base in bases if not base.grid.control_points]
        native = [grid.pixel_size for grid in grids if grid.crs == self.crs]
        if native:
            return replace(self, resolution=min(native))
        first = next((base for base in bases if base.grid.crs), bases[0])
        return replace(self, resolution=_natural_pixel(first, _outline(first, self.crs)))

    def grid_for(self, base: Raster) -> Grid:
        """The grid of a scene whose finest band is in `base`."""
        own = base.grid
        if not (self.crs or self.resolution or own.control_points):
            return own
        crs = self.crs or own.crs
        outline = _outline(base, crs)
        natural = _natural_pixel(base, outline)
        size = self.resolution or natural
        (south, west), (north, east) = outline.min(axis=0), outline.max(axis=0)
        if size * _MOST_REFINEMENT < natural or size > max(north - south, east - west):
            raise UsageError(
                f"{base.file} has pixels of about {natural:.3g} in the units of {crs:.40}, and "
                f"--resolution is {size:g}; give it in those units, or choose another --crs"
            )
        if crs != own.crs or not own.is_north_up:
            # On multiples of the size, so that the pixels of all such scenes line up.
            west = math.floor(west / size + _SLIVER) * size
            north = math.ceil(north / size - _SLIVER) * size
        height = math.ceil((north - south) / size - _SLIVER)
        width = math.ceil((east - west) / size - _SLIVER)
        return Grid(height, width, Affine(size, 0, float(west), 0, -size, float(north)), crs)


def _outline(base: Raster, crs: str) -> NDArray[np.float64]:
    """Points spread over a raster, as (y, x) in a CRS."""
    if not base.grid.is_placed or (crs and not base.grid.crs):
        raise DataError(
            f"{base.file} has no coordinates or no CRS, so it cannot be put on another grid; "
            "georeference it, or leave out --crs and --resolution"
        )
    outline = base.grid.outline_in(Grid(1, 1, Affine.identity(), crs))
    if not len(outline):
        raise DataError(f"{base.file} lies outside the area of {crs:.40}; choose another --crs")
    return outline


def _natural_pixel(base: Raster, outline: NDArray[np.float64]) -> float:
    """The pixel size that keeps the number of pixels along the diagonal, as in gdalwarp."""
    return math.dist(outline[0], outline[-1]) / math.hypot(base.grid.height, base.grid.width)
