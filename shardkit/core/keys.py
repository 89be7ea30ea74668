"""Reading a source's keys, and finding samples by them."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.memory import is_samples_fault
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.core.key_hashes import KEYS_AT_ONCE, KeyIndex, hashes_of, keys_at
from shardkit.core.schema import KEY, Columns, Sample
from shardkit.core.source import Source, as_source, sample_error, stored_sample, with_key

_EXAMPLES = 3
_FIRST_DEFAULT_KEY = with_key({}, 0)[KEY]


class UnknownKeyError(UsageError, KeyError):
    """No sample has the key."""

    __str__ = UsageError.__str__  # KeyError's would put the message in quotes.


def batches_of(source: Source, names: Sequence[str], size: int) -> Iterator[Columns]:
    """Some columns of all the samples, `size` at a time. An error names the sample at fault."""
    return (_read(source, indices, names) for indices in _runs(len(source), size))


def _runs(count: int, size: int) -> Iterator[Indices]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def _read(source: Source, indices: Indices, names: Sequence[str]) -> Columns:
    try:
        return source.read_columns(indices, names)
    except Exception as error:
        if not is_samples_fault(error):
            raise
        if len(indices) == 1:
            raise sample_error(source, int(indices[0]), error) from error
        for one in indices[:, None]:
            _read(source, one, names)
        raise


def values_of(source: Source, names: Sequence[str]) -> list[Any]:
    """Each sample's key, text or number; or for several names, a tuple of those."""
    values: list[Any] = []
    for columns in batches_of(source, names, KEYS_AT_ONCE):
        lists = [each if isinstance(each, list) else each.tolist() for each in columns.values()]
        values += lists[0] if len(names) == 1 else zip(*lists, strict=True)
    return values


def keys_of(source: Source) -> list[str]:
    """The keys of all the samples, in order."""
    return values_of(source, [KEY])


def readable_keys(source: Source) -> list[str | None]:
    """`keys_of`, with None for a sample so damaged that even its key cannot be read."""
    return [key for run in _runs(len(source), KEYS_AT_ONCE) for key in keys_at(source, run)]


def keys_in_whole(whole_keys: Sequence[str], splits: Mapping[str, Source]) -> dict[str, list[str]]:
    """For each split, the keys that its samples have in the whole source.

    Those are the split's own, unless the whole puts the split's name before them.
    """
    known = set(whole_keys)
    by_split = {}
    for name, split in splits.items():
        own = keys_of(split)
        prefixed = [f"{name}/{key}" for key in own]
        by_split[name] = prefixed if known.issuperset(prefixed) else own
    numbered = [name for name, keys in by_split.items() if keys[:1] == [_FIRST_DEFAULT_KEY]]
    if len(numbered) > max(whole_keys.count(_FIRST_DEFAULT_KEY), 1):
        raise UsageError(
            f"the splits {', '.join(numbered)} each number their samples from 0, so a key of the "
            f"whole source does not tell which sample of a split is meant; give the samples a "
            f"{KEY!r}, or work on each of source.splits"
        )
    return by_split


def examples(shown: Sequence[str]) -> str:
    """The first few of some values, for a message."""
    listed = ", ".join(shown[:_EXAMPLES])
    return f"such as {listed}" if len(shown) > _EXAMPLES else f"namely {listed}"


def key_examples(keys: Sequence[str]) -> str:
    """`examples`, with each key in quotes."""
    return examples([quoted(key) for key in keys[: _EXAMPLES + 1]])


# Not on the sources, where it would be pickled, copied to views, and hashed as their state.
_INDEXES: dict[int, KeyIndex] = {}


def sample_by_key(given: Source, key: str) -> Sample:
    """What `Source.by_key` returns."""
    if not isinstance(key, str):
        raise UsageError(f"a key is a str, not {key!r}; for a sample by its index, use source[i]")
    source = as_source(given)
    if id(given) not in _INDEXES:
        _INDEXES[id(given)] = KeyIndex(hashes_of(keys_of(source)))
        weakref.finalize(given, _INDEXES.pop, id(given), None)
    places = _INDEXES[id(given)].places_of(key).tolist()
    found = [row for row in places if stored_sample(source, row, [KEY])[KEY] == key]
    if not found:
        first = stored_sample(source, 0, [KEY])[KEY] if len(source) else None
        hint = "it is empty" if first is None else f"its keys look like {quoted(first)}"
        raise UnknownKeyError(f"the source has no key {quoted(key)}; {hint}")
    if len(found) > 1:
        raise DataError(
            f"{len(found):,} samples have the key {quoted(key)}, the first two at the indices "
            f"{found[0]} and {found[1]}; read them by index"
        )
    return with_key(source[found[0]], found[0])
