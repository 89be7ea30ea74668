"""Finding another tool's index under its usual names, and building one where none fits."""

import itertools
import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shardkit.base.errors import DataError, StorageError
from shardkit.datasets.manifest import index_path
from shardkit.formats.base import FileType
from shardkit.formats.records import Indexing
from shardkit.storage.derived import CacheEntry, cache_is_trusted, state_in_cache
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import Location, for_each, locate
from shardkit.storage.reading import File
from shardkit.storage.writing import write_atomically

_log = logging.getLogger(__name__)

_FOLDERS = ("idx", "idx_files", "index", "indexes", "index_files", "dali_idx")
_ENDINGS = (".idx", "_idx", ".index", ".tfindex")


@dataclass(frozen=True)
class IndexPlaces:
    """Where to look for the indexes of other tools' shards, and where to put new ones."""

    folder: Location | None = None
    """A folder of indexes that the user named."""
    writes_beside: bool = False
    """Whether a shard with no index gets one beside it, as well as in the cache."""
    trusts_cache: bool = field(default_factory=cache_is_trusted)
    """Without it, every index and survey is made from the shard."""

    def existing(self, shard: Location) -> list[Location]:
        """The files that may be a shard's index, by their names, the likeliest first."""
        stem = shard.name.rpartition(".")[0] or shard.name
        names = dict.fromkeys(base + end for base in (shard.name, stem) for end in _ENDINGS)
        candidates = [folder / name for folder in self._folders_for(shard) for name in names]
        are_files = for_each(lambda path: path.is_file(), candidates)
        return list(itertools.compress(candidates, are_files))

    def _folders_for(self, shard: Location) -> list[Location]:
        folders = [self.folder] if self.folder else []
        if isinstance(shard, Path):  # In a store, each guess would be a request.
            parents = (shard.parent, shard.parent.parent)
            guesses = [parent / name for parent in parents for name in _FOLDERS]
            folders += [folder for folder in guesses if folder.is_dir()]
        return [*folders, shard.parent]

    def index_of(self, file: File, kind: FileType) -> bytes:
        """An index that is known to fit a file: a cached one, another tool's, or a new one.

        It is empty for a type of file that needs none. Raises DataError if the file is damaged.
        """
        indexing = kind.indexing
        if not indexing:
            return b""
        if not self.trusts_cache:
            return indexing.make(file)[0]
        shard = locate(file.path)
        entry = CacheEntry("index", state_in_cache(file))
        cached = entry.read()
        if cached is not None:
            return cached
        # No other tool has a use for offsets into the unpacked content of a compressed file.
        is_packed = isinstance(file, InflatedFile)
        theirs = {} if is_packed else {path: path.read_bytes() for path in self.existing(shard)}
        for path, index in theirs.items():
            if not _is_older(path, shard) and _surely_fits(indexing, file, index):
                return index
        index, count = indexing.make(file)
        entry.write(index)
        if theirs and not any(means_the_same(kind, index, other) for other in theirs.values()):
            _log.warning(
                "%s does not fit %s, and is not used; run: shardkit index",
                next(iter(theirs)),
                shard,
            )
        elif not theirs and self.writes_beside and count and not is_packed:
            _write_beside(shard, index)
        return index


def _is_older(index: Location, shard: Location) -> bool:
    """Whether a shard changed after its index did. A check of a few places may then miss how."""
    if not (isinstance(index, Path) and isinstance(shard, Path)):
        return False
    try:
        return index.stat().st_ctime_ns < shard.stat().st_ctime_ns
    except FileNotFoundError:
        return True


def _surely_fits(indexing: Indexing, file: File, index: bytes) -> bool:
    try:
        return indexing.surely_fits(file, index)
    except StorageError:
        raise
    except (ValueError, OverflowError, DataError):
        return False


def means_the_same(kind: FileType, ours: bytes, theirs: bytes) -> bool:
    """Whether DALI would read the same samples by either index."""
    assert kind.indexing
    try:
        return ours == theirs or bool(kind.indexing.meaning(ours) == kind.indexing.meaning(theirs))
    except ValueError:
        return False


def _write_beside(shard: Location, index: bytes) -> None:
    """Write an index beside a local shard, if its folder allows that. Failing is no error."""
    if not isinstance(shard, Path):
        return
    # By the mode too: root could write into a folder that its owner has made read-only.
    has_write_bit = shard.parent.stat().st_mode & 0o222
    if has_write_bit and os.access(shard.parent, os.W_OK):
        with suppress(OSError, StorageError):
            write_atomically(index_path(shard), index)
