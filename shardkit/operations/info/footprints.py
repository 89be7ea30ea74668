"""Where tiles lie on the ground, and a GeoJSON file of their outlines."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import UsageError
from shardkit.base.units import plural
from shardkit.core.fields import Array, Scalar
from shardkit.core.schema import KEY, Columns, as_array
from shardkit.datasets.dataset import Dataset
from shardkit.operations.info.contents import class_name, label_field
from shardkit.storage.paths import Location
from shardkit.storage.writing import atomic_file, make_folder

_log = logging.getLogger(__name__)

PLACE = ["transform", "crs", "position"]
"""The fields that say where a tile lies."""

_ROWS_AT_ONCE = 8192
_DECIMALS = 7  # Of a degree: about a centimetre.
# A tile's straight sides are curves in degrees, which shows on larger ones.
_LONGEST_STRAIGHT_SIDE, _STEPS_ON_A_LONGER_SIDE = 1024, 8


def tile_size(data: Dataset) -> tuple[int | None, ...] | None:
    """The height and width of a dataset's tiles, which vary for scenes; None if it has no tiles."""
    if not data.schema.keys() >= set(PLACE):
        return None
    fields = [data.schema.get("image"), *data.schema.values()]
    shapes = [field.shape for field in fields if isinstance(field, Array) and len(field.shape) > 1]
    return shapes[0][-2:] if shapes else None


def points_of_tiles(
    columns: Columns, size: tuple[int | None, ...], down: ArrayLike, across: ArrayLike
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A row of x and of y for each tile, in its own CRS, at some shares of its height and width.

    Padding beyond a tile's scene does not count.
    """
    row, column, scene_height, scene_width = as_array(columns["position"]).T
    rows = np.outer(np.minimum(size[0] or scene_height, scene_height - row), np.asarray(down))
    across = np.outer(np.minimum(size[1] or scene_width, scene_width - column), np.asarray(across))
    # The terms of an affine transform:
    a, b, c, d, e, f = as_array(columns["transform"]).T[..., None]
    return a * across + b * rows + c, d * across + e * rows + f


def write_footprints(datasets: Mapping[str, Dataset], path: Location) -> None:
    """Write a polygon for every tile of some splits, in longitude and latitude (RFC 7946)."""
    written = 0
    make_folder(path.parent)
    with atomic_file(path) as file:
        file.write(b'{"type": "FeatureCollection", "features": [')
        for split, data in datasets.items():
            for feature in _features(data, split):
                file.write(b",\n" if written else b"\n")
                file.write(json.dumps(feature).encode())
                written += 1
        file.write(b"\n]}\n")
        if not written:
            raise UsageError("no tile has a CRS, so there are no footprints to write")
    unplaced = sum(map(len, datasets.values())) - written
    if unplaced:
        _log.warning("%s leaves out %s with no place on the globe", path, plural(unplaced, "tile"))


def _features(data: Dataset, split: str) -> Iterator[dict[str, Any]]:
    size = tile_size(data)
    if size is None:
        raise UsageError(
            f"{data.folders[0].path} has no footprints; they need map tiles with the fields "
            f"{', '.join(PLACE)}, as `shardkit convert geotiff` writes them"
        )
    label = label_field(data)
    label = label if label and isinstance(data.schema[label], Scalar) else None
    names = [KEY, *PLACE, *(name for name in ("scene", label) if name and name in data.schema)]
    for part in np.array_split(np.arange(len(data)), len(data) // _ROWS_AT_ONCE + 1):
        columns = data.read_columns(part, names)
        for row, geometry in sorted(_geometries(columns, size)):
            properties = {"key": columns[KEY][row], "index": int(part[row])}
            if split:
                properties["split"] = split
            if "scene" in columns:
                properties["scene"] = columns["scene"][row]
            if label:
                properties["label"] = class_name(data, int(columns[label][row]))
            yield {"type": "Feature", "properties": properties, "geometry": geometry}


def _geometries(columns: Columns, size: tuple[int | None, ...]) -> Iterator[tuple[int, Any]]:
    """The row and the outline of each tile that has a place on the globe."""
    longest = size[0] or as_array(columns["position"])[:, 2:].max()
    steps = 1 if longest <= _LONGEST_STRAIGHT_SIDE else _STEPS_ON_A_LONGER_SIDE
    along, corners = np.arange(4 * steps + 1) / steps, np.arange(5)
    down, across = (np.interp(along, corners, each) for each in ([0, 1, 1, 0, 0], [0, 0, 1, 1, 0]))
    x, y = points_of_tiles(columns, size, down, across)
    systems = np.array(columns["crs"])
    for crs in set(columns["crs"]) - {""}:
        rows = np.flatnonzero(systems == crs)
        outlines = _in_degrees(crs, x[rows], y[rows])
        yield from ((row, each) for row, each in zip(rows.tolist(), outlines, strict=True) if each)


def _in_degrees(crs: str, x: NDArray[Any], y: NDArray[Any]) -> Iterator[dict[str, Any] | None]:
    """Closed rings as GeoJSON geometries, with None for each that has no place on the globe."""
    from rasterio.warp import transform_geom

    from shardkit.sources.geotiff.ground import DEGREES, Outlines

    rings = Outlines(crs, x, y).degrees
    if rings is None:
        yield from [None] * len(x)
        return
    for number, (longitudes, latitudes) in enumerate(zip(rings.x, rings.y, strict=True)):
        if not np.isfinite(longitudes + latitudes).all():
            yield None
        elif abs(longitudes[0] - longitudes[-1]) > 180:  # It goes round a pole.
            ring = np.stack([x[number], y[number]], axis=1).tolist()
            yield transform_geom(crs, DEGREES, {"type": "Polygon", "coordinates": [ring]})
        else:
            yield _geometry(np.stack([longitudes, latitudes], axis=1))


def _geometry(ring: NDArray[Any]) -> dict[str, Any]:
    """A ring as GeoJSON wants it: anticlockwise, and cut in two where it crosses 180°."""
    x, y = (ring - ring[0]).T
    if x[:-1] @ y[1:] < x[1:] @ y[:-1]:
        ring = ring[::-1]
    ring = ring.round(_DECIMALS)
    if np.abs(ring[:, 0]).max() <= 180:
        return {"type": "Polygon", "coordinates": [ring.tolist()]}
    pieces = [_on_the_map(ring + np.array([turn, 0])) for turn in (0, -360, 360)]
    return {"type": "MultiPolygon", "coordinates": [[piece] for piece in pieces if piece]}


def _on_the_map(ring: NDArray[Any]) -> list[list[float]]:
    """The part of a closed ring between 180° west and 180° east, or nothing if it has none."""
    if ring[:, 0].min() >= 180 or ring[:, 0].max() <= -180:
        return []
    points = []
    for (x, y), (next_x, next_y) in itertools.pairwise(ring.tolist()):
        if abs(x) <= 180:
            points.append([x, y])
        for edge in (-180, 180):
            if (x - edge) * (next_x - edge) < 0:
                points.append([edge, y + (next_y - y) * (edge - x) / (next_x - x)])
    rounded: list[list[float]] = np.round([*points, points[0]], _DECIMALS).tolist()
    return rounded
