"""Zarr stores and NetCDF files that are filled one forecast at a time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.storage.netcdf import netcdf_lock

Place = tuple[int, ...]
"""The indices of one forecast on the leading axes."""


class Blank(NamedTuple):
    """A float32 variable that is NaN until it is written."""

    sizes: dict[str, int]
    chunks: tuple[int, ...]
    attrs: dict[str, Any]


class ForecastFile(ABC):
    """A new file. xarray writes its coordinates, and its variables begin as blanks."""

    @abstractmethod
    def __init__(
        self, path: Path, coordinates: xr.Dataset, blanks: Mapping[str, Blank]
    ) -> None: ...

    @abstractmethod
    def write(self, name: str, place: Place, values: NDArray[Any]) -> None:
        """Fill one place of a variable."""

    @abstractmethod
    def read(self, name: str, place: Place) -> NDArray[Any]:
        """What was written there."""

    @abstractmethod
    def close(self) -> None:
        """Finish the file."""


class ZarrFile(ForecastFile):
    """A consolidated store of version 2, as WeatherBench2's are."""

    def __init__(self, path: Path, coordinates: xr.Dataset, blanks: Mapping[str, Blank]) -> None:
        coordinates.to_zarr(path, zarr_format=2, consolidated=False)
        group = zarr.open_group(path, mode="r+")
        self._arrays = {
            name: group.create_array(
                name,
                shape=tuple(blank.sizes.values()),
                chunks=blank.chunks,
                dtype="float32",
                fill_value=np.nan,
                attributes={**blank.attrs, "_ARRAY_DIMENSIONS": list(blank.sizes)},
            )
            for name, blank in blanks.items()
        }
        zarr.consolidate_metadata(path)

    @override
    def write(self, name: str, place: Place, values: NDArray[Any]) -> None:
        self._arrays[name][place] = values

    @override
    def read(self, name: str, place: Place) -> NDArray[Any]:
        return np.asarray(self._arrays[name][place])

    @override
    def close(self) -> None:
        """Nothing is left open."""


class NetcdfFile(ForecastFile):
    """A NetCDF-4 file. A loader's threads may be reading others meanwhile, hence the lock."""

    def __init__(self, path: Path, coordinates: xr.Dataset, blanks: Mapping[str, Blank]) -> None:
        with netcdf_lock.get():
            coordinates.to_netcdf(path, engine="netcdf4")
            self._file = netCDF4.Dataset(path, "a")
            for name, blank in blanks.items():
                self._add(name, blank)

    def _add(self, name: str, blank: Blank) -> None:
        for dim, size in blank.sizes.items():
            if dim not in self._file.dimensions:
                self._file.createDimension(dim, size)
        variable = self._file.createVariable(
            name, "f4", tuple(blank.sizes), chunksizes=blank.chunks, fill_value=np.nan
        )
        variable.setncatts(blank.attrs)
        variable.set_auto_mask(False)
        variable.set_var_chunk_cache(size=0)  # Chunks are written whole, and once.

    @override
    def write(self, name: str, place: Place, values: NDArray[Any]) -> None:
        with netcdf_lock.get():
            self._file[name][place] = values

    @override
    def read(self, name: str, place: Place) -> NDArray[Any]:
        with netcdf_lock.get():
            return np.asarray(self._file[name][place])

    @override
    def close(self) -> None:
        with netcdf_lock.get():
            self._file.close()


FILES_BY_SUFFIX: dict[str, type[ForecastFile]] = {
    ".zarr": ZarrFile,
    ".nc": NetcdfFile,
    ".nc4": NetcdfFile,
}
