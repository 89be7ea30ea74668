"""Compressed MDS shards. Each is compressed whole, and its last suffix names the codec."""

import bz2
import gzip
import io
import re
import zlib
from collections.abc import Callable
from typing import IO, Any

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.base.limits import require_within
from shardkit.formats.protobuf import read_varint
from shardkit.storage.paths import Location, locate
from shardkit.storage.reading import File

_LARGEST_SHARD = 2**32 - 1  # Its offsets are uint32.
_PIECE_BYTES = 1 << 22
# A stated size is believed only if the codec could have packed so much into so little.
_BEST_SNAPPY_RATIO, _BEST_ZSTD_RATIO = 22, 1 << 15
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def _require_possible(size: int, most: int = _LARGEST_SHARD) -> None:
    if size > min(most, _LARGEST_SHARD):
        raise ValueError(f"it cannot hold {size:,} bytes")
    require_within("unpacked_bytes", size, "its size")


def _drained(stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    with stream:
        while piece := stream.read(_PIECE_BYTES):
            content.write(piece)
            _require_possible(content.tell())
    return content.getvalue()


def _pyarrow() -> Any:
    with needs("parquet"):
        import pyarrow
    return pyarrow


def _from_brotli(data: bytes) -> bytes:
    pyarrow = _pyarrow()
    return _drained(pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "brotli"))


def _from_snappy(data: bytes) -> bytes:
    size, _ = read_varint(data, 0, len(data))
    _require_possible(size, _BEST_SNAPPY_RATIO * len(data))
    return bytes(_pyarrow().decompress(data, size, "snappy", asbytes=True))


def _zstd_content_size(data: bytes) -> int | None:
    """The size that a frame's header states, if it does (RFC 8878, 3.1.1.1)."""
    if not data.startswith(_ZSTD_MAGIC) or len(data) == len(_ZSTD_MAGIC):
        raise ValueError("it has no zstd header")
    flags = data[len(_ZSTD_MAGIC)]
    is_one_segment = bool(flags & 0x20)
    window_bytes = 0 if is_one_segment else 1
    dictionary_bytes = (0, 1, 2, 4)[flags & 3]
    size_bytes = (int(is_one_segment), 2, 4, 8)[flags >> 6]
    if not size_bytes:
        return None
    start = len(_ZSTD_MAGIC) + 1 + window_bytes + dictionary_bytes
    size = int.from_bytes(data[start : start + size_bytes], "little")
    return size + 256 if size_bytes == 2 else size


def _from_zstd(data: bytes) -> bytes:
    import numcodecs.zstd

    size = _zstd_content_size(data)
    if size is None:  # The writer states it, and `zstd` in a pipe does not.
        pyarrow = _pyarrow()
        return _drained(pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd"))
    _require_possible(size, _BEST_ZSTD_RATIO * len(data))
    return bytes(numcodecs.zstd.Zstd().decode(data))


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    ".br": _from_brotli,
    ".bz2": lambda data: _drained(bz2.BZ2File(io.BytesIO(data))),
    ".gz": lambda data: _drained(gzip.GzipFile(fileobj=io.BytesIO(data))),
    ".snappy": _from_snappy,
    ".zstd": _from_zstd,
}
MDS_NAME = re.compile(rf".*\.mds({'|'.join(map(re.escape, _CODECS))})?", re.DOTALL)


def is_packed(path: Location | str) -> bool:
    """Whether a file is named as a compressed shard is."""
    found = MDS_NAME.fullmatch(locate(path).name)
    return bool(found and found[1])


def plain_path(path: Location | str) -> Location:
    """A shard's path without the suffix of its codec, if it has one."""
    path = locate(path)
    return path.with_name(path.name.removesuffix(path.suffix)) if is_packed(path) else path


def unpack(file: File) -> bytes:
    """The shard in a compressed file. Raises DataError if that is damaged."""
    require_within("sample_bytes", file.size, f"{file.path}, its size")
    data = file.read(0, file.size)
    try:
        return _CODECS[locate(file.path).suffix](data)
    except (DataError, ValueError, OSError, EOFError, RuntimeError, zlib.error) as error:
        raise DataError(f"{file.path} cannot be unpacked ({error}); copy it again") from None
