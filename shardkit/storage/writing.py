"""Writing files so that a final name never holds a partial file."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import xxhash

Piece = bytes | memoryview

_JOIN_BELOW = 1 << 16


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, then flush to disk and rename. A failure leaves nothing."""
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with atomic_file(path) as file:
        file.write(data)


def sync_folder(folder: Path) -> None:
    """Make the renames in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Sink:
    """Where a shard writer puts its bytes. Keeps the size and a running checksum."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._digest: xxhash.xxh3_64 | None = xxhash.xxh3_64()
        self.size = 0

    def write(self, pieces: Iterable[Piece]) -> None:
        """Append pieces: small ones joined into one call, large ones without a copy."""
        small: list[Piece] = []
        for piece in pieces:
            if len(piece) < _JOIN_BELOW:
                small.append(piece)
            else:
                self._append(b"".join(small))
                self._append(piece)
                small.clear()
        self._append(b"".join(small))

    def overwrite_start(self, data: bytes) -> None:
        """Fill in a header that could not be known before the data."""
        self._file.seek(0)
        self._file.write(data)
        self._file.seek(self.size)
        self._digest = None

    @property
    def checksum(self) -> str | None:
        """The checksum of what was written, or None if the file must be read again for it."""
        return self._digest.hexdigest() if self._digest else None

    def _append(self, piece: Piece) -> None:
        self._file.write(piece)
        if self._digest:
            self._digest.update(piece)
        self.size += len(piece)
