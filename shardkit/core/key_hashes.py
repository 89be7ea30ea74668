"""Keys as 64-bit hashes, by which millions of samples are matched in little time and memory."""

import base64
from collections.abc import Iterable
from itertools import repeat

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardkit.base.memory import is_samples_fault
from shardkit.base.randomness import Indices
from shardkit.core.schema import KEY
from shardkit.core.source import Source

KeyHashes = NDArray[np.uint64]

UNREADABLE = 0
"""Stands for the key of a sample that cannot be read. It matches no key."""
ABSENT = -1

KEYS_AT_ONCE = 4096


def hashes_of(keys: Iterable[str]) -> KeyHashes:
    """The hash of each key."""
    # With no Python call for each key, which would slow the writing of thumbnails.
    encoded = map(str.encode, keys, repeat("utf-8"), repeat("surrogatepass"))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64)


def keys_at(source: Source, indices: Indices) -> list[str | None]:
    """These samples' keys, with None for one so damaged that even its key cannot be read."""
    try:
        return list(source.read_columns(indices, [KEY])[KEY]) if len(indices) else []
    except Exception as error:
        if not is_samples_fault(error):
            raise
    if len(indices) == 1:
        return [None]
    return [key for half in np.array_split(indices, 2) for key in keys_at(source, half)]


def hashes_at(source: Source, indices: Indices) -> KeyHashes:
    """The hashes of these samples' keys."""
    keys = keys_at(source, indices)
    hashes = hashes_of([key or "" for key in keys])
    if None in keys:
        hashes[[key is None for key in keys]] = UNREADABLE
    return hashes


def all_hashes(source: Source) -> KeyHashes:
    """The hashes of all a source's keys, in order."""
    batches = np.array_split(np.arange(len(source)), len(source) // KEYS_AT_ONCE + 1)
    return np.concatenate([hashes_at(source, batch) for batch in batches])


def packed(hashes: KeyHashes) -> str:
    """Hashes as text, for JSON."""
    return base64.b64encode(hashes.astype("<u8").tobytes()).decode()


def unpacked(text: str) -> KeyHashes:
    """The hashes that `packed` was given."""
    return np.frombuffer(base64.b64decode(text), "<u8")


class KeyIndex:
    """The places of some keys, to be looked up many at a time."""

    def __init__(self, hashes: KeyHashes) -> None:
        readable = np.flatnonzero(hashes != UNREADABLE)
        self._places = readable[np.argsort(hashes[readable], kind="stable")]
        self._sorted = hashes[self._places]

    def find(self, hashes: KeyHashes) -> Indices:
        """The first place of each of these keys, or `ABSENT`."""
        if not len(self._sorted):
            return np.full(len(hashes), ABSENT)
        nearest = np.searchsorted(self._sorted, hashes).clip(max=len(self._sorted) - 1)
        return np.where(self._sorted[nearest] == hashes, self._places[nearest], ABSENT)

    def places_of(self, key: str) -> Indices:
        """All the places that have this key's hash."""
        (wanted,) = hashes_of([key])
        start, stop = self._sorted.searchsorted(wanted), self._sorted.searchsorted(wanted, "right")
        return self._places[start:stop]

    def repeats(self) -> Indices:
        """The places of the keys that an earlier place has too."""
        return np.sort(self._places[1:][self._sorted[1:] == self._sorted[:-1]])
