"""From a source's inputs to their pieces, by the kind of each."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias, cast

import xarray as xr

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.origins import holds_xarray
from shardkit.sources.era5 import anemoi, arrays, from_xarray
from shardkit.sources.era5.cf.grids import only_grid
from shardkit.sources.era5.files import InputFile, find_files
from shardkit.sources.era5.grids import IrregularGrid
from shardkit.sources.era5.opened import OpenedFile
from shardkit.sources.era5.pieces import Piece, Unusable
from shardkit.sources.era5.scanning import KnownGrids
from shardkit.sources.era5.stored_arrays import READ_ERRORS, unreadable
from shardkit.storage import paths
from shardkit.storage.process_cache import ProcessCache

_OPEN_FILES = 32

Inputs: TypeAlias = paths.Inputs | xr.Dataset | xr.DataArray | Sequence[xr.Dataset | xr.DataArray]


def find_pieces(
    inputs: Inputs, grid: paths.PathLike | None, notes: list[str]
) -> list[Piece | Unusable]:
    """The pieces of all the inputs. `grid` is a file with coordinates for those that have none."""
    known = KnownGrids(None if grid is None else _read_grid(grid))
    if holds_xarray(inputs):
        found = _in_datasets(inputs, known)
    else:
        found = _in_files(cast(paths.Inputs, inputs), grid, known, notes)
    if known.given and not known.is_given_used:
        raise UsageError(
            f"the grid in {grid} has {known.given}, and no variable of that size lacks "
            "coordinates; give the grid that the data was made on, or leave --grid out"
        )
    return found


def _in_datasets(inputs: Inputs, known: KnownGrids) -> list[Piece | Unusable]:
    if not isinstance(inputs, list | tuple):
        return from_xarray.scan(inputs, "the Dataset", known)
    scans = (from_xarray.scan(data, f"Dataset {n}", known) for n, data in enumerate(inputs))
    return [piece for pieces in scans for piece in pieces]


def _in_files(
    inputs: paths.Inputs, grid: paths.PathLike | None, known: KnownGrids, notes: list[str]
) -> list[Piece | Unusable]:
    files, others = find_files(inputs)
    if others:
        notes.append(f"Passed over {plural(len(others), 'other file')}, such as {others[0]}")
    return [piece for _, pieces in _scans(files, grid, known) for piece in pieces]


def pieces_by_path(
    inputs: paths.Inputs, grid: paths.PathLike | None
) -> dict[str, list[Piece | Unusable]]:
    """The pieces of each file, store or ZIP among some inputs."""
    known = KnownGrids(None if grid is None else _read_grid(grid))
    found: dict[str, list[Piece | Unusable]] = {}
    for file, pieces in _scans(find_files(inputs)[0], grid, known):
        found.setdefault(file.path, []).extend(pieces)
    return found


def _scans(
    files: Sequence[InputFile], grid: paths.PathLike | None, known: KnownGrids
) -> list[tuple[InputFile, list[Piece | Unusable]]]:
    opened: ProcessCache[OpenedFile] = ProcessCache(_OPEN_FILES)
    grid_path = None if grid is None else paths.absolute(grid)
    return [(file, _scan(file, opened, known)) for file in files if file.path != grid_path]


def _scan(
    file: InputFile, opened: ProcessCache[OpenedFile], known: KnownGrids
) -> list[Piece | Unusable]:
    if file.kind == "grib":
        from shardkit.sources.era5 import grib

        return grib.scan(file, known)
    if anemoi.is_anemoi(file):
        return anemoi.scan(file, known)
    return arrays.scan(file, opened, known)


def _read_grid(path: paths.PathLike) -> IrregularGrid:
    files, _ = find_files(path)
    file = files[0]
    if len(files) > 1 or file.kind == "grib":
        raise UsageError(f"the grid must be one NetCDF file or Zarr store, and {path} is not")
    try:
        opened = OpenedFile(file)
        with opened.lock():
            return only_grid(opened.data)
    except READ_ERRORS as error:
        raise unreadable(file, error) from error
    except DataError as error:
        raise DataError(f"{file} cannot be the grid: {error}") from None


def without_staggered(found: Sequence[Piece | Unusable]) -> list[Piece | Unusable]:
    """The pieces, with those made unusable that lie between the points of their file's main grid.

    WRF has its winds there, so all of a file's variables cannot be converted together.
    """
    irregular = [
        each for each in found if isinstance(each, Piece) and isinstance(each.grid, IrregularGrid)
    ]
    counts = Counter((piece.origin, piece.grid) for piece in irregular)
    by_preference = sorted(counts, key=lambda key: (counts[key], -key[1].latitude.size))
    main_grids = dict(by_preference)
    reason = "it is on another grid than most variables of its file; convert it alone, with --vars"
    staggered = {piece for piece in irregular if piece.grid is not main_grids[piece.origin]}
    return [
        Unusable(each.origin, each.name, reason) if each in staggered else each for each in found
    ]
