"""The frame around each record, and DALI's index of them: a line of `offset size` per record."""

import functools
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from crc32c import crc32c

from shardkit.formats.base import damaged
from shardkit.formats.extents import Extents
from shardkit.storage.reading import Buffer, mapped
from shardkit.storage.writing import Piece

HEADER_BYTES, FOOTER_BYTES = 12, 4

_HEADER = struct.Struct("<QI")


def _mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(maxsize=1 << 14)
def _length_crc(length: int) -> int:
    return _mask(crc32c(length.to_bytes(8, "little")))


def frame(payload: Sequence[Piece]) -> tuple[list[Piece], int]:
    """The pieces of a whole record, and its size."""
    crc = length = 0
    for piece in payload:
        crc = crc32c(piece, crc)
        length += len(piece)
    header, footer = _HEADER.pack(length, _length_crc(length)), _mask(crc).to_bytes(4, "little")
    return [header, *payload, footer], HEADER_BYTES + length + FOOTER_BYTES


def starts_with_record(head: bytes) -> bool:
    if len(head) < HEADER_BYTES:
        return not head  # An empty file is a valid TFRecord.
    length, crc = _HEADER.unpack_from(head)
    return bool(crc == _length_crc(length))


def record_sizes(path: Path, data: Buffer) -> list[int]:
    """The size of each record, frame included. Checks the lengths' CRCs, not the payloads'."""
    sizes: list[int] = []
    position, end, unpack = 0, len(data), _HEADER.unpack_from
    while position + HEADER_BYTES <= end:
        length, crc = unpack(data, position)
        if crc != _length_crc(length):
            raise damaged(path, position, f"the length of record {len(sizes)} fails its CRC")
        size = HEADER_BYTES + length + FOOTER_BYTES
        if position + size > end:
            break
        sizes.append(size)
        position += size
    if position < end:
        cause = f"the TFRecord is cut short: it ends at {end}, inside record {len(sizes)}"
        raise damaged(path, position, cause)
    return sizes


def format_index(sizes: Iterable[int]) -> bytes:
    lengths = np.fromiter(sizes, np.int64)
    pairs = np.stack([np.cumsum(lengths) - lengths, lengths], 1)
    return b"%d %d\n" * len(pairs) % tuple(pairs.ravel().tolist())


def make_index(path: Path) -> tuple[bytes, int]:
    with mapped(path) as data:
        sizes = record_sizes(path, data)
    return format_index(sizes), len(sizes)


def parse_index(index: bytes) -> Extents:
    numbers = np.array(list(map(int, index.split())), np.int64)
    return Extents(numbers[::2], numbers[1::2])
