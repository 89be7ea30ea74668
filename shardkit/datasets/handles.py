"""A dataset's open files and readers, which each process makes for itself as it needs them."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.forks import PerProcess
from shardkit.base.randomness import Indices
from shardkit.core.partition import Partition
from shardkit.core.schema import Columns
from shardkit.datasets.manifest import replaced_path
from shardkit.datasets.shards import ShardFile
from shardkit.formats.base import ShardReader, TableReader
from shardkit.formats.bulk import BulkPlan, read_in_bulk
from shardkit.formats.table import ExtentTable
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.blocks import CachedFile, CheckedFile
from shardkit.storage.checksums import checksum, unpack_block_checksums
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.open_files import NoDescriptorsError, OpenFiles, room_for_one_read
from shardkit.storage.pinning import PinnedFile
from shardkit.storage.reading import File, RemoteFile
from shardkit.storage.retries import ChangedError
from shardkit.storage.urls import Url

_MOST_PACKED_FILES = 64  # Each keeps many states of its decoder.


class Handles:
    """The files and readers of one process, by shard number. A copy starts with none."""

    def __init__(self, shards: Sequence[ShardFile], check: bool, cache: BlockCache) -> None:
        self._shards, self._check, self._cache = shards, check, cache
        checked: defaultdict[int, set[int]] = defaultdict(set)
        are_packed = any(shard.unpacked_size for shard in shards)
        files = OpenFiles(
            # Not through `self`: a cycle would keep the files open.
            lambda number: _opened(shards[number], checked[number], check, cache),
            most=_MOST_PACKED_FILES if are_packed else len(shards),
        )
        self.file = files.__getitem__
        self._readers: dict[int, ShardReader] = {}
        self._locks: PerProcess[dict[int, threading.Lock]] = PerProcess(dict)
        self._plan: BulkPlan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self._shards, self._check, self._cache)

    def reader(self, number: int) -> ShardReader:
        """A shard's reader. Making it loads the shard's index."""
        if number not in self._readers:
            with self._locks.get().setdefault(number, threading.Lock()):
                if number not in self._readers:
                    shard = self._shards[number]
                    if isinstance(shard.path, Url):
                        shard.open()  # Refuses a wrong size.
                    self._readers[number] = shard.reader(self.file(number))
        return self._readers[number]

    def read_in_bulk(
        self, partition: Partition, indices: Indices, columns: Columns, slots: Indices
    ) -> Collection[str]:
        """Fill the columns that the bulk reader can, and return their names.

        The shards must be shardkit's own, local, unchecked, and all of one layout.
        """
        if self._plan is None:
            first_needed, _, _ = next(partition.split(indices))
            self._plan = self._bulk_plan(first_needed)
        schema, starts = self._shards[0].layout.schema, partition.starts
        filled: Collection[str] = ()
        for part, part_slots in _within_open_files(partition, indices, slots):
            try:
                filled = read_in_bulk(
                    self._plan, schema, starts, self._with_table, part, columns, part_slots
                )
            except NoDescriptorsError:  # Shard by shard, one is enough.
                return ()
            if not filled:
                break
        return filled

    def _with_table(self, number: int) -> tuple[PinnedFile, ExtentTable]:
        reader, file = self.reader(number), self.file(number)
        return file, reader.table  # type: ignore[attr-defined, return-value]

    def _bulk_plan(self, number: int) -> BulkPlan:
        """A shard's plan, without the fields that are stored in another form."""
        reader, form = self.reader(number), self._shards[number].form
        assert isinstance(reader, TableReader)
        assert form
        values, features = reader.bulk_plan()
        unchanged = {name: value for name, value in values.items() if name not in form.changed}
        return BulkPlan(unchanged, features)


def _within_open_files(
    partition: Partition, indices: Indices, slots: Indices
) -> Iterator[tuple[Indices, Indices]]:
    """Indices and their slots, in groups that touch few enough shards to hold them all open."""
    shard_count = len(partition.starts) - 1
    most = room_for_one_read(shard_count)
    if min(shard_count, len(indices)) <= most:
        yield indices, slots
        return
    places = np.argsort(indices)
    shards = np.searchsorted(partition.starts, indices[places], "right")
    firsts = np.flatnonzero(np.diff(shards, prepend=-1))
    for group in np.split(places, firsts[most::most]):
        yield indices[group], slots[group]


class _RemoteShard(RemoteFile):
    """A shard in a store, which is followed if an append moves it among the replaced ones."""

    @override
    def read(self, offset: int, size: int) -> bytes:
        url = self._url
        try:
            return super().read(offset, size)
        except ChangedError:
            moved = replaced_path(self.path)  # type: ignore[arg-type]
            if url == moved or not moved.exists():
                raise
        self._url = moved  # type: ignore[assignment]
        return super().read(offset, size)


def _opened(shard: ShardFile, checked: set[int], check: bool, cache: BlockCache) -> File:
    is_remote = isinstance(shard.path, Url)
    expected = unpack_block_checksums(shard.entry.blocks) if check or is_remote else None
    file: File
    if isinstance(shard.path, Url):
        remote = _RemoteShard(shard.path, shard.entry.size, shard.remote_stamp)
        shows_changes = expected or shard.remote_stamp
        identity = shard.content_id if shows_changes else shard.content_id + cache.unique_name
        file = CachedFile(remote, expected, checked, cache, checksum(identity.encode()))
    elif expected:
        file = CheckedFile(shard.open(), expected, checked)
    else:
        file = shard.open()
    return file if shard.unpacked_size is None else InflatedFile(file, shard.unpacked_size)
