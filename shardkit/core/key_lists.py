"""Files that list keys: `verify --bad-keys` writes them, and `convert shards --without` reads them.

A line is a key, or a split's name, a tab and a key. A key that a plain line cannot hold is written
as a JSON string.
"""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shardkit.base.errors import DataError
from shardkit.base.messages import without_secrets
from shardkit.core.curating import Without, reported_as_absent
from shardkit.core.keys import readable_keys
from shardkit.core.origins import LONGEST_LIST, Origin, origin_of
from shardkit.core.source import Source
from shardkit.storage import paths
from shardkit.storage.text import read_text
from shardkit.storage.writing import make_folder, write_atomically


class ListedKey(NamedTuple):
    """One line of a list."""

    split: str
    """The only split in which the key is meant; or empty, for all."""
    key: str

    def __str__(self) -> str:
        is_plain = self.key.isprintable() and self.key == self.key.strip(' "') and self.key
        key = self.key if is_plain else json.dumps(self.key)
        return f"{self.split}\t{key}" if self.split else key


def write_key_list(file: paths.PathLike, listed: Iterable[ListedKey]) -> None:
    """Write a list, in place of any that is there."""
    place = paths.locate(file)
    make_folder(place.parent)
    write_atomically(place, "".join(f"{each}\n" for each in listed).encode())


def read_key_list(file: paths.PathLike) -> list[ListedKey]:
    """The lines of a list, each once. Empty lines, and spaces around a key, do not count."""
    listed = []
    for number, line in enumerate(read_text(paths.locate(file)).split("\n"), 1):
        split, _, key = (part.strip() for part in line.strip().rpartition("\t"))
        if key.startswith('"'):
            try:
                key = json.loads(key)
            except ValueError:
                raise DataError(
                    f"{file}, line {number}: {key!r:.80} is not one key in quotes; "
                    "put each key on a line of its own"
                ) from None
        elif not key:
            continue
        listed.append(ListedKey(split, key))
    return list(dict.fromkeys(listed))


def without_listed(source: Source, file: paths.PathLike, split: str = "") -> Source:
    """One split without the keys in a list. It is the call that a manifest has for a long list."""
    return Without(source, _meant_in(split, read_key_list(file)), readable_keys(source))


def splits_without(splits: Mapping[str, Source], file: paths.PathLike) -> dict[str, Source]:
    """Splits without the keys in a list. Keys that none of them has are reported."""
    listed = read_key_list(file)
    found: set[ListedKey] = set()
    views: dict[str, Source] = {}
    examples: list[str | None] = []
    for name, split in splits.items():
        keys = readable_keys(split)
        unwanted = sorted(_meant_in(name, listed).intersection(keys))
        found.update(ListedKey(where, key) for key in unwanted for where in ("", name))
        examples += keys[:1]
        views[name] = Without(split, unwanted, keys)
        views[name].origin = _origin(split, unwanted, file, name)
        if not len(views[name]):
            raise _nothing_left(file, name)
    absent = [str(each) if each.split else each.key for each in listed if each not in found]
    if absent:
        first = next(iter(views.values()))
        first.notes = [*first.notes, reported_as_absent(absent, examples)]
    return views


def _nothing_left(file: paths.PathLike, split: str) -> DataError:
    if not split:
        return DataError(f"{file} lists every sample, so nothing is left; check the list")
    return DataError(
        f"{file} lists every sample of the split {split!r}, so nothing is left of it; "
        "check the list, or convert the other splits by their folders"
    )


def _meant_in(split: str, listed: Iterable[ListedKey]) -> set[str]:
    return {each.key for each in listed if each.split in ("", split)}


def _origin(source: Source, unwanted: list[str], file: paths.PathLike, split: str) -> Origin:
    """The keys themselves while a manifest can hold them, so that the file need not be kept."""
    if len(unwanted) <= LONGEST_LIST:
        return Origin("without", {"self": origin_of(source), "keys": unwanted})
    place = without_secrets(paths.absolute(file))
    return Origin("without_listed", {"source": origin_of(source), "file": place, "split": split})
