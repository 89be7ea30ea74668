"""Times that the inputs hold more than once. The copies must be equal, and one is kept."""

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.series.times import format_duration, format_time
from shardkit.sources.era5.planes import Plane, ReadPlane
from shardkit.sources.era5.tracks import Track


def same_values(a: Plane, b: Plane, read: ReadPlane) -> bool:
    """Whether two planes are equal, but for what packing and single precision can explain."""
    slack = 1.01 * (a.piece.precision + b.piece.precision)
    return bool(np.allclose(read(a), read(b), rtol=3e-7, atol=slack, equal_nan=True))


def check_repeats(name: str, track: Track, used: Indices, read: ReadPlane) -> set[int]:
    """The times of the `used` records that a track has more than once. Raises if copies differ."""
    repeats = track.table.repeats
    repeats = repeats[np.isin(repeats[:, 0], used)]
    for kept, other in repeats.tolist():
        if not same_values(track.plane(kept), track.plane(other), read):
            raise DataError(_difference(name, track, kept, other))
    return set(track.table.records.times[repeats[:, 0]].tolist())


def _difference(name: str, track: Track, kept: int, other: int) -> str:
    records, pieces = track.table.records, [track.plane(each).piece for each in (kept, other)]
    what = f"{name} at {format_time(records.times[kept], pieces[0].calendar)}"
    origins = list(dict.fromkeys(piece.origin for piece in pieces))
    short, long = sorted(records.leads[[kept, other]].tolist())
    if 0 <= short < long:
        return (
            f"{what} is in two forecast runs, with leads of {format_duration(short)} and "
            f"{format_duration(long)}, in {' and '.join(origins)}; pass --runs latest to take each "
            "time from its latest run, or choose leads that do not overlap with --forecast-hours"
        )
    if len(origins) == 1:
        return (
            f"{what} is twice in {origins[0]}, with different values; leave out the variable or "
            "that time, or select one copy in xarray and convert that Dataset"
        )
    return (
        f"{what} differs between {origins[0]} and {origins[1]}; remove one of them, or leave "
        "that time out"
    )
