"""Listing the files in any uncompressed tar: ustar, GNU or PAX. Damage is an error."""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardkit.errors import DataError
from shardkit.formats.base import damaged
from shardkit.formats.tar.headers import BLOCK, END_MARKER, HEADER, USTAR_MAGIC, intact
from shardkit.storage.reading import Buffer, mapped

_log = logging.getLogger(__name__)

_SIZE, _TYPE = 124, 156
_REGULAR, _LINKS, _WITHOUT_DATA = b"0\x007", b"12", b"123456"
_GNU_LONG_NAME, _GNU_SPARSE, _PAX = b"LSx"
_PAX_THAT_MATTERS = re.compile(rb" (?:path=|size=|GNU\.sparse)")
_HEADERS_AT_ONCE = 2048


class Members(NamedTuple):
    """The regular files of a tar, in order. Offsets are those of the data."""

    names: list[bytes]
    offsets: list[int]
    sizes: list[int]


def list_members(path: Path) -> Members:
    with mapped(path) as data:
        walk = _Walk(path, data)
        try:
            walk.to_end()
        finally:
            # A bad header sends the walk astray, so it is the truer cause of any later error.
            names = walk.check_headers()
    if walk.links:
        _log.warning(
            "%s: %d members are links, which readers skip; to keep them, "
            "make the tar with --dereference --hard-dereference",
            *(path, walk.links),
        )
    return Members(
        [walk.long_names.get(number) or names[number] for number in walk.files],
        [walk.headers[number] + BLOCK for number in walk.files],
        walk.sizes,
    )


class _Walk:
    """Hops from header to header doing the least it can; the rest is done on all at once."""

    def __init__(self, path: Path, data: Buffer) -> None:
        self.path, self.data = path, data
        self.headers: list[int] = []
        self.files: list[int] = []
        self.sizes: list[int] = []
        self.long_names: dict[int, bytes] = {}
        self.links = 0

    def to_end(self) -> None:
        data, end, position = self.data, len(self.data), 0
        extended: dict[bytes, bytes] = {}
        while position + BLOCK <= end:
            try:
                size = int(data[position + _SIZE : position + _SIZE + 12].rstrip(b"\0"), 8)
            except ValueError:
                if not data[position : position + BLOCK].strip(b"\0"):
                    break
                size = self._unusual_size(position)
            self.headers.append(position)
            kind, start = data[position + _TYPE], position + BLOCK
            if kind in _REGULAR:
                if extended:
                    size = self._extend(extended, size)
                self.files.append(len(self.headers) - 1)
                self.sizes.append(size)
            elif kind == _PAX:
                if _PAX_THAT_MATTERS.search(data, start, start + size):
                    extended.update(self._pax_records(position, data[start : start + size]))
            elif kind == _GNU_LONG_NAME:
                extended[b"path"] = data[start : start + size].rstrip(b"\0")
            elif kind == _GNU_SPARSE:
                raise self._sparse(position)
            elif kind in _WITHOUT_DATA:
                self.links += kind in _LINKS
                extended, size = {}, 0
            if not 0 <= size <= end - start:
                cause = f"the tar is cut short: it ends at {end}, inside a member of {size} bytes"
                raise damaged(self.path, position, cause)
            position = start + (size + BLOCK - 1) // BLOCK * BLOCK
        self._check_ending(min(position, end))

    def _extend(self, extended: dict[bytes, bytes], size: int) -> int:
        if name := extended.pop(b"path", None):
            self.long_names[len(self.headers) - 1] = name
        size = int(extended.get(b"size", size))
        extended.clear()
        return size

    def _unusual_size(self, position: int) -> int:
        field = self.data[position + _SIZE : position + _SIZE + 12]
        if field[0] == 0x80:  # GNU's binary form, for 8 GiB and more.
            return int.from_bytes(field[1:], "big")
        if field.strip(b"\0 "):
            raise damaged(self.path, position, "a tar header is damaged")
        return 0

    def _pax_records(self, position: int, body: bytes) -> dict[bytes, bytes]:
        records = {}
        while body:
            match = re.match(rb"(\d{1,9}) ([^=]+)=", body)
            if not match or not match.end() < int(match[1]) <= len(body):
                raise damaged(self.path, position, "a PAX header is damaged")
            records[match[2]] = body[match.end() : int(match[1]) - 1]
            body = body[int(match[1]) :]
        if any(key.startswith(b"GNU.sparse") for key in records):
            raise self._sparse(position)
        if not re.fullmatch(rb"\d{1,20}", records.get(b"size", b"0")):
            raise damaged(self.path, position, "a PAX header is damaged")
        return records

    def _sparse(self, position: int) -> DataError:
        return DataError(
            f"{self.path}: the member at offset {position} is sparse, which DALI would misread; "
            "make the tar again without --sparse"
        )

    def _check_ending(self, position: int) -> None:
        if (more := re.compile(rb"[^\0]").search(self.data, position)) and (
            len(self.data) >= position + BLOCK
        ):
            raise DataError(
                f"{self.path}: data at offset {more.start()} follows the end marker, and readers "
                "would never see it; if tars were joined with cat, use tar --concatenate"
            )
        if len(self.data) < position + len(END_MARKER) or len(self.data) % BLOCK:
            cause = f"the tar is cut short: it ends at {len(self.data)} with no whole end marker"
            raise damaged(self.path, position, cause)

    def check_headers(self) -> list[bytes]:
        """Check each header's checksum, and return the names."""
        blocks = np.frombuffer(self.data, f"V{BLOCK}", len(self.data) // BLOCK)
        names: list[bytes] = []
        for first in range(0, len(self.headers), _HEADERS_AT_ONCE):
            positions = np.array(self.headers[first : first + _HEADERS_AT_ONCE])
            headers = blocks[positions // BLOCK].view(HEADER)
            if not (good := intact(headers)).all():
                raise damaged(self.path, positions[~good][0], "a tar header fails its checksum")
            batch = [name.partition(b"\0")[0] for name in headers["name"].tolist()]
            prefixed = (headers["magic"] == USTAR_MAGIC) & (headers["prefix"] != b"")
            for row in np.flatnonzero(prefixed).tolist():
                batch[row] = os.path.join(headers["prefix"][row].partition(b"\0")[0], batch[row])
            names += batch
        return names
