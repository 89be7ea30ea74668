"""The CF calendars in which a source counts its seconds since 1970."""

import functools
from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import CALENDAR
from shardkit.core.source import Source

_UNITS = "seconds since 1970-01-01"
_OF_NUMPY = ("standard", "gregorian", "proleptic_gregorian")
_OF_MODELS = ("noleap", "365_day", "all_leap", "366_day", "360_day", "julian")


@dataclass(frozen=True)
class Calendar:
    """A way to count days into months and years. Months are numbered from 0 for January 1970."""

    name: str = "standard"

    def __post_init__(self) -> None:
        if self.name not in (*_OF_NUMPY, *_OF_MODELS):
            known = ", ".join(["standard", *_OF_MODELS])
            raise UsageError(f"{self.name!r} is not a calendar; there are {known}")

    @classmethod
    def of(cls, source: Source) -> "Calendar":
        """The calendar of a source's `time`."""
        return cls(str(source.attrs.get(CALENDAR) or "standard").lower())

    @property
    def is_standard(self) -> bool:
        """Whether its dates are NumPy's."""
        return self.name in _OF_NUMPY

    def dates(self, times: ArrayLike) -> NDArray[Any]:
        """Times as dates: `datetime64` in the standard calendar, or else cftime's."""
        seconds = np.asarray(times, np.int64)
        if self.is_standard:
            return seconds.astype("datetime64[s]")
        return np.asarray(cftime.num2date(seconds, _UNITS, self.name))

    def for_xarray(self, times: ArrayLike) -> NDArray[Any]:
        """`dates` as xarray decodes them, which is in nanoseconds where those reach."""
        if self.is_standard and (np.abs(times) < np.iinfo(np.int64).max // 10**9).all():
            return self.dates(times).astype("datetime64[ns]")
        return self.dates(times)

    def months(self, times: ArrayLike) -> Indices:
        """The month in which each time lies."""
        dates = self.dates(times)
        if self.is_standard:
            return dates.astype("datetime64[M]").astype(np.int64)
        months = [month_number(date.year, date.month) for date in dates.flat]
        return np.array(months, np.int64).reshape(dates.shape)

    def month_starts(self, months: ArrayLike) -> Indices:
        """The first second of each month."""
        numbers = np.asarray(months, np.int64)
        if self.is_standard:
            return numbers.astype("datetime64[M]").astype("datetime64[s]").astype(np.int64)
        starts = [_month_start(self.name, month) for month in numbers.ravel().tolist()]
        return np.array(starts, np.int64).reshape(numbers.shape)

    def year_fractions(self, times: ArrayLike) -> NDArray[np.float64]:
        """How much of its year has passed at each time, from 0 to 1."""
        januaries = self.months(times) // 12 * 12
        start, end = self.month_starts(januaries), self.month_starts(januaries + 12)
        return (np.asarray(times, np.int64) - start) / (end - start)


STANDARD = Calendar()


def month_number(year: int, month: int) -> int:
    """A month as `Calendar` numbers it."""
    return (year - 1970) * 12 + month - 1


@functools.cache
def _month_start(calendar: str, month: int) -> int:
    years, months = divmod(month, 12)
    first = cftime.datetime(1970 + years, 1 + months, 1, calendar=calendar)
    return int(cftime.date2num(first, _UNITS, calendar))
