"""Downloaded blocks on a local disk, within a size, shared by the processes of a node.

A block is written in place and checked before use, so a killed writer leaves nothing to clean up.
"""

import fcntl
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shardkit.base.units import parse_size
from shardkit.storage.derived import private_folder

_log = logging.getLogger(__name__)

_DEFAULT_SIZE = "10GB"
_OWN_NAME = re.compile(r"[0-9a-f]{16}-\d+\.block")
_TALLY_NAME = "tally"
_KEPT_AFTER_EVICTION = 0.9


@dataclass
class BlockCache:
    """A folder of blocks of up to `capacity` bytes. The least recently used are deleted first."""

    given_folder: str | os.PathLike[str] | None
    capacity: int
    _has_warned: bool = field(default=False, init=False, compare=False, repr=False)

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

    def read(self, name: str, offset: int, size: int, touch: bool = False) -> bytes | None:
        """A part of a block, or None if it is absent. `touch` marks the block as recently used."""
        try:
            descriptor = os.open(f"{self._folder}/{name}.block", os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            if touch:
                with suppress(PermissionError):
                    os.utime(descriptor)
            data = os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
        return data if len(data) == size else None

    def write(self, name: str, data: bytes | memoryview) -> None:
        """Keep a block. A failure is only logged, since loading can go on more slowly."""
        if len(data) > self.capacity:
            return
        try:
            with self._room_for(len(data)):
                flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
                with open(os.open(f"{self._folder}/{name}.block", flags, 0o666), "wb") as file:
                    file.write(data)
        except OSError as error:
            if not self._has_warned:
                _log.warning("Cannot cache in %s (%s); set SHARDKIT_CACHE_DIR", self._folder, error)
                self._has_warned = True

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Make room for a block, and hold the folder's lock while it is written.

        The tally is raised before the write, so it can only be too high; a scan corrects it.
        """
        tally = os.open(f"{self._folder}/{_TALLY_NAME}", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(tally, fcntl.LOCK_EX)
            known = os.pread(tally, 8, 0)
            used = int.from_bytes(known, "little")
            if not known or used + size > self.capacity:
                used = self._evict(int(self.capacity * _KEPT_AFTER_EVICTION) - size)
            os.pwrite(tally, (used + size).to_bytes(8, "little"), 0)
            yield
        finally:
            fcntl.flock(tally, fcntl.LOCK_UN)  # A child forked meanwhile would keep it.
            os.close(tally)

    def _evict(self, most: int) -> int:
        """Delete the oldest blocks until at most `most` bytes are left. Returns the bytes left."""
        with os.scandir(self._folder) as entries:
            own = [entry for entry in entries if _OWN_NAME.fullmatch(entry.name)]
            blocks = [(entry.stat(), entry.path) for entry in own]
        used = sum(status.st_size for status, _ in blocks)
        for status, path in sorted(blocks, key=lambda block: block[0].st_mtime_ns):
            if used <= most:
                break
            Path(path).unlink(missing_ok=True)
            used -= status.st_size
        return used
