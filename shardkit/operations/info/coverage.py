"""The times and the area that a dataset of weather or of map tiles covers."""

from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from shardkit.core.fields import Scalar
from shardkit.datasets.dataset import Dataset
from shardkit.operations.info.contents import read_spaced
from shardkit.operations.info.footprints import PLACE, points_of_tiles, tile_size
from shardkit.series.calendars import Calendar
from shardkit.series.selection import TIME
from shardkit.series.times import format_time

_YEAR_9999 = 253_402_300_799


def is_weather(data: Dataset) -> bool:
    """Whether a dataset's frames lie on a grid of latitudes and longitudes, regular or not."""
    return "latitude" in data.attrs or "grid" in data.attrs


def coordinates(data: Dataset) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The latitude and longitude of each point of a grid that is not regular, if it has one."""
    if "grid" in data.attrs and data.static.keys() >= {"latitude", "longitude"}:
        return data.static["latitude"], data.static["longitude"]
    return None


def unbroken(longitude: NDArray[Any]) -> NDArray[Any]:
    """Longitudes from -180 or from 0, whichever does not cut their area in two."""
    from_zero, around_zero = longitude % 360, (longitude + 180) % 360 - 180
    widths = [np.nanmax(each) - np.nanmin(each) for each in (from_zero, around_zero)]
    return np.asarray(from_zero if widths[0] < widths[1] - 1e-6 else around_zero)


def time_range(data: Dataset) -> list[str] | None:
    """The first and the last time of a weather dataset, or None for any other dataset."""
    if data.schema.get(TIME) != Scalar("int64") or not is_weather(data):
        return None
    times = np.concatenate([columns[TIME] for columns in read_spaced(data, [TIME])])
    if np.abs(times).max() >= _YEAR_9999:
        return None
    return [format_time(time, Calendar.of(data)) for time in (times.min(), times.max())]


def footprint(data: Dataset) -> dict[str, float] | None:
    """The west, south, east and north bounds of a grid or of tiles in degrees, if it has any."""
    latitude, longitude = data.attrs.get("latitude"), data.attrs.get("longitude")
    if _is_axis(latitude) and _is_axis(longitude):
        return _bounds(longitude[0], min(latitude), longitude[-1], max(latitude))
    if points := coordinates(data):
        both = np.reshape([unbroken(points[1]), points[0]], (2, -1))
        return _bounds(*np.nanmin(both, axis=1).tolist(), *np.nanmax(both, axis=1).tolist())
    size = tile_size(data)
    return _footprint_of_tiles(data, size) if size else None


def _is_axis(values: object) -> TypeGuard[list[float]]:
    if not isinstance(values, list) or not values:
        return False
    return all(type(value) in (int, float) for value in values)


def _bounds(west: float, south: float, east: float, north: float) -> dict[str, float]:
    return {"west": west, "south": south, "east": east, "north": north}


def _footprint_of_tiles(data: Dataset, size: tuple[int | None, ...]) -> dict[str, float] | None:
    from rasterio.warp import transform_bounds

    boxes = []
    for columns in read_spaced(data, PLACE):
        x, y = points_of_tiles(columns, size, down=[0, 0, 1, 1], across=[0, 1, 0, 1])
        systems = np.array(columns["crs"])
        for crs in set(columns["crs"]) - {""}:
            own_x, own_y = x[systems == crs], y[systems == crs]
            box = own_x.min(), own_y.min(), own_x.max(), own_y.max()
            boxes.append(transform_bounds(crs, "EPSG:4326", *box))
    if not boxes:
        return None
    west, south, _, _ = np.min(boxes, axis=0).tolist()
    _, _, east, north = np.max(boxes, axis=0).tolist()
    return _bounds(west, south, east, north)
