"""What a dataset's shards were made from, by which an append knows old inputs without reading them.

The ledger lies in the cache folder, since it holds the times of files, and equal datasets must have
equal files. It only saves time: without it, an append reads the shards and compares the samples.
"""

import dataclasses
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardkit.base.errors import StorageError
from shardkit.base.randomness import Indices
from shardkit.core.key_hashes import KeyHashes, unpacked
from shardkit.core.origins import CALL, PATH_ARGUMENTS, origin_of
from shardkit.core.source import Source, digest
from shardkit.datasets.manifest import to_plain_json
from shardkit.operations.convert.job import ShardResult
from shardkit.storage.derived import CacheEntry
from shardkit.storage.paths import Location

_CALLS_THAT_CHOOSE = ("split", "splits", "split_by_date", "between", "subset", "without")
_ARGUMENTS_THAT_CHOOSE = ("start", "end")


@dataclass(frozen=True)
class Recipe:
    """How a source makes samples of its inputs, whichever those are."""

    call: str
    """A hash of the recorded call. It is empty if a user's code takes part."""
    classes: str
    """A hash of the source's own numbering of the classes."""

    @classmethod
    def of(cls, source: Source) -> "Recipe":
        """A source's recipe."""
        origin = origin_of(source)
        call = "" if origin.has_own_code else digest(_general(to_plain_json(origin.to_json(True))))
        return cls(call, digest(to_plain_json(source.attrs.get("classes"))))

    def state(self, inputs: str) -> str:
        """A hash of all that some samples depend on, given their inputs'; empty if unknown."""
        return digest(self.call, inputs) if self.call and inputs else ""

    def state_at(self, source: Source, indices: Indices) -> str:
        """The same hash, for these samples of a source as they are at present."""
        inputs = source.input_state(indices) if self.call else [None]
        return "" if None in inputs else self.state(digest(inputs))


def _general(recorded: Any) -> Any:
    """A recorded call without the steps and arguments that only say which samples it gives."""
    if isinstance(recorded, list):
        return [_general(item) for item in recorded]
    if not (isinstance(recorded, dict) and CALL in recorded):
        return recorded
    call, arguments = recorded[CALL], recorded["arguments"]
    if call in _CALLS_THAT_CHOOSE:
        return _general(arguments.get("self") or arguments.get("source"))
    reads_files = "self" not in arguments
    kept = {
        name: _general(value)
        for name, value in arguments.items()
        if name not in _ARGUMENTS_THAT_CHOOSE
        and not (reads_files and name in PATH_ARGUMENTS and isinstance(value, list))
    }
    return [call, kept]


@dataclass(frozen=True)
class Entry:
    """Some candidates that were read together, and what came of them."""

    shard: str | None
    """The checksum of the shard that holds those that were not left out, if any were not."""
    keys: str
    """The packed hashes of their keys."""
    state: str
    classes: str
    skipped_at: list[int] = field(default_factory=list)
    omitted_at: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, result: ShardResult, recipe: Recipe) -> "Entry":
        """The entry for a shard that a job has written."""
        shard = result.shard.checksum if result.shard else None
        state = recipe.state(result.inputs)
        return cls(shard, result.keys, state, recipe.classes, result.skipped_at, result.omitted_at)

    @property
    def stored_keys(self) -> KeyHashes:
        """The hashes of the shard's keys, in its order."""
        omitted = [row for rows in self.omitted_at.values() for row in rows]
        return np.delete(unpacked(self.keys), [*self.skipped_at, *omitted])


def read_ledger(folder: Location) -> list[Entry]:
    """The entries for a dataset's folder. They may be of shards that it no longer has."""
    return [Entry(**entry) for entry in json.loads(_place(folder).read() or b"[]")]


def write_ledger(folder: Location, entries: Iterable[Entry]) -> None:
    """Replace the entries for a dataset's folder, if the cache folder has room."""
    with suppress(OSError, StorageError):
        _place(folder).write(json.dumps([dataclasses.asdict(each) for each in entries]).encode())


def _place(folder: Location) -> CacheEntry:
    return CacheEntry("ledger", str(folder.resolve()))
