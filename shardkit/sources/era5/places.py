"""Which times, members and levels of each piece are read to make some samples."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.planes import Places
from shardkit.sources.era5.tracks import Track


@dataclass
class _PieceUse:
    """The places in one piece that the tracks seen so far need."""

    times: dict[int, Indices] = field(default_factory=dict)
    members: set[int] = field(default_factory=set)
    levels: set[int] = field(default_factory=set)

    def places(self) -> Places:
        return Places(
            times=functools.reduce(np.union1d, self.times.values()),
            members=np.array(sorted(self.members)),
            levels=np.array(sorted(self.levels)),
        )


def places_of(wanted: Iterable[tuple[Track, Indices]]) -> dict[Piece, Places]:
    """The places of some distinct records of each of some tracks.

    Pieces come in the order in which the tracks use them, which `input_state` relies on. Tracks
    that are given one and the same array must share a table, and its places are found only once.
    """
    by_array: dict[int, dict[int, Indices]] = {}
    uses: defaultdict[Piece, _PieceUse] = defaultdict(_PieceUse)
    for track, records in list(wanted):
        if id(records) not in by_array:
            by_array[id(records)] = track.table.places_by_piece(records)
        for piece_number, places in by_array[id(records)].items():
            piece = track.pieces[piece_number]
            use = uses[piece]
            use.times[id(records)] = places
            use.members.add(piece.member_place(track.member))
            use.levels.add(piece.level_place(track.level))
    return {piece: use.places() for piece, use in uses.items()}
