"""Dates and durations as people write them, as seconds since 1970 in UTC."""

import datetime
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices

Date = str | int | datetime.date | np.datetime64
"""An integer is a year."""
Duration = str | datetime.timedelta | np.timedelta64
Durations = Duration | Sequence[Duration]

HOUR, DAY = 3600, 86400

_UNITS = {"s": 1, "min": 60, "h": HOUR, "hr": HOUR, "hour": HOUR, "d": DAY, "day": DAY}
_DURATION = re.compile(rf"([+-]?\d+\.?\d*) ?({'|'.join(_UNITS)})s?", re.IGNORECASE)
_FOREVER = 2**62


def parse_duration(duration: Duration) -> int:
    """The seconds in a duration such as "6h", or in a timedelta."""
    if isinstance(duration, datetime.timedelta | np.timedelta64):
        return int(np.timedelta64(duration, "s").astype(np.int64))
    if match := _DURATION.fullmatch(str(duration).strip()):
        return round(float(match[1]) * _UNITS[match[2].lower()])
    if str(duration) == "0":
        return 0
    raise UsageError(f"{duration!r} is not a duration; write it like 6h, 2d or 30min")


def format_duration(seconds: int) -> str:
    """A duration in hours, for messages."""
    return f"{seconds / HOUR:g}h"


def format_time(seconds: int) -> str:
    """A time in ISO 8601, as keys and messages have it."""
    return str(np.datetime64(int(seconds), "s"))


def date_span(date: Date) -> tuple[int, int]:
    """The first and last second of a year, month or day. A time of day is one instant."""
    text = str(date).strip()
    try:
        if re.fullmatch(r"\d{8}", text):
            text = datetime.date.fromisoformat(text).isoformat()
        if re.fullmatch(r"\d{4}(-\d\d){0,2}", text):
            period = np.datetime64(text)
            first, following = np.array([period, period + 1], "datetime64[s]").astype(int).tolist()
            return first, following - 1
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"{date!r} is not a date; write it like 2020, 2020-03, 2020-03-31 or 2020-03-31T18:00"
        ) from None
    seconds = int((moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp())
    return seconds, seconds


def date_range(start: Date | None, end: Date | None) -> tuple[int, int]:
    """The first and last second of a range; either end may be open."""
    first = -_FOREVER if start is None else date_span(start)[0]
    last = _FOREVER if end is None else date_span(end)[1]
    if first > last:
        raise UsageError(f"the range starts ({start}) after it ends ({end})")
    return first, last


def within(times: Indices, start: Date | None, end: Date | None) -> NDArray[np.bool_]:
    """Which of the times lie in a range, with all of its last day, month or year."""
    first, last = date_range(start, end)
    return (times >= first) & (times <= last)


def describe_span(times: Indices) -> str:
    """The first and the last of some times, for messages."""
    return f"{format_time(times.min())} to {format_time(times.max())}"
