"""Telling other tools' shards from the files that lie beside them."""

import itertools
import re
from collections.abc import Sequence

from shardkit.base.errors import DataError, StorageError
from shardkit.formats import identify
from shardkit.storage import paths, trees
from shardkit.storage.paths import Location
from shardkit.storage.reading import open_file

INDEX_NAME = re.compile(r".*[._](idx|index|tfindex)")
SHARD_NAME = re.compile(
    r".*\.(tar|tgz|tfrec|tfrecords?|rec|beton)(\.(gz|z|zz|zlib|zst|xz|bz2|\d+))?"
    r"|.*-\d+-of-\d+(\.gz)?"
    r"|data\.mdb",
    re.DOTALL,
)

_INDEX_TEXT = re.compile(rb"(v1\.\d|\d+)[ \t]\d+\r?\n")
_NEVER_SHARDS = (
    *(".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".nc", ".npy", ".npz"),
    *(".json", ".txt", ".csv", ".lst", ".md"),
)


def holds_index(path: Location) -> bool:
    """Whether a file is a DALI index: by its first line, or by its name if it is empty."""
    head = open_file(path).head(64)
    if not head:
        return bool(INDEX_NAME.fullmatch(path.name))
    return bool(_INDEX_TEXT.match(head))


def shard_files(found: Sequence[Location], outputs: bool = False) -> list[Location]:
    """The shards among some paths, and below those that are folders, each once.

    Indexes and other companions that a glob such as `data/*` names are left out. With `outputs`,
    folders that shardkit wrote are searched too.
    """
    files: list[Location] = []
    for path, is_folder in zip(found, paths.for_each(paths.is_folder, found), strict=True):
        if is_folder:
            files += _shards_below(path, outputs)
        elif len(found) == 1 or _is_shard(path) or not _is_companion(path):
            files.append(path)
    return list(dict.fromkeys(files))


def _shards_below(folder: Location, outputs: bool) -> list[Location]:
    below = [folder / name for name in trees.walk(folder, outputs=outputs)]
    return list(itertools.compress(below, paths.for_each(_is_shard, below)))


def _is_companion(path: Location) -> bool:
    return path.name == "lock.mdb" or path.suffix in (".json", ".lst", ".md") or holds_index(path)


def _is_shard(path: Location) -> bool:
    """Whether a file is a shard. A fitting name is enough, so that a damaged one is reported."""
    if path.suffix.lower() in _NEVER_SHARDS or INDEX_NAME.fullmatch(path.name):
        return False
    try:
        if SHARD_NAME.fullmatch(path.name):
            return not path.exists() or not holds_index(path)
        file = open_file(path)
        if not file.size:
            return False
        identify(file)  # Raises DataError for any other type of file.
        return True
    except StorageError:
        raise
    except (DataError, FileNotFoundError):
        return False
