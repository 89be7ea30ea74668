"""Listing the files in any uncompressed tar: ustar, GNU or PAX. Damage is an error."""

import logging
import mmap
import os
import re
from typing import NamedTuple

import numpy as np

from shardkit.base.errors import DataError
from shardkit.formats.base import damaged
from shardkit.formats.tar.headers import BLOCK, END_MARKER, HEADER, USTAR_MAGIC, intact
from shardkit.storage.reading import Buffer, File

_log = logging.getLogger(__name__)

_SIZE, _TYPE = 124, 156
_REGULAR, _LINKS, _WITHOUT_DATA = b"0\x007", b"12", b"123456"
_GNU_LONG_NAME, _GNU_SPARSE, _PAX = b"LSx"
_PAX_THAT_MATTERS = re.compile(rb" (?:path=|size=|GNU\.sparse)")
_HEADERS_AT_ONCE = 1024
_MAGIC, _USTA = 257, int.from_bytes(b"usta", "little")
_PEEK, _DENSE, _SHORT_PAX = 1 << 17, 16, 128
_LONGEST_EXTENSION = 1 << 20


class Members(NamedTuple):
    """The regular files of a tar, in order. Offsets are those of the data."""

    names: list[bytes]
    offsets: list[int]
    sizes: list[int]


def list_members(file: File) -> Members:
    with file.mapped() as data:
        walk = _Walk(file.path, data)
        try:
            if not walk.in_one_stride():
                walk.to_end()
        finally:
            # A bad header sends the walk astray, so it is the truer cause of any later error.
            names = walk.check_headers()
    if walk.links:
        _log.warning(
            "%s: %d members are links, which readers skip; to keep them, "
            "make the tar with --dereference --hard-dereference",
            *(file.path, walk.links),
        )
    for number, name in walk.long_names.items():
        names[number] = name
    offsets = np.array(walk.headers, np.int64)[walk.files] + BLOCK
    return Members(list(map(names.__getitem__, walk.files)), offsets.tolist(), walk.sizes)


class _Walk:
    """Hops from header to header doing the least it can; the rest is done on all at once."""

    def __init__(self, path: object, data: Buffer) -> None:
        self.path, self.data = path, data
        self.headers: list[int] = []
        self.files: list[int] = []
        self.sizes: list[int] = []
        self.long_names: dict[int, bytes] = {}
        self.links = 0
        self._blocks: list[bytes] = []

    def in_one_stride(self) -> bool:
        """With small plain members, look at every block at once, and check the chain afterwards."""
        if not isinstance(self.data, mmap.mmap) or self.data[:_PEEK].count(b"ustar") < _DENSE:
            return False
        blocks = np.frombuffer(self.data, np.uint8, len(self.data) // BLOCK * BLOCK).reshape(
            -1, BLOCK
        )
        found = np.flatnonzero(blocks[:, _MAGIC : _MAGIC + 4].view("<u4")[:, 0] == _USTA)
        cells = blocks[found, _SIZE : _TYPE + 1]
        digits, kinds = cells[:, :11] - np.uint8(ord("0")), cells[:, -1]
        sizes = (digits.astype(np.int64) << np.arange(30, -1, -3)).sum(1)
        ends = found + 1 + (sizes + BLOCK - 1) // BLOCK
        is_file, is_pax = kinds == ord("0"), (kinds == _PAX) & (sizes > 0) & (sizes <= _SHORT_PAX)
        if not (
            len(found)
            and (digits < 8).all()
            and np.isin(cells[:, 11], (0, ord(" "))).all()
            and (is_file | is_pax | ((kinds == ord("5")) & (sizes == 0))).all()
            and np.array_equal(found, np.append(0, ends[:-1]))
            and not blocks[ends[-1] : ends[-1] + 1].any()
            and ends[-1] < len(blocks)
            and not _PAX_THAT_MATTERS.search(
                blocks[found[is_pax] + 1, : sizes[is_pax].max(initial=0)].tobytes()
            )
        ):
            return False
        self.headers, self.sizes = (found * BLOCK).tolist(), sizes[is_file].tolist()
        self.files = np.flatnonzero(is_file).tolist()
        self._check_ending(int(ends[-1]) * BLOCK)
        return True

    def to_end(self) -> None:
        data, end, position = self.data, len(self.data), 0
        extended: dict[bytes, bytes] = {}
        while position + BLOCK <= end:
            header = data[position : position + BLOCK]
            try:
                size = int(header[_SIZE : _SIZE + 12].rstrip(b"\0"), 8)
            except ValueError:
                if not header.strip(b"\0"):
                    break
                size = self._unusual_size(position)
            self.headers.append(position)
            self._blocks.append(header)
            kind, start = header[_TYPE], position + BLOCK
            if kind in (_PAX, _GNU_LONG_NAME) and size > _LONGEST_EXTENSION:
                raise damaged(self.path, position, "an extended tar header is too long")
            if kind in _REGULAR:
                if extended:
                    size = self._extend(extended, size)
                self.files.append(len(self.headers) - 1)
                self.sizes.append(size)
            elif kind == _PAX:
                if _PAX_THAT_MATTERS.search(body := data[start : start + size]):
                    extended.update(self._pax_records(position, body))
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
        for start in range(position, len(self.data) - BLOCK + 1, _LONGEST_EXTENSION):
            piece = self.data[start : start + _LONGEST_EXTENSION]
            if more := piece.lstrip(b"\0"):
                raise DataError(
                    f"{self.path}: data at offset {start + len(piece) - len(more)} follows the end "
                    "marker, and readers would never see it; if tars were joined with cat, use "
                    "tar --concatenate"
                )
        if len(self.data) < position + len(END_MARKER) or len(self.data) % BLOCK:
            cause = f"the tar is cut short: it ends at {len(self.data)} with no whole end marker"
            raise damaged(self.path, position, cause)

    def check_headers(self) -> list[bytes]:
        """Check each header's checksum, and return the names."""
        names: list[bytes] = []
        for first in range(0, len(self.headers), _HEADERS_AT_ONCE):
            span = slice(first, first + _HEADERS_AT_ONCE)
            positions = np.array(self.headers[span])
            if self._blocks:
                headers = np.frombuffer(b"".join(self._blocks[span]), HEADER)
            else:
                blocks = np.frombuffer(self.data, f"V{BLOCK}", len(self.data) // BLOCK)  # type: ignore[arg-type]
                headers = blocks[positions // BLOCK].view(HEADER)
            if not (good := intact(headers)).all():
                raise damaged(self.path, positions[~good][0], "a tar header fails its checksum")
            batch = headers["name"].tolist()
            if b"\0" in b"".join(batch):  # Some writers leave rubbish after a name's end.
                batch = [name.partition(b"\0")[0] for name in batch]
            prefixed = (headers["magic"] == USTAR_MAGIC) & (headers["prefix"] != b"")
            for row in np.flatnonzero(prefixed).tolist():
                batch[row] = os.path.join(headers["prefix"][row].partition(b"\0")[0], batch[row])
            names += batch
        return names
