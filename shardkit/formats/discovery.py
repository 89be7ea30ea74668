"""Telling other tools' shards from the files that lie beside them."""

import re
from collections.abc import Sequence

from shardkit.base.errors import DataError, StorageError
from shardkit.formats import identify
from shardkit.storage import paths, trees
from shardkit.storage.paths import Location
from shardkit.storage.reading import open_file

INDEX_NAME = re.compile(r".*[._](idx|index|tfindex)")
SHARD_NAME = re.compile(
    r".*\.(tar|tgz|tfrec|tfrecords?|rec|beton)(\.(gz|z|zz|zlib|zst|xz|bz2|\d+))?|.*-\d+-of-\d+(\.gz)?|data\.mdb",
    re.DOTALL,
)

_INDEX_TEXT = re.compile(rb"(v1\.\d|\d+)[ \t]\d+\r?\n")
_NEVER_SHARDS = (
    *(".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".nc", ".npy", ".npz"),
    *(".json", ".txt", ".csv", ".lst", ".md"),
)


def holds_index(path: Location) -> bool:
    head = open_file(path).head(64)
    return bool(_INDEX_TEXT.match(head) or (not head and INDEX_NAME.fullmatch(path.name)))


def shard_files(found: Sequence[Location], outputs: bool = False) -> list[Location]:
    """Folders give their shards. Indexes among other files, as `data/*` names them, are left."""
    files: list[Location] = []
    for path, is_folder in zip(found, paths.for_each(paths.is_folder, found), strict=True):
        if is_folder:
            below = [path / name for name in trees.walk(path, outputs=outputs)]
            files += [
                p for p, fits in zip(below, paths.for_each(_is_shard, below), strict=True) if fits
            ]
        elif len(found) == 1 or _is_shard(path) or not _is_companion(path):
            files.append(path)
    return list(dict.fromkeys(files))


def _is_companion(path: Location) -> bool:
    return path.name == "lock.mdb" or path.suffix in (".json", ".lst", ".md") or holds_index(path)


def _is_shard(path: Location) -> bool:
    """By name too, so that a damaged shard is reported and not passed over."""
    if path.suffix.lower() in _NEVER_SHARDS or INDEX_NAME.fullmatch(path.name):
        return False
    try:
        if SHARD_NAME.fullmatch(path.name):
            return not path.exists() or not holds_index(path)
        return bool((file := open_file(path)).size and identify(file))
    except StorageError:
        raise
    except (DataError, FileNotFoundError):
        return False
