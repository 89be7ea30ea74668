"""What weather models take beside the fields."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.series.calendars import Calendar
from shardkit.series.times import DAY

TIME_FEATURES = ("day_sin", "day_cos", "year_sin", "year_cos")


def time_features(times: ArrayLike, calendar: str = "standard") -> NDArray[np.float32]:
    """Sine and cosine of the UTC time of day, then of the time of year, along a new last axis."""
    seconds = np.asarray(times, np.int64)
    year_fractions = Calendar(calendar).year_fractions(seconds)
    angles = 2 * np.pi * (seconds % DAY) / DAY, 2 * np.pi * year_fractions
    return np.stack([wave(a) for a in angles for wave in (np.sin, np.cos)], -1).astype(np.float32)
