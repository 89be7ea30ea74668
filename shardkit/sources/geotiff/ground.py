"""Comparing many shapes on the ground whose coordinates are in different systems."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio.warp
from numpy.typing import NDArray
from rasterio.crs import CRS

from shardkit.base.randomness import Indices
from shardkit.sources.geotiff.gdal import gdal_error_type, gdal_settings

Bounds = tuple[float, float, float, float]
"""The lowest x and y, and then the highest."""

# The corners of a rectangle and the middles of its sides, as shares of its width and height.
ACROSS = np.array([0, 0.5, 1, 1, 1, 0.5, 0, 0])
DOWN = np.array([0, 0, 0, 0.5, 1, 1, 1, 0.5])

DEGREES = "EPSG:4326"
_POINTS_ON_A_SIDE = 101


@dataclass(frozen=True)
class Outlines:
    """Shapes in one CRS. `x` and `y` have a row of points for each, NaN where one has no place."""

    crs: str
    x: NDArray[np.float64]
    y: NDArray[np.float64]

    @functools.cached_property
    def bounds(self) -> NDArray[np.float64]:
        """A row of `Bounds` for each shape."""
        x, y = self.x, self.y
        return np.stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)], axis=1)

    @functools.cached_property
    def area(self) -> Bounds:
        """The bounds of all the shapes together."""
        return self.x.min(), self.y.min(), self.x.max(), self.y.max()

    def near(self, crs: str, area: Bounds) -> "tuple[Indices, Outlines]":
        """The numbers of the shapes that may meet an area of another CRS, and their outlines in it.

        The choice is made in degrees, since a projection is meaningless far from its own area.
        """
        chosen = self._near_in_degrees(crs, area)
        x, y = _projected(self.crs, crs, self.x[chosen], self.y[chosen])
        if len(chosen) and CRS.from_user_input(crs).is_geographic:
            x = _unwrapped(x, around=(area[0] + area[2]) / 2)
        has_place = np.isfinite(x + y).all(axis=1)
        return chosen[has_place], Outlines(crs, x[has_place], y[has_place])

    def _near_in_degrees(self, crs: str, area: Bounds) -> Indices:
        theirs = _in_degrees(crs, area)
        if theirs is None or self.degrees is None:
            return np.empty(0, np.int64)
        west, south, east, north = theirs
        own_west, own_south, own_east, own_north = self.degrees.bounds.T
        between_middles = np.abs(_wrapped((own_west + own_east - west - east) / 2))
        meets_across = between_middles <= (own_east - own_west + east - west) / 2
        return np.flatnonzero(meets_across & (own_south <= north) & (own_north >= south))

    @functools.cached_property
    def degrees(self) -> "Outlines | None":
        """The shapes in longitude and latitude, or None if their CRS is not tied to the globe.

        A shape that crosses the antimeridian runs on past 180°.
        """
        if _in_degrees(self.crs, self.area) is None:
            return None
        x, y = _projected(self.crs, DEGREES, self.x, self.y)
        return Outlines(DEGREES, _unwrapped(x, around=0), y)


def _wrapped(degrees: NDArray[Any]) -> NDArray[np.float64]:
    wrapped: NDArray[np.float64] = (degrees + 180) % 360 - 180
    return wrapped


def _unwrapped(longitudes: NDArray[Any], around: float) -> NDArray[np.float64]:
    """Rows of longitudes within half a turn of `around`, none of them torn at the antimeridian."""
    first = around + _wrapped(longitudes[:, :1] - around)
    steps = _wrapped(np.diff(longitudes, axis=1, prepend=longitudes[:, :1]))
    unwrapped: NDArray[np.float64] = first + steps.cumsum(axis=1)
    return unwrapped


@functools.lru_cache(maxsize=1024)
def _in_degrees(crs: str, area: Bounds) -> Bounds | None:
    """An area's bounds in degrees, with east past 180 if it crosses there; None if it has none."""
    try:
        with gdal_settings():
            found = rasterio.warp.transform_bounds(crs, DEGREES, *area, _POINTS_ON_A_SIDE)
    except gdal_error_type():
        return None
    west, south, east, north = found
    if not np.isfinite(found).all():
        return None
    return west, south, east + 360 if east < west else east, north


def _projected(source: str, target: str, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    """Rows of points in another CRS, as x and y. A row that it cannot hold becomes NaN."""
    if not len(x):
        return np.stack([x, y])
    try:
        with gdal_settings():
            moved = np.array(rasterio.warp.transform(source, target, x.ravel(), y.ravel()))
    except gdal_error_type():  # One such point fails them all.
        if len(x) == 1:
            return np.full((2, *x.shape), np.nan)
        halves = zip(np.array_split(x, 2), np.array_split(y, 2), strict=True)
        return np.concatenate([_projected(source, target, *half) for half in halves], axis=1)
    return np.where(np.isfinite(moved), moved, np.nan).reshape(2, *x.shape)
