"""A folder's index.json, which lists its MDS shards in order, with their sizes and hashes.

A merged one lists the shards of the folders below it.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import xxhash

from shardkit.base.errors import DataError
from shardkit.formats.companions import is_present
from shardkit.storage.derived import state_in_cache
from shardkit.storage.paths import Location
from shardkit.storage.reading import File

LISTING_NAME = "index.json"

_FOLDERS_ABOVE = 3  # How far from a shard its listing is looked for.


class ListedFile(NamedTuple):
    """What a listing says of one file. Its name is relative to the listing's folder."""

    name: str
    size: int
    hashes: dict[str, str]

    def differences(self, file: File) -> Iterator[str]:
        """How a file differs from this, worded to stand before the listing's name."""
        if file.size != self.size:
            yield f"it has {file.size:,} bytes, not the {self.size:,}"
            return
        known = [name for name in self.hashes if _hasher(name)]
        if not known:
            return
        # One is enough, and xxHash is the fastest.
        name = next((name for name in known if name.startswith("xxh")), known[0])
        hasher = _hasher(name)
        for chunk in file.chunks():
            hasher.update(chunk)
        if hasher.hexdigest() != self.hashes[name]:
            yield f"it is damaged or was replaced: its {name} hash is not the one"


class ListedShard(NamedTuple):
    """One shard of a listing. `packed_name` is None unless the writer compressed it."""

    samples: int
    plain: ListedFile
    packed_name: str | None


def _hasher(name: str) -> Any:
    """A new hash object, or None if this Python has no such algorithm."""
    if name in xxhash.algorithms_available:
        return getattr(xxhash, name)()
    if name in hashlib.algorithms_available and not name.startswith("shake"):
        return hashlib.new(name, usedforsecurity=False)
    return None


def read_listing(path: Location) -> dict[str, ListedShard]:
    """The shards in an index.json by their uncompressed names; none if it is another tool's.

    Raises DataError if it is damaged.
    """
    return _read_listing(path, state_in_cache(path))


@functools.lru_cache(maxsize=4)
def _read_listing(path: Location, state: object) -> dict[str, ListedShard]:
    """It is kept while the file has this `state`, since each of its shards asks for it."""
    content = path.read_bytes()
    try:
        listing = json.loads(content)
        entries = listing.get("shards", []) if isinstance(listing, dict) else []
        shards = [_listed_shard(entry) for entry in entries if _is_mds(entry)]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"{path} is damaged ({type(error).__name__}: {error}); "
            "copy it again, or delete it to read the shards without its checks"
        ) from None
    return {shard.plain.name: shard for shard in shards}


def _is_mds(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("format") == "mds"


def _listed_shard(entry: dict[str, Any]) -> ListedShard:
    packed_name = _listed_file(entry["zip_data"]).name if entry.get("zip_data") else None
    return ListedShard(entry["samples"], _listed_file(entry["raw_data"]), packed_name)


def _listed_file(entry: dict[str, Any]) -> ListedFile:
    name, size = entry["basename"], entry["bytes"]
    if not isinstance(name, str) or not isinstance(size, int):
        raise TypeError("a shard has no name or size")
    parts = [part for part in name.split("/") if part != "."]
    if not parts or {"", ".."} & set(parts) or not name.isprintable():
        raise ValueError(f"{name!r} is not the name of a file in its folder")
    return ListedFile("/".join(parts), size, dict(entry["hashes"]))


def listed_files(path: Location, exists: Callable[[Location], bool]) -> list[Location]:
    """The file to read for each shard of a listing: an uncompressed one if that `exists`."""

    def file_of(shard: ListedShard) -> Location:
        plain = path.parent / shard.plain.name
        return path.parent / shard.packed_name if shard.packed_name and not exists(plain) else plain

    return list(map(file_of, read_listing(path).values()))


def entry_of(shard: Location) -> tuple[Location, ListedShard] | None:
    """The nearest listing that has a shard, and its entry. `shard` is the uncompressed name."""
    name, folder = shard.name, shard.absolute().parent
    for _ in range(_FOLDERS_ABOVE):
        path = folder / LISTING_NAME
        entry = read_listing(path).get(name) if is_present(path) else None
        if entry:
            return path, entry
        name, folder = f"{folder.name}/{name}", folder.parent
    return None
