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
    """Channels with no time axis, and ERA5's invariants if they prove to be constant.

    The proof matters: in an old download of one pressure level, `z` looks like the orography.
    """
    most_times = max(_count_times(channel) for channel in channels)
    static = {}
    for channel in channels:
        timeless = [piece for piece in channel.pieces if piece.times is None]
        if not timeless and not (channel.level is None and channel.variable in INVARIANT):
            continue
        if channel.variable == "z" and not timeless and _count_times(channel) == most_times == 1:
            continue
        first, *others = (plane for piece in channel.pieces for plane in _ends(piece, channel))
        if differing := next(
            (plane for plane in others if not same_values(first, plane, read)), None
        ):
            if timeless:
                raise DataError(
                    f"the static field {channel.name} differs between {first.piece.origin} and "
                    f"{differing.piece.origin}; remove one of them"
                )
        else:
            static[channel.name] = read(first)
    return static


def _count_times(channel: Channel) -> int:
    stamps = {id(piece.times): piece.times for piece in channel.pieces if piece.times is not None}
    return len(np.unique(np.concatenate([[NO_TIME], *stamps.values()]))) - 1


def _ends(piece: Piece, channel: Channel) -> list[Plane]:
    level = piece.level_place(channel.level)
    places = [0] if piece.times is None else np.flatnonzero(piece.times != NO_TIME).tolist()
    return [Plane(piece, place, 0, level) for place in sorted({*places[:1], *places[-1:]})]
