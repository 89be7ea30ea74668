"""The arrays in a `.npy` or `.npz` file."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.core.fields import Array, Field, Scalar, Text
from shardkit.storage import npy
from shardkit.storage.reading import open_file
from shardkit.storage.snapshots import Snapshot


class _Member(NamedTuple):
    """One array of a file: how to open its stream, and that stream's size."""

    open: Callable[[], IO[bytes]]
    size: int


@contextmanager
def _members(path: str, snapshot: Snapshot | None) -> Iterator[dict[str, _Member]]:
    """A file's arrays by name, with its path added to errors. That of a `.npy` is called ""."""
    file = snapshot.open(path) if snapshot else open_file(path)
    try:
        if file.head(2) != b"PK":
            yield {"": _Member(file.stream, file.size)}
            return
        with zipfile.ZipFile(file.stream()) as archive:
            members = {}
            for entry in archive.infolist():
                name = entry.filename.removesuffix(".npy")
                members[name] = _Member(partial(archive.open, entry), entry.file_size)
            yield members
    except StorageError:
        raise
    except (DataError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{path}: {error}") from None


def read_headers(path: str, snapshot: Snapshot | None = None) -> dict[str, npy.Header]:
    """The header of each array in a file, by name. Raises if one is cut short."""
    with _members(path, snapshot) as members:
        headers = {name: npy.read_header(member.open()) for name, member in members.items()}
        for name, header in headers.items():
            if not header.dtype.hasobject:  # A pickled array is a fault only if it is asked for.
                npy.require_whole(header, members[name].size)
        return headers


def read_array(path: str, name: str, snapshot: Snapshot | None = None) -> NDArray[Any]:
    """One whole array of a file, by its name in `read_headers`."""
    with _members(path, snapshot) as members:
        return npy.load(members[name].open(), members[name].size)


def field_for(name: str, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> Field:
    """The field for values of this dtype and shape. `name` is for the error if there is none."""
    # This is how h5py marks rows of varying length.
    element = dtype.metadata.get("vlen") if dtype.metadata else None
    if isinstance(element, np.dtype) and not shape:
        return Array(element, (None,))
    if dtype.kind in "USOT" and not shape:
        return Text()
    if dtype == "S1":  # A sequence of letters.
        return Array("uint8", shape)
    try:
        return Array(dtype, shape) if shape or dtype.kind == "c" else Scalar(dtype)
    except UsageError as error:
        raise DataError(f"{name}: {error}; or leave it out with --fields") from None


def as_value(field: Field, value: Any) -> Any:
    """What was read, as the field from `field_for` takes it: text as str, and letters as uint8."""
    if isinstance(field, Text):
        text = value.item() if isinstance(value, np.ndarray) else value
        return text.decode() if isinstance(text, bytes) else str(text)
    return np.ascontiguousarray(value).view(np.uint8) if value.dtype == "S1" else value
