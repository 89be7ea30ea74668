"""Downloaded blocks on a local disk, within a size, shared by the processes of a node.

A block is written in place and ends with its own checksum, so neither a killed writer nor damage
needs cleaning up. Whatever goes wrong with the folder costs only time.
"""

import errno
import fcntl
import logging
import os
import re
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import xxhash

from shardkit.base.errors import StorageError
from shardkit.base.forks import PerProcess
from shardkit.base.units import format_size, parse_size
from shardkit.storage.checksums import BLOCK_BYTES
from shardkit.storage.derived import private_folder

_log = logging.getLogger(__name__)

_DEFAULT_SIZE = "10GB"
_OWN_NAME = re.compile(r"[0-9a-f]{16}-\d+\.block")
_TALLY_NAME = "tally"
_KEPT_AFTER_EVICTION = 0.9
_SEAL_BYTES = 8
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK  # A link or a pipe may stand in a block's place.
_MOST_REMEMBERED = 1 << 16
_MEMORY_BYTES = 256 << 20  # The blocks under two windows of a block shuffle.


class _Memory:
    """The blocks that one process has downloaded last."""

    def __init__(self) -> None:
        self.blocks: OrderedDict[str, bytes] = OrderedDict()

    def keep(self, name: str, block: bytes) -> None:
        self.blocks[name] = block
        if len(self.blocks) > _MEMORY_BYTES // BLOCK_BYTES:
            self.blocks.popitem(last=False)


_in_memory = PerProcess(_Memory)
"""Where blocks go when a cache's folder will not do."""
_writing = PerProcess(threading.Lock)


def _seal(name: str, block: bytes | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(block, xxhash.xxh3_64_intdigest(name.encode()))


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass
class BlockCache:
    """A folder of blocks of up to `capacity` bytes. The least recently used are deleted first."""

    given_folder: str | os.PathLike[str] | None
    capacity: int
    _warnings: set[str] = field(default_factory=set, init=False, compare=False, repr=False)
    _uses_memory: bool = field(default=False, init=False, compare=False, repr=False)
    _sound: PerProcess[dict[str, tuple[int, int, int]]] = field(
        default_factory=lambda: PerProcess(dict), init=False, compare=False, repr=False
    )
    """The version of each block's file that this process has found to fit its checksum."""

    @classmethod
    def configured(
        cls, folder: str | os.PathLike[str] | None, size: int | str | None
    ) -> "BlockCache":
        """The cache that the arguments describe, or else the environment, or else the defaults."""
        size = size or os.environ.get("SHARDKIT_CACHE_SIZE") or _DEFAULT_SIZE
        return cls(folder or os.environ.get("SHARDKIT_CACHE_DIR"), parse_size(size))

    @cached_property
    def _folder(self) -> str:
        folder = Path(self.given_folder or private_folder()).absolute() / "shardkit-blocks"
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    @cached_property
    def unique_name(self) -> str:
        """A name that no other BlockCache has, for blocks that must not outlive this one."""
        return secrets.token_hex(8)

    def read(self, name: str, offset: int, size: int) -> bytes | None:
        """A part of a block as it was written, or None if that is not to be had."""
        block = _in_memory.get().blocks.get(name) if self._uses_memory else None
        if block:
            return block[offset : offset + size]
        try:
            descriptor = os.open(f"{self._folder}/{name}.block", os.O_RDONLY | _SAFELY)
        except (OSError, StorageError):
            return None
        try:
            data = os.pread(descriptor, size, offset)
            status = os.fstat(descriptor)  # After the read, so that no change can come between.
            if self._sound.get().get(name) != _version(status):
                return self._read_and_check(name, descriptor, status, slice(offset, offset + size))
            return data if len(data) == size else None
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def _read_and_check(
        self, name: str, descriptor: int, status: os.stat_result, part: slice
    ) -> bytes | None:
        """A part of a block, if the whole fits its checksum. That marks it as recently used."""
        content = memoryview(os.pread(descriptor, BLOCK_BYTES + _SEAL_BYTES, 0))
        block, seal = content[:-_SEAL_BYTES], content[-_SEAL_BYTES:]
        if seal != _seal(name, block) or len(block) < part.stop:
            return None
        self._remember(name, status)
        with suppress(OSError):
            os.utime(descriptor, ns=(time.time_ns(), status.st_mtime_ns))
        return bytes(block[part])

    def _remember(self, name: str, status: os.stat_result) -> None:
        sound = self._sound.get()
        if len(sound) >= _MOST_REMEMBERED:
            sound.clear()
        sound[name] = _version(status)

    def write(self, name: str, data: bytes | memoryview) -> None:
        """Keep a block: in the folder, and in memory once that has failed or proved too small."""
        try:
            if len(data) + _SEAL_BYTES <= self.capacity:
                self._write_file(name, data)
        except (OSError, StorageError) as error:
            self._uses_memory = True
            self._warn_once(
                "Cannot write to the cache (%s), so each epoch downloads the data again; "
                "set SHARDKIT_CACHE_DIR to a folder with room",
                error,
            )
        if self._uses_memory:
            _in_memory.get().keep(name, bytes(data))

    def report_repeats(self) -> None:
        """Take note that blocks which were kept have had to be downloaded again."""
        self._uses_memory |= self.capacity < _MEMORY_BYTES
        self._warn_once(
            "The same data is downloaded again and again, since the cache of %s does not keep it; "
            "raise cache_size or SHARDKIT_CACHE_SIZE to eight shards for each rank on this node, "
            "or to the whole dataset if it is not read by a block shuffle",
            format_size(self.capacity),
        )

    def _warn_once(self, message: str, detail: object) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            _log.warning(message, detail)

    def _write_file(self, name: str, data: bytes | memoryview) -> None:
        path, seal = f"{self._folder}/{name}.block", _seal(name, data)
        size = len(data) + len(seal)
        with self._room_for(size):
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | _SAFELY, 0o666)
            try:
                if os.writev(descriptor, [data, seal]) < size:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
                self._remember(name, os.fstat(descriptor))
            except OSError:
                os.unlink(path)
                raise
            finally:
                os.close(descriptor)

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Make room for a block, and hold the folder's lock while it is written.

        The tally is raised before the write, so it can only be too high; a scan corrects it.
        """
        path = f"{self._folder}/{_TALLY_NAME}"
        with _writing.get(), _locked(path) as tally:
            used = int.from_bytes(os.pread(tally, 8, 0), "little")
            if not used or used + size > self.capacity:
                used = self._evict(int(self.capacity * _KEPT_AFTER_EVICTION) - size)
            os.pwrite(tally, (used + size).to_bytes(8, "little"), 0)
            yield

    def _evict(self, most: int) -> int:
        """Delete the oldest blocks until at most `most` bytes are left. Returns the bytes left."""
        blocks = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _OWN_NAME.fullmatch(entry.name) and entry.is_file():
                        blocks.append((entry.stat(), entry.path))
        used = sum(status.st_size for status, _ in blocks)
        for status, path in sorted(blocks, key=lambda block: block[0].st_atime_ns):
            if used <= most:
                break
            Path(path).unlink(missing_ok=True)
            used -= status.st_size
        return used


@contextmanager
def _locked(path: str) -> Iterator[int]:
    """The descriptor of a file, which is locked if its file system has locks."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | _SAFELY, 0o666)
    try:
        with suppress(OSError):  # Without the lock, the tally may miss a block until the next scan.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child forked meanwhile would keep it.
        os.close(descriptor)
