"""Times that the inputs hold more than once. The copies must be equal, and one is kept."""

import itertools

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.series.times import format_time
from shardkit.sources.era5.planes import Plane, ReadPlane
from shardkit.sources.era5.tracks import Track


def same_values(a: Plane, b: Plane, read: ReadPlane) -> bool:
    """Whether two planes are equal, but for what packing and single precision can explain."""
    slack = 1.01 * (a.piece.precision + b.piece.precision)
    return bool(np.allclose(read(a), read(b), rtol=3e-7, atol=slack, equal_nan=True))


def check_repeats(name: str, track: Track, times: Indices, read: ReadPlane) -> set[int]:
    """Return those of `times` that a track has more than once. Raises if their copies differ."""
    repeats = track.table.repeats
    is_wanted = np.isin([repeat.time for repeat in repeats], times)
    repeated = set()
    for repeat in itertools.compress(repeats, is_wanted):
        kept, other = track.at(repeat.time), track.plane(repeat.piece_number, repeat.place)
        if not same_values(kept, other, read):
            when = format_time(repeat.time, kept.piece.calendar)
            raise DataError(
                f"{name} at {when} differs between {kept.piece.origin} and "
                f"{other.piece.origin}; remove one of them, or leave that time out"
            )
        repeated.add(repeat.time)
    return repeated
