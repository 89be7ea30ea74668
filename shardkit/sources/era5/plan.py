"""The plan of an ERA5 source: its times, and what is read and added up for each channel."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.series.calendars import Calendar
from shardkit.series.times import DAY, date_range, format_time
from shardkit.sources.era5.accumulations import Accumulations
from shardkit.sources.era5.channels import Channel, calendar_of
from shardkit.sources.era5.periods import PeriodChoice
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.placement import Placement
from shardkit.sources.era5.places import places_of
from shardkit.sources.era5.planes import Places, read_placed
from shardkit.sources.era5.records import Records
from shardkit.sources.era5.repeats import check_repeats
from shardkit.sources.era5.runs import RunChoice, sample_leads
from shardkit.sources.era5.terms import Terms
from shardkit.sources.era5.timing import TimeChoice, choose_times
from shardkit.sources.era5.tracks import Track, find_tracks

MARGIN = 3 * DAY
"""How far beyond the chosen times the input may be read, unless a step is longer."""


@dataclass(frozen=True, eq=False)
class ChannelPlan:
    """One channel of the samples: where its values are, and which of them make one sample's."""

    name: str
    units: str
    tracks: Sequence[Track]
    terms: Sequence[Terms]
    """Like the tracks, one for each member."""
    period: int | None
    """The seconds that a value covers, if it is accumulated."""


@dataclass(frozen=True, eq=False)
class FramePlan:
    """What the samples are: one for each of `times` and `members`, each with all `channels`."""

    channels: Sequence[ChannelPlan]
    members: Sequence[int | None]
    """The ensemble members, or just None if the input has none."""
    times: Indices
    step: int | None
    calendar: Calendar

    def at(self, rows: NDArray[np.bool_]) -> "FramePlan":
        """The plan of some of the times."""
        narrowed = {terms: terms.at(rows) for terms in self.distinct_terms}
        channels = [
            dataclasses.replace(channel, terms=[narrowed[terms] for terms in channel.terms])
            for channel in self.channels
        ]
        return dataclasses.replace(self, channels=channels, times=self.times[rows])

    @property
    def distinct_terms(self) -> list[Terms]:
        """The terms of all channels and members, each once."""
        return list(dict.fromkeys(terms for each in self.channels for terms in each.terms))

    def tracks(self) -> Iterator[tuple[str, Track, Terms]]:
        """For each channel and member: the channel's name, its track and its terms."""
        for channel in self.channels:
            for track, terms in zip(channel.tracks, channel.terms, strict=True):
                yield channel.name, track, terms

    def used_places(self, rows: Indices | slice = slice(None)) -> dict[Piece, Places]:
        """The places that the samples of some of the times are read from, for all members."""
        needed = {terms: np.unique(terms.records[rows]) for terms in self.distinct_terms}
        return places_of((track, needed[terms]) for _, track, terms in self.tracks())

    def any_record(self, holds: Callable[[Records], NDArray[np.bool_]]) -> NDArray[np.bool_]:
        """For each time, whether something holds for any record that its samples are made from."""
        by_terms = [terms.any_of(holds(terms.table.records)) for terms in self.distinct_terms]
        return np.asarray(np.any(by_terms, axis=0))

    def leads(self, notes: list[str]) -> Indices | None:
        """The lead at each time in seconds, if the samples are forecasts."""
        pieces = (piece for _, track, _ in self.tracks() for piece in track.pieces)
        if any(piece.is_reanalysis for piece in pieces):
            return None
        named = {terms: name for name, _, terms in reversed(list(self.tracks()))}
        by_channel = {
            named[terms]: terms.table.records.leads[terms.records[:, 0]]
            for terms in self.distinct_terms
        }
        return sample_leads(by_channel, notes)


def plan_frames(
    channels: Sequence[Channel],
    members: Sequence[int | None],
    choice: TimeChoice,
    runs: RunChoice,
    periods: PeriodChoice,
    placements: Mapping[Piece, Placement],
    notes: list[str],
) -> FramePlan:
    """Choose the times and plan the sums.

    Values are read only to compare repeated times, and to recognise running totals.
    """
    calendar = calendar_of(channels)
    first, last = date_range(choice.start, choice.end, calendar)
    # The first sum reaches back before the start, and a few hours alone show no running total.
    span = first - max(choice.step or 0, MARGIN), last + MARGIN
    _require_chosen(channels, runs, periods)
    tracks = find_tracks(channels, members, span, runs)
    timeline = choose_times(tracks, choice, calendar, notes)

    accumulations = Accumulations(timeline, choice.accumulate, periods, placements)
    planned = []
    for channel in channels:
        terms, period = accumulations.plan(channel, tracks[channel])
        units = channel.pieces[0].units
        planned.append(ChannelPlan(channel.name, units, tracks[channel], terms, period))
    plan = FramePlan(planned, members, timeline.times, timeline.step, calendar)
    plan = _with_whole_sums(_without_neighbours_own(plan), notes)
    notes += accumulations.notes
    _check_repeated_times(plan, placements, notes)
    return plan


def _require_chosen(channels: Sequence[Channel], runs: RunChoice, periods: PeriodChoice) -> None:
    """Raise if the forecast hours or the periods are about something that the channels lack."""
    for name in periods.by_variable.keys() - {channel.variable for channel in channels}:
        raise UsageError(f"a period was given for {name!r}, which is not among the variables")
    if runs.leads is None:
        return
    pieces = [piece for channel in channels for piece in channel.pieces]
    leads = [piece.leads[piece.leads >= 0] for piece in pieces if piece.leads is not None]
    present = np.unique(np.concatenate([np.empty(0, np.int64), *leads]))
    if not runs.allows(present).any():
        hours = ", ".join(f"{lead / 3600:g}" for lead in present) or "none"
        raise UsageError(f"no value has the chosen forecast hours; the inputs have {hours:.200}")


def _without_neighbours_own(plan: FramePlan) -> FramePlan:
    """The plan of the times whose samples owe something to the inputs themselves."""
    is_own = plan.any_record(lambda records: ~records.is_neighbour)
    if not is_own.any():
        raise DataError("the inputs give no step within the chosen times; only their neighbours do")
    return plan.at(is_own)


def _with_whole_sums(plan: FramePlan, notes: list[str]) -> FramePlan:
    """The plan of the times at which every sum has all its terms. The others are reported."""
    is_whole = np.all([terms.is_whole for terms in plan.distinct_terms], axis=0)
    if not is_whole.any():
        raise DataError("no step has all the values that its sum needs; download every hour")
    incomplete = plan.times[~is_whole]
    if len(incomplete):
        notes.append(
            f"Left out {plural(len(incomplete), 'step')} whose sum would lack some hours, "
            f"such as {format_time(incomplete[0], plan.calendar)}"
        )
    return plan.at(is_whole)


def _check_repeated_times(
    plan: FramePlan, placements: Mapping[Piece, Placement], notes: list[str]
) -> None:
    """Raise if a time that will be read has copies that differ. Equal ones get a note."""
    read = functools.partial(read_placed, placements)
    repeated: set[int] = set()
    for name, track, terms in plan.tracks():
        if len(track.table.repeats):
            repeated |= check_repeats(name, track, terms.records, read)
    if repeated:
        notes.append(
            f"Kept one of the equal copies of {plural(len(repeated), 'repeated time')}, "
            f"such as {format_time(min(repeated), plan.calendar)}"
        )
