"""Files read block by block, with each block checked against the manifest before its first use."""

import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.forks import PerProcess
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.checksums import BLOCK_BYTES, block_checksum
from shardkit.storage.reading import File
from shardkit.storage.urls import REQUESTS_AT_ONCE

_BLOCKS_IN_A_REQUEST = 4
_DOWNLOADS = 3


def _blocks(offset: int, size: int) -> range:
    return range(offset // BLOCK_BYTES, -(-(offset + size) // BLOCK_BYTES)) if size else range(0)


class _Blocked(File):
    def __init__(self, inner: File, expected: Sequence[bytes] | None, checked: set[int]) -> None:
        self.path, self.size = inner.path, inner.size
        self._inner, self._expected, self._checked = inner, expected, checked

    def _length(self, number: int) -> int:
        return min(BLOCK_BYTES, self.size - number * BLOCK_BYTES)

    def _is_sound(self, number: int, block: bytes | memoryview) -> bool:
        return not self._expected or block_checksum(block) == self._expected[number]

    def _damaged(self, number: int) -> DataError:
        return DataError(
            f"{self.path} fails its checksum in the MiB from offset {number * BLOCK_BYTES}: it is "
            "damaged or was replaced; copy it again, or delete it and run `convert` again"
        )


class CheckedFile(_Blocked):
    """A local file. `checked` holds the blocks that were found sound, and outlives this object."""

    def _check(self, offset: int, size: int) -> None:
        self._require_inside(offset, size)
        for number in _blocks(offset, size):
            if number not in self._checked:
                block = self._inner.read(number * BLOCK_BYTES, self._length(number))
                if not self._is_sound(number, block):
                    raise self._damaged(number)
                self._checked.add(number)

    def read(self, offset: int, size: int) -> bytes:
        self._check(offset, size)
        return self._inner.read(offset, size)

    def read_into(self, offset: int, target: NDArray[Any]) -> None:
        self._check(offset, len(target))
        self._inner.read_into(offset, target)

    def will_need(self, offset: int, size: int) -> None:
        self._inner.will_need(offset, size)


class CachedFile(_Blocked):
    """A remote file. `identity` names its content, so copies at other URLs share their blocks."""

    def __init__(
        self,
        inner: File,
        expected: Sequence[bytes] | None,
        checked: set[int],
        cache: BlockCache,
        identity: str,
    ) -> None:
        super().__init__(inner, expected, checked)
        self._cache, self._identity = cache, identity

    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        numbers, parts = _blocks(offset, size), list[bytes | memoryview]()
        if len(numbers) > _BLOCKS_IN_A_REQUEST:
            self.will_need(offset, size)
        for number in numbers:
            start = max(offset - number * BLOCK_BYTES, 0)
            stop = min(offset + size - number * BLOCK_BYTES, BLOCK_BYTES)
            part: bytes | memoryview | None = self._cached(number, start, stop)
            if part is None:
                wanted = numbers[number - numbers.start :][:_BLOCKS_IN_A_REQUEST]
                part = self._block(wanted)[start:stop]
            parts.append(part)
        return b"".join(parts)

    def will_need(self, offset: int, size: int) -> None:
        numbers = _blocks(offset, min(size, self.size - offset))
        for first in range(0, len(numbers), _BLOCKS_IN_A_REQUEST):
            _downloads.get().soon(self._fetch, numbers[first : first + _BLOCKS_IN_A_REQUEST])

    def _cached(self, number: int, start: int = 0, stop: int = 0) -> bytes | None:
        name = f"{self._identity}-{number}"
        if number in self._checked:
            return self._cache.read(name, start, stop - start)
        block = self._cache.read(name, 0, self._length(number), touch=True)
        if block is None or not self._is_sound(number, block):
            return None
        self._checked.add(number)
        return block[start:stop]

    def _block(self, numbers: range) -> bytes | memoryview:
        """The first of these blocks, fetched with the others unless another thread is at it."""
        number, pending = numbers[0], _downloads.get().pending
        while True:
            block: bytes | memoryview | None = self._fetch(numbers).get(number)
            if not block and (coming := pending.get((self._identity, number))):
                block = coming.result().get(number)
            if block := block or self._cached(number, 0, self._length(number)):
                return block
            self._checked.discard(number)

    def _fetch(self, numbers: range) -> dict[int, memoryview]:
        """Download those that are neither cached nor under way."""
        done: Future[dict[int, memoryview]] = Future()
        pending, blocks = _downloads.get().pending, dict[int, memoryview]()
        mine = [n for n in numbers if pending.setdefault((self._identity, n), done) is done]
        try:
            absent = [number for number in mine if self._cached(number) is None]
            for _, run in itertools.groupby(enumerate(absent), lambda pair: pair[1] - pair[0]):
                blocks |= self._download([number for _, number in run])
        finally:
            for number in mine:
                del pending[self._identity, number]
            done.set_result(blocks)  # After a failure, those who waited try for themselves.
        return blocks

    def _download(self, run: list[int]) -> dict[int, memoryview]:
        for _ in range(_DOWNLOADS):
            data = memoryview(self._inner.read(run[0] * BLOCK_BYTES, sum(map(self._length, run))))
            blocks = {n: data[(n - run[0]) * BLOCK_BYTES :][:BLOCK_BYTES] for n in run}
            if not (bad := [n for n, block in blocks.items() if not self._is_sound(n, block)]):
                for number, block in blocks.items():
                    self._cache.write(f"{self._identity}-{number}", block)
                self._checked.update(run)
                return blocks
        raise self._damaged(bad[0])


class _Downloads:
    """What this process fetches ahead."""

    def __init__(self) -> None:
        self.pending: dict[tuple[str, int], Future[dict[int, memoryview]]] = {}
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.Lock()

    def soon(self, action: Any, *arguments: Any) -> None:
        with self._lock, suppress(RuntimeError):  # The interpreter may be ending.
            self._pool = self._pool or ThreadPoolExecutor(REQUESTS_AT_ONCE, "shardkit-download")
            self._pool.submit(action, *arguments)

    def stop(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(cancel_futures=True)


_downloads = PerProcess(_Downloads)


def stop_fetching_ahead() -> None:
    """Drop the hints that have not been acted on, and end the threads."""
    _downloads.get().stop()
