"""Which times become samples, and the notes on those that are missing."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.series.calendars import Calendar
from shardkit.series.times import DAY, Date, date_range, describe_span, format_duration, format_time
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.pieces import NO_TIME
from shardkit.sources.era5.tracks import TimeTable, Track

Accumulate = Literal["sum", "sample"]

_GAPS_SHOWN = 3
_SHORTEST_MONTH = 28 * DAY


@dataclass(frozen=True)
class TimeChoice:
    """The arguments of `ERA5` that are about time. `step` is in seconds."""

    start: Date | None
    end: Date | None
    step: int | None
    accumulate: Accumulate | None


@dataclass(frozen=True, eq=False)
class Timeline:
    """The chosen times, ascending, with their spacing. All are in seconds."""

    times: Indices
    step: int | None
    """The step that was asked for, or else `input_step`."""
    input_step: int | None
    """The commonest spacing of the input; None for monthly data or a single time."""
    calendar: Calendar


class _Coverage(NamedTuple):
    """The times of one table, and the first channel that uses it, for messages."""

    channel: Channel
    times: Indices


def check_dates(start: Date | None, end: Date | None) -> None:
    """Raise UsageError unless the dates make a range in some calendar."""
    with suppress(UsageError):
        date_range(start, end, Calendar("360_day"))  # The only one with 30 February.
        return
    date_range(start, end)


def choose_times(
    tracks: Mapping[Channel, Sequence[Track]],
    choice: TimeChoice,
    calendar: Calendar,
    notes: list[str],
) -> Timeline:
    """The times in the chosen range that every track has, at the chosen step."""
    times = _shared_times(tracks, choice, calendar, notes)
    input_step = _usual_step(times, calendar)
    if choice.step is None:
        return Timeline(times, input_step, input_step, calendar)
    thinned = _thinned(times, choice.step, _anchor(choice.start, calendar), calendar)
    return Timeline(thinned, choice.step, input_step, calendar)


def _shared_times(
    tracks: Mapping[Channel, Sequence[Track]],
    choice: TimeChoice,
    calendar: Calendar,
    notes: list[str],
) -> Indices:
    """The times that every track has. Those that only some have are reported in `notes`."""
    coverages = _coverages(tracks, *date_range(choice.start, choice.end, calendar))
    all_times = [coverage.times for coverage in coverages]
    shared: Indices = functools.reduce(np.intersect1d, all_times)
    if not len(shared):
        raise _no_shared_time([coverage.channel for coverage in coverages], choice)
    anywhere = np.unique(np.concatenate(all_times))
    if len(shared) < len(anywhere):
        sparsest = min(coverages, key=lambda coverage: len(coverage.times))
        example = format_time(np.setdiff1d(anywhere, sparsest.times)[0], calendar)
        notes.append(
            f"Left out {plural(len(anywhere) - len(shared), 'time')} that not every channel "
            f"has, such as {example}, which {sparsest.channel.name} lacks"
        )
    return shared


def _coverages(tracks: Mapping[Channel, Sequence[Track]], first: int, last: int) -> list[_Coverage]:
    """The times from `first` to `last`, for each distinct table."""
    first_users: dict[TimeTable, Channel] = {}
    for channel, own_tracks in tracks.items():
        for track in own_tracks:
            first_users.setdefault(track.table, channel)
    return [
        _Coverage(channel, table.times[(first <= table.times) & (table.times <= last)])
        for table, channel in first_users.items()
    ]


def _no_shared_time(channels: Sequence[Channel], choice: TimeChoice) -> DataError:
    asked = ""
    if choice.start or choice.end:
        asked = f" between {choice.start or 'the start'} and {choice.end or 'the end'}"
    spans = {channel.variable: _span_of(channel) for channel in channels}
    listed = "; ".join(f"{variable} runs from {span}" for variable, span in spans.items())
    return DataError(
        f"no time{asked} has all the variables: {listed}. Choose other dates or variables"
    )


def _span_of(channel: Channel) -> str:
    times = np.concatenate([piece.times for piece in channel.pieces if piece.times is not None])
    times = times[times != NO_TIME]
    return describe_span(times, channel.pieces[0].calendar) if len(times) else "nowhere"


def is_monthly(times: Indices, calendar: Calendar) -> bool:
    """Whether there are several times, each at the start, the middle or the end of its month."""
    if len(times) < 2 or np.diff(times).min() < _SHORTEST_MONTH:
        return False
    months = calendar.months(times)
    since_start = times - calendar.month_starts(months)
    until_end = calendar.month_starts(months + 1) - times
    is_in_the_middle = np.abs(since_start - until_end) <= 3 * DAY
    return bool((since_start < DAY).all() or is_in_the_middle.all() or (until_end <= DAY).all())


def _usual_step(times: Indices, calendar: Calendar) -> int | None:
    """The commonest time between neighbours. Monthly data has none."""
    if len(times) < 2 or is_monthly(times, calendar):
        return None
    steps, counts = np.unique(np.diff(times), return_counts=True)
    return int(steps[counts.argmax()])


def _anchor(start: Date | None, calendar: Calendar) -> int | None:
    """The time that steps are counted from, if `start` is one moment and not a day or longer."""
    if start is None:
        return None
    first, last = date_range(start, start, calendar)
    return first if first == last else None


def _thinned(times: Indices, step: int, anchor: int | None, calendar: Calendar) -> Indices:
    """The times a whole number of steps from `anchor`, or else midnight, or else the first time."""
    if step <= 0 or is_monthly(times, calendar):
        raise UsageError("step must be above zero, and does not apply to monthly data")
    spacings = np.diff(times)
    if len(spacings) and (step % int(np.gcd.reduce(spacings)) or step < spacings.min()):
        raise UsageError(
            f"the data is {format_duration(_usual_step(times, calendar) or 0)} apart, which a step "
            f"of {format_duration(step)} does not fit; give a multiple of that"
        )
    first = int(times[0])
    midnight = first // DAY * DAY
    origins = [midnight, first] if anchor is None else [anchor, midnight, first]
    for origin in origins:
        kept: Indices = times[(times - origin) % step == 0]
        if len(kept):
            break
    return kept


def gap_notes(times: Indices, step: int | None, calendar: Calendar) -> Iterator[str]:
    """Notes on gaps, missing years and irregular steps. With no `step`, the times are months."""
    if step is None:
        gaps = np.flatnonzero(np.diff(calendar.months(times)) > 1)
    else:
        gaps = np.flatnonzero(np.diff(times) > step)
    if gaps.size:
        lengths = times[gaps + 1] - times[gaps]
        longest = gaps[np.argsort(-lengths, kind="stable")][:_GAPS_SHOWN]
        shown = ", ".join(describe_span(times[i : i + 2], calendar) for i in longest)
        steps = f"steps of {format_duration(step)}" if step else "months"
        yield f"{plural(gaps.size, 'time gap')} in the {steps}; the longest: {shown}"
    years = (1970 + np.unique(calendar.months(np.unique(times // DAY) * DAY) // 12)).tolist()
    missing = [str(year) for year in range(years[0], years[-1]) if year not in years]
    if missing:
        yield f"Missing years: {', '.join(missing)}"
    if step and (np.diff(times) < step).any():
        yield f"The time steps are irregular: some are under the usual {format_duration(step)}"
