"""A vector file laid over a scene, and the pixels that its shapes cover.

Tiles equal the same part of rasterio's `rasterize` on the whole scene. For that, vertices go into
the scene's pixels by GDAL's own arithmetic, and a tile only moves them by whole pixels.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio.features
import rasterio.warp
from numpy.typing import NDArray
from rasterio import Affine

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.base.randomness import Indices
from shardkit.base.silence import silenced
from shardkit.sources.geotiff.gdal import gdal_error_type
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.vectors.index import Bounds
from shardkit.sources.geotiff.vectors.shapes import VectorFile
from shardkit.storage.process_cache import ProcessCache

with needs("vector"):
    import shapely

NO_SHAPE = -1

_SHAPES_AT_ONCE = 20_000
_LONG_RING = 1000
_LARGE_SHAPE_BYTES = 1 << 15
_large_shapes: ProcessCache[Any] = ProcessCache(64 << 20)
"""A coastline lies under many tiles, and is projected once for them all."""


@dataclass(frozen=True)
class Overlay:
    """A vector file over the grid of a scene."""

    file: VectorFile
    grid: Grid

    @property
    def _needs_projecting(self) -> bool:
        return bool(self.grid.crs and self.file.crs) and self.grid.crs != self.file.crs

    def near(self, box: Box) -> Indices:
        """The numbers of the shapes that may touch a box of the grid, ascending."""
        return self.file.shapes().near(self.areas_under(box))

    def areas_under(self, box: Box) -> list[Bounds]:
        """The bounds of a box in the file's coordinates; two, if it crosses the antimeridian."""
        columns = np.array([box.column - 1, box.column + box.width + 1] * 2)
        rows = np.repeat([box.row - 1, box.row + box.height + 1], 2)
        x, y = self.grid.transform @ (columns, rows)
        west, south, east, north = x.min(), y.min(), x.max(), y.max()
        if self._needs_projecting:
            try:
                west, south, east, north = rasterio.warp.transform_bounds(
                    self.grid.crs, self.file.crs, west, south, east, north
                )
            except gdal_error_type():  # It lies outside the part of the world that the CRS covers.
                return []
        if west > east:
            return [(west, south, 360, north), (-360, south, east, north)]
        return [(west, south, east, north)]

    def in_pixels(self, numbers: Indices) -> NDArray[np.object_]:
        """Some shapes, with the scene's columns and rows as their coordinates."""
        shapes = self.file.shapes()
        sizes = shapes.sizes(numbers)
        is_large = sizes > _LARGE_SHAPE_BYTES
        placed = np.empty(len(numbers), object)
        placed[~is_large] = self._placed(numbers[~is_large])
        for place in np.flatnonzero(is_large).tolist():
            one = numbers[place : place + 1]
            key = self.file.key, self.grid, one.item()
            place_one = functools.partial(self._placed, one)
            placed[place] = _large_shapes.get(key, place_one, sizes[place])[0]
        return placed

    def _placed(self, numbers: Indices) -> NDArray[np.object_]:
        geometries = self.file.shapes().read(numbers)
        placed: NDArray[np.object_] = shapely.transform(geometries, self._to_pixels)
        return placed

    def _to_pixels(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        x, y = points.T
        if self._needs_projecting and len(points):
            x, y = self._projected(x, y)
        a, b, c, d, e, f = _inverse(self.grid.transform)
        return np.stack([c + x * a + y * b, f + x * d + y * e], axis=1)

    def _projected(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
        too_far = DataError(
            f"{self.file} has a shape that reaches outside the area of {self.grid.crs:.40}; "
            "cut it to the scenes with `ogr2ogr -clipsrc WEST SOUTH EAST NORTH`"
        )
        try:
            projected = np.array(rasterio.warp.transform(self.file.crs, self.grid.crs, x, y))
        except gdal_error_type():
            raise too_far from None
        if not np.isfinite(projected).all():
            raise too_far
        return projected

    def burn(self, box: Box, all_touched: bool = False) -> NDArray[np.int32]:
        """For each pixel of a box, the number of the last shape that covers it, or `NO_SHAPE`."""
        burnt = np.full((box.height, box.width), NO_SHAPE, np.int32)
        # GDAL fills a level edge by the way its ring turns, so a mirrored grid must stay mirrored.
        sign = -1 if self.grid.transform.determinant < 0 else 1
        transform = Affine(1, 0, box.column, 0, sign, sign * box.row)
        near = self.near(box)
        for start in range(0, len(near), _SHAPES_AT_ONCE):
            numbers = near[start : start + _SHAPES_AT_ONCE]
            shapes = (_as_geojson(shape, box, sign) for shape in self.in_pixels(numbers))
            pairs = [pair for pair in zip(shapes, numbers.tolist(), strict=True) if pair[0]]
            if pairs:
                with silenced():
                    rasterio.features.rasterize(
                        pairs, out=burnt, transform=transform, all_touched=all_touched
                    )
        return burnt


def _inverse(transform: Affine) -> tuple[float, ...]:
    """The inverse as GDAL computes it. Affine's own differs in the last bit, which decides ties."""
    a, b, c, d, e, f = transform[:6]
    if b == d == 0:
        return 1 / a, 0, -c / a, 0, 1 / e, -f / e
    scale = 1 / (a * e - b * d)
    return tuple(scale * term for term in (e, -b, b * f - c * e, -d, a, c * d - a * f))


def _as_geojson(shape: Any, box: Box, sign: int) -> dict[str, Any] | None:
    """A shape with its rows times `sign`, or None if it is seen to miss the box."""
    if not isinstance(shape, shapely.Polygon):
        points = (shapely.get_coordinates(shape) * (1, sign)).tolist()
        is_point = isinstance(shape, shapely.Point)
        return {"type": shape.geom_type, "coordinates": points[0] if is_point else points}
    holes = shapely.get_num_interior_rings(shape)
    rings = map(shapely.get_coordinates, shapely.get_rings(shape) if holes else [shape])
    kept = [ring for ring in (_thinned(ring, box) for ring in rings) if len(ring) >= 4]
    coordinates = [(ring * (1, sign)).tolist() for ring in kept]
    return {"type": "Polygon", "coordinates": coordinates} if kept else None


def _thinned(ring: NDArray[np.float64], box: Box) -> NDArray[np.float64]:
    """A long ring without the runs of vertices that lie beyond one side of a box.

    Unlike clipping, this leaves every edge that reaches the box just as it is.
    """
    if len(ring) < _LONG_RING:
        return ring
    sides = [(0, box.column, box.width), (1, box.row, box.height)]
    for axis, first, length in sides:
        side = np.digitize(ring[:, axis], [first - 1, first + length + 1])
        is_within_run = (side[1:-1] != 1) & (side[1:-1] == side[:-2]) & (side[1:-1] == side[2:])
        ring = ring[np.concatenate([[True], ~is_within_run, [True]])]
    return ring
