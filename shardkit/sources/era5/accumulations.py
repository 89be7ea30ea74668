"""What a step does to variables that cover a period, such as precipitation or a maximum."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.series.times import format_duration
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.periods import (
    SINCE_MIDNIGHT,
    SINCE_START,
    Period,
    PeriodChoice,
    contradicts_its_files,
    described,
    infer_period,
    lengths,
)
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.placement import Placement
from shardkit.sources.era5.records import UNKNOWN
from shardkit.sources.era5.step_types import period_in_name
from shardkit.sources.era5.terms import Terms
from shardkit.sources.era5.timing import Accumulate, Timeline, is_monthly
from shardkit.sources.era5.tracks import TimeTable, Track

_STATISTICS = {"avg": "mean", "max": "maximum", "min": "minimum"}


class Accumulation(NamedTuple):
    """How one channel's values are made from the input's, and how long a time they then cover."""

    terms: Sequence[Terms]
    """For each member."""
    period: int | None
    """The seconds that every sample's value was accumulated over, if that is known."""


class _Reading(NamedTuple):
    """What is taken for the periods of a channel's records."""

    period: Period | None
    """For the records whose files state none."""
    overrides_files: bool = False

    def periods(self, table: TimeTable) -> Indices:
        records = table.records
        taken = lengths(UNKNOWN if self.period is None else self.period, records)
        is_stated = (records.periods != UNKNOWN) & (not self.overrides_files)
        return np.where(is_stated, records.periods, taken)


class Accumulations:
    """Decides for each channel whether it is summed over each step, and words what was decided."""

    def __init__(
        self,
        timeline: Timeline,
        accumulate: Accumulate | None,
        periods: PeriodChoice,
        placements: Mapping[Piece, Placement],
    ) -> None:
        self._times, self._step = timeline.times, timeline.step or 0
        self._is_thinned = self._step > (timeline.input_step or self._step)
        self._is_monthly = is_monthly(timeline.times, timeline.calendar)
        self._accumulate, self._given, self._placements = accumulate, periods, placements
        self._remarks: defaultdict[str, dict[str, None]] = defaultdict(dict)
        # Channels that come in the same files get the same objects.
        self._as_stored = functools.cache(functools.partial(Terms.as_stored, times=self._times))
        self._totals = functools.cache(functools.partial(_totals, self._times, self._step))

    @property
    def notes(self) -> list[str]:
        """What the samples' values leave out, and what was inferred."""
        return [
            remark.format(", ".join(names)) for remark, names in reversed(self._remarks.items())
        ]

    def plan(self, channel: Channel, tracks: Sequence[Track]) -> Accumulation:
        """A channel's terms. Raises if the user has to decide, or if its sum cannot be right."""
        stored = [self._as_stored(track.table) for track in tracks]
        is_accumulated = channel.step_type == "accum" or channel.variable in self._given.by_variable
        if self._is_monthly or not is_accumulated:
            self._report_statistic(channel, stored[0])
            return Accumulation(stored, None)

        reading = self._reading(channel, tracks)
        by_table = {terms.table: reading.periods(terms.table) for terms in stored}
        own = np.concatenate([by_table[terms.table][terms.records[:, 0]] for terms in stored])
        period = int(own[0]) if (own == own[0]).all() and own[0] > 0 else None
        is_known = bool((own != UNKNOWN).all())
        is_running = any(len(np.unique(each[each != UNKNOWN])) > 1 for each in by_table.values())
        wants_sum = self._accumulate == "sum"
        covers_step = period and period >= self._step and not (is_running and wants_sum)
        if covers_step or period == self._step or not self._step:
            return Accumulation(stored, period)
        if wants_sum and not is_known:
            raise _unknown_period(channel)
        if wants_sum:
            return Accumulation(self._summed(channel, tracks, reading, period), self._step)
        self._report_stored(channel, period, is_known)
        return Accumulation(stored, period)

    def _reading(self, channel: Channel, tracks: Sequence[Track]) -> _Reading:
        variable = channel.variable
        if variable in self._given.by_variable:
            return _Reading(self._given.by_variable[variable], overrides_files=True)
        if all((track.table.records.periods != UNKNOWN).all() for track in tracks):
            if not contradicts_its_files(variable, tracks[0], self._placements):
                return _Reading(None)
            return _Reading(self._given.otherwise, overrides_files=True)
        period = period_in_name(variable) or self._given.otherwise
        if period is None and (period := infer_period(variable, tracks[0], self._placements)):
            self._remark(
                channel,
                f"Read {{}} as accumulated {described(period)}, going by the values, since the "
                "files do not say; if that is wrong, pass --period",
            )
        return _Reading(period)

    def _summed(
        self, channel: Channel, tracks: Sequence[Track], reading: _Reading, period: int | None
    ) -> list[Terms]:
        totals = [self._totals(track.table, reading) for track in tracks]
        step = format_duration(self._step)
        if not all(terms.is_whole.any() for terms in totals):
            raise UsageError(
                f"{channel.name} is {_how(period, True)}, and no step of {step} has all the values "
                "that its total needs, so a sum would miss hours; download every hour, or use "
                "--accumulate sample"
            )
        if any((terms.signs < 0).any() for terms in totals):
            self._remark(channel, f"De-accumulated the running totals of {{}} into steps of {step}")
        return totals

    def _report_stored(self, channel: Channel, period: int | None, is_known: bool) -> None:
        step = format_duration(self._step)
        if self._is_thinned and self._accumulate is None:
            raise UsageError(
                f"{channel.name} is {_how(period, is_known)}, so a step of {step} needs a choice: "
                "--accumulate sum for the total of each step, or --accumulate sample to keep "
                "only the last value"
            )
        if period:
            remark = (
                f"{{}} holds only the {format_duration(period)} before each time, though the "
                f"steps are {step} apart"
            )
        elif is_known:
            remark = "Kept {} as running totals; --accumulate sum gives each step's own amount"
        else:
            remark = "The period that {} was accumulated over is not known; --period records it"
        self._remark(channel, remark)

    def _report_statistic(self, channel: Channel, stored: Terms) -> None:
        """Report a maximum, minimum or mean that does not cover the step."""
        if channel.step_type not in _STATISTICS:
            return
        periods = stored.table.records.periods[stored.records]
        shortest = int(periods[periods > 0].min(initial=self._step))
        if shortest < self._step or (self._is_thinned and (periods == UNKNOWN).any()):
            over = format_duration(shortest) if shortest < self._step else "the input's step"
            self._remark(
                channel,
                f"{{}} is the {_STATISTICS[channel.step_type]} over only {over} before each time, "
                f"though the steps are {format_duration(self._step)} apart",
            )

    def _remark(self, channel: Channel, remark: str) -> None:
        self._remarks[remark][channel.variable] = None


def _totals(times: Indices, step: int, table: TimeTable, reading: _Reading) -> Terms:
    return Terms.of_totals(table, reading.periods(table), times, step)


def _how(period: int | None, is_known: bool) -> str:
    if period:
        return f"accumulated {described(period)}"
    return "a running total" if is_known else "accumulated"


def _unknown_period(channel: Channel) -> UsageError:
    return UsageError(
        f"{channel.pieces[0].origin} leaves in doubt over what time {channel.name} was "
        "accumulated, so a sum would miss hours or count them twice. Pass --period 1h for ERA5's "
        f"hourly data, 3h for its ensemble, {SINCE_MIDNIGHT} for ERA5-Land, {SINCE_START} for a "
        "forecast, or the length of your own totals; or use --accumulate sample"
    )
