"""Pixel grids on the ground, and how two of them lie to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import rasterio.warp
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer

from shardkit.sources.geotiff.gdal import gdal_error_type

_SAME_WITHIN = 0.1  # Of a pixel.
_POINTS_ON_A_SIDE = 17
_ANY_PLANE = "EPSG:3857"  # GDAL wants a CRS even between two grids that share one.


class Box(NamedTuple):
    """A rectangle of pixels. It may reach outside its grid."""

    row: int
    column: int
    height: int
    width: int

    def overlap(self, other: "Box") -> "Box | None":
        """The pixels that both boxes hold, or None if there are none."""
        row, column = max(self.row, other.row), max(self.column, other.column)
        height = min(self.row + self.height, other.row + other.height) - row
        width = min(self.column + self.width, other.column + other.width) - column
        return Box(row, column, height, width) if height > 0 and width > 0 else None

    def moved(self, down: int, across: int) -> "Box":
        """A box of the same size, this many rows and columns further on."""
        return Box(self.row + down, self.column + across, self.height, self.width)

    def slices_in(self, outer: "Box") -> tuple[slice, slice]:
        """The rows and columns of this box in an array that holds `outer`."""
        row, column = self.row - outer.row, self.column - outer.column
        return slice(row, row + self.height), slice(column, column + self.width)

    def halves(self) -> tuple["Box", "Box"]:
        """The two boxes that a cut across the longer side gives."""
        row, column, height, width = self
        if height >= width:
            top = height // 2
            return Box(row, column, top, width), Box(row + top, column, height - top, width)
        left = width // 2
        return Box(row, column, height, left), Box(row, column + left, height, width - left)


class ControlPoint(NamedTuple):
    """A place in a raster, and where on the ground it lies."""

    row: float
    column: float
    x: float
    y: float


@dataclass(frozen=True)
class Grid:
    """A raster's size in pixels, and where on the ground they lie."""

    height: int
    width: int
    transform: Affine
    crs: str
    """Empty if there is none."""
    control_points: tuple[ControlPoint, ...] = ()
    """What places the pixels, if no transform does. The transform is then only the best fit."""

    @classmethod
    def through(cls, height: int, width: int, points: Sequence[ControlPoint], crs: str) -> "Grid":
        """The grid that control points give. It is a plain one if a transform fits them all."""
        rows, columns, x, y = np.array(points).T
        if crs and CRS.from_user_input(crs).is_geographic and np.ptp(x) > 180:
            x = x % 360  # It crosses the antimeridian.
        pixels = np.stack([columns, rows, np.ones(len(rows))], axis=1)
        solution, _, rank, _ = np.linalg.lstsq(pixels, np.stack([x, y], axis=1), rcond=None)
        transform = Affine(*solution.T.ravel().tolist())
        if rank < 3 or transform.is_degenerate:
            raise ValueError("its control points lie on one line")
        misses = np.array(~transform @ (x, y)) - (columns, rows)
        if np.abs(misses).max() <= _SAME_WITHIN:
            return cls(height, width, transform, crs)
        kept = (point._replace(x=east) for point, east in zip(points, x.tolist(), strict=True))
        return cls(height, width, transform, crs, tuple(kept))

    @property
    def box(self) -> Box:
        """All the pixels of the grid."""
        return Box(0, 0, self.height, self.width)

    @property
    def is_placed(self) -> bool:
        """Whether it is georeferenced. GDAL gives a plain image the identity transform."""
        return not self.transform.is_identity

    @property
    def is_north_up(self) -> bool:
        """Whether rows run from north to south, and columns from west to east."""
        a, b, _, d, e, _ = self.transform[:6]
        return b == d == 0 and a > 0 > e and not self.control_points

    @property
    def pixel_size(self) -> float:
        """The side of a square as large as a pixel, in the units of the CRS."""
        return math.sqrt(abs(self.transform.determinant))

    def meets(self, other: "Grid") -> bool:
        """Whether the two share some ground. One with no coordinates may lie anywhere."""
        if self == other or not (self.is_placed and other.is_placed):
            return True
        return self.footprint_in(other) is not None

    def share_within(self, other: "Grid") -> float:
        """About what share of this grid the other covers."""
        under = other.footprint_in(self)
        return under.height * under.width / (self.height * self.width) if under else 0

    def part(self, box: Box) -> "Grid":
        """The grid of a box of these pixels."""
        moved = self.transform @ Affine.translation(box.column, box.row)
        points = tuple(
            ControlPoint(row - box.row, column - box.column, x, y)
            for row, column, x, y in self.control_points
        )
        return Grid(box.height, box.width, moved, self.crs, points)

    def outline_in(self, other: "Grid") -> NDArray[np.float64]:
        """Points spread over this grid, corners included, as (row, column) in the other."""
        steps = np.linspace(0, 1, _POINTS_ON_A_SIDE if self._is_curved_in(other) else 2)
        across, down = np.meshgrid(steps * self.width, steps * self.height)
        x, y = self._on_ground(across.ravel(), down.ravel())
        if self._needs_projecting(other):
            try:
                x, y = map(np.array, rasterio.warp.transform(self.crs, other.crs, x, y))
            except gdal_error_type():  # It lies outside the part of the world that the CRS covers.
                return np.empty((0, 2))
        with np.errstate(invalid="ignore"):
            columns, rows = other._in_pixels(x, y)
        points = np.stack((rows, columns), 1)
        finite: NDArray[np.float64] = points[np.isfinite(points).all(1)]
        return finite

    def footprint_in(self, other: "Grid", margin: int = 0) -> Box | None:
        """The other's pixels that lie under this grid."""
        points = self.outline_in(other)
        if not len(points):
            return None
        low = np.floor(points.min(0) + 1e-6).astype(int) - margin
        high = np.ceil(points.max(0) - 1e-6).astype(int) + margin
        return Box(*low.tolist(), *(high - low).tolist()).overlap(other.box)

    def offset_in(self, other: "Grid") -> tuple[int, int] | None:
        """The other's row and column at this grid's first pixel, if their pixels coincide."""
        if self._is_curved_in(other):
            return None
        corners = [(0, 0), (0, self.width), (self.height, 0), (self.height, self.width)]
        shifts = self.outline_in(other) - corners
        row, column = np.round(shifts[0]).astype(int).tolist()
        return (row, column) if np.abs(shifts - (row, column)).max() <= _SAME_WITHIN else None

    def nearest_in(self, other: "Grid") -> NDArray[np.int32]:
        """For each pixel, the flat index of the other's nearest one, or -1 where it has none."""
        # Warping indices and not values serves every dtype and every kind of mask alike.
        indices = np.arange(other.height * other.width, dtype=np.int32)
        nearest = np.full((self.height, self.width), -1, np.int32)
        self.warp_from(other, indices.reshape(other.height, other.width), nearest, dst_nodata=-1)
        return nearest

    def warp_from(
        self, other: "Grid", values: NDArray[Any], out: NDArray[Any], **options: Any
    ) -> None:
        """Fill `out`, on this grid, from `values` on the other. `options` are `reproject`'s."""
        if other.control_points:
            options["gcps"] = other._for_gdal()
        else:
            options["src_transform"] = other.transform
        projects = self._needs_projecting(other)
        rasterio.warp.reproject(
            values,
            out,
            src_crs=CRS.from_user_input(other.crs if projects else _ANY_PLANE),
            dst_transform=self.transform,
            dst_crs=self.crs if projects else _ANY_PLANE,
            **options,
        )

    def _on_ground(self, columns: NDArray[Any], rows: NDArray[Any]) -> Any:
        if not self.control_points:
            return self.transform @ (columns, rows)
        with GCPTransformer(self._for_gdal()) as transformer:
            return np.array(transformer.xy(rows, columns, offset="ul"))

    def _in_pixels(self, x: NDArray[Any], y: NDArray[Any]) -> Any:
        if not self.control_points:
            return ~self.transform @ (x, y)
        with GCPTransformer(self._for_gdal()) as transformer:
            return np.array(transformer.rowcol(x, y, op=float))[::-1]

    def _for_gdal(self) -> list[GroundControlPoint]:
        numbered = enumerate(self.control_points)
        return [GroundControlPoint(*point, id=str(number)) for number, point in numbered]

    def _is_curved_in(self, other: "Grid") -> bool:
        """Whether its rows and columns may be bent in the other's pixels."""
        return bool(self.control_points or other.control_points) or self._needs_projecting(other)

    def _needs_projecting(self, other: "Grid") -> bool:
        return bool(self.crs and other.crs and self.crs != other.crs)


_crs_texts: dict[str, str] = {}


def crs_text(crs: CRS | None) -> str:
    """A code such as "EPSG:32633" if it means just the same, and otherwise WKT."""
    if not crs:
        return ""
    wkt = crs.to_wkt()
    if wkt not in _crs_texts:
        short = crs.to_string()  # The best match in PROJ's database, which need not be equal.
        _crs_texts[wkt] = short if CRS.from_user_input(short) == crs else wkt
    return _crs_texts[wkt]
