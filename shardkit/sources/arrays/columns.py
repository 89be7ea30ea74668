"""The arrays in a Zarr store, an HDF5 file or a NumPy file, read by rows along their first axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.base.extras import needs
from shardkit.base.randomness import Indices
from shardkit.sources.arrays.numpy_files import read_array, read_headers
from shardkit.sources.zarr_stores import chunk_states, store_at
from shardkit.storage import paths
from shardkit.storage.npy import Header
from shardkit.storage.process_cache import ProcessCache
from shardkit.storage.snapshots import Snapshot

NUMPY_SUFFIXES = (".npy", ".npz")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")

Kind = Literal["numpy", "zarr", "hdf5"]

_BLOCK_BYTES = 1 << 22
_DEEPEST_GROUP = 16  # HDF5 links can form a loop.
_opened: ProcessCache[Any] = ProcessCache(32)


class Packing(NamedTuple):
    """How integers stand for real numbers, by the CF conventions."""

    scale: float
    offset: float
    missing: Any
    """The stored value that means NaN, if there is one."""


@dataclass(frozen=True, eq=False)
class Column:
    """One array in a file or store, whose entries along the first axis are its rows."""

    path: str
    snapshot: Snapshot
    kind: Kind
    name: str
    """Its name inside the file; empty if the file is just this array."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    depth: int | None
    """How many rows can only be read together; None if each can be read alone."""
    offset: int = 0
    """Where the elements start in a `.npy` file."""
    packing: Packing | None = None

    @property
    def row_bytes(self) -> int:
        """The size of one row in memory, and at least 1."""
        return max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)

    @property
    def block_rows(self) -> int:
        """How many rows are read at once: a whole number of chunks."""
        depth = self.depth or 1
        return max(1, _BLOCK_BYTES // (depth * self.row_bytes)) * depth

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """The rows from `start` up to `stop`, unpacked."""
        if self.kind == "numpy":
            return self._read_numpy(start, stop)
        root = _opened.get(self, lambda: _open(self.path, self.snapshot, self.kind))
        array = root[self.name] if self.name else root
        values = np.asarray(array[start:stop])
        if not self.packing:
            return values
        scale, offset, missing = self.packing
        return np.where(values == missing, np.nan, values * scale + offset).astype(self.dtype)

    def _read_numpy(self, start: int, stop: int) -> NDArray[Any]:
        if self.depth:
            return read_array(self.path, self.name, self.snapshot)[start:stop]
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        file = self.snapshot.open(self.path)
        content = file.read(self.offset + start * size, (stop - start) * size)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def input_state(self, rows: Indices) -> object:
        """JSON that changes when these rows do."""
        if self.kind == "zarr":
            return chunk_states(self.path, self.name, 0, rows)
        return paths.states_of([self.path])


def is_numpy(path: str) -> bool:
    """Whether a path or URL is named like a NumPy file."""
    return paths.without_query(path).lower().endswith(NUMPY_SUFFIXES)


def find_columns(path: str) -> dict[str, Column]:
    """All the arrays of a file or store by name, from their headers alone."""
    snapshot = Snapshot()
    if is_numpy(path):
        headers = read_headers(path, snapshot)
        return {name: _numpy_column(path, snapshot, name, each) for name, each in headers.items()}
    kind: Kind = "zarr" if paths.locate(path).is_dir() else "hdf5"
    try:
        arrays = _arrays(_open(path, snapshot, kind))
        return {name: _stored_column(path, snapshot, kind, name, array) for name, array in arrays}
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise DataError(
            f"{path} is not whole NumPy, Zarr or HDF5 data ({cause_of(error)}); copy it again"
        ) from None


def _numpy_column(path: str, snapshot: Snapshot, name: str, header: Header) -> Column:
    depth = None
    if (
        name or header.is_fortran
    ):  # A member of a .npz, or an array stored by column, is read whole.
        depth = max(header.shape[0], 1) if header.shape else 1
    return Column(
        path, snapshot, "numpy", name, header.dtype, header.shape, depth, offset=header.size
    )


def _open(path: str, snapshot: Snapshot, kind: Kind) -> Any:
    """The root group or array of a Zarr store or an HDF5 file. Both libraries index them alike."""
    if kind == "zarr":
        return zarr.open(store_at(path, snapshot), mode="r")
    with needs("hdf5"):
        import h5py
    file = snapshot.open(path).stream() if paths.is_remote(path) else path
    return h5py.File(file, "r", locking=False)


def _arrays(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays at or below a node, sorted, each with its path from the root."""
    if hasattr(node, "shape"):
        yield name, node
    elif name.count("/") < _DEEPEST_GROUP and hasattr(node, "keys"):
        for child in sorted(node.keys()):
            yield from _arrays(node[child], f"{name}/{child}".lstrip("/"))


def _stored_column(path: str, snapshot: Snapshot, kind: Kind, name: str, array: Any) -> Column:
    dtype = np.dtype(array.dtype)
    packing = _packing(array) if dtype.kind in "iu" else None
    if packing:
        dtype = np.result_type(dtype, np.float32)
    depth = array.chunks[0] if array.chunks else None
    return Column(path, snapshot, kind, name, dtype, array.shape, depth, packing=packing)


def _packing(array: Any) -> Packing | None:
    attrs = array.attrs
    if "scale_factor" not in attrs and "add_offset" not in attrs:
        return None
    # In Zarr 2, xarray keeps the missing value outside the attributes.
    fill_value = array.fill_value if "_ARRAY_DIMENSIONS" in attrs else None
    return Packing(
        scale=float(np.ravel(attrs.get("scale_factor", 1))[0]),
        offset=float(np.ravel(attrs.get("add_offset", 0))[0]),
        missing=attrs.get("_FillValue", attrs.get("missing_value", fill_value)),
    )
