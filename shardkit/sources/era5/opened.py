"""An open NetCDF file or Zarr store, safe to share between threads."""

import mmap
import re
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends.locks import HDF5_LOCK, NETCDFC_LOCK

from shardkit.base.errors import DataError
from shardkit.base.forks import PerProcess
from shardkit.base.silence import silenced
from shardkit.sources.era5.files import InputFile
from shardkit.sources.zarr_stores import store_at
from shardkit.storage.netcdf import netcdf_lock
from shardkit.storage.paths import locate

_ZEROS_KEPT = (
    "Kept the zeros of {}, though the store's fill value is 0, which is zarr's default; if they "
    "mean missing data, open the store in xarray, which makes them NaN, and convert that Dataset"
)
_ZEROS_MASKED = "Read the stored zeros of {} as NaN, since the store's fill value is 0"
_PACKING = {"scale_factor", "add_offset", "missing_value"}

# xarray adds this warning filter whenever it opens a dataset, and leaves it there.
_XARRAYS_FILTER = ("once", re.compile("decode_timedelta", re.IGNORECASE), FutureWarning, None, 0)
_unclosed: PerProcess[list[xr.Dataset]] = PerProcess(list)


def _open_dataset(
    store: Any, engine: str, unmasked: Sequence[str] = (), dropped: Sequence[str] = ()
) -> xr.Dataset:
    """Open a store lazily, with times undecoded, and with some variables as they are stored."""
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    had_filter = _XARRAYS_FILTER in filters
    try:
        return xr.open_dataset(
            store,
            engine=engine,
            decode_times=False,
            decode_timedelta=False,
            mask_and_scale=dict.fromkeys(unmasked, False) or True,
            drop_variables=dropped,
            cache=False,
            create_default_indexes=False,
        )
    finally:
        if not had_filter:
            with suppress(ValueError):
                filters.remove(_XARRAYS_FILTER)


def _netcdf_store(path: str, is_unnamed: bool) -> xr.backends.NetCDF4DataStore:
    if is_unnamed:  # HDF5 cannot open a file that has no name.
        store = xr.backends.NetCDF4DataStore(netCDF4.Dataset("in memory", memory=_mapped(path)))
    else:
        store = xr.backends.NetCDF4DataStore.open(path)
    if store.ds.disk_format == "HDF5":
        for variable in store.ds.variables.values():
            variable.set_var_chunk_cache(size=0)  # Chunks are read whole and kept by us, not twice.
    return store


class OpenedFile:
    """An open file, which is closed under the lock when its last user drops it."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._texts: list[str] = []
        self.notes: dict[str, str] = {}
        """By variable, what was decided in decoding it, with {} for its name."""
        # The libraries warn of metadata that is not consolidated, of two fill values, and the like.
        with self.lock(), silenced():
            if file.kind == "zarr":
                self.data = self._open_zarr()
            else:
                path, self._copy = file.on_disk()
                store = _netcdf_store(path, bool(self._copy))
                self._texts = [name for name, v in store.ds.variables.items() if v.dtype is str]
                self.data = _open_dataset(store, "store", dropped=self._texts)

    def with_text(self) -> xr.Dataset:
        """`data` and the file's variables of text, such as `expver`, as coordinates.

        HDF5 crashes once a handle that has read text is closed while another has the same file
        open. So text is read through a handle of its own kind, which shares nothing.
        """
        if not self._texts:
            return self.data
        with netCDF4.Dataset("in memory", memory=_mapped(self._file.on_disk()[0])) as file:
            texts = {
                name: (file[name].dimensions, np.asarray(file[name][...], str), file[name].__dict__)
                for name in self._texts
            }
        return self.data.assign_coords(xr.Coordinates(texts, indexes={}))

    def _open_zarr(self) -> xr.Dataset:
        """In Zarr 2, xarray takes the fill value to mean missing, but 0 is there by default."""
        store = store_at(self._file.path, self._file.snapshot)
        data = _open_dataset(store, "zarr")
        zero_filled = {
            str(name): _ZEROS_MASKED if _PACKING & variable.encoding.keys() else _ZEROS_KEPT
            for name, variable in data.variables.items()
            if variable.dtype.kind in "iuf" and variable.encoding.get("_FillValue") == 0
        }
        if not zero_filled or (locate(self._file.path) / "zarr.json").exists():
            return data
        self.notes = zero_filled
        kept = [name for name, note in zero_filled.items() if note == _ZEROS_KEPT]
        return _open_dataset(store, "zarr", unmasked=kept)

    def lock(self) -> AbstractContextManager[Any]:
        """What to hold while `data` is in use."""
        return netcdf_lock.get() if self._file.kind == "netcdf" else nullcontext()

    def __del__(self) -> None:
        if (
            not hasattr(self, "data") or not netcdf_lock
        ):  # The lock may be gone at interpreter exit.
            return
        with self.lock():
            if self._file.kind != "netcdf":
                self.data.close()
                return
            waiting = _unclosed.get()
            waiting.append(self.data)
            # The garbage collector may call this inside one of xarray's reads, whose locks would
            # never be released. The file is then closed along with the next one.
            while waiting and not (NETCDFC_LOCK.locked() or HDF5_LOCK.locked()):
                waiting.pop().close()


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as stream:
        return mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ)


def require_whole(file: InputFile) -> None:
    """Raise DataError if a classic NetCDF file is cut short.

    Such a file reads as zeros from a disk, but fails from memory.
    """
    path, _copy = file.on_disk()
    mapping = _mapped(path)
    if mapping[:3] != b"CDF":
        return
    try:
        with netCDF4.Dataset("in memory", memory=mapping) as data:
            data.set_auto_maskandscale(False)
            for variable in data.variables.values():
                if variable.size:
                    variable[(-1,) * variable.ndim]  # Reads its last value.
    except (OSError, RuntimeError):
        raise DataError(f"{file} is cut short; download it again") from None
