"""Lossless compression of array fields, the same in every format: a Blosc buffer, as bytes."""

from typing import Any, Literal

from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array
from shardkit.core.schema import Schema

Compression = Literal["blosc", "zstd"]

_INNER_CODECS = {"blosc": ("lz4", 5), "zstd": ("zstd", 3)}
_SMALLEST_ARRAY = 256


def compressed_fields(schema: Schema, compression: str | None) -> dict[str, str]:
    """The codec of each field that gains from one: arrays of a fixed shape, but not tiny ones."""
    if compression is None:
        return {}
    if compression not in _INNER_CODECS:
        raise UsageError(f"compression is 'blosc' or 'zstd', not {compression!r}")
    sizes = {name: field.nbytes for name, field in schema.items() if isinstance(field, Array)}
    if not (names := [name for name, size in sizes.items() if size and size >= _SMALLEST_ARRAY]):
        raise UsageError(
            f"only arrays of a fixed shape and {_SMALLEST_ARRAY} bytes or more are compressed, and "
            f"{schema} has none; leave compression out"
        )
    return dict.fromkeys(names, compression)


def _blosc(name: str = "blosc") -> Any:
    import numcodecs.blosc

    numcodecs.blosc.use_threads = False  # Its threads would write blocks in a varying order.
    return numcodecs.blosc.Blosc(*_INNER_CODECS[name], shuffle=numcodecs.blosc.SHUFFLE)


def compress(arrays: NDArray[Any], codec: str) -> list[bytes]:
    return list(map(_blosc(codec).encode, arrays))


def decompress_into(data: Any, out: NDArray[Any]) -> None:
    unpacked, packed = (int.from_bytes(data[at : at + 4], "little") for at in (4, 12))
    if (unpacked, packed) != (out.nbytes, len(data)):
        raise DataError("a compressed array is damaged; run `shardkit verify`")
    _blosc().decode(data, out)
