"""What weather models take beside the fields."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import UsageError
from shardkit.core.source import Source
from shardkit.series.calendars import Calendar
from shardkit.series.times import DAY

TIME_FEATURES = ("day_sin", "day_cos", "year_sin", "year_cos")


def area_weights(source: Source) -> NDArray[np.float32]:
    """The area of each latitude's cells, with mean 1, shaped (lat, 1) to fit frames."""
    if "latitude" not in source.attrs:
        raise UsageError(
            "the source has no attrs['latitude'] to compute area weights from; if map() dropped "
            "them, pass it keep='latitude', or the new ones as attrs={'latitude': [...]}"
        )
    latitude = np.array(source.attrs["latitude"], np.float64)
    if len(latitude) == 1:
        return np.ones((1, 1), np.float32)
    # A cell reaches halfway to its neighbours, so the poles get a small weight and not zero.
    padded = np.pad(latitude, 1, "reflect", reflect_type="odd")
    edges = np.clip((padded[1:] + padded[:-1]) / 2, -90, 90)
    areas = np.abs(np.diff(np.sin(np.radians(edges))))
    weights: NDArray[np.float32] = (areas / areas.mean()).astype(np.float32)[:, None]
    return weights


def time_features(times: ArrayLike, calendar: str = "standard") -> NDArray[np.float32]:
    """Sine and cosine of the UTC time of day, then of the time of year, along a new last axis."""
    seconds = np.asarray(times, np.int64)
    year_fractions = Calendar(calendar).year_fractions(seconds)
    angles = 2 * np.pi * (seconds % DAY) / DAY, 2 * np.pi * year_fractions
    return np.stack([wave(a) for a in angles for wave in (np.sin, np.cos)], -1).astype(np.float32)
