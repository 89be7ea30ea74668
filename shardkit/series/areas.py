"""Weights by the area of each cell, for losses and scores."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import UsageError
from shardkit.core.source import Source

CELL_AREA = "cell_area"
"""In `static`: the square metres of each cell of a grid that is not regular, if they are known."""

_Floats = NDArray[np.float64]

_UNEVENNESS = 0.05
_SHARPEST_BEND = 0.5
"""How much the step from point to point may change, of its length, in a grid that is smooth."""


def area_weights(source: Source) -> NDArray[np.float32]:
    """The area of each cell, with mean 1, in a shape that broadcasts over frames.

    That is (lat, 1) on a regular grid, and otherwise the shape of one channel. It raises
    UsageError where the areas are neither stated nor follow from the coordinates.
    """
    if "latitude" in source.attrs:
        areas = _regular_areas(source.attrs["latitude"], source.attrs.get("longitude", ()))
    elif CELL_AREA in source.static:  # An ocean model gives none for land.
        areas = np.nan_to_num(np.asarray(source.static[CELL_AREA], np.float64))
    elif source.static.keys() >= {"latitude", "longitude"}:
        areas = _curvilinear_areas(source.static["latitude"], source.static["longitude"])
    else:
        raise UsageError(
            "the source has no attrs['latitude'] to compute area weights from; if map() dropped "
            "them, pass it keep='latitude', or the new ones as attrs={'latitude': [...]}; on "
            f"other grids, keep 'grid', 'latitude', 'longitude' and any {CELL_AREA!r}"
        )
    weights: NDArray[np.float32] = (areas / areas.mean()).astype(np.float32)
    return weights


def band_heights(latitude: _Floats) -> _Floats:
    """The range of the sine of latitude that each row covers."""
    if len(latitude) == 1:
        return np.ones(1)
    # A cell reaches halfway to its neighbours, so the poles get a small weight and not zero.
    edges = np.clip(_edges(latitude), -90, 90)
    return np.abs(np.diff(np.sin(np.radians(edges))))


def unit_vectors(latitude: NDArray[Any], longitude: NDArray[Any]) -> _Floats:
    """Points on a sphere of radius 1, along a new last axis."""
    north, east = (np.radians(degrees, dtype=np.float64) for degrees in (latitude, longitude))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


def _edges(centres: _Floats) -> _Floats:
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def _regular_areas(latitude: ArrayLike, longitude: ArrayLike) -> _Floats:
    heights = band_heights(np.array(latitude, np.float64))[:, None]
    columns = np.unwrap(np.array(longitude, np.float64), period=360)
    if len(columns) < 3:
        return heights
    widths = np.abs(np.diff(_edges(columns)))
    return heights if np.ptp(widths) <= _UNEVENNESS * widths.mean() else heights * widths


def _curvilinear_areas(latitude: NDArray[Any], longitude: NDArray[Any]) -> _Floats:
    """The areas of the parallelograms that the steps along a grid's rows and columns span."""
    if latitude.ndim != 2 or min(latitude.shape) < 2:
        raise _unknown("they do not follow from the centres of the cells")
    points = unit_vectors(latitude, longitude)
    edge_order: Any = 2 if min(latitude.shape) > 2 else 1
    down, across = np.gradient(points, axis=(0, 1), edge_order=edge_order)
    areas: _Floats = np.vecdot(points, np.cross(down, across))
    is_folded = not ((areas > 0).all() or (areas < 0).all())
    if is_folded or not (_is_smooth(points) and _is_smooth(points.swapaxes(0, 1))):
        raise _unknown("the grid has folds, jumps or missing coordinates")
    return np.abs(areas)


def _is_smooth(points: _Floats) -> bool:
    steps = np.diff(points, axis=0)
    bends = np.linalg.norm(np.diff(steps, axis=0), axis=-1)
    return bool((bends <= _SHARPEST_BEND * np.linalg.norm(steps[1:], axis=-1)).all())


def _unknown(why: str) -> UsageError:
    return UsageError(
        f"the input does not state the areas of its cells, and {why}; convert it with a variable "
        f"{CELL_AREA!r} beside the others, or with a --grid file that has one"
    )
