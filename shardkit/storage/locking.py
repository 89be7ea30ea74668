"""Keeping two runs out of one folder, in a way that a killed run cannot block the next."""

import errno
import fcntl
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from shardkit.base.errors import StorageError, UsageError
from shardkit.storage.paths import Location
from shardkit.storage.writing import write_atomically

_WORKERS_END_SECONDS = 1.0  # Those of a killed run hold its lock until they notice.
_BEAT_SECONDS, _SILENT_SECONDS, _SETTLE_SECONDS = 1.0, 5.0, 0.25
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

Confirm = Callable[[], None]
"""Raises unless the lock is still held."""


def locked(path: Location, busy: str) -> AbstractContextManager[Confirm]:
    """Hold a lock at `path`, or raise UsageError with the text `busy`."""
    return _kernel_lock(path, busy) if isinstance(path, Path) else _lease(path, busy)


@contextmanager
def _kernel_lock(path: Path, busy: str) -> Iterator[Confirm]:
    deadline = time.monotonic() + _WORKERS_END_SECONDS
    while time.monotonic() < deadline:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_held = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                is_held = False
            except OSError as error:  # Lustre may be mounted with no locks at all.
                if error.errno not in _NO_LOCKS:
                    raise
                with _lease(path, busy) as confirm:
                    yield confirm
                return
            if is_held:
                yield lambda: None
                return
        time.sleep(0.02)
    raise UsageError(busy)


class _Lease:
    """A lock that is a file with its holder's name, which the holder rewrites each second.

    A file that stands still has no holder.
    """

    def __init__(self, path: Location, busy: str) -> None:
        self._path, self._busy = path, busy
        self._name = secrets.token_hex(8).encode()

    def _content(self) -> bytes:
        with suppress(FileNotFoundError):
            return self._path.read_bytes()
        return b""

    def _is_ours(self) -> bool:
        return self._content().startswith(self._name)

    def take(self) -> None:
        earlier, deadline = self._content(), time.monotonic() + _SILENT_SECONDS
        while earlier and time.monotonic() < deadline:
            time.sleep(_SETTLE_SECONDS)
            if self._content() != earlier:
                raise UsageError(self._busy)
        write_atomically(self._path, self._name)
        time.sleep(_SETTLE_SECONDS)  # Of two that start together, the later write wins.
        self.confirm()

    def confirm(self) -> None:
        if not self._is_ours():
            raise UsageError(self._busy)

    def renew_until(self, ending: threading.Event) -> None:
        while not ending.wait(_BEAT_SECONDS):
            with suppress(StorageError, OSError):
                if self._is_ours():
                    write_atomically(self._path, b"%b %d" % (self._name, time.time_ns()))

    def release(self) -> None:
        with suppress(StorageError):
            if self._is_ours():
                self._path.unlink(missing_ok=True)


@contextmanager
def _lease(path: Location, busy: str) -> Iterator[Confirm]:
    lease, ending = _Lease(path, busy), threading.Event()
    lease.take()
    renewing = threading.Thread(
        target=lease.renew_until, args=(ending,), name="shardkit-lease", daemon=True
    )
    renewing.start()
    try:
        yield lease.confirm
    finally:
        ending.set()
        renewing.join()
        lease.release()
