"""MXNet RecordIO, as far as DALI's reader needs: where each record starts."""

import struct
from pathlib import Path

from shardkit.formats.base import damaged
from shardkit.storage.reading import mapped

MAGIC = b"\x0a\x23\xd7\xce"

_PART_HEADER = struct.Struct("<4sI")
_WHOLE, _FIRST, _LAST = 0, 1, 3


def record_offsets(path: Path) -> list[int]:
    offsets, position, is_open = [], 0, False
    with mapped(path) as data:
        while position + _PART_HEADER.size <= len(data):
            magic, word = _PART_HEADER.unpack_from(data, position)
            flag, length = divmod(word, 1 << 29)
            if magic != MAGIC or (flag in (_WHOLE, _FIRST)) == is_open:
                raise damaged(path, position, "a RecordIO header is damaged")
            if not is_open:
                offsets.append(position)
            is_open = flag not in (_WHOLE, _LAST)
            position += _PART_HEADER.size + length + -length % 4
        if position != len(data) or is_open:
            raise damaged(path, len(data), "the RecordIO file is cut short")
    return offsets
