"""Samples that are time steps: `data` (C, ...) with named channels, and `time` in seconds.

An ensemble also has `member`. `ERA5` is such a source, and so is a dataset converted from it.
"""

from shardkit.series.areas import area_weights
from shardkit.series.encodings import time_features
from shardkit.series.forecasts import write_forecasts
from shardkit.series.normalization import Normalization
from shardkit.series.selection import split_by_date
from shardkit.series.storing import stored_as
from shardkit.series.windows import Windows

__all__ = [
    "Normalization",
    "Windows",
    "area_weights",
    "split_by_date",
    "stored_as",
    "time_features",
    "write_forecasts",
]
