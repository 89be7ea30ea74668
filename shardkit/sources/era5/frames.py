"""Reading the time steps that a plan describes, as samples."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.attrs import CALENDAR, PROVISIONAL, STEP
from shardkit.core.fields import Array, Field, Scalar
from shardkit.core.schema import KEY, Columns, Schema, as_array, scatter
from shardkit.core.source import ColumnSource, InputState, Omitted, digest
from shardkit.series.differences import MEMBERS
from shardkit.series.selection import DATA, INIT_TIME, LEAD, MEMBER, TIME
from shardkit.series.times import HOUR, format_time
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.placement import Placement
from shardkit.sources.era5.plan import ChannelPlan, FramePlan
from shardkit.sources.era5.planes import PlaneReader
from shardkit.sources.era5.timing import gap_notes
from shardkit.sources.era5.tracks import Track
from shardkit.storage.checksums import checksum


class Frames(ColumnSource):
    """The samples of a plan: one for each time and member, in order of time and then of member.

    With `omits_empty`, reading a sample in which a channel is all NaN raises `Omitted`.
    """

    def __init__(
        self, plan: FramePlan, placements: Mapping[Piece, Placement], omits_empty: bool
    ) -> None:
        self._plan = plan
        self._channels, self._members, self._times = plan.channels, plan.members, plan.times
        self._names = [channel.name for channel in plan.channels]
        self._is_ensemble = len(plan.members) > 1
        self._omits_empty = omits_empty
        self._reader = PlaneReader(placements, plan.used_places(), len(plan.channels))
        self.notes: list[str] = list(gap_notes(plan.times, plan.step, plan.calendar))
        self._leads = plan.leads(self.notes)
        self._calendar = plan.calendar
        self._grid = next(iter(placements.values())).grid
        self.schema = self._schema()
        self.attrs = self._attrs(plan.step)
        if provisional := self.attrs.get(PROVISIONAL):
            self.notes.append(
                f"ERA5T, which may still change: {plural(len(provisional), 'sample')}, "
                f"from {provisional[0]}"
            )

    def _schema(self) -> Schema:
        sizes = {"channel": len(self._names), **self._grid.sizes}
        fields: dict[str, Field] = {
            DATA: Array("float32", tuple(sizes.values()), tuple(sizes), self._names),
            TIME: Scalar(),
        }
        if self._is_ensemble:
            fields[MEMBER] = Scalar()
        if self._leads is not None:
            fields |= {INIT_TIME: Scalar(), LEAD: Scalar()}
        return Schema(fields)

    def _attrs(self, step: int | None) -> dict[str, Any]:
        attrs: dict[str, Any] = {
            **self._grid.attrs(),
            "units": {channel.name: channel.units for channel in self._channels},
            STEP: step,
        }
        if not self._calendar.is_standard:
            attrs[CALENDAR] = self._calendar.name
        hours = {
            channel.name: channel.period / HOUR for channel in self._channels if channel.period
        }
        if hours:
            attrs["accumulated_hours"] = hours
        if self._is_ensemble:
            attrs[MEMBERS] = list(self._members)
        is_provisional = self._plan.any_record(lambda records: records.is_provisional)
        if is_provisional.any():
            indices = np.flatnonzero(is_provisional.repeat(len(self._members)))
            attrs[PROVISIONAL] = list(map(self._key, indices.tolist()))
        return attrs

    def __len__(self) -> int:
        return len(self._times) * len(self._members)

    def _key(self, index: int) -> str:
        row, member = divmod(index, len(self._members))
        time = format_time(self._times[row], self._calendar)
        return f"{time}_m{self._members[member]}" if self._is_ensemble else time

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        rows, members = np.divmod(indices, len(self._members))
        if KEY in columns:
            scatter(columns[KEY], slots, map(self._key, indices.tolist()))
        if TIME in columns:
            columns[TIME][slots] = self._times[rows]
        if MEMBER in columns:
            columns[MEMBER][slots] = np.array(self._members)[members]
        if self._leads is not None and INIT_TIME in columns:
            columns[INIT_TIME][slots] = self._times[rows] - self._leads[rows]
        if self._leads is not None and LEAD in columns:
            columns[LEAD][slots] = self._leads[rows]
        if DATA in columns:
            self._read_frames(indices, as_array(columns[DATA]), slots)

    def _read_frames(self, indices: Indices, frames: NDArray[np.float32], slots: Indices) -> None:
        channels = np.arange(len(self._channels))
        planes = frames.reshape(-1, *self._reader.shape)
        plane_numbers = slots[:, None] * len(channels) + channels
        self.read_channels(DATA, indices, channels, planes, plane_numbers)
        if self._omits_empty and any(_has_empty_channel(frames[slot]) for slot in slots):
            raise Omitted("in which a channel is all NaN")

    @override
    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        for index, own_places in zip(indices.tolist(), places.tolist(), strict=True):
            row, member = divmod(index, len(self._members))
            for channel, place in zip(channels.tolist(), own_places, strict=True):
                plane = out[place] if out.ndim == 3 else out[place, None]  # Cells are one row.
                self._read_plane(self._channels[channel], member, row, plane)

    def _read_plane(self, channel: ChannelPlan, member: int, row: int, out: NDArray[Any]) -> None:
        track, terms = channel.tracks[member], channel.terms[member]
        records, signs = terms.records[row].tolist(), terms.signs[row].tolist()
        if not any(signs[1:]):
            self._reader.read(track.plane(records[0]), out)
            return
        total = np.zeros(self._reader.shape, np.float64)  # So that the sum is rounded only once.
        for record, sign in zip(records, signs, strict=True):
            if sign:
                self._reader.read(track.plane(record), out)
                (np.add if sign > 0 else np.subtract)(total, out, out=total)
        out[...] = total

    @functools.cached_property
    @override
    def read_units(self) -> Sequence[int]:
        """Runs of samples, cut wherever the channel with the most times in a chunk starts one."""
        track = max((channel.tracks[0] for channel in self._channels), key=_most_times_in_a_chunk)
        rows = track.table.at(self._times)
        pieces = track.table.records.piece_numbers[rows]
        chunk_lengths = np.array([piece.chunks[0] for piece in track.pieces])
        chunks = track.table.records.places[rows] // chunk_lengths[pieces]
        starts_piece = np.diff(pieces, prepend=-1) != 0
        starts_chunk = np.diff(chunks, prepend=-1) != 0
        times_in_unit = np.diff(np.flatnonzero(starts_piece | starts_chunk), append=len(rows))
        units: list[int] = (times_in_unit * len(self._members)).tolist()
        return units

    @override
    def describe_sample(self, index: int) -> str:
        return f"time {self._key(index)}"

    @override
    def input_state(self, indices: Indices) -> InputState:
        rows = indices // len(self._members)
        used = self._plan.used_places(rows)
        states = [piece.input_state(places.times) for piece, places in used.items()]
        # The same files give other values once they are recognised as running totals.
        sums = [terms.signs[rows] for terms in self._plan.distinct_terms]
        states += [checksum(signs[signs != 0].tobytes()) for signs in sums if signs[:, 1:].any()]
        return [digest(list(map(self._key, indices.tolist())), states)]

    @override
    def fingerprint(self) -> str:
        grid: list[Any] = list(self._grid.attrs().values())
        grid += [checksum(array.tobytes()) for array in self._grid.static().values()]
        return digest(self._names, self._members, checksum(self._times.tobytes()), grid)


def _has_empty_channel(frame: NDArray[np.float32]) -> bool:
    return bool(np.isnan(frame).reshape(len(frame), -1).all(axis=1).any())


def _most_times_in_a_chunk(track: Track) -> int:
    return max(piece.chunks[0] for piece in track.pieces)
