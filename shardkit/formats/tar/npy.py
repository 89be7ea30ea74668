"""Arrays as `.npy` members: format 1.0, C order, the only kind that DALI decodes."""

import functools
import io
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.core.fields import Array
from shardkit.storage.npy import read_header

PREFIX_BYTES = 10
"""The start of a header, which ends with the length of the rest."""


@functools.lru_cache(maxsize=1024)
def header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """The bytes that precede an array's elements in a `.npy` file."""
    file = io.BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, description)
    return file.getvalue()


def header_size(start: bytes) -> int:
    """The length of a header, from its prefix."""
    return PREFIX_BYTES + int.from_bytes(start[PREFIX_BYTES - 2 : PREFIX_BYTES], "little")


def load(data: bytes, field: Array) -> NDArray[Any]:
    """A writable array from a member's bytes. Raises DataError unless it has the field's dtype."""
    size = header_size(data)
    return field.from_bytes(data[size:], shape_in(data[:size], field.dtype))


@functools.lru_cache(maxsize=1024)
def shape_in(text: bytes, dtype: np.dtype[Any]) -> tuple[int, ...]:
    """The shape that a header states."""
    shape, fortran_order, found, _ = read_header(io.BytesIO(text))
    if fortran_order or found != dtype:
        raise DataError(f"a .npy member is not C-order {dtype}; run `shardkit verify`")
    return shape
