"""Where each time of a channel is stored: in which piece, and where along its time axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.pieces import NO_TIME, Piece
from shardkit.sources.era5.planes import Plane


class Repeat(NamedTuple):
    """A further copy of a time that a `TimeTable` already has."""

    time: int
    piece_number: int
    place: int


@dataclass(frozen=True, eq=False)
class TimeTable:
    """An index of the times in a list of pieces, with one row for each distinct time.

    It refers to pieces by their number in the list, so variables that come in the same files can
    share one table. Tables compare and hash by identity.
    """

    times: Indices
    """Ascending, in seconds since 1970."""
    piece_numbers: Indices
    """The first piece that holds each time."""
    places: Indices
    """Where the time is along that piece's time axis."""
    repeats: list[Repeat]

    @classmethod
    def of(cls, pieces: Sequence[Piece], first: int, last: int) -> "TimeTable":
        """Index the pieces' times from `first` to `last`, both included."""
        times_by_piece, places_by_piece = [], []
        for piece in pieces:
            axis = np.array([NO_TIME]) if piece.times is None else piece.times
            in_range = np.flatnonzero((axis >= first) & (axis <= last))
            times_by_piece.append(axis[in_range])
            places_by_piece.append(in_range)
        times, places = np.concatenate(times_by_piece), np.concatenate(places_by_piece)
        numbers = np.repeat(np.arange(len(pieces)), list(map(len, places_by_piece)))

        order = np.argsort(times, kind="stable")
        is_first_copy = np.diff(times[order], prepend=first - 1) != 0
        kept, copies = order[is_first_copy], order[~is_first_copy]
        repeats = map(
            Repeat, times[copies].tolist(), numbers[copies].tolist(), places[copies].tolist()
        )
        return cls(times[kept], numbers[kept], places[kept], list(repeats))

    def places_by_piece(self, times: Indices) -> dict[int, Indices]:
        """The ascending places of some of the table's times, by the number of their piece."""
        rows = np.searchsorted(self.times, times)
        rows = rows[np.lexsort((self.places[rows], self.piece_numbers[rows]))]
        numbers, starts = np.unique(self.piece_numbers[rows], return_index=True)
        return dict(zip(numbers.tolist(), np.split(self.places[rows], starts[1:]), strict=True))


@dataclass(frozen=True, eq=False)
class Track:
    """One channel of one ensemble member through time: its pieces, and the index of their times."""

    pieces: list[Piece]
    member: int | None
    level: float | None
    table: TimeTable

    def plane(self, piece_number: int, place: int) -> Plane:
        """The track's plane at one place along the time axis of one of its pieces."""
        piece = self.pieces[piece_number]
        return Plane(piece, place, piece.member_place(self.member), piece.level_place(self.level))

    def at(self, time: int) -> Plane:
        """The track's plane at a time, which must be in its table."""
        row = np.searchsorted(self.table.times, time)
        return self.plane(int(self.table.piece_numbers[row]), int(self.table.places[row]))


def find_tracks(
    channels: Sequence[Channel], members: Sequence[int | None], first: int, last: int
) -> dict[Channel, list[Track]]:
    """Each channel's track for each member, over the times from `first` to `last`.

    Tracks with the same time axes share one table, so that what is worked out for a table is
    worked out once and not for every level, variable and member.
    """
    tables: dict[tuple[int, ...], TimeTable] = {}

    def track(channel: Channel, member: int | None) -> Track:
        pieces = _pieces_with(channel, member)
        # The variables of one file share its array of times, so comparing identities is enough.
        time_axes = tuple(id(piece.times) for piece in pieces)
        if time_axes not in tables:
            tables[time_axes] = TimeTable.of(pieces, first, last)
        return Track(pieces, member, channel.level, tables[time_axes])

    return {channel: [track(channel, member) for member in members] for channel in channels}


def _pieces_with(channel: Channel, member: int | None) -> list[Piece]:
    """The channel's pieces that hold a member. One with no member axis serves every member."""
    if member is None:
        return channel.pieces
    pieces = [piece for piece in channel.pieces if not piece.members or member in piece.members]
    if not pieces:
        raise DataError(
            f"{channel.name} lacks member {member}; choose members that all variables have"
        )
    return pieces
