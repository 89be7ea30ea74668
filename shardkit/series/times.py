"""Dates and durations as people write them, as seconds since 1970 in UTC."""

import datetime
import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.series.calendars import STANDARD, Calendar, month_number

Date = str | int | datetime.date | np.datetime64
"""An integer is a year."""
Duration = str | datetime.timedelta | np.timedelta64
Durations = Duration | Sequence[Duration] | NDArray[np.timedelta64]

HOUR, DAY = 3600, 86400

_UNITS = {"s": 1, "min": 60, "h": HOUR, "hr": HOUR, "hour": HOUR, "d": DAY, "day": DAY}
_DURATION = re.compile(rf"([+-]?\d+\.?\d*) ?({'|'.join(_UNITS)})s?", re.IGNORECASE)
_DATE = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2])(?:-(\d\d)(?:[T ](.+))?)?)?")
_FOREVER = 2**62


def parse_duration(duration: Duration) -> int:
    """The seconds in a duration such as "6h", or in a timedelta."""
    if isinstance(duration, np.timedelta64) and not _has_fixed_length(duration):
        raise UsageError(f"{duration!r} is not a duration of a known length; write it like 6h")
    if isinstance(duration, datetime.timedelta | np.timedelta64):
        return int(np.timedelta64(duration, "s").astype(np.int64))
    if match := _DURATION.fullmatch(str(duration).strip()):
        return round(float(match[1]) * _UNITS[match[2].lower()])
    if str(duration) == "0":
        return 0
    raise UsageError(f"{duration!r} is not a duration; write it like 6h, 2d or 30min")


def _has_fixed_length(duration: np.timedelta64) -> bool:
    unit, _ = np.datetime_data(duration.dtype)
    return not np.isnat(duration) and unit not in ("generic", "M", "Y")


def format_duration(seconds: int) -> str:
    """A duration in hours, for messages."""
    return f"{seconds / HOUR:g}h"


def format_time(seconds: int, calendar: Calendar = STANDARD) -> str:
    """A time in ISO 8601, as keys and messages have it."""
    return str(calendar.dates([seconds])[0]).replace(" ", "T")


def date_span(date: Date, calendar: Calendar = STANDARD) -> tuple[int, int]:
    """The first and last second of a year, month or day. A time of day is one instant."""
    try:
        year, month, day, clock = _date_parts(date)
    except ValueError:
        raise UsageError(
            f"{date!r} is not a date; write it like 2020, 2020-03, 2020-03-31 or 2020-03-31T18:00"
        ) from None
    first_month = month_number(year, month or 1)
    month_count = 1 if month else 12
    start, end = calendar.month_starts([first_month, first_month + month_count]).tolist()
    if day is None:
        return start, end - 1
    midnight = start + (day - 1) * DAY
    if not start <= midnight < end:
        raise UsageError(
            f"{date!r} is not a date in the {calendar.name} calendar, where that month has "
            f"{(end - start) // DAY} days; as an end, {year:04}-{month:02} includes them all"
        )
    if clock is None:
        return midnight, midnight + DAY - 1
    return midnight + clock, midnight + clock


def _date_parts(date: Date) -> tuple[int, int | None, int | None, int | None]:
    """The year, month, day, and seconds from midnight in UTC, as far as a date states them."""
    text = f"{date:04}" if isinstance(date, int) else str(date).strip()
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    # Python's parser knows more spellings, but not days such as 30 February.
    match = _DATE.fullmatch(text) or _DATE.fullmatch(
        datetime.datetime.fromisoformat(text).isoformat()
    )
    if not match:
        raise ValueError(text)
    year, month, day, clock = match.groups()
    return (
        int(year),
        int(month) if month else None,
        int(day) if day else None,
        _seconds_from_midnight(clock) if clock else None,
    )


def _seconds_from_midnight(clock: str) -> int:
    moment = datetime.datetime.fromisoformat(f"1970-01-01T{clock}")
    return math.floor(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp())


def date_range(
    start: Date | None, end: Date | None, calendar: Calendar = STANDARD
) -> tuple[int, int]:
    """The first and last second of a range; either end may be open."""
    first = -_FOREVER if start is None else date_span(start, calendar)[0]
    last = _FOREVER if end is None else date_span(end, calendar)[1]
    if first > last:
        raise UsageError(f"the range starts ({start}) after it ends ({end})")
    return first, last


def within(
    times: Indices, start: Date | None, end: Date | None, calendar: Calendar = STANDARD
) -> NDArray[np.bool_]:
    """Which of the times lie in a range, with all of its last day, month or year."""
    first, last = date_range(start, end, calendar)
    return (times >= first) & (times <= last)


def describe_span(times: Indices, calendar: Calendar = STANDARD) -> str:
    """The first and the last of some times, for messages."""
    return f"{format_time(times.min(), calendar)} to {format_time(times.max(), calendar)}"
