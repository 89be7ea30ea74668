"""Time steps assembled from the chosen channels."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.fields import Array, Field, Scalar
from shardkit.core.schema import KEY, Columns, Schema, scatter
from shardkit.core.source import ColumnSource, InputState, Omitted, digest
from shardkit.series.differences import MEMBERS, STEP
from shardkit.series.selection import DATA, MEMBER, TIME
from shardkit.series.times import (
    HOUR,
    Date,
    date_range,
    describe_span,
    format_duration,
    format_time,
)
from shardkit.sources.era5 import timing
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.grid import Placement
from shardkit.sources.era5.pieces import NO_TIME, Piece
from shardkit.sources.era5.planes import PlaneReader
from shardkit.sources.era5.repeats import check_repeats
from shardkit.sources.era5.tracks import Track, find_tracks
from shardkit.storage.checksums import checksum

Accumulate = Literal["sum", "sample"]

_LAND_GRID = 0.1


@dataclass(frozen=True)
class TimeChoice:
    start: Date | None
    end: Date | None
    step: int | None
    accumulate: Accumulate | None


class Frames(ColumnSource):
    """One sample for each time and member. With `omits_empty`, an all-NaN channel omits it."""

    def __init__(
        self,
        channels: Sequence[Channel],
        placements: dict[Piece, Placement],
        members: Sequence[int | None],
        choice: TimeChoice,
        omits_empty: bool,
    ) -> None:
        self._names, self._members = [channel.name for channel in channels], members
        self._omits_empty = omits_empty
        self.notes: list[str] = []
        grid = next(iter(placements.values()))
        first, last = date_range(choice.start, choice.end)
        # A sum reaches back before the start.
        tracks = find_tracks(channels, members, first - (choice.step or 0), last)
        self._tracks = list(tracks.values())

        times = self._shared_times(channels, first, choice)
        native = timing.usual_step(times)
        if choice.step is not None:
            has_time_of_day = (
                choice.start is not None and first == date_range(None, choice.start)[1]
            )
            times = timing.thinned(times, choice.step, first if has_time_of_day else None)
        step = choice.step or native
        hours = self._plan_accumulations(channels, times, native, choice, grid)
        self._times = self._with_whole_sums(times)
        self.notes += timing.gap_notes(self._times, step)

        self._reader = PlaneReader(placements, self._used_places(), len(channels))
        self._report_repeats()
        dims = ("channel", "latitude", "longitude")
        fields: dict[str, Field] = {
            DATA: Array("float32", (len(channels), *self._reader.shape), dims, self._names),
            TIME: Scalar(),
        }
        self.schema = Schema(fields | ({MEMBER: Scalar()} if len(members) > 1 else {}))
        self.attrs = {
            "latitude": grid.latitude.tolist(),
            "longitude": grid.longitude.tolist(),
            "units": {channel.name: channel.pieces[0].units for channel in channels},
            STEP: step,
            **({"accumulated_hours": hours} if hours else {}),
            **({MEMBERS: list(members)} if len(members) > 1 else {}),
        }

    def _shared_times(self, channels: Sequence[Channel], first: int, choice: TimeChoice) -> Indices:
        """The times that every channel has. Those that only some have are reported."""
        users: dict[int, tuple[Indices, Channel]] = {}
        for channel, tracks in zip(channels, self._tracks, strict=True):
            for track in tracks:
                users.setdefault(
                    id(track.table), (track.table.times[track.table.times >= first], channel)
                )
        each = [times for times, _ in users.values()]
        shared, anywhere = functools.reduce(np.intersect1d, each), np.unique(np.concatenate(each))
        fewest, lacking = min(users.values(), key=lambda pair: len(pair[0]))
        if not len(shared):
            spans = {c.variable: _span_of(c) for _, c in users.values()}
            asked = f" between {choice.start or 'the start'} and {choice.end or 'the end'}" * bool(
                choice.start or choice.end
            )
            raise DataError(
                f"no time{asked} has all the variables: "
                + "; ".join(f"{name} runs from {span}" for name, span in spans.items())
                + ". Choose other dates or variables"
            )
        if len(shared) < len(anywhere):
            example = format_time(np.setdiff1d(anywhere, fewest)[0])
            self.notes.append(
                f"Left out {plural(len(anywhere) - len(shared), 'time')} that not every channel "
                f"has, such as {example}, which {lacking.name} lacks"
            )
        return shared

    def _plan_accumulations(
        self,
        channels: Sequence[Channel],
        times: Indices,
        native: int | None,
        choice: TimeChoice,
        grid: Placement,
    ) -> dict[str, float]:
        """Settle which earlier values each channel adds up; return the hours that sums span."""
        self._lookbacks = [[0] for _ in channels]
        hours, step = {}, choice.step or native
        for number, channel in enumerate(channels):
            if not (period := timing.accumulation_period(channel)) or timing.is_monthly(times):
                continue
            if step and period < step:
                if choice.accumulate == "sum":
                    _require_summable(channel, period, native, step, grid)
                    self._lookbacks[number], period = list(range(0, step, period)), step
                elif choice.accumulate is None and native and step > native:
                    raise UsageError(
                        f"{channel.name} is accumulated over {format_duration(period)}, so a step "
                        f"of {format_duration(step)} needs a choice: --accumulate sum for the "
                        "total of each step, or --accumulate sample to keep only the last value"
                    )
                else:
                    self.notes.append(
                        f"{channel.name} holds only the {format_duration(period)} before each "
                        f"time, though the steps are {format_duration(step)} apart"
                    )
            hours[channel.name] = period / HOUR
        return hours

    def _with_whole_sums(self, times: Indices) -> Indices:
        whole = np.ones(len(times), bool)
        for tracks, lookbacks in zip(self._tracks, self._lookbacks, strict=True):
            for track in tracks if lookbacks[1:] else ():
                whole &= np.isin(times[:, None] - lookbacks, track.table.times).all(1)
        if not whole.any():
            raise DataError("no step has all the values that its sum needs; download every hour")
        if not whole.all():
            self.notes.append(
                f"Left out {plural(int((~whole).sum()), 'step')} whose sum would lack some hours, "
                f"such as {format_time(times[~whole][0])}"
            )
        return times[whole]

    def _needed(self) -> list[tuple[str, Track, Indices]]:
        by_lookback = functools.cache(
            lambda *back: np.unique(self._times[:, None] - np.array(back))
        )
        return [
            (name, track, by_lookback(*lookbacks))
            for name, tracks, lookbacks in zip(
                self._names, self._tracks, self._lookbacks, strict=True
            )
            for track in tracks
        ]

    def _used_places(self) -> dict[Piece, tuple[Indices, ...]]:
        times: dict[tuple[int, int], dict[int, Indices]] = {}
        used: defaultdict[Piece, tuple[dict[int, Indices], set[int], set[int]]] = defaultdict(
            lambda: ({}, set(), set())
        )
        for _, track, needed in self._needed():
            if (key := (id(track.table), id(needed))) not in times:
                times[key] = track.table.places_by_piece(needed)
            for number, places in times[key].items():
                piece, _, member, level = track.plane(number, 0)
                used[piece][0][id(places)] = places
                used[piece][1].add(member)
                used[piece][2].add(level)
        return {
            piece: (
                functools.reduce(np.union1d, places.values()),
                np.array(sorted(members)),
                np.array(sorted(levels)),
            )
            for piece, (places, members, levels) in used.items()
        }

    def _report_repeats(self) -> None:
        repeated: set[int] = set()
        for name, track, needed in self._needed():
            if track.table.repeats:
                repeated |= check_repeats(name, track, needed, self._reader.read_new)
        if repeated:
            self.notes.append(
                f"Kept one of the equal copies of {plural(len(repeated), 'repeated time')}, "
                f"such as {format_time(min(repeated))}"
            )

    def __len__(self) -> int:
        return len(self._times) * len(self._members)

    def _key(self, index: int) -> str:
        row, member = divmod(index, len(self._members))
        return format_time(self._times[row]) + (
            f"_m{self._members[member]}" if self._members[1:] else ""
        )

    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        rows, members = np.divmod(indices, len(self._members))
        if KEY in columns:
            scatter(columns[KEY], slots, map(self._key, indices.tolist()))
        if TIME in columns:
            columns[TIME][slots] = self._times[rows]
        if MEMBER in columns:
            columns[MEMBER][slots] = np.array(self._members)[members]
        if DATA in columns:
            channels, planes = (
                np.arange(len(self._names)),
                columns[DATA].reshape(-1, *self._reader.shape),
            )
            self.read_channels(
                DATA, indices, channels, planes, slots[:, None] * len(channels) + channels
            )
            if self._omits_empty and any(
                np.isnan(columns[DATA][s]).all((1, 2)).any() for s in slots
            ):
                raise Omitted("in which a channel is all NaN")

    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        for index, own_places in zip(indices.tolist(), places.tolist(), strict=True):
            row, member = divmod(index, len(self._members))
            for channel, place in zip(channels.tolist(), own_places, strict=True):
                track, lookbacks = self._tracks[channel][member], self._lookbacks[channel]
                total = np.zeros(self._reader.shape) if lookbacks[1:] else None
                for back in lookbacks:
                    self._reader.read(track.at(self._times[row] - back), out[place])
                    if total is not None:
                        total += out[place]
                if total is not None:
                    out[place] = total

    @functools.cached_property
    def read_units(self) -> Sequence[int]:
        """Runs of times, cut wherever the most deeply chunked channel starts a new chunk."""
        tracks = [tracks[0] for tracks in self._tracks]
        track = max(tracks, key=lambda each: max(piece.chunks[0] for piece in each.pieces))
        rows = np.searchsorted(track.table.times, self._times)
        pieces = track.table.piece_numbers[rows]
        chunks = track.table.places[rows] // np.array([p.chunks[0] for p in track.pieces])[pieces]
        starts = np.flatnonzero(np.diff(pieces, prepend=-1) | np.diff(chunks, prepend=-1))
        units: list[int] = (np.diff(starts, append=len(rows)) * len(self._members)).tolist()
        return units

    def describe_sample(self, index: int) -> str:
        return f"time {self._key(index)}"

    def input_state(self, indices: Indices) -> InputState:
        times = self._times[indices // len(self._members)]
        used: defaultdict[Piece, set[int]] = defaultdict(set)
        for tracks, lookbacks in zip(self._tracks, self._lookbacks, strict=True):
            needed = np.unique(times[:, None] - np.array(lookbacks))
            for track in tracks:
                for number, places in track.table.places_by_piece(needed).items():
                    used[track.pieces[number]].update(places.tolist())
        states = [piece.input_state(np.array(sorted(places))) for piece, places in used.items()]
        return [digest(list(map(self._key, indices.tolist())), states)]

    def fingerprint(self) -> str:
        grid = self.attrs["latitude"], self.attrs["longitude"]
        return digest(self._names, self._members, checksum(self._times.tobytes()), grid)


def _span_of(channel: Channel) -> str:
    times = np.concatenate([piece.times for piece in channel.pieces if piece.times is not None])
    return describe_span(times[times != NO_TIME]) if (times != NO_TIME).any() else "nowhere"


def _require_summable(
    channel: Channel, period: int, native: int | None, step: int, grid: Placement
) -> None:
    if (native or period) > period or step % period:
        raise UsageError(
            f"{channel.name} is accumulated over {format_duration(period)}, and the input is "
            f"{format_duration(native or step)} apart, so a sum over {format_duration(step)} would "
            "miss hours; download every hour, or use --accumulate sample"
        )
    if np.allclose(-np.diff(grid.latitude[:2]), _LAND_GRID, atol=1e-3) and len(grid.latitude) > 1:
        raise UsageError(
            f"this looks like ERA5-Land, where {channel.name} accumulates since midnight and a sum "
            "would count hours many times; use --accumulate sample"
        )
