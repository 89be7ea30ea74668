"""Which times become samples, and the notes on those that are missing."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.series.times import DAY, Date, date_range, describe_span, format_duration, format_time
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.pieces import NO_TIME
from shardkit.sources.era5.tracks import TimeTable, Track

Accumulate = Literal["sum", "sample"]

_GAPS_SHOWN = 3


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


class _Coverage(NamedTuple):
    """The times of one table, and the first channel that uses it, for messages."""

    channel: Channel
    times: Indices


def choose_times(
    tracks: Mapping[Channel, Sequence[Track]], choice: TimeChoice, notes: list[str]
) -> Timeline:
    """The times in the chosen range that every track has, at the chosen step."""
    times = _shared_times(tracks, choice, notes)
    input_step = _usual_step(times)
    if choice.step is None:
        return Timeline(times, input_step, input_step)
    return Timeline(_thinned(times, choice.step, _anchor(choice.start)), choice.step, input_step)


def _shared_times(
    tracks: Mapping[Channel, Sequence[Track]], choice: TimeChoice, notes: list[str]
) -> Indices:
    """The times that every track has. Those that only some have are reported in `notes`."""
    first, _ = date_range(choice.start, choice.end)
    coverages = _coverages(tracks, first)
    all_times = [coverage.times for coverage in coverages]
    shared: Indices = functools.reduce(np.intersect1d, all_times)
    if not len(shared):
        raise _no_shared_time([coverage.channel for coverage in coverages], choice)
    anywhere = np.unique(np.concatenate(all_times))
    if len(shared) < len(anywhere):
        sparsest = min(coverages, key=lambda coverage: len(coverage.times))
        example = format_time(np.setdiff1d(anywhere, sparsest.times)[0])
        notes.append(
            f"Left out {plural(len(anywhere) - len(shared), 'time')} that not every channel "
            f"has, such as {example}, which {sparsest.channel.name} lacks"
        )
    return shared


def _coverages(tracks: Mapping[Channel, Sequence[Track]], first: int) -> list[_Coverage]:
    """The times from `first` on, for each distinct table."""
    first_users: dict[TimeTable, Channel] = {}
    for channel, own_tracks in tracks.items():
        for track in own_tracks:
            first_users.setdefault(track.table, channel)
    return [
        _Coverage(channel, table.times[table.times >= first])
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
    return describe_span(times) if len(times) else "nowhere"


def is_monthly(times: Indices) -> bool:
    """Whether there are several times, and each is the start of a month."""
    months = times.astype("datetime64[s]").astype("datetime64[M]")
    month_starts = months.astype("datetime64[s]").astype(np.int64)
    return len(times) > 1 and bool((month_starts == times).all())


def _usual_step(times: Indices) -> int | None:
    """The commonest time between neighbours. Monthly data has none."""
    if len(times) < 2 or is_monthly(times):
        return None
    steps, counts = np.unique(np.diff(times), return_counts=True)
    return int(steps[counts.argmax()])


def _anchor(start: Date | None) -> int | None:
    """The time that steps are counted from, if `start` is one moment and not a day or longer."""
    if start is None:
        return None
    first, last = date_range(start, start)
    return first if first == last else None


def _thinned(times: Indices, step: int, anchor: int | None) -> Indices:
    """The times a whole number of steps from `anchor`, or else midnight, or else the first time."""
    if step <= 0 or is_monthly(times):
        raise UsageError("step must be above zero, and does not apply to monthly data")
    spacings = np.diff(times)
    if len(spacings) and (step % int(np.gcd.reduce(spacings)) or step < spacings.min()):
        raise UsageError(
            f"the data is {format_duration(_usual_step(times) or 0)} apart, which a step of "
            f"{format_duration(step)} does not fit; give a multiple of that"
        )
    first = int(times[0])
    midnight = first // DAY * DAY
    origins = [midnight, first] if anchor is None else [anchor, midnight, first]
    for origin in origins:
        kept: Indices = times[(times - origin) % step == 0]
        if len(kept):
            break
    return kept


def gap_notes(times: Indices, step: int | None) -> Iterator[str]:
    """Notes on gaps, missing years and irregular steps. With no `step`, the times are months."""
    moments = times.astype("datetime64[s]")
    if step is None:
        gaps = np.flatnonzero(np.diff(moments.astype("datetime64[M]").astype(int)) > 1)
    else:
        gaps = np.flatnonzero(np.diff(times) > step)
    if gaps.size:
        lengths = times[gaps + 1] - times[gaps]
        longest = gaps[np.argsort(-lengths, kind="stable")][:_GAPS_SHOWN]
        shown = ", ".join(
            f"{format_time(times[i])} to {format_time(times[i + 1])}" for i in longest
        )
        steps = f"steps of {format_duration(step)}" if step else "months"
        yield f"{plural(gaps.size, 'time gap')} in the {steps}; the longest: {shown}"
    years = (1970 + np.unique(moments.astype("datetime64[Y]")).astype(int)).tolist()
    missing = [str(year) for year in range(years[0], years[-1]) if year not in years]
    if missing:
        yield f"Missing years: {', '.join(missing)}"
    if step and (np.diff(times) < step).any():
        yield f"The time steps are irregular: some are under the usual {format_duration(step)}"
