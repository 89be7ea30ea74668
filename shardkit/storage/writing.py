"""Writing files so that a final name never holds a partial file."""

import errno
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import StorageError
from shardkit.storage.checksums import BLOCK_BYTES, Checksums
from shardkit.storage.paths import Location
from shardkit.storage.urls import Url

Piece = bytes | memoryview

TEMPORARY_NAME = re.compile(r"\.shardkit-[0-9a-f]{16}\.tmp")

_JOIN_BELOW = 1 << 16
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_FOLDER_SYNC = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EROFS, errno.EBADF)


@contextmanager
def atomic_file(path: Location, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write under a temporary name, then rename or upload. A failure leaves nothing."""
    if isinstance(path, Url):
        with explaining_no_room(tempfile.gettempdir()), tempfile.TemporaryFile() as spool:
            yield spool
            spool.flush()
            path.upload(f"/dev/fd/{spool.fileno()}")
        return
    temporary = path.with_name(f".shardkit-{secrets.token_hex(8)}.tmp")
    try:
        with explaining_no_room(path), temporary.open("x+b") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def explaining_no_room(place: object) -> Iterator[None]:
    """Turn a full disk or quota into a StorageError that names `place`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise StorageError(
            f"there is no room to write {place} ({error.strerror}); "
            "free some space, and run the same command again"
        ) from None


def write_atomically(path: Location, data: bytes, durable: bool = True) -> None:
    """Write a whole file. With `durable`, it is on the disk before it gets its name."""
    if isinstance(path, Url):
        path.write_bytes(data)
        return
    with atomic_file(path, durable) as file:
        file.write(data)


def make_folder(folder: Location) -> None:
    """Create a local folder and those above it. A store needs no folders."""
    if not isinstance(folder, Url):
        with explaining_no_room(folder):
            folder.mkdir(parents=True, exist_ok=True)


def sync_folder(folder: Location) -> None:
    """Make the renames in a folder durable, unless its filesystem has no call for that."""
    if isinstance(folder, Url):
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NO_FOLDER_SYNC:
            raise
    finally:
        os.close(descriptor)


def lengths(pieces: Sequence[Piece]) -> NDArray[np.int64]:
    """The size of each piece."""
    return np.fromiter(map(len, pieces), np.int64, len(pieces))


class Sink:
    """Where a shard writer puts its bytes. Keeps the size and running checksums."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._running: Checksums | None = Checksums()
        self.size = 0

    def write(self, pieces: Sequence[Piece]) -> None:
        """Append pieces: small ones joined into one call, large ones without a copy."""
        done = 0
        for large in np.flatnonzero(lengths(pieces) >= _JOIN_BELOW).tolist():
            self._append(b"".join(pieces[done:large]))
            self._append(pieces[large])
            done = large + 1
        self._append(b"".join(pieces[done:]))

    def reserve(self, size: int) -> None:
        """Leave room at the start for a header that cannot be known before the data."""
        self._running = None
        self._append(bytes(size))

    def fill_start(self, data: bytes) -> None:
        """Write the header into the room that `reserve` left. It must be the last write."""
        self._file.seek(0)
        self._file.write(data)

    def checksums(self) -> Checksums:
        """The checksums of all that was written. After `reserve`, they need a second pass."""
        if not self._running:
            self._running, chunk = Checksums(), memoryview(bytearray(BLOCK_BYTES // 4))
            self._file.seek(0)
            while count := self._file.readinto(chunk):  # type: ignore[attr-defined]
                self._running.update(chunk[:count])
        return self._running

    def _append(self, piece: Piece) -> None:
        self._file.write(piece)
        if self._running:
            self._running.update(piece)
        self.size += len(piece)
