"""Fields that do not change with time, and are stored once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.series.names import INVARIANT
from shardkit.sources.era5.channels import Channel
from shardkit.sources.era5.pieces import NO_TIME, Piece
from shardkit.sources.era5.planes import Plane, ReadPlane
from shardkit.sources.era5.repeats import same_values


def find_static(channels: Sequence[Channel], read: ReadPlane) -> dict[str, NDArray[np.float32]]:
    """The values of channels with no time axis, and of ERA5's invariants that prove constant.

    The proof matters: in an old download of one pressure level, `z` looks like the orography.
    """
    static = {}
    for channel in channels:
        is_timeless = any(piece.times is None for piece in channel.pieces)
        if not is_timeless and not _may_be_invariant(channel, channels):
            continue
        first, *others = (plane for piece in channel.pieces for plane in _ends(piece, channel))
        differing = next((plane for plane in others if not same_values(first, plane, read)), None)
        if differing is None:
            static[channel.name] = read(first)
        elif is_timeless:
            raise DataError(
                f"the static field {channel.name} differs between {first.piece.origin} and "
                f"{differing.piece.origin}; remove one of them"
            )
    return static


def _may_be_invariant(channel: Channel, channels: Sequence[Channel]) -> bool:
    if channel.level is not None or channel.variable not in INVARIANT:
        return False
    if channel.variable == "z" and _count_times(channel) == 1:
        # One time proves nothing, unless other channels have more.
        return any(_count_times(other) > 1 for other in channels)
    return True


def _count_times(channel: Channel) -> int:
    # The variables of one file share its array of times, which need be counted only once.
    axes = {id(piece.times): piece.times for piece in channel.pieces if piece.times is not None}
    return len(np.unique(np.concatenate([[NO_TIME], *axes.values()]))) - 1


def _ends(piece: Piece, channel: Channel) -> list[Plane]:
    """The channel's planes at the first and the last time of a piece, for its first member."""
    places = [0] if piece.times is None else np.flatnonzero(piece.times != NO_TIME).tolist()
    if len(places) > 2:
        places = [places[0], places[-1]]
    return [Plane(piece, place, 0, piece.level_place(channel.level)) for place in places]
