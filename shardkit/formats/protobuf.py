"""The little of the protobuf wire format that Examples and Caffe's Datums need."""

import functools
from collections.abc import Iterator

from shardkit.base.errors import DataError

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_LONGEST_VARINT = 10


@functools.lru_cache(maxsize=1 << 14)
def encode_varint(number: int) -> bytes:
    """A number as a varint. A negative one takes its 64-bit two's complement."""
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


@functools.lru_cache(maxsize=1 << 14)
def decode_varint(data: bytes) -> int:
    """The unsigned value of exactly one varint."""
    return read_varint(data, 0, len(data))[0]


def decode_varints(data: bytes) -> list[int]:
    """The unsigned values of a packed run of varints."""
    numbers, position = [], 0
    while position < len(data):
        number, position = read_varint(data, position, len(data))
        numbers.append(number)
    return numbers


def read_varint(data: bytes, position: int, end: int) -> tuple[int, int]:
    """The value at `position`, and the position after it."""
    if position < end:
        first = data[position]
        if first < 0x80:
            return first, position + 1
    number = 0
    for place in range(position, min(end, position + _LONGEST_VARINT)):
        number |= (data[place] & 0x7F) << 7 * (place - position)
        if data[place] < 0x80:
            return number & (2**64 - 1), place + 1
    raise DataError("a protobuf number is cut short")


@functools.lru_cache(maxsize=1 << 14)
def wrap(number: int, size: int) -> bytes:
    """The tag and length that precede `size` bytes of the length-delimited field `number`."""
    return encode_varint(number << 3 | DELIMITED) + encode_varint(size)


def fields(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Number, wire type, and start and end of the value, for each field of a message."""
    while position < end:
        tag, start = read_varint(data, position, end)
        wire_type = tag & 7
        if wire_type == DELIMITED:
            size, start = read_varint(data, start, end)
            position = start + size
        elif wire_type == VARINT:
            position = read_varint(data, start, end)[1]
        elif wire_type in (FIXED32, FIXED64):
            position = start + (4 if wire_type == FIXED32 else 8)
        else:
            raise DataError("the data is not a protobuf message")
        if position > end:
            raise DataError("a protobuf field is cut short")
        yield tag >> 3, wire_type, start, position
