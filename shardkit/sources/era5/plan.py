"""The plan of an ERA5 source: its times, and what is read and added up for each channel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.series.calendars import Calendar
from shardkit.series.times import date_range, format_time
from shardkit.sources.era5.accumulations import Lookbacks, plan_accumulation
from shardkit.sources.era5.channels import Channel, calendar_of
from shardkit.sources.era5.placement import Placement
from shardkit.sources.era5.planes import ReadPlane
from shardkit.sources.era5.repeats import check_repeats
from shardkit.sources.era5.timing import TimeChoice, Timeline, choose_times, gap_notes
from shardkit.sources.era5.tracks import Track, find_tracks


@dataclass(frozen=True, eq=False)
class ChannelPlan:
    """One channel of the samples: where its values are, and which of them make one sample's."""

    name: str
    units: str
    tracks: Sequence[Track]
    """One for each member."""
    lookbacks: Lookbacks
    period: int | None
    """The seconds that a value covers, if it is accumulated."""

    @property
    def is_summed(self) -> bool:
        """Whether a sample's value is the sum of several in the input."""
        return len(self.lookbacks) > 1


@dataclass(frozen=True, eq=False)
class FramePlan:
    """What the samples are: one for each of `times` and `members`, each with all `channels`."""

    channels: Sequence[ChannelPlan]
    members: Sequence[int | None]
    """The ensemble members, or just None if the input has none."""
    times: Indices
    step: int | None
    calendar: Calendar
    notes: Sequence[str]


def plan_frames(
    channels: Sequence[Channel],
    members: Sequence[int | None],
    choice: TimeChoice,
    grid: Placement,
    read: ReadPlane,
) -> FramePlan:
    """Choose the times and plan the sums. Values are read only to compare repeated times."""
    notes: list[str] = []
    calendar = calendar_of(channels)
    first, last = date_range(choice.start, choice.end, calendar)
    earliest = first - (choice.step or 0)  # The first sum reaches back before the start.
    tracks = find_tracks(channels, members, earliest, last)
    timeline = choose_times(tracks, choice, calendar, notes)

    planned = []
    for channel in channels:
        lookbacks, period = plan_accumulation(channel, timeline, choice.accumulate, grid, notes)
        units = channel.pieces[0].units
        planned.append(ChannelPlan(channel.name, units, tracks[channel], lookbacks, period))

    times = _with_whole_sums(planned, timeline, notes)
    notes += gap_notes(times, timeline.step, calendar)
    _check_repeated_times(planned, times, calendar, read, notes)
    return FramePlan(planned, members, times, timeline.step, calendar, notes)


def input_times(channels: Sequence[ChannelPlan], times: Indices) -> dict[Lookbacks, Indices]:
    """The ascending times that are read for samples at `times`, by the channels' lookbacks."""
    distinct = {channel.lookbacks for channel in channels}
    return {lookbacks: np.unique(times[:, None] - lookbacks) for lookbacks in distinct}


def _with_whole_sums(
    channels: Sequence[ChannelPlan], timeline: Timeline, notes: list[str]
) -> Indices:
    """The times at which every sum has all its terms. The others are reported in `notes`."""
    times = timeline.times
    summed = [channel for channel in channels if channel.is_summed]
    sums = {(track.table, channel.lookbacks) for channel in summed for track in channel.tracks}
    is_whole = np.ones(len(times), bool)
    for table, lookbacks in sums:
        is_whole &= np.isin(times[:, None] - lookbacks, table.times).all(axis=1)
    if not is_whole.any():
        raise DataError("no step has all the values that its sum needs; download every hour")
    incomplete = times[~is_whole]
    if len(incomplete):
        notes.append(
            f"Left out {plural(len(incomplete), 'step')} whose sum would lack some hours, "
            f"such as {format_time(incomplete[0], timeline.calendar)}"
        )
    return times[is_whole]


def _check_repeated_times(
    channels: Sequence[ChannelPlan],
    times: Indices,
    calendar: Calendar,
    read: ReadPlane,
    notes: list[str],
) -> None:
    """Raise if a time that will be read has copies that differ. Equal ones get a note."""
    with_repeats = [
        channel for channel in channels if any(track.table.repeats for track in channel.tracks)
    ]
    needed = input_times(with_repeats, times)
    repeated: set[int] = set()
    for channel in with_repeats:
        for track in channel.tracks:
            repeated |= check_repeats(channel.name, track, needed[channel.lookbacks], read)
    if repeated:
        notes.append(
            f"Kept one of the equal copies of {plural(len(repeated), 'repeated time')}, "
            f"such as {format_time(min(repeated), calendar)}"
        )
