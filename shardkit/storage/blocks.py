"""Files read block by block, with each block checked against the manifest before its first use."""

import functools
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.forks import PerProcess
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.cancelling import result_of
from shardkit.storage.checksums import BLOCK_BYTES, block_checksum
from shardkit.storage.downloads import current_downloads
from shardkit.storage.reading import File

_BLOCKS_IN_A_REQUEST = 4
_ATTEMPTS = 3

_Blocks = dict[int, memoryview]
"""Blocks of one file, by number."""

_under_way: PerProcess[dict[tuple[str, int], Future[_Blocks]]] = PerProcess(dict)
"""The download that will bring a block, by its file's identity and its number."""


def _blocks(offset: int, size: int) -> range:
    """The numbers of the blocks that hold a range of bytes."""
    if not size:
        return range(0)
    last_byte = offset + size - 1
    return range(offset // BLOCK_BYTES, last_byte // BLOCK_BYTES + 1)


def _runs(numbers: Iterable[int]) -> list[list[int]]:
    """Ascending numbers, cut wherever there is a gap."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return runs


class _Blocked(File):
    """A file whose blocks have `expected` checksums. `checked` holds those found to be sound."""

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

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._check(offset, size)
        return self._inner.read(offset, size)

    @override
    def read_into(self, offset: int, target: NDArray[Any]) -> None:
        self._check(offset, len(target))
        self._inner.read_into(offset, target)

    @override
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

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        numbers = _blocks(offset, size)
        if len(numbers) > _BLOCKS_IN_A_REQUEST:
            self.will_need(offset, size)
        parts: list[bytes | memoryview] = []
        for number in numbers:
            start = max(offset - number * BLOCK_BYTES, 0)
            stop = min(offset + size - number * BLOCK_BYTES, BLOCK_BYTES)
            part: bytes | memoryview | None = self._cached(number, start, stop)
            if part is None:
                wanted = range(number, min(number + _BLOCKS_IN_A_REQUEST, numbers.stop))
                part = self._first_block_of(wanted)[start:stop]
            parts.append(part)
        return b"".join(parts)

    @override
    def will_need(self, offset: int, size: int) -> None:
        numbers, downloads = _blocks(offset, min(size, self.size - offset)), current_downloads()
        for first in range(0, len(numbers), _BLOCKS_IN_A_REQUEST):
            wanted = numbers[first : first + _BLOCKS_IN_A_REQUEST]
            downloads.add(functools.partial(self._fetch, wanted))

    def _cached(self, number: int, start: int = 0, stop: int = 0) -> bytes | None:
        """A part of a block, or None if the cache has no sound copy of that block."""
        name = f"{self._identity}-{number}"
        if number in self._checked:
            return self._cache.read(name, start, stop - start)
        block = self._cache.read(name, 0, self._length(number))
        if block is None or not self._is_sound(number, block):
            return None
        self._checked.add(number)
        return block[start:stop]

    def _first_block_of(self, numbers: range) -> bytes | memoryview:
        """The first of these blocks, fetched with the others unless another thread is at it."""
        number = numbers[0]
        while True:
            block = (
                self._fetch(numbers).get(number)
                or self._from_another_thread(number)
                or self._cached(number, 0, self._length(number))
            )
            if block:
                return block
            self._checked.discard(number)

    def _from_another_thread(self, number: int) -> memoryview | None:
        download = _under_way.get().get((self._identity, number))
        return result_of(download).get(number) if download else None

    def _fetch(self, numbers: range) -> _Blocks:
        """Download those of the blocks that are neither cached nor under way."""
        under_way = _under_way.get()
        download: Future[_Blocks] = Future()
        claimed = []
        for number in numbers:
            if under_way.setdefault((self._identity, number), download) is download:
                claimed.append(number)
        blocks: _Blocks = {}
        try:
            absent = [number for number in claimed if self._cached(number) is None]
            for run in _runs(absent):
                blocks |= self._download(run)
        finally:
            for number in claimed:
                del under_way[self._identity, number]
            download.set_result(blocks)  # After a failure, those who waited try for themselves.
        return blocks

    def _download(self, run: list[int]) -> _Blocks:
        """Fetch neighbouring blocks in one request, check them, and put them in the cache."""
        for _ in range(_ATTEMPTS):
            data = memoryview(self._inner.read(run[0] * BLOCK_BYTES, sum(map(self._length, run))))
            pieces = [data[at : at + BLOCK_BYTES] for at in range(0, len(data), BLOCK_BYTES)]
            blocks = dict(zip(run, pieces, strict=True))
            damaged = [number for number in run if not self._is_sound(number, blocks[number])]
            if not damaged:
                # With another cache, the same content is no repeat.
                in_this_cache = f"{self._cache.given_folder} {self._identity}"
                if current_downloads().count(in_this_cache, run):
                    self._cache.report_repeats()
                for number, block in blocks.items():
                    self._cache.write(f"{self._identity}-{number}", block)
                self._checked.update(run)
                return blocks
        raise self._damaged(damaged[0])
