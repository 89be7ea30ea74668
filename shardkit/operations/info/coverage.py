"""The times and the area that a dataset of weather or of map tiles covers."""

import numpy as np

from shardkit.core.fields import Scalar
from shardkit.datasets.dataset import Dataset
from shardkit.operations.info.contents import read_spaced
from shardkit.series.selection import TIME
from shardkit.series.times import format_time

_YEAR_9999 = 253_402_300_799


def time_range(data: Dataset) -> list[str] | None:
    if data.schema.get(TIME) != Scalar("int64") or "latitude" not in data.attrs:
        return None
    times = np.concatenate([columns[TIME] for columns in read_spaced(data, [TIME])])
    return (
        [format_time(times.min()), format_time(times.max())]
        if np.abs(times).max() < _YEAR_9999
        else None
    )


def footprint(data: Dataset) -> dict[str, float] | None:
    latitude, longitude = axes = [data.attrs.get(name, []) for name in ("latitude", "longitude")]
    if all(
        isinstance(axis, list) and axis and set(map(type, axis)) <= {int, float} for axis in axes
    ):
        return {
            "west": longitude[0],
            "south": min(latitude),
            "east": longitude[-1],
            "north": max(latitude),
        }
    if not data.schema.keys() >= {"transform", "crs", "position", "image"}:
        return None
    from rasterio.warp import transform_bounds

    boxes = []
    for columns in read_spaced(data, ["transform", "crs", "position"]):
        a, b, c, d, e, f = columns["transform"].T[..., None]
        row, column, height, width = columns["position"].T
        tile = getattr(data.schema["image"], "shape", (None,) * 3)[1:]
        rows = np.minimum(tile[0] or height, height - row)[:, None] * [0, 0, 1, 1]
        across = np.minimum(tile[1] or width, width - column)[:, None] * [0, 1, 0, 1]
        x, y, systems = (
            a * across + b * rows + c,
            d * across + e * rows + f,
            np.array(columns["crs"]),
        )
        for crs in set(columns["crs"]) - {""}:
            own = systems == crs
            boxes.append(
                transform_bounds(
                    crs, "EPSG:4326", x[own].min(), y[own].min(), x[own].max(), y[own].max()
                )
            )
    if not boxes:
        return None
    (west, south, _, _), (_, _, east, north) = np.min(boxes, 0).tolist(), np.max(boxes, 0).tolist()
    return {"west": west, "south": south, "east": east, "north": north}
