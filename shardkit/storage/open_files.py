"""Files that are kept open between reads, within one budget for the whole process."""

import errno
import resource
import threading
import weakref
from collections.abc import Callable

from shardkit.base.errors import StorageError
from shardkit.base.forks import PerProcess
from shardkit.storage.reading import File

_MOST = 4096
_READERS_AT_ONCE = 16

_Place = tuple[weakref.ref["OpenFiles"], int]

# The oldest comes first. A forked child inherits the descriptors, and so this list of them.
_kept: weakref.WeakKeyDictionary[File, _Place] = weakref.WeakKeyDictionary()
_changing = PerProcess(threading.RLock)


class NoDescriptorsError(StorageError):
    """The process may open no more files."""


def budget() -> int:
    """How many files all datasets together keep open: half of what the process may have."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST if limit == resource.RLIM_INFINITY else max(1, min(limit // 2, _MOST))


def room_for_one_read(files: int) -> int:
    """How many of a dataset's `files` one read may hold, which cannot be closed until it ends."""
    most = budget()
    if files <= most and len(_kept) < most:
        return files
    return max(1, most // _READERS_AT_ONCE)


class OpenFiles(dict[int, File]):
    """One dataset's files by number, at most `most` of them. Looking one up opens it if need be.

    The oldest in the process give way. A file is closed once no read refers to it either.
    """

    def __init__(self, open_one: Callable[[int], File], most: int) -> None:
        self._open_one, self._most = open_one, most

    def __missing__(self, number: int) -> File:
        file = with_descriptors(lambda: self._open_one(number))
        with _changing.get():
            if number in self:  # Another thread was quicker.
                return self[number]
            _let_go_down_to(budget() - 1)
            if len(self) >= self._most:
                del self[next(iter(self))]
            self[number] = file
            _kept[file] = weakref.ref(self), number
        return file


def with_descriptors(opening: Callable[[], File]) -> File:
    """The file that `opening` gives. If descriptors run out, those that are kept make room."""
    while True:
        try:
            return opening()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            with _changing.get():
                if not _kept:
                    raise NoDescriptorsError(
                        f"{error.filename} cannot be opened, since the process has too many open "
                        "files; raise its limit with `ulimit -n`, or use fewer threads"
                    ) from None
                _let_go_down_to(len(_kept) // 2)


def _let_go_down_to(count: int) -> None:
    while len(_kept) > count:
        oldest = next(iter(_kept), None)
        if oldest is None:  # Another thread has just dropped its dataset.
            return
        reference, number = _kept.pop(oldest)
        owner = reference()
        if owner is not None and owner.get(number) is oldest:
            del owner[number]
