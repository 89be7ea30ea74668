"""Arrays with a common first axis: in a Zarr store, an HDF5 file, or NumPy files side by side."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.base.extras import needs
from shardkit.base.randomness import Indices
from shardkit.sources.arrays.numpy_files import read_array, read_headers
from shardkit.sources.arrays.pairs import are_numbered, pair_files
from shardkit.sources.zarr_stores import chunk_states, store_at
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name, keys_for
from shardkit.storage.process_cache import ProcessCache
from shardkit.storage.reading import open_file

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")

_BLOCK_BYTES = 1 << 22
_opened: ProcessCache[Any] = ProcessCache(32)


@dataclass(frozen=True, eq=False)
class Column:
    path: str
    kind: str
    name: str
    """Inside the file."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    depth: int | None
    """Rows that are compressed together; None if each can be read alone."""
    offset: int = 0
    """Of the elements, in a `.npy` file."""
    packing: tuple[float, float, Any] | None = None
    """The scale, offset and missing value of numbers that are packed as CF describes."""

    @property
    def row_bytes(self) -> int:
        return max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)

    @property
    def block_rows(self) -> int:
        """How many rows are read at once."""
        depth = self.depth or 1
        return max(1, _BLOCK_BYTES // (depth * self.row_bytes)) * depth

    def read(self, start: int, stop: int) -> NDArray[Any]:
        if self.kind != "numpy":
            root = _opened.get(self, lambda: _open(self.path, self.kind))
            values = np.asarray((root[self.name] if self.name else root)[start:stop])
            if not self.packing:
                return values
            scale, offset, missing = self.packing
            return np.where(values == missing, np.nan, values * scale + offset).astype(self.dtype)
        if self.depth:
            return read_array(self.path, self.name)[start:stop]
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        content = open_file(self.path).read(self.offset + start * size, (stop - start) * size)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def input_state(self, rows: Indices) -> object:
        if self.kind == "zarr":
            return chunk_states(self.path, self.name, 0, rows)
        return paths.states_of([self.path])


@dataclass
class Table:
    name: str
    columns: dict[str, Column]
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return next(iter(self.columns.values())).shape[0]


def _open(path: str, kind: str) -> Any:
    if kind == "zarr":
        return zarr.open(store_at(path), mode="r")
    with needs("hdf5"):
        import h5py
    return h5py.File(
        open_file(path).stream() if paths.is_remote(path) else path, "r", locking=False
    )


def _arrays(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if hasattr(node, "shape"):
        yield name, node
    elif name.count("/") < 16 and hasattr(node, "keys"):  # HDF5 links can form a loop.
        for child in sorted(node.keys()):
            yield from _arrays(node[child], f"{name}/{child}".lstrip("/"))


def _stored_column(path: str, kind: str, name: str, array: Any) -> Column:
    attrs, dtype, packing = array.attrs, np.dtype(array.dtype), None
    if dtype.kind in "iu" and ("scale_factor" in attrs or "add_offset" in attrs):
        is_version_2 = "_ARRAY_DIMENSIONS" in attrs  # There xarray keeps it outside the attributes.
        missing = attrs.get(
            "_FillValue", attrs.get("missing_value", array.fill_value if is_version_2 else None)
        )
        scale, offset = (
            float(np.ravel(attrs.get(*each))[0])
            for each in (("scale_factor", 1), ("add_offset", 0))
        )
        dtype, packing = np.result_type(dtype, np.float32), (scale, offset, missing)
    return Column(
        path, kind, name, dtype, array.shape, (array.chunks or (None,))[0], packing=packing
    )


def _columns(path: str) -> dict[str, Column]:
    if path.lower().endswith((".npy", ".npz")):
        return {
            name: Column(
                path,
                "numpy",
                name,
                h.dtype,
                h.shape,
                max((*h.shape[:1], 1)) if name or h.is_fortran else None,
                h.size,
            )
            for name, h in read_headers(path).items()
        }
    kind = "zarr" if paths.locate(path).is_dir() else "hdf5"
    try:
        return {
            name: _stored_column(path, kind, name, array)
            for name, array in _arrays(_open(path, kind))
        }
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise DataError(
            f"{path} is not whole NumPy, Zarr or HDF5 data ({cause_of(error)}); copy it again"
        ) from None


def find_tables(files: Mapping[str, str], wanted: Sequence[str] | None) -> list[Table]:
    """Files with one nameless array each are the columns of tables, named after them."""
    found = {name: _columns(path) for name, path in files.items()}
    lone = {name: columns[""] for name, columns in found.items() if "" in columns}
    whole = [name for name in found if name not in lone]
    tables = [Table(key, found[name]) for key, name in zip(keys_for(whole), whole, strict=True)]
    by_key = dict(zip(keys_for(list(lone)), lone.values(), strict=True))
    pairs = pair_files({f"{key}.npy": key for key in by_key}, None)
    if (
        len(pairs) == len(lone) > 1
        and not are_numbered(pairs)
        and not all(map(is_split_name, pairs))
    ):
        pairs = {"": {key: key for key in by_key}}
    tables += [
        Table(name, {f: by_key[key] for f, key in keys.items()}) for name, keys in pairs.items()
    ]
    return [_chosen(table, wanted) for table in tables]


def _chosen(table: Table, wanted: Sequence[str] | None) -> Table:
    if not table.columns:
        raise DataError(f"{table.name} holds no arrays; check the path")
    where = next(iter(table.columns.values())).path
    listed = ", ".join(f"{name} {column.shape}" for name, column in table.columns.items())
    if unknown := [name for name in wanted or () if name not in table.columns]:
        raise UsageError(f"{where} has no array {unknown[0]!r}; it has {listed}")
    columns = {name: table.columns[name] for name in wanted or table.columns}
    notes = [
        f"Left out {name} of {where}: it is one value" for name, c in columns.items() if not c.shape
    ]
    columns = {name: column for name, column in columns.items() if column.shape}
    if len(Counter(column.shape[0] for column in columns.values())) != 1:
        raise DataError(
            f"the arrays of {where} differ along their first axis: {listed}; "
            "choose those that hold the samples with --fields"
        )
    notes += [
        f"Unpacked {name} by its scale and offset" for name, c in columns.items() if c.packing
    ]
    return Table(table.name, columns, notes)
