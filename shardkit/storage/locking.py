"""Keeping two runs out of one folder, in a way that a killed run cannot block the next.

The lock is a lease: a file with its holder's name, which the holder keeps rewriting. A local one
comes with `flock`, which cannot serve alone, as Lustre and NFS may be mounted with none or with
one that holds only within a machine.
"""

import errno
import fcntl
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from typing_extensions import override

from shardkit.base.errors import StorageError, UsageError
from shardkit.base.heartbeat import Heartbeat
from shardkit.storage.checksums import checksum
from shardkit.storage.paths import Location
from shardkit.storage.writing import explaining_no_room, make_folder

LEASE_SUFFIX = ".lease"
"""Added to the name of a local lock for its second file."""

_WORKERS_END_SECONDS = 1.0  # Those of a killed run hold its `flock` until they notice.
_BEAT_SECONDS, _SILENT_SECONDS, _SETTLE_SECONDS = 1.5, 5.0, 0.25
_GCS_SECONDS_BETWEEN_WRITES = 1.0
_GCS = ("gs://", "gcs://")
_LEASE_BYTES = 80
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)

Confirm = Callable[[], None]
"""Raises unless the lock is still held."""

_names_in_use: set[bytes] = set()


@contextmanager
def locked(path: Location, busy: str) -> Iterator[Confirm]:
    """Hold a lock at `path`, or raise UsageError with the text `busy`. It leaves no file."""
    with ExitStack() as stack:
        if isinstance(path, Path):
            stack.enter_context(_flocked(path, busy))
            stack.callback(path.unlink, missing_ok=True)
        lease = _lease_of(path, busy)
        _names_in_use.add(lease.name)
        stack.callback(_names_in_use.discard, lease.name)
        lease.take()
        stack.callback(lease.release)
        heartbeat = Heartbeat(lease.renew, _BEAT_SECONDS)
        stack.callback(heartbeat.stop)
        heartbeat.start()
        yield lease.confirm


def require_unlocked(path: Location, busy: str) -> None:
    """Raise UsageError with the text `busy` if someone holds the lock at `path`."""
    _lease_of(path, busy).require_free()


def _lease_of(lock: Location, busy: str) -> "_Lease":
    if isinstance(lock, Path):
        return _LocalLease(lock.with_name(lock.name + LEASE_SUFFIX), busy)
    return _Lease(lock, busy)


def _flocked(path: Path, busy: str) -> IO[str]:
    """The open file at `path`, with `flock` on it if the filesystem has that."""
    deadline = time.monotonic() + _WORKERS_END_SECONDS
    while time.monotonic() < deadline:
        make_folder(path.parent)
        # The last holder may remove the file and its folder at any moment.
        with suppress(BlockingIOError, FileNotFoundError), ExitStack() as stack:
            file = stack.enter_context(path.open("a"))
            _flock_if_supported(file)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                stack.pop_all()
                return file
        time.sleep(0.02)
    raise UsageError(busy)


def _flock_if_supported(file: IO[str]) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise


class _Lease:
    """A lease in a store. One that stands still has no holder."""

    def __init__(self, path: Location, busy: str) -> None:
        self._path, self._busy = path, busy
        self.name = f"{secrets.token_hex(8)} {_this_machine()} {os.getpid()}".encode()
        self._written_at = 0.0

    def _content(self) -> bytes:
        with suppress(FileNotFoundError):
            return self._path.read_bytes()
        return b""

    def _new_content(self) -> bytes:
        return (b"%b %d" % (self.name, time.time_ns())).ljust(_LEASE_BYTES)

    def _write(self) -> None:
        self._path.write_bytes(self._new_content())
        self._written_at = time.monotonic()

    def _is_ours(self) -> bool:
        return self._content().startswith(self.name)

    def require_free(self) -> None:
        earlier, deadline = self._content(), time.monotonic() + _SILENT_SECONDS
        while earlier and time.monotonic() < deadline:
            time.sleep(_SETTLE_SECONDS)
            if self._content() != earlier:
                raise UsageError(self._busy)

    def take(self) -> None:
        self.require_free()
        self._write()
        time.sleep(_SETTLE_SECONDS)  # Of two that start together, the later write wins.
        self.confirm()

    def confirm(self) -> None:
        if not self._is_ours():
            raise UsageError(self._busy)

    def renew(self) -> None:
        with suppress(StorageError, OSError):
            if self._is_ours():
                self._write()

    def release(self) -> None:
        if str(self._path).startswith(_GCS):  # Its limit counts a removal too.
            allowed_at = self._written_at + _GCS_SECONDS_BETWEEN_WRITES
            time.sleep(max(0, allowed_at - time.monotonic()))
        with suppress(StorageError):
            if self._is_ours():
                self._path.unlink(missing_ok=True)


class _LocalLease(_Lease):
    """A lease on a filesystem. It is taken at once if there is none, or its holder has ended."""

    _path: Path

    @override
    def _write(self, flags: int = 0) -> None:
        # In place, since its holder removes temporary files. Closing shows it to other NFS clients.
        with explaining_no_room(self._path):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | flags, 0o666)
            try:
                os.write(descriptor, self._new_content())
            finally:
                os.close(descriptor)

    @override
    def require_free(self) -> None:
        if not _holder_has_ended(self._content()):
            super().require_free()

    @override
    def take(self) -> None:
        with suppress(FileExistsError):
            return self._write(os.O_EXCL)
        if not self._content():  # Its maker was killed, or is about to write its name.
            time.sleep(_SETTLE_SECONDS)
        if _holder_has_ended(self._content()):
            return self._write()
        return super().take()


def _this_machine() -> str:
    """A name for the processes whose ids mean the same as ours."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        boot = namespace = ""
    return checksum(f"{socket.gethostname()} {boot} {namespace}".encode())


def _holder_has_ended(lease: bytes) -> bool:
    """Whether a lease is surely that of a run on this machine that is over."""
    try:
        _, machine, process, _ = lease.split()
        if machine.decode() != _this_machine():
            return False
        if int(process) == os.getpid():
            return not lease.startswith(tuple(_names_in_use))
        os.kill(int(process), 0)  # Sends nothing.
    except ProcessLookupError:
        return True
    except (ValueError, OverflowError, PermissionError):
        pass
    return False
