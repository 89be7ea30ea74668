"""Listing the files in any uncompressed tar: ustar, GNU or PAX. Damage is an error."""

import logging
import mmap
import os
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.formats.base import damaged
from shardkit.formats.tar.headers import BLOCK, END_MARKER, HEADER, USTAR_MAGIC, intact
from shardkit.storage.reading import Buffer, File

_log = logging.getLogger(__name__)

# Places in a header.
_SIZE_START, _SIZE_END = 124, 136
_TYPE = 156
_MAGIC = 257

# Types of member.
_REGULAR = b"0\x007"
_LINKS = b"12"
_WITHOUT_DATA = b"123456"  # Links, devices, folders and pipes.
_FILE, _FOLDER = b"05"
_GNU_LONG_NAME, _GNU_SPARSE, _PAX = b"LSx"

_PAX_THAT_MATTERS = re.compile(rb" (?:path=|size=|GNU\.sparse)")
_PAX_RECORD_START = re.compile(rb"(\d{1,9}) ([^=]+)=")
_LONGEST_EXTENSION = 1 << 20
_HEADERS_AT_ONCE = 1024
_TAIL_BYTES_AT_ONCE = 1 << 20

# Looking at every block pays if the start of the file has this many headers.
_SAMPLED_BYTES, _DENSE_HEADERS = 1 << 17, 16
_LONGEST_PLAIN_PAX = 128
_MAGIC_START = int.from_bytes(b"usta", "little")


class Members(NamedTuple):
    """The regular files of a tar, in order. Offsets are those of the data."""

    names: list[bytes]
    offsets: list[int]
    sizes: list[int]


def list_members(file: File) -> Members:
    """The regular files of a tar. Raises DataError if it is damaged, cut short or sparse."""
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
            file.path,
            walk.links,
        )
    for number, name in walk.long_names.items():
        names[number] = name
    offsets = np.array(walk.headers, np.int64)[walk.files] + BLOCK
    return Members([names[number] for number in walk.files], offsets.tolist(), walk.sizes)


class _Walk:
    """One pass over a tar's headers.

    It does the least it can for each header. Checksums and names are left to `check_headers`, which
    takes many at once.
    """

    def __init__(self, path: object, data: Buffer) -> None:
        self._path, self._data = path, data
        self.headers: list[int] = []
        """The offset of every header, of whatever type."""
        self.files: list[int] = []
        """Which of the headers are those of regular files."""
        self.sizes: list[int] = []
        """The size of each regular file."""
        self.long_names: dict[int, bytes] = {}
        """The names that extended headers give, by the number of the file's own header."""
        self.links = 0
        self._blocks: list[bytes] = []
        """The headers that `to_end` has read, so that a remote one is not fetched twice."""
        self._extended: dict[bytes, bytes] = {}
        """What extended headers have said of the next member."""

    def in_one_stride(self) -> bool:
        """Find all the headers at once, if the tar is local and its members are small and plain.

        Returns False, with nothing recorded, for a tar that `to_end` must walk.
        """
        data = self._data
        if (
            not isinstance(data, mmap.mmap)
            or data[:_SAMPLED_BYTES].count(b"ustar") < _DENSE_HEADERS
        ):
            return False
        blocks = np.frombuffer(data, np.uint8, len(data) // BLOCK * BLOCK).reshape(-1, BLOCK)
        chain = _plain_chain(blocks)
        if chain is None:
            return False
        self.headers = (chain.header_blocks * BLOCK).tolist()
        self.files = np.flatnonzero(chain.is_file).tolist()
        self.sizes = chain.sizes[chain.is_file].tolist()
        self._check_ending(chain.end_block * BLOCK)
        return True

    def to_end(self) -> None:
        """Hop from each header to the next, up to the end marker.

        A regular file with a plain header, which nearly every member is, costs no method call.
        """
        data, end, position = self._data, len(self._data), 0
        while position + BLOCK <= end:
            header = data[position : position + BLOCK]
            try:
                size = int(header[_SIZE_START:_SIZE_END].rstrip(b"\0"), 8)
            except ValueError:
                is_end_marker = not header.strip(b"\0")
                if is_end_marker:
                    break
                size = self._size_that_is_not_octal(position, header)
            self.headers.append(position)
            self._blocks.append(header)

            if header[_TYPE] in _REGULAR:
                if self._extended:
                    size = self._apply_extended_headers(size)
                self.files.append(len(self.headers) - 1)
                self.sizes.append(size)
            else:
                size = self._take_other_member(position, header[_TYPE], size)

            start = position + BLOCK
            if not 0 <= size <= end - start:
                cause = f"the tar is cut short: it ends at {end}, inside a member of {size} bytes"
                raise damaged(self._path, position, cause)
            position = start + (size + BLOCK - 1) // BLOCK * BLOCK
        self._check_ending(min(position, end))

    def _take_other_member(self, position: int, kind: int, size: int) -> int:
        """Note what a member that is no regular file says, and return the size of its data."""
        if kind in (_PAX, _GNU_LONG_NAME):
            if size > _LONGEST_EXTENSION:
                raise damaged(self._path, position, "an extended tar header is too long")
            body = self._data[position + BLOCK : position + BLOCK + size]
            if kind == _GNU_LONG_NAME:
                self._extended[b"path"] = body.rstrip(b"\0")
            elif _PAX_THAT_MATTERS.search(body):
                self._extended.update(self._pax_records(position, body))
        elif kind == _GNU_SPARSE:
            raise self._sparse(position)
        elif kind in _WITHOUT_DATA:
            if kind in _LINKS:
                self.links += 1
            self._extended.clear()  # They were about this member.
            return 0
        return size

    def _apply_extended_headers(self, size: int) -> int:
        """Give the latest file the name from its extended headers, and return its true size."""
        name = self._extended.get(b"path")
        if name:
            self.long_names[len(self.headers) - 1] = name
        size = int(self._extended.get(b"size", size))
        self._extended.clear()
        return size

    def _size_that_is_not_octal(self, position: int, header: bytes) -> int:
        field = header[_SIZE_START:_SIZE_END]
        if field[0] == 0x80:  # GNU's binary form, for 8 GiB and more.
            return int.from_bytes(field[1:], "big")
        if field.strip(b"\0 "):
            raise damaged(self._path, position, "a tar header is damaged")
        return 0

    def _pax_records(self, position: int, body: bytes) -> dict[bytes, bytes]:
        """The records of a PAX header: each is `LENGTH KEY=VALUE` and a newline."""
        records = {}
        while body:
            start = _PAX_RECORD_START.match(body)
            if not start or not start.end() < int(start[1]) <= len(body):
                raise damaged(self._path, position, "a PAX header is damaged")
            length, key = int(start[1]), start[2]
            records[key] = body[start.end() : length - 1]
            body = body[length:]
        if any(key.startswith(b"GNU.sparse") for key in records):
            raise self._sparse(position)
        if not re.fullmatch(rb"\d{1,20}", records.get(b"size", b"0")):
            raise damaged(self._path, position, "a PAX header is damaged")
        return records

    def _sparse(self, position: int) -> DataError:
        return DataError(
            f"{self._path}: the member at offset {position} is sparse, which DALI would misread; "
            "make the tar again without --sparse"
        )

    def _check_ending(self, position: int) -> None:
        """Raise unless the file holds only zeros from `position` on, and enough of them."""
        for start in range(position, len(self._data) - BLOCK + 1, _TAIL_BYTES_AT_ONCE):
            piece = self._data[start : start + _TAIL_BYTES_AT_ONCE]
            more = piece.lstrip(b"\0")
            if more:
                offset = start + len(piece) - len(more)
                raise DataError(
                    f"{self._path}: data at offset {offset} follows the end marker, and readers "
                    "would never see it; if tars were joined with cat, use tar --concatenate"
                )
        if len(self._data) < position + len(END_MARKER) or len(self._data) % BLOCK:
            cause = f"the tar is cut short: it ends at {len(self._data)} with no whole end marker"
            raise damaged(self._path, position, cause)

    def check_headers(self) -> list[bytes]:
        """Check each header's checksum, and return the names."""
        names: list[bytes] = []
        for first in range(0, len(self.headers), _HEADERS_AT_ONCE):
            span = slice(first, first + _HEADERS_AT_ONCE)
            positions = np.array(self.headers[span])
            if self._blocks:
                headers = np.frombuffer(b"".join(self._blocks[span]), HEADER)
            else:
                blocks = np.frombuffer(self._data, f"V{BLOCK}", len(self._data) // BLOCK)  # type: ignore[arg-type]
                headers = blocks[positions // BLOCK].view(HEADER)
            is_intact = intact(headers)
            if not is_intact.all():
                first_bad = positions[~is_intact][0]
                raise damaged(self._path, first_bad, "a tar header fails its checksum")
            names += _names_in(headers)
        return names


def _names_in(headers: NDArray[np.void]) -> list[bytes]:
    names: list[bytes] = headers["name"].tolist()
    if b"\0" in b"".join(names):  # Some writers leave rubbish after a name's end.
        names = [name.partition(b"\0")[0] for name in names]
    has_prefix = (headers["magic"] == USTAR_MAGIC) & (headers["prefix"] != b"")
    for row in np.flatnonzero(has_prefix).tolist():
        prefix = headers["prefix"][row].partition(b"\0")[0]
        names[row] = os.path.join(prefix, names[row])
    return names


class _Chain(NamedTuple):
    """Headers that lead from one to the next, from the first block to a block of zeros."""

    header_blocks: Indices
    sizes: Indices
    is_file: NDArray[np.bool_]
    end_block: int


def _plain_chain(blocks: NDArray[np.uint8]) -> _Chain | None:
    """Take each block that has the ustar magic for a header, and see whether that adds up.

    It does not if a member holds a tar itself. It is also None for any member but a file, a folder,
    or a short PAX header that changes no name or size.
    """
    magic = blocks[:, _MAGIC : _MAGIC + 4].view("<u4")[:, 0]
    header_blocks = np.flatnonzero(magic == _MAGIC_START)
    if not len(header_blocks):
        return None
    cells = blocks[header_blocks, _SIZE_START : _TYPE + 1]
    digits, terminators, kinds = cells[:, :11] - np.uint8(ord("0")), cells[:, 11], cells[:, -1]
    if not (digits < 8).all() or not np.isin(terminators, (0, ord(" "))).all():
        return None
    sizes = (digits.astype(np.int64) << np.arange(30, -1, -3)).sum(1)

    is_file = kinds == _FILE
    is_folder = (kinds == _FOLDER) & (sizes == 0)
    is_pax = (kinds == _PAX) & (sizes > 0) & (sizes <= _LONGEST_PLAIN_PAX)
    if not (is_file | is_folder | is_pax).all():
        return None

    next_blocks = header_blocks + 1 + (sizes + BLOCK - 1) // BLOCK
    end_block = int(next_blocks[-1])
    is_linked = np.array_equal(header_blocks, np.append(0, next_blocks[:-1]))
    if not is_linked or end_block >= len(blocks) or blocks[end_block].any():
        return None

    pax_bodies = blocks[header_blocks[is_pax] + 1, : sizes[is_pax].max(initial=0)]
    if _PAX_THAT_MATTERS.search(pax_bodies.tobytes()):
        return None
    return _Chain(header_blocks, sizes, is_file, end_block)
