"""The ways to resample, and GDAL's interpolation of one band."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import Resampling

from shardkit.sources.geotiff.grid import Box, Grid

NEAREST = "nearest"

_RADII = {"bilinear": 1, "cubic": 2, "lanczos": 3, "average": 1, "mode": 1, "min": 1, "max": 1}
METHODS = (NEAREST, *_RADII)


class Interpolation:
    """One method of resampling between two grids, which gives the same values in any tile.

    Attributes:
        reach: How many of the source's pixels around a tile can affect it.
    """

    def __init__(self, method: str, source: Grid, target: Grid) -> None:
        self._method = Resampling[method]
        # GDAL would size its kernel from the two windows, which differ from tile to tile.
        corners = target.part(Box(target.height // 2, target.width // 2, 1, 1)).outline_in(source)
        down, across = np.ptp(corners, axis=0).tolist() if len(corners) else (1, 1)
        self._scales = {"XSCALE": round(1 / across, 6), "YSCALE": round(1 / down, 6)}
        self.reach = math.ceil(_RADII[method] * max(down, across, 1))

    def apply(
        self, plane: NDArray[Any], missing: NDArray[np.bool_], source: Grid, target: Grid
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """A band on `target` in its own dtype, and where it has a value."""
        wide = plane.astype(np.result_type(plane.dtype, np.float32))
        wide[missing] = np.nan
        result = np.full((target.height, target.width), np.nan, wide.dtype)
        options = {"resampling": self._method, "src_nodata": np.nan, "dst_nodata": np.nan}
        target.warp_from(source, wide, result, **options, **self._scales)
        is_known = ~np.isnan(result)
        if plane.dtype.kind in "iu":
            limits = np.iinfo(plane.dtype)
            result = np.floor(np.where(is_known, result, 0) + 0.5).clip(limits.min, limits.max)
        return result.astype(plane.dtype), is_known
