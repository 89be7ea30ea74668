"""The arrays in a `.npy` or `.npz` file."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.core.fields import Array, Field, Scalar, Text
from shardkit.storage import npy
from shardkit.storage.reading import open_file


@contextmanager
def _members(path: str) -> Iterator[dict[str, tuple[Any, int]]]:
    """How to open each array, and its size. A `.npy` file has one, with no name."""
    file = open_file(path)
    try:
        if file.head(2) != b"PK":
            yield {"": (file.stream, file.size)}
            return
        with zipfile.ZipFile(file.stream()) as archive:
            yield {
                member.filename.removesuffix(".npy"): (
                    lambda m=member: archive.open(m),
                    member.file_size,
                )
                for member in archive.infolist()
            }
    except StorageError:
        raise
    except (DataError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{path}: {error}") from None


def read_headers(path: str) -> dict[str, npy.Header]:
    with _members(path) as members:
        headers = {name: npy.read_header(opener()) for name, (opener, _) in members.items()}
        for name, header in headers.items():
            if not header.dtype.hasobject:  # That matters only if it is asked for.
                npy.require_whole(header, members[name][1])
        return headers


def read_array(path: str, name: str) -> NDArray[Any]:
    with _members(path) as members:
        opener, size = members[name]
        stream: IO[bytes] = opener()
        return npy.load(stream, size)


def field_for(name: str, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> Field:
    if isinstance(element := dict(dtype.metadata or ()).get("vlen"), np.dtype) and not shape:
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
    if isinstance(field, Text):
        text = value.item() if isinstance(value, np.ndarray) else value
        return text.decode() if isinstance(text, bytes) else str(text)
    return np.ascontiguousarray(value).view(np.uint8) if value.dtype == "S1" else value
