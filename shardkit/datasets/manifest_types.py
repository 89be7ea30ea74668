"""The JSON type of each entry of a manifest, checked before anything is made from it."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple


class Damage(ValueError):
    """What is wrong with a manifest. The parser adds the file's name and the way out."""


class JsonType(NamedTuple):
    """A kind of JSON value: its name in a message, and the test for it."""

    description: str
    matches: Callable[[object], bool]


# Exact types, since to `isinstance` JSON's true and false are integers.
INTEGER = JsonType("an integer", lambda value: type(value) is int)
NUMBER = JsonType("a number", lambda value: type(value) in (int, float))
STRING = JsonType("a string", lambda value: type(value) is str)
STRING_OR_NULL = JsonType("a string or null", lambda value: value is None or type(value) is str)
OBJECT = JsonType("an object", lambda value: type(value) is dict)


def list_of(item: JsonType, items: str, length: int | None = None) -> JsonType:
    """The type of a list of `item`, of any length by default. `items` names them in a message."""

    def matches(value: object) -> bool:
        if not isinstance(value, list) or length not in (None, len(value)):
            return False
        return all(map(item.matches, value))

    return JsonType(f"a list of {items}", matches)


def object_of(item: JsonType, items: str) -> JsonType:
    """The type of an object whose values are all `item`. `items` names them in a message."""

    def matches(value: object) -> bool:
        return isinstance(value, dict) and all(map(item.matches, value.values()))

    return JsonType(f"an object of {items}", matches)


STRINGS = list_of(STRING, "strings")

TOP_LEVEL = {
    "version": INTEGER,
    "samples": INTEGER,
    "format": STRING,
    "schema": object_of(OBJECT, "objects"),
    "names": object_of(STRING, "strings"),
    "shards": list_of(OBJECT, "objects"),
    "attrs": OBJECT,
    "stats": object_of(OBJECT, "objects"),
    "compressed": object_of(STRING, "strings"),
    "static_checksum": STRING_OR_NULL,
    "options": OBJECT,
    "source": OBJECT,
    "splits": STRINGS,
    "notes": STRINGS,
    "omitted": object_of(INTEGER, "integers"),
    "skipped": STRINGS,
}
"""The type of each key at the top level of a manifest."""
REQUIRED_AT_TOP_LEVEL = ("version", "samples", "format", "schema", "names", "shards")

SHARD = {
    "name": STRING,
    "samples": INTEGER,
    "size": INTEGER,
    "checksum": STRING,
    "index_checksum": STRING_OR_NULL,
    "blocks": STRING,
}
"""The type of each key in a shard's entry."""
REQUIRED_IN_SHARD = ("name", "samples", "size", "checksum", "blocks")


def require_types(
    entries: Mapping[str, object],
    types: Mapping[str, JsonType],
    owner: str,
    required: Collection[str] = (),
) -> None:
    """Raise Damage if a required key is absent, or if a key in `types` has another type.

    `owner` names the object that holds the entries, in a message.
    """
    for key in required:
        if key not in entries:
            raise Damage(f"{key!r} is missing from {owner}")
    for key, expected in types.items():
        if key in entries and not expected.matches(entries[key]):
            raise Damage(
                f"{key!r} in {owner} should be {expected.description}, not {entries[key]!r:.40}"
            )
