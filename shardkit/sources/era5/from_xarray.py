"""The pieces of an xarray Dataset, whose values are in memory, in files, or computed by Dask."""

import multiprocessing
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import xarray as xr
import zarr
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.base.forks import PerProcess
from shardkit.base.private_api import PrivateApi
from shardkit.base.randomness import Indices
from shardkit.core.identity import identity
from shardkit.sources.era5.arrays import Scan
from shardkit.sources.era5.cf.coordinates import Coordinates
from shardkit.sources.era5.pieces import Piece, Unusable
from shardkit.sources.era5.scanning import KnownGrids
from shardkit.sources.era5.stored_arrays import StoredArray
from shardkit.storage.paths import states_of

_XARRAY = PrivateApi("xarray", "2026.9", "read a lazy Dataset in several processes")
_UNDECODED = {"scale_factor", "add_offset", "_FillValue", "missing_value"}


def scan(given: Any, origin: str, known: KnownGrids) -> list[Piece | Unusable]:
    """The pieces of a Dataset, or of a DataArray that has a name."""
    if isinstance(given, xr.DataArray) and given.name is not None:
        given = given.to_dataset()
    if not isinstance(given, xr.Dataset):
        raise UsageError(
            f"expected an xarray Dataset or a DataArray with a name, not {given!r:.60}; open "
            "files in xarray to give them beside a Dataset"
        )
    data = given.copy()  # Without its values.
    if any(_UNDECODED & variable.attrs.keys() for variable in data.variables.values()):
        data = xr.decode_cf(data, decode_times=False, decode_timedelta=False)
    axes = _axes_hash(data)

    def make_array(name: str, variable: xr.Variable) -> StoredArray:
        return DatasetArray(variable, f"{name} in {origin}", axes)

    return list(Scan(origin, data, make_array, known).pieces())


def _axes_hash(data: xr.Dataset) -> str:
    """A hash of the coordinates that decide which value goes where in a sample."""
    coordinates = Coordinates(data)
    described = {
        name: (variable.dims, _plain(coordinates.values(name)), variable.attrs)
        for name, variable in sorted(coordinates.variables.items())
        if coordinates.describes_others(name)
    }
    return identity(described)


def _plain(values: NDArray[Any]) -> object:
    return list(map(str, values.flat)) if values.dtype.hasobject else values


class DatasetArray(StoredArray):
    """One variable of a Dataset. Only the chunks that a box touches are read or computed."""

    def __init__(self, variable: xr.Variable, described_as: str, axes: str) -> None:
        self._variable, self._described_as, self._axes = variable, described_as, axes
        self._is_in_memory = _XARRAY.get(variable, "_in_memory")
        in_file = variable.encoding.get("preferred_chunks")
        if variable.chunks:
            self.chunks = [max(*sizes, 1) for sizes in variable.chunks]
        elif in_file and not self._is_in_memory:
            self.chunks = [in_file.get(dim, 1) for dim in variable.dims]
        else:
            self.chunks = None

    @override
    def read(self, box: Sequence[slice]) -> NDArray[Any]:
        _inherited_files.get()
        try:
            part = self._variable[tuple(box)]
            # The workers are the parallelism, and each must hold only its own chunks.
            return (part.compute(scheduler="synchronous") if part.chunks else part).values
        except MemoryError:
            raise
        except Exception as error:
            raise DataError(f"{self._described_as} cannot be read: {cause_of(error)}") from error

    @override
    def state(self, axis: int | None, places: Indices) -> object:
        if not self._is_in_memory:
            return self._axes, self._variable.dims, self._recipe
        values = self._variable.values
        chosen = values if axis is None else values.take(places, axis)
        return self._axes, self._variable.dims, identity(chosen)

    @cached_property
    def _recipe(self) -> str:
        """A hash of the computation that gives the values, and of the files that it reads."""
        source = self._variable.encoding.get("source")
        return identity((_XARRAY.get(self._variable, "_data"), _states([source])), _stand_in)


def _stand_in(value: object) -> object:
    """What counts of the objects that differ whenever a file is opened; None for all others."""
    if isinstance(value, xr.backends.CachingFileManager):
        arguments = _XARRAY.get(value, "_args")
        return arguments, _states(arguments)
    if isinstance(value, zarr.Array):
        store = value.store
        is_local = isinstance(store, zarr.storage.LocalStore)
        files = sorted(Path(store.root, value.path).rglob("*")) if is_local else []  # type: ignore[attr-defined]
        return str(value.store_path), repr(value.metadata), _states(files)
    return "a lock" if type(value).__name__.endswith("Lock") else None


def _states(candidates: Sequence[object]) -> object:
    """The states of those that are local files."""
    paths = [each for each in candidates if isinstance(each, str | os.PathLike)]
    files = [os.fspath(path) for path in paths if os.path.isfile(path)]
    return files, repr(states_of(files))


def _set_inherited_files_aside() -> list[object]:
    """Make a forked process open xarray's files anew, since it shares their read positions.

    The old handles are returned to be kept, as closing them could disturb the parent.
    """
    if multiprocessing.parent_process() is None:
        return []
    cache = _XARRAY.get(xr.backends, "file_manager.FILE_CACHE")
    return [cache.pop(key, None) for key in list(cache)]


_inherited_files = PerProcess(_set_inherited_files_aside)
