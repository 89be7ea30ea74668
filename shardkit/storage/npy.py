"""Reading `.npy` files from anyone: never unpickled, and checked before memory is spent."""

import math
import re
import tokenize
from contextlib import nullcontext
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.base.silence import silenced

MAGIC = b"\x93NUMPY"

_LONGEST_HEADER = 10_000
_USUAL_HEADER = re.compile(
    rb"\{'descr': '[<>|][biufc]\d+', 'fortran_order': (True|False), 'shape': \([\d, ]*\), \}\s*"
)


class Header(NamedTuple):
    """What the start of a `.npy` file says about its array."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    size: int
    """Bytes before the elements."""

    @property
    def nbytes(self) -> int:
        """The size of the elements in bytes."""
        return math.prod(self.shape) * self.dtype.itemsize


def _parse_header(stream: IO[bytes]) -> Header:
    if npy_format.read_magic(stream) == (1, 0):
        length_bytes, read = 2, npy_format.read_array_header_1_0
    else:
        length_bytes, read = 4, npy_format.read_array_header_2_0
    length = int.from_bytes(stream.read(length_bytes), "little")
    if length > _LONGEST_HEADER:
        raise ValueError("its header is too long")
    is_usual = _USUAL_HEADER.fullmatch(stream.read(length))
    stream.seek(npy_format.MAGIC_LEN)
    # NumPy warns of headers from Python 2 and of old names for dtypes, and reads them well.
    with nullcontext() if is_usual else silenced():
        return Header(*read(stream), stream.tell())


def read_header(stream: IO[bytes]) -> Header:
    """The header of a stream that is at its start. The stream is left at the first element."""
    try:
        header = _parse_header(stream)
        if min(header.shape, default=0) < 0 or max(header.shape, default=0) >= 2**48:
            raise ValueError(f"it has the shape {header.shape}")
    except (
        ValueError,
        TypeError,
        SyntaxError,
        RecursionError,
        MemoryError,
        tokenize.TokenError,
    ) as error:
        raise DataError(f"it is not a whole .npy file ({error!s:.120})") from None
    return header


def require_whole(header: Header, size: int) -> None:
    """Raise DataError unless a file of `size` bytes holds all of the array, and no objects."""
    if header.dtype.hasobject:
        raise DataError("it holds Python objects, which are never unpickled; save plain numbers")
    if header.size + header.nbytes > size:
        raise DataError(f"the .npy file is cut short: {size:,} bytes for shape {header.shape}")


def load(stream: IO[bytes], size: int) -> NDArray[Any]:
    """The read-only array in a stream of `size` bytes. Raises DataError if it is damaged."""
    header = read_header(stream)
    require_whole(header, size)
    require_within("sample_bytes", header.nbytes, "the array's size")
    try:
        values = np.frombuffer(stream.read(header.nbytes), header.dtype)
        return values.reshape(header.shape, order="F" if header.is_fortran else "C")
    except ValueError as error:
        raise DataError(f"the .npy file is damaged ({error})") from None
