"""The frame around each record, and DALI's index of them: a line of `offset size` per record."""

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from crc32c import crc32c

from shardkit.base.limits import require_within
from shardkit.formats.base import damaged
from shardkit.formats.extents import Extents, require_inside
from shardkit.storage.inflating import Peek
from shardkit.storage.reading import Buffer, File
from shardkit.storage.writing import Piece

HEADER_BYTES, FOOTER_BYTES = 12, 4

_HEADER = struct.Struct("<QI")
_INDEX_CHARACTERS = b"0123456789 \t\n\r\f\v"
_SPOT_CHECKS = 32


def _mask(crc: Any) -> Any:
    """The masked form in which a TFRecord stores a CRC, for an int or an array of uint32."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(maxsize=1 << 14)
def _length_crc(length: int) -> int:
    return int(_mask(crc32c(length.to_bytes(8, "little"))))


@functools.lru_cache(maxsize=1 << 14)
def _header_for(length: int) -> bytes:
    return _HEADER.pack(length, _length_crc(length))


def frame(payload: Sequence[Piece]) -> list[Piece]:
    """The pieces of a whole record."""
    crc = length = 0
    for piece in payload:
        crc = crc32c(piece, crc)
        length += len(piece)
    return [_header_for(length), *payload, _mask(crc).to_bytes(FOOTER_BYTES, "little")]


def frame_all(payloads: list[bytes]) -> list[Piece]:
    """`frame` for many payloads that are each in one piece: the pieces of all their records."""
    crcs = np.fromiter(map(crc32c, payloads), np.uint32, len(payloads))
    pieces: list[Any] = [None] * (3 * len(payloads))
    pieces[0::3] = map(_header_for, map(len, payloads))
    pieces[1::3] = payloads
    pieces[2::3] = _mask(crcs).view(f"V{FOOTER_BYTES}").tolist()
    return pieces


def starts_with_record(head: bytes) -> bool:
    """Whether a file's first bytes are a TFRecord's: a length and its CRC."""
    if len(head) < HEADER_BYTES:
        return not head  # An empty file is a valid TFRecord.
    length, crc = _HEADER.unpack_from(head)
    return bool(crc == _length_crc(length))


def is_intact(record: bytes) -> bool:
    """Whether a record, with its frame, has the length that it states and passes both CRCs."""
    length = len(record) - HEADER_BYTES - FOOTER_BYTES
    if length < 0 or _HEADER.unpack_from(record) != (length, _length_crc(length)):
        return False
    payload = memoryview(record)[HEADER_BYTES:-FOOTER_BYTES]
    stated_crc = int.from_bytes(record[-FOOTER_BYTES:], "little")
    return bool(_mask(crc32c(payload)) == stated_crc)


def record_sizes(path: object, data: Buffer) -> list[int]:
    """The size of each record, frame included. Checks the lengths' CRCs, not the payloads'."""
    sizes: list[int] = []
    position, end, unpack = 0, len(data), _HEADER.unpack
    while position + HEADER_BYTES <= end:
        length, crc = unpack(data[position : position + HEADER_BYTES])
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


def claimed_sizes(peek: Peek) -> Iterator[int]:
    """The length of each record, up to the end or the first length that fails its CRC."""
    position = 0
    while header := peek(position, HEADER_BYTES):
        if not starts_with_record(header):
            return
        length, _ = _HEADER.unpack(header)
        yield length
        position += HEADER_BYTES + length + FOOTER_BYTES


def format_index(sizes: Iterable[int]) -> bytes:
    """The index of records of these sizes, frames included, that follow one another."""
    lengths = np.fromiter(sizes, np.int64)
    pairs = np.stack([np.cumsum(lengths) - lengths, lengths], 1)
    return b"%d %d\n" * len(pairs) % tuple(pairs.ravel().tolist())


def make_index(file: File) -> tuple[bytes, int]:
    """A file's index and its number of records, by a scan. Raises DataError if it is damaged."""
    with file.mapped() as data:
        sizes = record_sizes(file.path, data)
    return format_index(sizes), len(sizes)


def parse_index(file: File, index: bytes) -> Extents:
    """Where an index says the records lie. Raises ValueError if it cannot be this file's."""
    if index.translate(None, _INDEX_CHARACTERS):
        raise ValueError("it holds more than whole numbers")
    # Of whitespace alone, NumPy would make one number.
    numbers = np.fromstring(b"" if index.isspace() else index, np.int64, sep=" ")
    pairs = numbers.reshape(-1, 2)
    records = Extents(pairs[:, 0], pairs[:, 1])
    require_inside(file, records)
    require_within("sample_bytes", int(records.sizes.max(initial=0)), f"{file.path}, a record")
    return records


def surely_fits(file: File, index: bytes) -> bool:
    """Whether an index is certainly a file's own, judged from a few frames.

    The records must cover the file with no gap. Each one's length is checked again as it is read.
    """
    offsets, sizes = parse_index(file, index)
    if not np.array_equal(np.append(offsets, file.size), np.append(0, offsets + sizes)):
        return False
    step = len(sizes) // _SPOT_CHECKS + 1
    for offset, size in zip(offsets[::step].tolist(), sizes[::step].tolist(), strict=True):
        length = size - HEADER_BYTES - FOOTER_BYTES
        if length < 0 or file.read(offset, HEADER_BYTES) != _header_for(length):
            return False
    return True
