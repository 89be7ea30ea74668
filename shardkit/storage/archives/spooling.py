"""Temporary copies of archives that are compressed as a whole.

Samples are read in a shuffled order, and such a stream can only be read from its start.
"""

import bz2
import errno
import gzip
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from shardkit.base.errors import DataError, StorageError
from shardkit.base.limits import require_within
from shardkit.storage.reading import File, LocalCopy

_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh91AY&SY": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_PIECE_BYTES = 1 << 22

_copies: dict[object, LocalCopy] = {}
"""Each lasts until the process ends, or until its archive is copied again."""


def decompressed(file: File) -> Iterator[bytes | memoryview] | None:
    """The content of a gzip, bzip2 or xz file in pieces, or None for any other file."""
    head = file.head(10)
    if head.startswith(b"BZh"):
        head = b"BZh9" + head[4:]  # The digit is the level.
    openers = [opener for start, opener in _OPENERS.items() if head.startswith(start)]
    return _pieces(file, openers[0]) if openers else None


def _pieces(file: File, opener: Callable[[IO[bytes]], Any]) -> Iterator[bytes | memoryview]:
    try:
        with opener(file.stream(buffer=_PIECE_BYTES)) as stream:
            while piece := stream.read(_PIECE_BYTES):
                require_within("unpacked_bytes", stream.tell(), f"{file.path}, unpacked")
                yield piece
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise DataError(
            f"{file.path} is cut short or damaged ({error}); download or copy it again"
        ) from None


def spool(file: File, pieces: Iterator[bytes | memoryview]) -> str:
    """Write a file's decompressed pieces to a copy, and give a path that workers can open too."""
    folder = tempfile.gettempdir()
    no_room = StorageError(
        f"{file.path} is compressed as a whole, so it is read from a temporary copy, and {folder} "
        "has too little room for that; set TMPDIR to a larger disk, or unpack it"
    )
    if file.size > shutil.disk_usage(folder).free // 2:
        raise no_room
    try:
        copy = _copies[file.path] = LocalCopy(pieces)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise no_room from None
        raise
    shared = f"/proc/{os.getpid()}/fd/{os.path.basename(copy.path)}"
    return shared if os.path.exists(shared) else copy.path
