"""A dataset that has grown by appends, compared with its sources from the latest back."""

import functools

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.key_hashes import ABSENT, KeyIndex, all_hashes
from shardkit.core.partition import Partition
from shardkit.core.source import Source
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import is_dataset
from shardkit.datasets.shards import Folder
from shardkit.operations.comparing import NO_PARTNER, Mismatch, Pairing, first_readable_key
from shardkit.operations.convert.appending.classes import CLASSES
from shardkit.operations.convert.appending.fitting import Fitted, require_same_fields
from shardkit.operations.convert.appending.sides import Keyed
from shardkit.operations.verify.decoding import Run


class OtherFields(Exception):
    """A source has fields or classes that the dataset lacks."""


class HistoryComparison:
    """The comparison so far. Each sample is compared with the first source that has its key."""

    def __init__(self, data: Dataset, run: Run) -> None:
        self._data, self._run = data, functools.partial(run, "Comparing")
        self._stored = Keyed(all_hashes(data), data.attrs)
        self._is_waiting = np.ones(len(data), bool)
        self._mismatches: dict[int, Mismatch] = {}
        self._lacking: set[int] = set()
        self._example: str | None = None

    def add(self, source: Source, candidates: Source, is_for_this_split: bool) -> None:
        """Compare the samples that are still waiting, and that this source gives."""
        offered = Keyed(all_hashes(candidates), source.attrs)
        partners = offered.index.find(self._stored.keys)
        rows = np.flatnonzero(self._is_waiting & (partners != ABSENT))
        # An append keeps a final sample where it is offered a provisional one.
        rows = rows[self._stored.is_provisional[rows] | ~offered.is_provisional[partners[rows]]]
        if len(rows):
            self._compare(Pairing(self._data, self._fitted(source, candidates), partners), rows)
        if is_for_this_split and self._in_any_split:
            absent = np.flatnonzero(self._in_any_split.find(offered.keys) == ABSENT)
            self._lacking.update(offered.keys[absent].tolist())
            self._example = self._example or first_readable_key(candidates, absent)

    def _fitted(self, source: Source, candidates: Source) -> Source:
        data = self._data
        if not set(source.attrs.get(CLASSES, ())) <= {"", *data.attrs.get(CLASSES, ())}:
            raise OtherFields
        try:
            require_same_fields(source.schema, data.schema, "the dataset")
            return Fitted(candidates, data.schema, dict(data.attrs))
        except DataError:
            raise OtherFields from None

    def _compare(self, pairing: Pairing, rows: Indices) -> None:
        self._is_waiting[rows] = False
        for row in self._mismatches.keys() & set(rows.tolist()):
            del self._mismatches[row]
        for mismatches in pairing.mismatches(self._run, rows=rows):
            for mismatch in mismatches:
                self._mismatches[mismatch.row] = mismatch
                # An append that cannot read a sample keeps the one that an earlier source gave.
                self._is_waiting[mismatch.row] = mismatch.source_error is not None

    @functools.cached_property
    def _in_any_split(self) -> KeyIndex | None:
        """The keys of this split and of the others, where samples may have stayed; or unknown."""
        path, splits = self._data.folders[0].path, self._data.manifests[0].splits
        others = [path.parent / name for name in splits if name != path.name]
        if not all(map(is_dataset, others)):
            return None
        keys = [all_hashes(Dataset([Folder.read(other)])) for other in others]
        return KeyIndex(np.concatenate([self._stored.keys, *keys]))

    def mismatches(self) -> list[list[Mismatch]]:
        """For each shard, its samples that differ from their source's, or that no source gives."""
        data = self._data
        unpaired = np.setdiff1d(np.flatnonzero(self._is_waiting), list(self._mismatches))
        nothing = Pairing(data, data, np.full(len(data), NO_PARTNER))
        by_shard = nothing.mismatches(self._run, rows=unpaired.astype(np.int64))
        shards = Partition(data.shard_counts)
        for row, mismatch in sorted(self._mismatches.items()):
            by_shard[shards.locate(row)[0]].append(mismatch)
        return by_shard

    def lacking(self) -> tuple[int, str | None]:
        """How many of the sources' samples no split has, and the key of one."""
        return len(self._lacking), self._example
