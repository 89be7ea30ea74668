"""Keys that a later release has added to a manifest.

A key that this release does not know is ignored: at the top level, in a shard's entry, in a field's
description or among a field's statistics. A release that adds a key without which the data would be
misread names it in the top-level list `must_understand`, and the manifest is then refused.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardkit.base.errors import DataError
from shardkit.core.fields import Array, Bytes, Image, Scalar, Text
from shardkit.datasets.manifest_stats import STATISTICS
from shardkit.datasets.manifest_types import SHARD, STRINGS, TOP_LEVEL, require_types

_MUST_UNDERSTAND = "must_understand"

_KEYS_BY_KIND = {
    each.kind: {"kind", "nullable", *(argument.name for argument in dataclasses.fields(each))}
    for each in (Image, Array, Scalar, Text, Bytes)
}
_KNOWN_AT_ANY_LEVEL = {_MUST_UNDERSTAND}.union(
    TOP_LEVEL, SHARD, STATISTICS, *_KEYS_BY_KIND.values()
)

JsonObject = dict[str, Any]


@dataclass(frozen=True)
class ExtraKeys:
    """The entries of a manifest that this release never writes, kept so that none is lost.

    `must_understand` is among them. Unknown statistics are not: they stay in `Manifest.stats`.
    """

    top_level: JsonObject = field(default_factory=dict)
    by_shard: dict[str, JsonObject] = field(default_factory=dict)
    by_field: dict[str, JsonObject] = field(default_factory=dict)

    def added_to(self, content: JsonObject) -> JsonObject:
        """A manifest's content, with these entries back in their places."""
        shards = [entry | self.by_shard.get(entry["name"], {}) for entry in content["shards"]]
        schema = {
            name: description | self.by_field.get(name, {})
            for name, description in content["schema"].items()
        }
        return content | {"shards": shards, "schema": schema} | self.top_level


def require_marked_keys_known(content: JsonObject, path: object) -> None:
    """Raise DataError if `must_understand` names a key that this release knows at no level.

    This looks at no other entry, since such a key may change what any of them holds.
    """
    require_types(content, {_MUST_UNDERSTAND: STRINGS}, "the manifest")
    for key in content.get(_MUST_UNDERSTAND, ()):
        if key not in _KNOWN_AT_ANY_LEVEL:
            raise _not_understood(key, path)


def separate_extra_keys(content: JsonObject, path: object) -> tuple[JsonObject, ExtraKeys]:
    """A manifest's content with only the keys that this release knows, and the other keys.

    The known entries must have their types. Raises DataError for a field of an unknown kind, and
    for a marked key at a level where it is unknown, as "size" would be among the statistics.
    """
    known, top_level = _separate(content, TOP_LEVEL)
    extras = ExtraKeys(top_level)
    known["shards"], known["schema"] = [], {}
    for entry in content["shards"]:
        known_part, extra_part = _separate(entry, SHARD)
        known["shards"].append(known_part)
        if extra_part:
            extras.by_shard[entry["name"]] = extra_part
    for name, description in content["schema"].items():
        known_part, extra_part = _separate(description, _keys_of(name, description["kind"], path))
        known["schema"][name] = known_part
        if extra_part:
            extras.by_field[name] = extra_part

    ignored = _ignored_keys(extras, content.get("stats", {}).values())
    for key in content.get(_MUST_UNDERSTAND, ()):
        if key in ignored:
            raise _not_understood(key, path)
    return known, extras


def _separate(entries: JsonObject, keys: Collection[str]) -> tuple[JsonObject, JsonObject]:
    known = {key: value for key, value in entries.items() if key in keys}
    extra = {key: value for key, value in entries.items() if key not in keys}
    return known, extra


def _keys_of(name: str, kind: str, path: object) -> set[str]:
    if kind not in _KEYS_BY_KIND:
        raise DataError(
            f"{path} gives the field {name!r:.80} the kind {kind!r:.80}, and this shardkit knows "
            f"only {', '.join(_KEYS_BY_KIND)}; upgrade shardkit"
        )
    return _KEYS_BY_KIND[kind]


def _ignored_keys(extras: ExtraKeys, stats: Iterable[Mapping[str, object]]) -> set[str]:
    ignored = extras.top_level.keys() - {_MUST_UNDERSTAND}
    ignored.update(*extras.by_shard.values(), *extras.by_field.values())
    for of_field in stats:
        ignored.update(of_field.keys() - STATISTICS)
    return ignored


def _not_understood(key: str, path: object) -> DataError:
    return DataError(
        f"{path} cannot be read without its key {key!r:.80}, which this shardkit does not "
        "understand; upgrade shardkit"
    )
