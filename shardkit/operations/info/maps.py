"""A weather field as a picture with north at the top, whatever its grid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.operations.info.coverage import unbroken

_CELLS_IN_A_PIXEL = 2
"""On average, so that few pixels stay empty where the cells are sparse."""


def as_map(
    plane: NDArray[Any], points: tuple[NDArray[Any], NDArray[Any]] | None, width: int
) -> NDArray[Any]:
    """A plane's values in rows and columns. `points` has their latitudes and longitudes."""
    if points is None or points[0].shape != plane.shape:
        return np.atleast_2d(plane)
    latitude, longitude = points
    if plane.ndim == 1:
        return _binned(plane, latitude, unbroken(longitude), width)
    starts_in_the_south = np.nansum(latitude[0] - latitude[-1]) < 0
    return plane[::-1] if starts_in_the_south else plane


def _binned(
    values: NDArray[Any], latitude: NDArray[Any], longitude: NDArray[Any], width: int
) -> NDArray[Any]:
    """The mean of the cells in each pixel of a latitude-longitude map; NaN where it has none."""
    is_placed = np.isfinite(latitude) & np.isfinite(longitude)
    points = -latitude[is_placed], longitude[is_placed]
    values = values[is_placed]
    extents = np.maximum([np.ptp(along) for along in points], 1e-6)
    pixel = max(np.sqrt(extents.prod() * _CELLS_IN_A_PIXEL / len(values)), extents.max() / width)
    bins = np.ceil(extents / pixel).astype(int)
    is_finite = np.isfinite(values)
    sums, _, _ = np.histogram2d(*points, bins, weights=np.where(is_finite, values, 0))
    counts, _, _ = np.histogram2d(*points, bins, weights=is_finite)
    with np.errstate(invalid="ignore"):
        return sums / counts
