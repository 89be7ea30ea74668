"""The output grid, and where its rows and columns lie in each input."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.sources.era5.grids import Grid, IrregularGrid, RegularGrid
from shardkit.sources.era5.pieces import Piece

TOLERANCE = 2e-3
"""Degrees. GRIB 1 rounds to a thousandth, and single precision to less."""

Region = Sequence[float]
"""North, west, south and east, as CDS takes an area."""


@dataclass(frozen=True, eq=False)
class Placement:
    """The rows and columns of an input that make the output grid, in their order there."""

    rows: Indices
    columns: Indices
    grid: Grid


def check_region(region: Region) -> None:
    """Raise unless there are four numbers, with north and south in order and on the globe."""
    if len(region) != 4 or not 90 >= region[0] >= region[2] >= -90:
        raise UsageError(f"a region is north, west, south, east, as in 60,-10,35,30; got {region}")


def place_all(pieces: Sequence[Piece], region: Region | None) -> dict[Piece, Placement]:
    """Every piece's placement on the grid of the first. Equal inputs share one object."""
    known: dict[Hashable, Placement] = {}
    placements = {}
    for piece in pieces:
        key: Hashable = piece.grid
        if isinstance(piece.grid, RegularGrid):
            key = piece.grid.latitude.tobytes(), piece.grid.longitude.tobytes()
        if key not in known:
            own = _place(piece, region)
            first = next(iter(known.values()), own)
            aligned = _aligned(own, first)
            if aligned is None:
                raise DataError(
                    f"the grids differ: {pieces[0].name} in {pieces[0].origin} has {first.grid}, "
                    f"and {piece.name} in {piece.origin} has {own.grid}; choose variables or a "
                    "region that share a grid, or convert them separately"
                )
            known[key] = aligned
        placements[piece] = known[key]
    return placements


def _place(piece: Piece, region: Region | None) -> Placement:
    if isinstance(piece.grid, RegularGrid):
        placement = _place_regular(piece.grid, region)
    else:
        placement = _place_irregular(piece.grid, region)
    if region is not None and not (len(placement.rows) and len(placement.columns)):
        raise DataError(
            f"{piece.origin} has no point in the region {list(region)}, which is north, west, "
            f"south, east; it has {_place(piece, None).grid}"
        )
    return placement


def _place_regular(grid: RegularGrid, region: Region | None) -> Placement:
    """The rows from north to south, and the columns from west to east."""
    rows = np.argsort(-grid.latitude, kind="stable")
    if region is None:
        columns, longitude = _west_to_east(grid.longitude)
    else:
        rows = rows[_is_in_latitudes(grid.latitude[rows], region)]
        longitude, columns = np.unique(_east_of_west(grid.longitude, region), return_index=True)
        inside = _is_in_longitudes(longitude, region)
        longitude, columns = longitude[inside], columns[inside]
    return Placement(rows, columns, RegularGrid(grid.latitude[rows], longitude))


def _place_irregular(grid: IrregularGrid, region: Region | None) -> Placement:
    """The cells in a region, or the smallest rectangle of rows and columns that holds them."""
    if region is None:
        return Placement(np.arange(grid.shape[0]), np.arange(grid.shape[1]), grid)
    inside = _is_in_latitudes(grid.latitude, region) & _is_in_longitudes(grid.longitude, region)
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    if inside.any() and grid.kind != "unstructured":
        rows, columns = np.arange(rows[0], rows[-1] + 1), np.arange(columns[0], columns[-1] + 1)
    return Placement(rows, columns, grid.at(rows, columns))


def _is_in_latitudes(latitude: NDArray[np.float64], region: Region) -> NDArray[np.bool_]:
    north, _, south, _ = region
    return (latitude <= north + TOLERANCE) & (latitude >= south - TOLERANCE)


def _is_in_longitudes(longitude: NDArray[np.float64], region: Region) -> NDArray[np.bool_]:
    _, west, _, east = region
    width = 360 if east - west >= 360 else (east - west) % 360
    return _east_of_west(longitude, region) <= west + width + TOLERANCE


def _east_of_west(longitude: NDArray[np.float64], region: Region) -> NDArray[np.float64]:
    """The longitudes with whole turns taken off, to within 360 degrees east of a region's west."""
    turns: NDArray[np.float64] = np.floor((longitude - region[1] + TOLERANCE) / 360)
    return longitude - 360 * turns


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
    ours, theirs = own.grid, first.grid
    if ours.sizes != theirs.sizes:
        return None
    shift = 0
    if isinstance(ours, RegularGrid):
        shift = -int(_degrees_apart(ours.longitude, theirs.longitude[0]).argmin())
    latitude_error = np.nanmax(np.abs(ours.latitude - theirs.latitude))
    longitude_error = np.nanmax(_degrees_apart(np.roll(ours.longitude, shift), theirs.longitude))
    if max(latitude_error, longitude_error) > TOLERANCE:
        return None
    return Placement(own.rows, np.roll(own.columns, shift), theirs)


def _degrees_apart(a: NDArray[np.float64], b: NDArray[np.float64] | float) -> NDArray[np.float64]:
    return np.abs((a - b + 180) % 360 - 180)
