"""Positional reads, which threads and forked processes can share."""

import itertools
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash
from numpy.typing import NDArray

from shardkit.errors import DataError

Buffer = bytes | mmap.mmap

_CHECKSUM_CHUNK = 1 << 18  # Stays in the CPU's cache between the read and the hash.


class OpenFile:
    """A file open for reading, closed when the last reference to it goes.

    A read returns all the bytes asked for or raises. Reads release the GIL, which a page fault in
    a memory map would not, and a file cut meanwhile is an error, not a SIGBUS.
    """

    _descriptor = -1

    def __init__(self, path: Path | str) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        self.size = os.fstat(self._descriptor).st_size

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        while len(data) < size:
            more = os.pread(self._descriptor, size - len(data), offset + len(data))
            if not more:
                raise self._cut_short(offset + len(data))
            data += more
        return data

    def read_many(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """`read` for each pair, without a Python call for each."""
        parts = list(map(os.pread, itertools.repeat(self._descriptor), sizes, offsets))
        return parts if sum(map(len, parts)) == sum(sizes) else list(map(self.read, offsets, sizes))

    def read_into(self, offset: int, target: NDArray[Any]) -> None:
        """Fill a one-dimensional uint8 array."""
        done = 0
        while done < len(target):
            count = os.preadv(self._descriptor, [target[done:].data], offset + done)
            if not count:
                raise self._cut_short(offset + done)
            done += count

    def will_need(self, offset: int, size: int) -> None:
        """Ask the kernel to fetch a range in the background, in one sequential read."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, offset, size, os.POSIX_FADV_WILLNEED)

    def _cut_short(self, offset: int) -> DataError:
        return DataError(
            f"{self.path} has no data at offset {offset}: the file is cut short; "
            "copy or convert it again"
        )

    def __del__(self, close: Any = os.close) -> None:  # `os` may be gone at interpreter exit.
        if self._descriptor >= 0:
            close(self._descriptor)


def read_file(path: str) -> bytes:
    """A whole file, in half the system calls of `open(path).read()`."""
    file = OpenFile(path)
    return file.read(0, file.size)


@contextmanager
def mapped(path: Path) -> Iterator[Buffer]:
    """A whole file as one buffer, for scans that hop between small headers."""
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            yield b""
            return
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    try:
        yield data
    finally:
        with suppress(BufferError):  # A traceback can still hold a view; it is unmapped after that.
            data.close()


def checksum(data: bytes) -> str:
    """The checksum that manifests use: XXH3, 64 bits, in hexadecimal."""
    return xxhash.xxh3_64_hexdigest(data)


def file_checksum(path: Path) -> str:
    digest, chunk = xxhash.xxh3_64(), memoryview(bytearray(_CHECKSUM_CHUNK))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(chunk):
            digest.update(chunk[:count])
    return digest.hexdigest()
