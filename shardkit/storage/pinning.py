"""Local files that give the bytes that they held when they were pinned, or an error.

A file counts as unchanged while its stamp is. A new stamp alone proves nothing, since `touch`,
`chmod` and a copy give one too, so then the content is compared with its checksum.
"""

import errno
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import StorageError
from shardkit.base.forks import PerProcess
from shardkit.storage.checksums import checksum_of
from shardkit.storage.paths import Location
from shardkit.storage.reading import Buffer, File, OpenFile

T = TypeVar("T")

_log = logging.getLogger(__name__)

_SECOND_NS = 10**9
# Linux dates files by CLOCK_REALTIME_COARSE, which the time module does not name.
_CLOCK_OF_FILES = 5 if sys.platform == "linux" else time.CLOCK_REALTIME
_SPOT_BYTES = 1 << 14
_SPOTS_OF_LARGE_FILE = 64
_LARGEST_READ_WHOLE = 1 << 24


class ChangedFileError(StorageError):
    """A file is not the one that was opened. No sample is at fault, so none is skipped."""

    @classmethod
    def of(cls, path: object, how: str = "was replaced or changed") -> "ChangedFileError":
        """The error for a file, with what became of it."""
        return cls(f"{path} {how} since the dataset was opened; open it again")


class Stamp(NamedTuple):
    """What the filesystem says of a file. It has no device number, as that varies by machine."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    """The time of the last change of any kind. Unlike `modified_ns`, no tool can set it back."""

    @classmethod
    def of(cls, path_or_descriptor: os.PathLike[str] | int) -> "Stamp":
        """The present stamp of a file."""
        status = os.stat(path_or_descriptor)
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def settle(self) -> None:
        """Wait until the filesystem's clock has moved on, so that any change gets another stamp."""
        keeps_whole_seconds = self.changed_ns % _SECOND_NS == 0  # As Lustre does.
        last_alike = self.changed_ns + (_SECOND_NS if keeps_whole_seconds else 0)
        if self.changed_ns > time.time_ns():  # A server's clock is ahead of ours.
            return
        while time.clock_gettime_ns(_CLOCK_OF_FILES) <= last_alike:
            time.sleep(0.001)


def settled_stamp(path_or_descriptor: os.PathLike[str] | int) -> Stamp | None:
    """A stamp that any later change alters, or None if the file cannot be looked at."""
    try:
        stamp = Stamp.of(path_or_descriptor)
    except OSError:
        return None
    stamp.settle()
    return stamp


class Content(NamedTuple):
    """A file's size, and the checksum of all of it or of some evenly spaced spots."""

    size: int
    checksum: str
    spots: int | None = None
    """None if the checksum is of the whole file."""

    @classmethod
    def of(cls, file: File, spots: int | None = None) -> "Content":
        """Read a file for its checksum: whole, unless `spots` spare some of it."""
        if spots is None or file.size <= spots * _SPOT_BYTES:
            return cls(file.size, checksum_of(file.chunks()))
        offsets = np.linspace(0, file.size - _SPOT_BYTES, spots, dtype=np.int64).tolist()
        return cls(file.size, checksum_of(file.read_many(offsets, [_SPOT_BYTES] * spots)), spots)

    @classmethod
    def quickly_of(cls, file: File) -> "Content":
        """The content of a small file, or of spots in a large one."""
        return cls.of(file, None if file.size <= _LARGEST_READ_WHOLE else _SPOTS_OF_LARGE_FILE)


class Pin:
    """The content that a file must have, and the stamps under which it is known to have it."""

    def __init__(self, content: Content, stamps: Iterable[Stamp | None] = ()) -> None:
        self._content = content
        self.stamps = {stamp for stamp in stamps if stamp}
        self._checking = PerProcess(threading.Lock)

    @classmethod
    def on(cls, file: OpenFile) -> "Pin":
        """A pin on what a file holds at present."""
        stamp = settled_stamp(file.descriptor)
        return cls(Content.quickly_of(file), [stamp])

    def accept(self, file: OpenFile) -> Stamp:
        """The stamp of an open file that has the content. Raises ChangedFileError for any other."""
        while (stamp := Stamp.of(file.descriptor)) not in self.stamps:
            with self._checking.get():
                if stamp not in self.stamps:
                    self._compare(file, stamp)
        return stamp

    def _compare(self, file: OpenFile, stamp: Stamp) -> None:
        stamp.settle()
        if stamp.size < self._content.size:
            raise ChangedFileError.of(file.path, "was cut short or replaced")
        has_same_size = stamp.size == file.size == self._content.size
        if not has_same_size or Content.of(file, self._content.spots) != self._content:
            raise ChangedFileError.of(file.path)
        if self._content.spots:
            _log.warning(
                "%s was touched or copied since it was opened. It is read on, since its size and "
                "%d spots in it are the same; if other data was written to it, open it again",
                file.path,
                self._content.spots,
            )
        self.stamps.add(stamp)


class PinnedFile(OpenFile):
    """A local file whose stamp is looked at after each read, in case it was rewritten in place."""

    def __init__(self, path: Location, pin: Pin) -> None:
        self._plain, self._pin = OpenFile(path), pin
        self.path, self.size = path, self._plain.size
        self.descriptor = self._plain.descriptor
        self.changed_ns = pin.accept(self._plain).changed_ns

    def _confirmed(self, read: Callable[..., T], *arguments: Any) -> T:
        """The result of a read during which the file is known to have had the pinned content."""
        while True:
            changed_ns = self.changed_ns
            try:
                result = read(*arguments)
                if os.fstat(self.descriptor).st_ctime_ns == changed_ns:
                    return result
            except Exception as error:
                self._recover_from(error, changed_ns)
            self.confirm()

    def _recover_from(self, error: Exception, changed_ns: int) -> None:
        """Raise the error again, unless a change to the file may be its cause."""
        if isinstance(error, OSError) and error.errno == errno.ESTALE:
            self._open_again()
        elif os.fstat(self.descriptor).st_ctime_ns == changed_ns:
            raise error

    def _open_again(self) -> None:
        """On NFS, an open file is lost when another machine replaces it."""
        try:
            successor = PinnedFile(self.path, self._pin)  # type: ignore[arg-type]
        except FileNotFoundError:
            raise ChangedFileError.of(self.path, "is missing: it was removed") from None
        os.dup2(successor.descriptor, self.descriptor, inheritable=False)

    @override
    def confirm(self) -> None:
        self.changed_ns = self._pin.accept(self._plain).changed_ns

    @override
    def read(self, offset: int, size: int) -> bytes:
        return self._confirmed(self._plain.read, offset, size)

    @override
    def read_many(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        return self._confirmed(self._plain.read_many, offsets, sizes)

    @override
    def read_into(self, offset: int, target: NDArray[Any]) -> None:
        self._confirmed(self._plain.read_into, offset, target)

    @contextmanager
    @override
    def mapped(self) -> Iterator[Buffer]:
        self.confirm()
        try:
            with self._plain.mapped() as data:
                yield data
        finally:
            self.confirm()

    @override
    def __del__(self, close: Any = None) -> None:
        """The descriptor belongs to the plain file, which closes it."""
