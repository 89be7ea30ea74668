"""The output grid, and where its rows and columns lie in each input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.sources.era5.pieces import Piece

TOLERANCE = 2e-3
"""Degrees. GRIB 1 rounds to a thousandth, and single precision to less."""

Region = Sequence[float]
"""North, west, south and east, as CDS takes an area."""


@dataclass(frozen=True, eq=False)
class Placement:
    """An input's rows and columns, north to south and west to east, and their coordinates."""

    rows: Indices
    columns: Indices
    latitude: NDArray[np.float64]
    longitude: NDArray[np.float64]

    def __str__(self) -> str:
        north, south, west, east = *self.latitude[[0, -1]], *self.longitude[[0, -1]]
        size = f"{len(self.rows)}x{len(self.columns)}"
        return f"{size} points, {north:g} to {south:g} N, {west:g} to {east:g} E"


def check_region(region: Region) -> None:
    """Raise unless there are four numbers, with north and south in order and on the globe."""
    if len(region) != 4 or not 90 >= region[0] >= region[2] >= -90:
        raise UsageError(f"a region is north, west, south, east, as in 60,-10,35,30; got {region}")


def place_all(pieces: Sequence[Piece], region: Region | None) -> dict[Piece, Placement]:
    """Every piece's placement on the grid of the first. Equal inputs share one object."""
    known: dict[tuple[bytes, bytes], Placement] = {}
    placements = {}
    for piece in pieces:
        key = piece.latitude.tobytes(), piece.longitude.tobytes()
        if key not in known:
            own = _place(piece, region)
            first = next(iter(known.values()), own)
            aligned = _aligned(own, first)
            if aligned is None:
                raise DataError(
                    f"the grids differ: {pieces[0].name} in {pieces[0].origin} has {first}, and "
                    f"{piece.name} in {piece.origin} has {own}; choose variables or a region that "
                    "share a grid, or convert them separately"
                )
            known[key] = aligned
        placements[piece] = known[key]
    return placements


def _place(piece: Piece, region: Region | None) -> Placement:
    rows = np.argsort(-piece.latitude, kind="stable")
    if region is None:
        columns, longitude = _west_to_east(piece.longitude)
        return Placement(rows, columns, piece.latitude[rows], longitude)
    north, west, south, east = region
    latitude = piece.latitude[rows]
    rows = rows[(latitude <= north + TOLERANCE) & (latitude >= south - TOLERANCE)]
    width = 360 if east - west >= 360 else (east - west) % 360
    # Whole turns are taken off, so that every longitude is within 360 degrees east of `west`.
    turns = np.floor((piece.longitude - west + TOLERANCE) / 360)
    longitude, columns = np.unique(piece.longitude - 360 * turns, return_index=True)
    inside = longitude <= west + width + TOLERANCE
    if not len(rows) or not inside.any():
        raise DataError(
            f"{piece.origin} has no point in the region {list(region)}, which is north, west, "
            f"south, east; it has {_place(piece, None)}"
        )
    return Placement(rows, columns[inside], piece.latitude[rows], longitude[inside])


def _west_to_east(longitude: NDArray[np.float64]) -> tuple[Indices, NDArray[np.float64]]:
    """The columns from west to east, and their longitudes.

    These are the file's own numbers, unless its area lies across the place where they wrap
    around. Then the two parts are joined, and one of them is moved by 360 degrees.
    """
    columns = np.argsort(longitude, kind="stable")
    ordered = longitude[columns]
    gaps = np.diff(ordered, append=ordered[0] + 360)
    wrap_gap, median_gap = gaps[-1], np.sort(gaps)[(len(gaps) - 1) // 2]
    is_in_one_part = gaps.max() < 1.5 * max(wrap_gap, median_gap)
    repeats_first_column = wrap_gap < TOLERANCE
    if is_in_one_part or repeats_first_column:
        return columns, ordered
    first = int(gaps.argmax()) + 1
    joined = np.concatenate([ordered[first:], ordered[:first] + 360])
    if joined[0] >= 180:
        joined -= 360
    return np.roll(columns, -first), joined


def _aligned(own: Placement, first: Placement) -> Placement | None:
    """`own` with its columns rolled to start where `first` does; None if their points differ."""
    if (len(own.rows), len(own.columns)) != (len(first.rows), len(first.columns)):
        return None
    shift = -int(_degrees_apart(own.longitude, first.longitude[0]).argmin())
    latitude_error = np.abs(own.latitude - first.latitude).max()
    longitude_error = _degrees_apart(np.roll(own.longitude, shift), first.longitude).max()
    if max(latitude_error, longitude_error) > TOLERANCE:
        return None
    return Placement(own.rows, np.roll(own.columns, shift), first.latitude, first.longitude)


def _degrees_apart(a: NDArray[np.float64], b: NDArray[np.float64] | float) -> NDArray[np.float64]:
    return np.abs((a - b + 180) % 360 - 180)
