"""The sizes that a tar's headers state, for a tar that can only be read forward."""

import re
from collections.abc import Iterator

from shardkit.formats.tar.headers import BLOCK, starts_with_header
from shardkit.storage.inflating import Peek

_SIZE, _TYPE = slice(124, 136), slice(156, 157)
_PAX_SIZE = re.compile(rb"(?:^|\n)\d+ size=(\d{1,20})\n")
_PAX_BYTES_LOOKED_AT = 1 << 16
_BINARY_SIZE = b"\x80"
_SURELY_SMALL = 1 << 20


def claimed_sizes(peek: Peek) -> Iterator[int]:
    """The size of each member, up to the end marker or the first header that makes no sense."""
    position, from_pax = 0, None
    while header := peek(position, BLOCK):
        size = _size_in(header) if from_pax is None else from_pax
        # What is no header may look like a vast size. `list_members` has the true error for it.
        if size is None or (size > _SURELY_SMALL and not starts_with_header(header)):
            return
        yield size
        position, from_pax = position + BLOCK, None
        if header[_TYPE] == b"x":
            stated = _PAX_SIZE.search(peek(position, min(size, _PAX_BYTES_LOOKED_AT)))
            from_pax = int(stated[1]) if stated else None
        position += size + -size % BLOCK


def _size_in(header: bytes) -> int | None:
    field = header[_SIZE]
    if field.startswith(_BINARY_SIZE):
        return int.from_bytes(field[1:], "big")
    try:
        return abs(int(field.rstrip(b"\0"), 8))
    except ValueError:
        return None
