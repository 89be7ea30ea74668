"""The history and the leads of windows, and finding the frames that lie at them."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import STEP
from shardkit.core.source import Source
from shardkit.series.calendars import Calendar
from shardkit.series.selection import SampleIndex
from shardkit.series.times import DAY, HOUR, Duration, Durations, format_duration, parse_duration

_MONTHS = re.compile(r"([+-]?\d+) ?(mo|month|y|yr|year)s?", re.IGNORECASE)
_STAMP_SPREAD = 3 * DAY  # Months differ by so much in length, and so do stamps at their ends.
_NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Offsets:
    """The times of a stack, after the window's own time."""

    counts: tuple[int, ...]
    """Of seconds, or of months."""
    in_months: bool = False
    has_axis: bool = False
    """Whether the stack has a time axis, as it has if the times were given as a list."""

    @property
    def unit(self) -> str:
        """What it counts."""
        return "months" if self.in_months else "seconds"

    def described(self) -> list[str]:
        """Each offset, for messages."""
        return [f"{n}mo" if self.in_months else format_duration(n) for n in self.counts]

    def require_distinct(self, argument: str) -> None:
        """Raise if one time comes twice. `argument` is what the user gave them as."""
        for count, text in zip(self.counts, self.described(), strict=True):
            if self.counts.count(count) > 1:
                raise UsageError(f"{argument} names {text} twice; give each time once")

    def to_json(self) -> list[int] | list[str]:
        """The offsets as fingerprints hold them."""
        return self.described() if self.in_months else list(self.counts)


def parse_history(history: Durations) -> Offsets:
    """The offsets of the inputs. "-6h" and "6h" both lie in the past."""
    given = _parsed("history", history)
    if min(given.counts) < 0 < max(given.counts):
        raise UsageError(
            f"history has both signs ({', '.join(given.described())}), but it only counts into "
            "the past, where '6h' and '-6h' name the same time; for values at later times, pass "
            "their channels as forcings="
        )
    given.require_distinct("history")
    return Offsets(tuple(-abs(count) for count in given.counts), given.in_months, given.has_axis)


def parse_leads(lead: Durations) -> Offsets:
    """The offsets of the targets."""
    given = _parsed("lead", lead)
    if min(given.counts) < 0:
        raise UsageError(f"lead must not be negative, and it is {lead!r}")
    return given


def _parsed(argument: str, given: Any) -> Offsets:
    if hasattr(given, "dtype"):  # Durations from pandas or xarray become NumPy's.
        given = np.asarray(given)[()]
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    durations = list(given) if is_list else [given]
    if not durations:
        raise UsageError(f"{argument} is empty; give at least one time")
    months = [_months_in(duration) for duration in durations]
    seconds = [
        parse_duration(duration) if count is None else 0
        for duration, count in zip(durations, months, strict=True)
    ]
    if any(months) and any(seconds):
        raise UsageError(f"{argument} mixes months with fixed durations; give one kind")
    counts = [count or 0 for count in months] if any(months) else seconds
    return Offsets(tuple(counts), any(months), is_list)


def _months_in(duration: Duration) -> int | None:
    """The months in a duration such as "3mo" or "1y"; None if it is of another kind."""
    if isinstance(duration, np.timedelta64):
        is_months = np.datetime_data(duration.dtype)[0] in ("M", "Y")
        return int(duration.astype("timedelta64[M]").astype(np.int64)) if is_months else None
    if isinstance(duration, datetime.timedelta):
        return None
    if match := _MONTHS.fullmatch(str(duration).strip()):
        return int(match[1]) * (12 if match[2].lower().startswith("y") else 1)
    return None


def parse_hours(init_hours: Any) -> list[int] | None:
    """Hours of the day as seconds from midnight. None stands for all."""
    if init_hours is None:
        return None
    hours = np.atleast_1d(init_hours)
    if hours.dtype.kind not in "iuf" or not hours.size or not ((hours >= 0) & (hours < 24)).all():
        raise UsageError(f"init_hours are hours from 0 to 23, such as [0, 12], not {init_hours!r}")
    return [round(hour * HOUR) for hour in hours.ravel().tolist()]


def find_complete(
    source: Source, samples: SampleIndex, offsets: Sequence[Offsets], clock_times: list[int] | None
) -> Indices:
    """A row for each complete window: the source's index at its own time, then at each offset."""
    anchors = samples.order
    if clock_times is not None:
        anchors = _starting_at(samples, clock_times)
    times, calendar = samples.times[anchors], Calendar.of(source)
    wanted = [_times_at(each, times, samples.distinct_times, calendar) for each in offsets]
    indices = samples.find(np.hstack([times[:, None], *wanted]), samples.members[anchors, None])
    complete: Indices = indices[(indices >= 0).all(axis=1)]
    if not len(complete):
        raise _no_windows(source, offsets, has_hours=clock_times is not None)
    return complete


def _starting_at(samples: SampleIndex, clock_times: list[int]) -> Indices:
    """The samples at some times of day, in time order."""
    on_the_clock = samples.times[samples.order] % DAY
    absent = np.setdiff1d(clock_times, on_the_clock)
    if absent.size:
        present = ", ".join(f"{seconds / HOUR:g}" for seconds in np.unique(on_the_clock)[:24])
        raise UsageError(
            f"no sample is at hour {absent[0] / HOUR:g} UTC; choose init_hours from {present}"
        )
    return samples.order[np.isin(on_the_clock, clock_times)]


def _times_at(offsets: Offsets, times: Indices, known: Indices, calendar: Calendar) -> Indices:
    """For each time a row of the times at the offsets, with `_NO_TIME` where there is none."""
    if not offsets.in_months:
        return times[:, None] + np.array(offsets.counts, np.int64)
    months = calendar.months(times)[:, None]
    later = months + np.array(offsets.counts)
    if len(known) and is_monthly(known, calendar):
        known_months = calendar.months(known)
        nearest = np.searchsorted(known_months, later).clip(max=len(known) - 1)
        return np.where(known_months[nearest] == later, known[nearest], _NO_TIME)
    same_day = calendar.month_starts(later) + (times[:, None] - calendar.month_starts(months))
    return np.where(same_day < calendar.month_starts(later + 1), same_day, _NO_TIME)


def is_monthly(times: Indices, calendar: Calendar) -> bool:
    """Whether ascending times each stand for a month, at its start, its middle or its end."""
    months = calendar.months(times)
    into_month = times - calendar.month_starts(months)
    return bool((np.diff(months) > 0).all() and np.ptp(into_month) <= _STAMP_SPREAD)


def _no_windows(source: Source, offsets: Sequence[Offsets], has_hours: bool) -> DataError:
    step = source.attrs.get(STEP)
    spacing = f", {format_duration(step)} apart" if step else ""
    listed = ", ".join(dict.fromkeys(text for each in offsets for text in each.described()))
    choices = "history, lead or init_hours" if has_hours else "history or lead"
    months = "" if step and step < 28 * DAY else ", such as '1mo' for monthly data"
    return DataError(
        f"no window has all the offsets {listed} "
        f"among the {len(source):,} samples{spacing}; choose another {choices}{months}"
    )
