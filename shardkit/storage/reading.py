"""Positional reads, which threads and forked processes can share."""

import io
import itertools
import mmap
import os
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.acceleration import accelerated
from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.storage.checksums import Checksums
from shardkit.storage.paths import (
    Location,
    PathLike,
    as_text,
    for_each,
    is_remote,
    locate,
    may_be_member,
    member_of,
)
from shardkit.storage.urls import State, Url

_CHECKSUM_CHUNK = 1 << 18  # Stays in the CPU's cache between the read and the hash.
_SCAN_CHUNK = 1 << 23
_LARGEST_IN_BULK = 1 << 14  # Its bytes are copied once more, which for a larger file costs more.


class File(ABC):
    """Bytes of a known size. A read returns all that was asked for, or raises."""

    path: Location | str
    size: int

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`. Raises DataError if the file ends before them."""

    def head(self, size: int) -> bytes:
        """The first `size` bytes, or all of a shorter file."""
        return self.read(0, min(size, self.size))

    def read_many(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """The bytes of several ranges."""
        return list(map(self.read, offsets, sizes))

    def read_into(self, offset: int, target: NDArray[Any]) -> None:
        """Fill a one-dimensional uint8 array with the bytes from `offset`."""
        target[:] = np.frombuffer(self.read(offset, len(target)), np.uint8)

    def will_need(self, offset: int, size: int) -> None:  # noqa: B027
        """A hint to fetch a range in the background."""

    @property
    def innermost(self) -> "File":
        """The file as it is stored, if this one reads through another."""
        return self

    def confirm(self) -> None:  # noqa: B027
        """Raise if the file is known to have changed, for those who read it by other means."""

    @contextmanager
    def mapped(self) -> Iterator["Buffer"]:
        """The whole file as something to slice, for scans that hop between small headers."""
        yield Slices(self)

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The whole file in pieces. Each may be overwritten once the next is asked for."""
        for offset in range(0, self.size, _SCAN_CHUNK):
            yield self.read(offset, min(_SCAN_CHUNK, self.size - offset))

    def checksums(self) -> Checksums:
        """The checksums of the whole file, which is read for them."""
        found = Checksums()
        for chunk in self.chunks():
            found.update(chunk)
        return found

    def stream(self, offset: int = 0, size: int | None = None, buffer: int = 1 << 16) -> IO[bytes]:
        """A part as an ordinary binary file, for other libraries."""
        return io.BufferedReader(_Part(self, offset, self.size if size is None else size), buffer)

    def _require_inside(self, offset: int, size: int) -> None:
        if not 0 <= offset <= offset + size <= self.size:
            raise self._cut_short(self.size)

    def _cut_short(self, offset: int) -> DataError:
        return DataError(
            f"{self.path} has no data at offset {offset}: the file is cut short; "
            "copy or convert it again"
        )


class OpenFile(File):
    """A local file, closed when the last reference to it goes.

    Reads release the GIL, which a page fault in a memory map would not, and a file cut meanwhile
    is an error, not a SIGBUS.
    """

    descriptor = -1

    def __init__(self, path: Any, shown_as: Location | None = None) -> None:
        self.path = shown_as or path
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Or a pipe would hang.
        status = os.fstat(self.descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{self.path} is not a regular file; check the path")
        self.size = status.st_size

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        data = os.pread(self.descriptor, size, offset)
        while len(data) < size:
            more = os.pread(self.descriptor, size - len(data), offset + len(data))
            if not more:
                raise self._cut_short(offset + len(data))
            data += more
        return data

    @override
    def read_many(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        parts = list(map(os.pread, itertools.repeat(self.descriptor), sizes, offsets))
        return parts if sum(map(len, parts)) == sum(sizes) else super().read_many(offsets, sizes)

    @override
    def read_into(self, offset: int, target: NDArray[Any]) -> None:
        done = 0
        while done < len(target):
            count = os.preadv(self.descriptor, [target[done:].data], offset + done)
            if not count:
                raise self._cut_short(offset + done)
            done += count

    @override
    def will_need(self, offset: int, size: int) -> None:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.descriptor, offset, size, os.POSIX_FADV_WILLNEED)

    def evict(self) -> None:
        """Ask the kernel to drop the file from its page cache."""
        os.fsync(self.descriptor)
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    @contextmanager
    @override
    def mapped(self) -> Iterator["Buffer"]:
        if not self.size:
            yield b""
            return
        data = mmap.mmap(self.descriptor, 0, prot=mmap.PROT_READ)
        try:
            yield data
        finally:
            with suppress(BufferError):  # A traceback can still hold a view.
                data.close()

    @override
    def chunks(self) -> Iterator[bytes | memoryview]:
        chunk = np.empty(_CHECKSUM_CHUNK, np.uint8)
        for offset in range(0, self.size, len(chunk)):
            part = chunk[: self.size - offset]
            self.read_into(offset, part)
            yield part.data

    def __del__(self, close: Any = os.close) -> None:  # `os` may be gone at interpreter exit.
        if self.descriptor >= 0:
            close(self.descriptor)


class RemoteFile(File):
    """A file in a store, of which each read is one request. It fails once the file is replaced.

    A `size` and a `stamp` say which file is meant, and by default it is the one that is there.
    """

    def __init__(self, url: Url, size: int | None = None, stamp: str = "") -> None:
        self.path = self._url = url
        self.state = url.state() if size is None else State(size, stamp)
        self.size = self.state.size

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        return self._url.read_range(offset, size, self.state)


class MemoryFile(File):
    """Bytes that are in memory already."""

    def __init__(self, path: Location | str, content: bytes) -> None:
        self.path, self.size, self._content = path, len(content), content

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        return self._content[offset : offset + size]


class Slices:
    """A file that can be sliced like bytes. It reads ahead, and keeps the last piece."""

    def __init__(self, file: File) -> None:
        self._file, self._start, self._piece = file, 0, b""

    def __len__(self) -> int:
        return self._file.size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        if not self._start <= start <= stop <= self._start + len(self._piece):
            size = min(max(stop - start, _SCAN_CHUNK), len(self) - start)
            self._start, self._piece = start, self._file.read(start, size)
        return self._piece[start - self._start : stop - self._start]


Buffer = bytes | mmap.mmap | Slices


class _Part(io.RawIOBase):
    def __init__(self, file: File, offset: int, size: int) -> None:
        self._file, self._offset, self._size, self._position = file, offset, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, target: Any) -> int:
        count = min(len(target), self._size - self._position)
        if count <= 0:
            return 0
        target[:count] = self._file.read(self._offset + self._position, count)
        self._position += count
        return count


def open_file(given: PathLike) -> File:
    """A local or remote file or a member of an archive, open for reading."""
    member = member_of(given)
    if member:
        return member.open()
    path = locate(given)
    return RemoteFile(path) if isinstance(path, Url) else OpenFile(path)


def read_file(path: PathLike) -> bytes:
    """All the bytes of a file that holds one sample."""
    return read_files([as_text(path)])[0] if may_be_member(path) else _read_own_file(path)


def _read_own_file(path: PathLike) -> bytes:
    if is_remote(path):
        return locate(path).read_bytes()
    file = OpenFile(path)
    require_within("sample_bytes", file.size, "the file's size")
    return file.read(0, file.size)


def read_files(files: list[str]) -> list[bytes]:
    """`read_file` for many files. Small local ones are read in one call of C."""
    if files and may_be_member(files[0]):
        from shardkit.storage.archives.members import read_members  # It imports this module.

        return read_members(files, _read_own_file)
    if not files or is_remote(files[0]) or not accelerated():
        return for_each(read_file, files)
    from shardkit.storage import _bulk

    contents: list[Any] = _bulk.read_files(files, _LARGEST_IN_BULK)
    if None in contents:
        pairs = zip(files, contents, strict=True)
        return [read_file(path) if content is None else content for path, content in pairs]
    return contents


class LocalCopy:
    """A temporary file with no name, so that not even kill -9 leaves it. Open it by `path`."""

    def __init__(self, chunks: Iterator[bytes | memoryview]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.writelines(chunks)
        self._file.flush()
        self.path = f"/dev/fd/{self._file.fileno()}"


def fetched(file: File) -> File:
    """The file on a local disk, for work that goes through it several times."""
    if isinstance(file, OpenFile):
        return file
    copy = LocalCopy(file.chunks())
    return OpenFile(copy.path, locate(file.path))
