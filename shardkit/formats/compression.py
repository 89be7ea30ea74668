"""Lossless compression of array fields, the same in every format: a Blosc buffer, as bytes."""

import itertools
import math
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array
from shardkit.core.schema import Schema

Compression = Literal["blosc", "zstd"]

_INNER_CODECS = {"blosc": ("lz4", 5), "zstd": ("zstd", 3)}
_SMALLEST_ARRAY = 256

# A Blosc buffer is this header, then the offset of each block as an int32, then the blocks.
_HEADER = struct.Struct("<2xBxIII")
_STORED_AS_IT_IS = 0x02


class _Header(NamedTuple):
    flags: int
    unpacked_size: int
    block_size: int
    packed_size: int


def compressed_fields(schema: Schema, compression: str | None) -> dict[str, str]:
    """The codec of each field that gains from one: arrays of a fixed shape, but not tiny ones."""
    if compression is None:
        return {}
    if compression not in _INNER_CODECS:
        raise UsageError(f"compression is 'blosc' or 'zstd', not {compression!r}")
    sizes = {name: field.nbytes for name, field in schema.items() if isinstance(field, Array)}
    names = [name for name, size in sizes.items() if size and size >= _SMALLEST_ARRAY]
    if not names:
        raise UsageError(
            f"only arrays of a fixed shape and {_SMALLEST_ARRAY} bytes or more are compressed, and "
            f"{schema} has none; leave compression out"
        )
    return dict.fromkeys(names, compression)


def _blosc(name: str = "blosc") -> Any:
    import numcodecs.blosc

    return numcodecs.blosc.Blosc(*_INNER_CODECS[name], shuffle=numcodecs.blosc.SHUFFLE)


def compress(arrays: NDArray[Any], codec: str) -> list[bytes]:
    """A Blosc buffer for each row. The bytes depend on the values and the codec alone."""
    # On the main thread, numcodecs would use Blosc's threads and obey the BLOSC_* variables.
    with ThreadPoolExecutor(1, "shardkit-compress") as helper:
        buffers = helper.submit(list, map(_blosc(codec).encode, arrays)).result()
    return list(map(_with_blocks_in_order, buffers))


def _with_blocks_in_order(buffer: bytes) -> bytes:
    """The buffer as one thread writes it. Users can force several, which finish in any order."""
    header = _Header(*_HEADER.unpack_from(buffer))
    if header.flags & _STORED_AS_IT_IS or header.unpacked_size <= header.block_size:
        return buffer
    count = math.ceil(header.unpacked_size / header.block_size)
    starts = struct.unpack_from(f"<{count}i", buffer, _HEADER.size)
    bounds = [*sorted(starts), len(buffer)]
    if list(starts) == bounds[:-1]:
        return buffer
    end_of = dict(itertools.pairwise(bounds))
    blocks = [buffer[start : end_of[start]] for start in starts]
    new_starts = itertools.accumulate(map(len, blocks[:-1]), initial=bounds[0])
    return b"".join([buffer[: _HEADER.size], struct.pack(f"<{count}i", *new_starts), *blocks])


def decompress_into(data: bytes, out: NDArray[Any]) -> None:
    """Fill an array from a Blosc buffer. Raises DataError unless the sizes in its header fit."""
    header = _Header(*_HEADER.unpack_from(data)) if len(data) >= _HEADER.size else None
    if not header or (header.unpacked_size, header.packed_size) != (out.nbytes, len(data)):
        raise DataError("a compressed array is damaged; run `shardkit verify`")
    _blosc().decode(data, out)
