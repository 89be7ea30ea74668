"""Finding the image that a name in a list or an annotation file means."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from shardkit.sources.images.listing import IMAGE_SUFFIXES
from shardkit.storage.naming import without_suffix


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/")
    if "//" in name or "./" in name:
        return "/".join(part for part in name.split("/") if part not in ("", "."))
    return name


def _tails(name: str) -> list[str]:
    """The name, then ever less of its folders."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class ImageNames:
    """Lists leave out suffixes and folders, add folders above, and come from Windows."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._whole = self._table(lambda name: [name])

    def _table(self, spellings: Callable[[str], list[str]]) -> dict[str, list[int]]:
        table = defaultdict(list)
        for number, name in enumerate(self.names):
            for spelling in dict.fromkeys(spellings(_plain(name))):
                table[spelling].append(number)
        return dict(table)

    @cached_property
    def _caseless(self) -> dict[str, list[int]]:
        return self._table(lambda name: [name.lower(), without_suffix(name).lower()])

    @cached_property
    def _by_tail(self) -> dict[str, list[int]]:
        return self._table(
            lambda name: _tails(name.lower())[1:] + _tails(without_suffix(name).lower())[1:]
        )

    def find(self, written: str) -> list[int]:
        """The images that fit, by the strictest reading that finds any."""
        name = _plain(written)
        if found := self._whole.get(name):
            return found
        lower = name.lower()
        if found := self._caseless.get(lower) or self._by_tail.get(lower):
            return found
        for tail in _tails(name)[1:]:
            if found := self._whole.get(tail) or self._caseless.get(tail.lower()):
                return found
        return []


def looks_like_a_file(written: str) -> bool:
    return written.strip().lower().endswith(IMAGE_SUFFIXES)
