"""From the paths that users give to a dataset."""

import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.fields import Field
from shardkit.core.origins import recorded
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.foreign import IndexPlaces, foreign_folder
from shardkit.datasets.manifest import INDEX_SUFFIX, STATIC_NAME, is_dataset, split_folders
from shardkit.datasets.recognising import can_be_listed
from shardkit.datasets.shards import Folder
from shardkit.formats.discovery import shard_files, unlisted_shards
from shardkit.formats.mds import MDS
from shardkit.storage import paths
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.naming import is_split_name
from shardkit.storage.paths import MANIFEST_NAME, Location

__all__ = ["open", "open_splits"]

_NO_SPLIT = "other"


@dataclass(frozen=True)
class Ours:
    """A folder that `convert` wrote or began, and the shards named in it; none means all."""

    folder: Location
    names: list[str]


@dataclass(frozen=True)
class Theirs:
    """Other tools' files, and folders of them."""

    given: list[Location]

    def files(self) -> list[Location]:
        """The shards among and below the given paths. Raises if there are none."""
        files = shard_files(self.given)
        if not files:
            raise DataError(
                f"{self.given[0]} has no {MANIFEST_NAME} and no tar, TFRecord, beton, RecordIO, "
                "LMDB or MDS files; check the path, or run `shardkit convert` to make a dataset"
            )
        return files

    def splits(self) -> dict[str, list[Location]]:
        """The files by split, if their names in one folder show some, as train/ does."""
        if len(self.given) > 1 or not self.given[0].is_dir():
            return {}
        found: dict[str, list[Location]] = {}
        for file in self.files():
            words = re.split(r"[-_./]", str(file).removeprefix(f"{self.given[0]}/"))
            found.setdefault(next(filter(is_split_name, words), _NO_SPLIT), []).append(file)
        kinds = {name.rstrip("0123456789") for name in found} - {_NO_SPLIT}  # train0, train1
        return found if len(kinds) > 1 else {}

    def notes_on_unlisted(self) -> Iterator[str]:
        """A note for each given folder with MDS shards that its index.json leaves out."""
        for folder in itertools.compress(self.given, paths.for_each(paths.is_folder, self.given)):
            unlisted = unlisted_shards(folder) if can_be_listed(folder) else []
            if unlisted:
                count = plural(len(unlisted), "shard")
                yield f"Left out, as index.json does not list them: {count} such as {unlisted[0]}"


def _holds_only_splits(folder: Location) -> bool:
    """Whether a folder holds splits, and no other tool's shards that it could stand for."""
    splits = tuple(f"{split}/" for split in split_folders(folder))
    return bool(splits) and all(str(file).startswith(splits) for file in shard_files([folder]))


def locate_datasets(inputs: paths.Inputs) -> Iterator[Ours | Theirs]:
    """The datasets that some inputs name. Neighbouring inputs that belong together make one."""
    found = paths.expand(inputs)
    are_folders = paths.for_each(paths.is_folder, found)
    homes = _Homes()
    runs = itertools.groupby(zip(found, are_folders, strict=True), lambda each: homes.of(*each))
    for home, run in runs:
        given = [path for path, _ in run]
        if home is None:
            yield Theirs(given)
        elif home.is_given_whole:
            yield Ours(home.folder, [])
        else:
            yield Ours(home.folder, [path.name for path in given if _is_shard(path)])


def _is_shard(path: Location) -> bool:
    return path.name not in (MANIFEST_NAME, STATIC_NAME) and path.suffix != INDEX_SUFFIX


class _Home(NamedTuple):
    """The folder of shardkit's that an input is, or lies in."""

    folder: Location
    is_given_whole: bool


class _Homes:
    """Finds the homes of inputs, and looks at each folder once."""

    def __init__(self) -> None:
        self._are_ours: dict[Location, bool] = {}

    def of(self, path: Location, is_folder: bool) -> _Home | None:
        folder = path if is_folder else path.parent
        if folder not in self._are_ours:
            is_ours = is_dataset(folder) or (is_folder and _holds_only_splits(folder))
            self._are_ours[folder] = is_ours
        return _Home(folder, is_folder) if self._are_ours[folder] else None


@recorded
def open(
    inputs: paths.Inputs,
    *,
    schema: Mapping[str, Field] | None = None,
    raw: Collection[str] = (),
    indexes: paths.PathLike | None = None,
    streaming: bool = False,
    on_error: Literal["fail", "skip"] = "fail",
    check: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
) -> Dataset:
    """Open a converted dataset, or other tools' tars, TFRecords, betons, RecordIO, LMDB or MDS.

    Args:
        inputs: A folder or URL, or shards as a glob, a brace pattern or a list. Several datasets
            with the same fields and classes are joined, in the order given.
        schema: The fields to read from other tools' shards. By default all samples are looked at
            once to find them, and the result is kept.
        raw: Fields of other tools' shards to keep as their bytes.
        indexes: A folder with other tools' indexes.
        streaming: Accept gzip and zlib files, for `convert`. Shuffled reads of them are slow.
        on_error: With "skip", another tool's file that is damaged is left out, and is in `faults`.
        check: Check each MiB of a local shard against the manifest when it is first read. Remote
            ones are always checked.
        cache_dir: Where remote data and unpacked MDS shards are kept; by default
            SHARDKIT_CACHE_DIR, or a temporary folder.
        cache_size: The most that it takes; by default SHARDKIT_CACHE_SIZE, or "10GB".
    """
    places = IndexPlaces(paths.locate(indexes) if indexes else None, writes_beside=not streaming)
    raw = [raw] if isinstance(raw, str) else raw
    cache = BlockCache.configured(cache_dir, cache_size)
    folders, theirs = [], []
    for found in locate_datasets(inputs):
        if isinstance(found, Ours):
            if schema or raw:
                raise UsageError(f"{found.folder} has a manifest, so it takes no schema or raw")
            folders.append(Folder.read(found.folder, found.names))
            continue
        splits = found.splits()
        if splits:
            raise UsageError(
                f"{found.given[0]} holds the splits {', '.join(splits)}; "
                "give the files of one, as a glob or a folder"
            )
        skip_bad = on_error == "skip"
        folder = foreign_folder(found.files(), places, schema, raw, streaming, skip_bad, cache)
        if folder.manifest.format == MDS.name:
            folder.manifest.notes.extend(found.notes_on_unlisted())
        folders.append(folder)
        theirs.append(folder.manifest)
    data = Dataset(folders, check, cache)
    data.notes = [*data.notes, *(note for manifest in theirs for note in manifest.notes)]
    data.faults = [fault for manifest in theirs for fault in manifest.skipped]
    return data


def open_splits(inputs: paths.Inputs, **options: Any) -> dict[str, Dataset]:
    """Each split of a folder, with `open`'s options. Without splits there is one, named ""."""
    inputs = paths.listed(inputs)
    first, *more = locate_datasets(inputs)
    splits: Mapping[str, paths.Inputs] = {}
    if isinstance(first, Theirs) and not more:
        splits = first.splits()
    elif isinstance(first, Ours) and not more:
        splits = {folder.name: folder for folder in split_folders(first.folder)}
    return {name: open(given, **options) for name, given in (splits or {"": inputs}).items()}
