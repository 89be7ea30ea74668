"""Where each time of a channel is stored: in which piece, and where along its time axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.planes import Plane
from shardkit.sources.era5.records import UNKNOWN, Records
from shardkit.sources.era5.runs import RunChoice


@dataclass(frozen=True, eq=False)
class TimeTable:
    """The records of a list of pieces, and the one that is kept of each distinct time.

    It refers to pieces by their number in the list, so variables that come in the same files can
    share one table. Tables compare and hash by identity.
    """

    records: Records
    times: Indices
    """Ascending, in seconds since 1970."""
    kept: Indices
    """The record of each time."""
    repeats: Indices
    """Rows of two records: a kept one, and another of its time that has an equal claim."""

    @classmethod
    def of(cls, records: Records, runs: RunChoice) -> "TimeTable":
        """Choose a record for each time."""
        chosen = np.flatnonzero(runs.allows(records.leads))
        times, firsts, counts = np.unique(
            records.times[chosen], return_index=True, return_counts=True
        )
        pairs = np.stack([np.repeat(chosen[firsts], counts), chosen], axis=1)
        pairs = np.delete(pairs, firsts, axis=0)
        return cls(records, times, chosen[firsts], pairs[~_is_outranked(records, pairs, runs)])

    def at(self, times: Indices) -> Indices:
        """The record that is kept of each time, or `UNKNOWN`."""
        rows = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        return np.where(self.times[rows] == times, self.kept[rows], UNKNOWN)

    def places_by_piece(self, records: Indices) -> dict[int, Indices]:
        """The ascending places of some distinct records, by the number of their piece."""
        pieces, places = self.records.piece_numbers[records], self.records.places[records]
        order = np.lexsort((places, pieces))
        numbers, starts = np.unique(pieces[order], return_index=True)
        return dict(zip(numbers.tolist(), np.split(places[order], starts[1:]), strict=False))


def _is_outranked(records: Records, pairs: Indices, runs: RunChoice) -> NDArray[np.bool_]:
    """Whether the second record of each pair gives way to the first, whatever their values."""

    def differ(column: NDArray[np.generic]) -> NDArray[np.bool_]:
        return np.asarray(column[pairs[:, 0]] != column[pairs[:, 1]])

    is_stated = (records.periods[pairs] != UNKNOWN).all(axis=1)
    is_other_run = differ(records.leads) & (records.leads[pairs] != UNKNOWN).all(axis=1)
    # GFS has both the last hours' total and that since the start, and either gives the other.
    is_longer_total = differ(records.periods) & is_stated & ~is_other_run
    return np.asarray(
        differ(records.is_provisional)
        | differ(records.is_neighbour)
        | differ(records.periods == 0)
        | is_longer_total
        | (is_other_run & runs.takes_latest)
    )


@dataclass(frozen=True, eq=False)
class Track:
    """One channel of one ensemble member through time: its pieces, and the index of their times."""

    pieces: list[Piece]
    member: int | None
    level: float | None
    table: TimeTable

    def plane(self, record: int) -> Plane:
        """The track's plane in one of its table's records."""
        records = self.table.records
        piece, place = self.pieces[records.piece_numbers[record]], int(records.places[record])
        return Plane(piece, place, piece.member_place(self.member), piece.level_place(self.level))


def find_tracks(
    channels: Sequence[Channel],
    members: Sequence[int | None],
    span: tuple[int, int],
    runs: RunChoice,
) -> dict[Channel, list[Track]]:
    """Each channel's track for each member, over a span of time that includes both its ends.

    Tracks with the same time axes share one table, so that what is worked out for a table is
    worked out once and not for every level, variable and member.
    """
    tables: dict[tuple[int, ...], TimeTable] = {}

    def track(channel: Channel, member: int | None) -> Track:
        pieces = _pieces_with(channel, member)
        # The variables of one file share these arrays, so comparing identities is enough.
        axes = [(each.times, each.leads, each.periods, each.is_provisional) for each in pieces]
        key = tuple(id(array) for arrays in axes for array in arrays)
        if key not in tables:
            tables[key] = TimeTable.of(Records.of(pieces, *span), runs)
        return Track(pieces, member, channel.level, tables[key])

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
