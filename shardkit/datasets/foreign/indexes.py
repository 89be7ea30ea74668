"""Finding another tool's index under its usual names, and building one where none fits."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardkit.base.errors import DataError, StorageError
from shardkit.datasets.manifest import index_path
from shardkit.formats.base import FileType
from shardkit.storage.derived import derived, derived_path
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import Location, for_each, locate
from shardkit.storage.reading import File
from shardkit.storage.writing import write_atomically

_log = logging.getLogger(__name__)

_FOLDERS = ("idx", "idx_files", "index", "indexes", "index_files", "dali_idx")


@dataclass(frozen=True)
class IndexPlaces:
    folder: Location | None = None
    """One that the user named."""
    writes_beside: bool = False

    def existing(self, shard: Location) -> list[Location]:
        stem = shard.name.rpartition(".")[0] or shard.name
        names = dict.fromkeys(
            base + end
            for base in (shard.name, stem)
            for end in (".idx", "_idx", ".index", ".tfindex")
        )
        near = [above / name for above in (shard.parent, shard.parent.parent) for name in _FOLDERS]
        folders = [self.folder] if self.folder else []
        if isinstance(shard, Path):  # In a store, each guess would be a request.
            folders += [folder for folder in near if folder.is_dir()]
        found = [folder / name for folder in (*folders, shard.parent) for name in names]
        are_files = for_each(lambda path: path.is_file(), found)
        return [path for path, is_file in zip(found, are_files, strict=True) if is_file]

    def index_of(self, file: File, kind: FileType) -> bytes:
        """An index that is known to fit. Raises if the file is damaged."""
        if not (indexing := kind.indexing):
            return b""
        shard = locate(file.path)
        if (kept := derived_path([shard], "index")).exists():
            return kept.read_bytes()
        theirs = (
            {}
            if isinstance(file, InflatedFile)
            else {p: p.read_bytes() for p in self.existing(shard)}
        )
        for index in theirs.values():
            try:
                if indexing.surely_fits(file, index):
                    return index
            except StorageError:
                raise
            except (ValueError, OverflowError, DataError):
                continue
        index = derived([shard], "index", lambda: indexing.make(file)[0]).read_bytes()
        if theirs and not any(means_the_same(kind, index, other) for other in theirs.values()):
            _log.warning(
                "%s does not fit %s, and is not used; run: shardkit index",
                next(iter(theirs)),
                shard,
            )
        elif not theirs and self.writes_beside and not isinstance(file, InflatedFile):
            _write_beside(shard, index)
        return index


def means_the_same(kind: FileType, ours: bytes, theirs: bytes) -> bool:
    assert kind.indexing
    try:
        return ours == theirs or bool(kind.indexing.meaning(ours) == kind.indexing.meaning(theirs))
    except ValueError:
        return False


def _write_beside(shard: Location, index: bytes) -> None:
    # By the mode too: root could write into a folder that its owner has made read-only.
    if (
        isinstance(shard, Path)
        and shard.parent.stat().st_mode & 0o222
        and os.access(shard.parent, os.W_OK)
    ):
        with suppress(OSError, StorageError):
            write_atomically(index_path(shard), index)
