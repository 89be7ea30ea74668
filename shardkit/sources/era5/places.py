"""Which times, members and levels of each piece are read to make some samples."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.sources.era5.accumulations import Lookbacks
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.plan import ChannelPlan, input_times
from shardkit.sources.era5.planes import Places
from shardkit.sources.era5.tracks import TimeTable


class _Lookup(NamedTuple):
    """What decides the places that a track needs along the time axes. Many tracks share one."""

    table: TimeTable
    lookbacks: Lookbacks


@dataclass
class _PieceUse:
    """The places in one piece that the tracks seen so far need."""

    times: dict[_Lookup, Indices] = field(default_factory=dict)
    members: set[int] = field(default_factory=set)
    levels: set[int] = field(default_factory=set)

    def places(self) -> Places:
        return Places(
            times=functools.reduce(np.union1d, self.times.values()),
            members=np.array(sorted(self.members)),
            levels=np.array(sorted(self.levels)),
        )


def used_places(channels: Sequence[ChannelPlan], times: Indices) -> dict[Piece, Places]:
    """The places that the samples at `times` are read from, for all members.

    Pieces come in the order in which the channels use them, which `input_state` relies on.
    """
    needed = input_times(channels, times)

    @functools.cache
    def time_places(lookup: _Lookup) -> dict[int, Indices]:
        return lookup.table.places_by_piece(needed[lookup.lookbacks])

    uses: defaultdict[Piece, _PieceUse] = defaultdict(_PieceUse)
    for channel in channels:
        for track in channel.tracks:
            lookup = _Lookup(track.table, channel.lookbacks)
            for piece_number, places in time_places(lookup).items():
                piece = track.pieces[piece_number]
                use = uses[piece]
                use.times[lookup] = places
                use.members.add(piece.member_place(track.member))
                use.levels.add(piece.level_place(track.level))
    return {piece: use.places() for piece, use in uses.items()}
