"""Telling other tools' shards from the files that lie beside them."""

import itertools
import re
from collections.abc import Sequence

from shardkit.base.errors import DataError, StorageError
from shardkit.formats import identify
from shardkit.formats.companions import is_present
from shardkit.formats.mds.listing import LISTING_NAME, listed_files
from shardkit.formats.mds.packing import MDS_NAME, is_packed, plain_path
from shardkit.storage import paths, trees
from shardkit.storage.paths import Location
from shardkit.storage.reading import open_file
from shardkit.storage.urls import Url

INDEX_NAME = re.compile(r".*[._](idx|index|tfindex)")
SHARD_NAME = re.compile(
    r".*\.(tar|tgz|tfrec|tfrecords?|rec|beton)(\.(gz|z|zz|zlib|zst|xz|bz2|\d+))?"
    r"|.*-\d+-of-\d+(\.gz)?"
    rf"|data\.mdb|{MDS_NAME.pattern}",
    re.DOTALL,
)

_A_LISTING = f"/{LISTING_NAME}"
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
    folders that shardkit wrote are searched too. An MDS index.json stands for the shards that it
    lists, even for those that are missing.
    """
    files: list[Location] = []
    for path, is_folder in zip(found, paths.for_each(paths.is_folder, found), strict=True):
        if is_folder:
            files += _shards_below(path, outputs)
        elif path.name == LISTING_NAME:
            files += listed_files(path, is_present)
        elif len(found) == 1 or _is_shard(path) or not _is_companion(path):
            files.append(path)
    # MosaicML's reader leaves an unpacked shard beside the compressed one.
    distinct = dict.fromkeys(files)
    return [file for file in distinct if not (is_packed(file) and plain_path(file) in distinct)]


def unlisted_shards(folder: Location) -> list[Location]:
    """The MDS shards below a folder that are not read, since an index.json leaves them out."""
    read = set(map(plain_path, _shards_below(folder, outputs=False)))
    shards = [folder / name for name in trees.walk(folder) if MDS_NAME.fullmatch(name)]
    return [shard for shard in shards if plain_path(shard) not in read]


def _shards_below(folder: Location, outputs: bool) -> list[Location]:
    if isinstance(folder, Url) and folder.is_web and is_present(folder / LISTING_NAME):
        return listed_files(folder / LISTING_NAME, is_present)
    names = trees.walk(folder, outputs=outputs)
    listed, names = _listed_shards(folder, names)
    below = [folder / name for name in names]
    return listed + list(itertools.compress(below, paths.for_each(_is_shard, below)))


def _listed_shards(folder: Location, names: list[str]) -> tuple[list[Location], list[str]]:
    """The MDS shards in the topmost listings among some names, and the names that remain."""
    mds_names = [name for name in names if MDS_NAME.fullmatch(name)]
    homes = {name.removesuffix(LISTING_NAME) for name in names if f"/{name}".endswith(_A_LISTING)}
    present = {folder / name for name in mds_names}
    listed: list[Location] = []
    covered: set[str] = set()
    for home in sorted(homes):  # A folder comes before those in it.
        within = [name for name in mds_names if name.startswith(home) and name not in covered]
        files = (
            listed_files(folder / f"{home}{LISTING_NAME}", present.__contains__) if within else []
        )
        if files:
            listed += files
            covered.update(within)
    return listed, [name for name in names if name not in covered]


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
