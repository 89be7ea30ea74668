"""Random access to shards that are compressed whole, through the cache of blocks."""

import logging
import threading
from collections import Counter

from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.forks import PerProcess
from shardkit.base.units import format_size
from shardkit.formats.mds.packing import unpack
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.checksums import BLOCK_BYTES, checksum
from shardkit.storage.reading import File

_log = logging.getLogger(__name__)

_TOO_OFTEN = 4


class _Progress:
    """What one process has unpacked."""

    def __init__(self) -> None:
        self.locks: dict[str, threading.Lock] = {}
        self.times: Counter[str] = Counter()
        self.latest = "", b""
        """The name and content of the last file, so that reading in order needs no cache."""
        self.has_warned = False


class Unpacker:
    """The unpacker of one dataset's files. Processes that share its cache share the work."""

    def __init__(self, cache: BlockCache) -> None:
        self._cache = cache
        self._progress = PerProcess(_Progress)

    def content(self, packed: File, size: int, identity: str | None) -> File:
        """What a file holds. `identity` changes when the file does, and is None if nothing does."""
        name = identity or f"{packed.path} {self._cache.unique_name}"
        return _Content(self, packed, size, checksum(f"unpacked {name!a}".encode()))

    def read(self, content: "_Content", offset: int, size: int) -> bytes:
        """A part of some content, which is unpacked again if it has not been kept."""
        part = self._kept(content.name, offset, size)
        if part is not None:
            return part
        with self._progress.get().locks.setdefault(content.name, threading.Lock()):
            part = self._kept(content.name, offset, size)  # Another thread may have been at it.
            return self._unpack(content)[offset : offset + size] if part is None else part

    def _kept(self, name: str, offset: int, size: int) -> bytes | None:
        latest_name, latest = self._progress.get().latest
        if name == latest_name:
            return latest[offset : offset + size]
        parts, end = [], offset + size
        while offset < end:
            number, start = divmod(offset, BLOCK_BYTES)
            length = min(BLOCK_BYTES - start, end - offset)
            part = self._cache.read(f"{name}-{number}", start, length)
            if part is None:
                return None
            parts.append(part)
            offset += length
        return b"".join(parts)

    def _unpack(self, content: "_Content") -> bytes:
        data, progress = unpack(content.packed), self._progress.get()
        if len(data) != content.size:
            raise DataError(f"{content.path} has changed since it was opened; open it again")
        content.packed.confirm()
        for number, start in enumerate(range(0, len(data), BLOCK_BYTES)):
            block = memoryview(data)[start : start + BLOCK_BYTES]
            self._cache.write(f"{content.name}-{number}", block)
        progress.latest = content.name, data
        progress.times[content.name] += 1
        if progress.times[content.name] >= _TOO_OFTEN and not progress.has_warned:
            progress.has_warned = True
            _log.warning(
                "%s is unpacked again and again, since the cache of %s does not keep it; "
                "raise cache_size or SHARDKIT_CACHE_SIZE, or run `shardkit convert shards` first",
                content.path,
                format_size(self._cache.capacity),
            )
        return data


class _Content(File):
    """The bytes in a compressed file, which are kept in the cache under `name`."""

    def __init__(self, unpacker: Unpacker, packed: File, size: int, name: str) -> None:
        self._unpacker, self.packed, self.name = unpacker, packed, name
        self.path, self.size = packed.path, size

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        return self._unpacker.read(self, offset, size)
