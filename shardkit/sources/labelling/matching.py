"""Finding the image that a name in a list or an annotation file means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from shardkit.pixels import codec
from shardkit.storage.naming import without_suffix

PATH_TITLE = re.compile(
    r"(image|img|file|photo|scene|path)s?[ _-]?(name|id|path|file)?|id|name", re.IGNORECASE
)
"""What a table calls its column of names."""

_SUFFIXES = tuple(f".{extension}" for extension in codec.EXTENSIONS)
_WORD = re.compile(r"\w+")


def _plain(name: str) -> str:
    """A name in Unicode's composed form, with forward slashes and no empty or "." parts."""
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/")
    if "//" in name or "./" in name:
        return "/".join(part for part in name.split("/") if part not in ("", "."))
    return name


def _tails(name: str) -> list[str]:
    """The name, then the name without its first folder, and so on down to the file's own."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _caseless_spellings(name: str) -> list[str]:
    return [name.lower(), without_suffix(name).lower()]


def _shortened_spellings(name: str) -> list[str]:
    return [tail for spelling in _caseless_spellings(name) for tail in _tails(spelling)[1:]]


class ImageNames:
    """An index of the images' names, which also finds them by the ways in which lists write them.

    A list may leave out suffixes or leading folders, add folders above, change the case, or use
    backslashes.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def _table(self, spellings: Callable[[str], list[str]]) -> dict[str, list[int]]:
        table = defaultdict(list)
        for number, name in enumerate(self.names):
            for spelling in dict.fromkeys(spellings(_plain(name))):
                table[spelling].append(number)
        return dict(table)

    @cached_property
    def _whole(self) -> dict[str, list[int]]:
        return self._table(lambda name: [name])

    @cached_property
    def _caseless(self) -> dict[str, list[int]]:
        return self._table(_caseless_spellings)

    @cached_property
    def _by_tail(self) -> dict[str, list[int]]:
        return self._table(_shortened_spellings)

    @cached_property
    def _last_words(self) -> set[str]:
        stems = (without_suffix(_plain(name)).lower() for name in self.names)
        return {word for stem in stems for word in _WORD.findall(stem)[-1:]}

    def may_be_named_in(self, line: str) -> bool:
        """A quick test that passes every line with an image's name, however it is divided."""
        words = _WORD.findall(unicodedata.normalize("NFC", line).lower())
        return not self._last_words.isdisjoint(words)

    def find(self, written: str) -> list[int]:
        """The numbers of the images that a name fits, by the strictest reading that finds any."""
        name = _plain(written)
        if name in self._whole:
            return self._whole[name]
        lower = name.lower()
        found = self._caseless.get(lower) or self._by_tail.get(lower)
        if found:
            return found
        for tail in _tails(name)[1:]:
            found = self._whole.get(tail) or self._caseless.get(tail.lower())
            if found:
                return found
        return []


def looks_like_a_file(written: str) -> bool:
    """Whether a name ends in the suffix of an image."""
    return written.strip().lower().endswith(_SUFFIXES)
