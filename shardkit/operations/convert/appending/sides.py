"""The two sides of an append: the splits that a dataset has, and those that a source offers."""

import functools
from collections.abc import Mapping

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.attrs import PROVISIONAL
from shardkit.core.key_hashes import (
    KeyHashes,
    KeyIndex,
    all_hashes,
    hashes_at,
    hashes_of,
)
from shardkit.core.partition import Partition
from shardkit.core.schema import KEY
from shardkit.core.source import Source, stored_sample
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import Manifest
from shardkit.datasets.shards import Folder
from shardkit.execution.workers import Report
from shardkit.operations.convert.ledger import Entry, Recipe, read_ledger
from shardkit.operations.convert.options import Options
from shardkit.operations.convert.task import lost_among
from shardkit.storage.paths import Location

_OWN_SAMPLES_AT_ONCE = 1024
_NUMBERED_KEY = hashes_of(["000000000"])


class Keyed:
    """Samples whose keys are known, and which of them are provisional."""

    def __init__(self, keys: KeyHashes, attrs: Mapping[str, object]) -> None:
        self.keys = keys
        listed = attrs.get(PROVISIONAL)
        self.is_provisional = np.isin(keys, hashes_of(listed if isinstance(listed, list) else ()))

    @functools.cached_property
    def index(self) -> KeyIndex:
        """The samples by their keys."""
        return KeyIndex(self.keys)

    @property
    def is_numbered(self) -> bool:
        """Whether the keys are the default ones, which say only where a sample was in its list."""
        return bool((self.keys == _NUMBERED_KEY).any())


class Offer(Keyed):
    """One split of what is appended, with its candidates in the order in which they are written."""

    def __init__(self, name: str, source: Source, options: Options) -> None:
        self.name, self.source, self.recipe = name, source, Recipe.of(source)
        self.candidates = source.for_writing(options.seed if options.shuffle else None)
        super().__init__(self._read_keys(options), source.attrs)

    def _read_keys(self, options: Options) -> KeyHashes:
        if self.recipe.call:
            return all_hashes(self.candidates)
        # A user's code gives a key only with its whole sample, so the workers share the reading.
        count = len(self.candidates)
        runs = np.array_split(np.arange(count), count // _OWN_SAMPLES_AT_ONCE + 1)
        work = functools.partial(_read_hashes, self.candidates)
        return np.concatenate(options.run(f"Listing {self.name}", count, work, runs))

    def key(self, index: int) -> str:
        """A candidate's key."""
        return str(stored_sample(self.candidates, int(index), [KEY])[KEY])

    def require_unique_keys(self) -> None:
        """Raise if two candidates have one key, since keys tell what a dataset has already."""
        repeats = self.index.repeats()
        if len(repeats):
            raise DataError(
                f"the input repeats {plural(len(repeats), 'key')}, such as "
                f"{quoted(self.key(repeats[0]))}, and an append tells samples apart by their keys; "
                "give each its own, or list each input once"
            )


class Held(Keyed):
    """One finished split of the dataset, with the ledger's entries for it."""

    def __init__(self, name: str, folder: Location, manifest: Manifest, options: Options) -> None:
        self.name, self.folder, self.manifest = name, folder, manifest
        _require_all_shards(folder, manifest)
        # Checked, so that damage is not copied into a new shard and given a new checksum.
        self.checked = Dataset([Folder.of(folder, manifest)], check=True)
        self.data = Dataset(self.checked.folders)
        self.shards = Partition(self.data.shard_counts)
        checksums = {None, *(shard.checksum for shard in manifest.shards)}
        remembered = [] if options.fresh else read_ledger(folder)
        self.entries = [entry for entry in remembered if entry.shard in checksums]
        super().__init__(self._read_keys(options), manifest.attrs)

    def rows_of(self, shard: int) -> Indices:
        """The indices of a shard's samples."""
        return np.arange(self.shards.starts[shard], self.shards.starts[shard + 1])

    def entry_of(self, shard: int) -> Entry | None:
        """The ledger's entry for a shard, if it has one."""
        return self._entries_by_checksum.get(self.manifest.shards[shard].checksum)

    @functools.cached_property
    def _entries_by_checksum(self) -> dict[str | None, Entry]:
        return {entry.shard: entry for entry in self.entries}

    def _read_keys(self, options: Options) -> KeyHashes:
        entries = [self.entry_of(number) for number in range(len(self.manifest.shards))]
        unknown = [self.rows_of(number) for number, entry in enumerate(entries) if not entry]
        work = functools.partial(_read_stored_hashes, self.data)
        read = iter(options.run(f"Listing {self.name}", sum(map(len, unknown)), work, unknown))
        return np.concatenate([entry.stored_keys if entry else next(read) for entry in entries])


def _require_all_shards(folder: Location, manifest: Manifest) -> None:
    lost = lost_among(folder, manifest.shards)
    if lost:
        raise DataError(
            f"{folder / lost[0].name} or its index is missing or cut, so nothing is appended; "
            "copy it again, or convert all the inputs with --overwrite"
        )


def _read_hashes(source: Source, indices: Indices, report: Report) -> KeyHashes:
    hashes = hashes_at(source, indices)
    report(len(indices), 0)
    return hashes


def _read_stored_hashes(data: Dataset, rows: Indices, report: Report) -> KeyHashes:
    """A stored key that cannot be read is an error, or its sample might be added again."""
    hashes = hashes_of(data.read_columns(rows, [KEY])[KEY])
    report(len(rows), 0)
    return hashes
