"""`manifest.json`: what a folder of shards holds. Writing it commits a conversion."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from shardkit.base.errors import DataError, ShardkitError, UsageError, cause_of
from shardkit.base.limits import require_within
from shardkit.base.messages import without_secrets
from shardkit.core.fields import Field, field_from_json
from shardkit.core.schema import Schema
from shardkit.core.stats import Stats
from shardkit.datasets import manifest_types
from shardkit.datasets.manifest_checks import SPLIT_NAME, check_manifest
from shardkit.datasets.manifest_json import depth, load_json, to_plain_json
from shardkit.datasets.manifest_keys import (
    ExtraKeys,
    require_marked_keys_known,
    separate_extra_keys,
)
from shardkit.datasets.manifest_types import Damage, require_types
from shardkit.datasets.recognising import can_be_listed, is_dataset
from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location

__all__ = [
    "FORMAT_VERSION",
    "INDEX_SUFFIX",
    "REPLACED_NAME",
    "SPLIT_NAME",
    "STATIC_NAME",
    "Manifest",
    "Shard",
    "index_path",
    "is_dataset",
    "replaced_path",
    "split_folders",
    "splits_beside",
    "to_plain_json",
]

FORMAT_VERSION = 1
INDEX_SUFFIX = ".idx"
STATIC_NAME = "static.npz"
REPLACED_NAME = ".shardkit-replaced"
"""The subfolder of shards that an append has replaced, where running loaders still find them."""

_FILE_NAME = re.compile(r"\.(tar|tfrecords?|beton|rec|idx|gz|tgz)$|-of-\d+$")
# What `json`, and the fields' constructors, raise for content that makes no sense.
_PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError)


@dataclass(frozen=True)
class Shard:
    """One shard file. Checksums are XXH3-64; a format with no index has no index checksum."""

    name: str
    samples: int
    size: int
    checksum: str
    index_checksum: str | None = None
    blocks: str = ""
    """In base 64, the first four bytes of the checksum of each MiB."""


@dataclass(frozen=True)
class Manifest:
    """What a dataset's folder holds, and how it was made.

    Nothing in it varies between runs, so equal conversions give equal bytes.
    """

    format: str
    schema: Schema
    names: dict[str, str]
    """What each field is called inside the shards."""
    shards: list[Shard]
    attrs: dict[str, Any] = field(default_factory=dict)
    stats: Stats = field(default_factory=dict)
    compressed: dict[str, str] = field(default_factory=dict)
    """The codec of each array field that is stored compressed."""
    static_checksum: str | None = None
    """The checksum of `static.npz`, if there is one."""
    options: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)
    """The call that made the source."""
    splits: list[str] = field(default_factory=list)
    """If it is a split, the names of all that were converted with it."""
    notes: list[str] = field(default_factory=list)
    omitted: dict[str, int] = field(default_factory=dict)
    """How many samples the source's own filters left out, by reason."""
    skipped: list[str] = field(default_factory=list)
    """One message for each input that `on_error="skip"` left out."""
    extras: ExtraKeys = field(default_factory=ExtraKeys)
    """What a later release added to the file. It is ignored, and written back by `to_bytes`."""

    @property
    def samples(self) -> int:
        """The number of samples in all the shards."""
        return sum(shard.samples for shard in self.shards)

    @property
    def size(self) -> int:
        """Bytes in all the shards, without their indexes."""
        return sum(shard.size for shard in self.shards)

    def to_bytes(self) -> bytes:
        """The content of `manifest.json`, with no secret of a URL in its messages."""
        # `is_dataset` knows a manifest by its first two keys.
        content = {"version": FORMAT_VERSION, "samples": self.samples, **vars(self)}
        content["schema"] = self.schema.to_json()
        content["shards"] = [vars(shard) for shard in self.shards]
        content["notes"] = [without_secrets(note) for note in self.notes]
        content["skipped"] = [without_secrets(message) for message in self.skipped]
        del content["extras"]
        content = self.extras.added_to(content)
        return f"{json.dumps(to_plain_json(content), indent=1, allow_nan=False)}\n".encode()

    @property
    def file_names(self) -> list[str]:
        """The names of the shards, their indexes and `static.npz`: all but the manifest's own."""
        indexes = [shard.name + INDEX_SUFFIX for shard in self.shards if shard.index_checksum]
        static = [STATIC_NAME] if self.static_checksum else []
        return [*(shard.name for shard in self.shards), *indexes, *static]

    @classmethod
    def read(cls, folder: Location) -> "Manifest":
        """The manifest of a dataset. If the folder has none, the error says what it is instead."""
        path = folder / MANIFEST_NAME
        try:
            text = path.read_bytes()
        except FileNotFoundError:
            raise _no_manifest(folder) from None
        return cls.parse(text, path)

    @classmethod
    def parse(cls, text: bytes, path: object) -> "Manifest":
        """The manifest in a file's bytes, checked. `path` names the file in a DataError."""
        try:
            content = load_json(text)
            _require_readable(content, path)
            _require_sound_structure(content, path)
            known, extras = separate_extra_keys(content, path)
            manifest = cls._from_json(known, extras)
            check_manifest(manifest, content["samples"], path)
        except _PARSE_ERRORS as error:
            cause = str(error) if isinstance(error, Damage) else cause_of(error)
            raise DataError(
                f"{path} is damaged or was not written by shardkit ({cause:.200}); "
                "restore it, or convert again into a new folder"
            ) from None
        return manifest

    @classmethod
    def _from_json(cls, content: Mapping[str, Any], extras: ExtraKeys) -> "Manifest":
        entries = dict(content)
        del entries["version"], entries["samples"]
        entries["schema"] = Schema(
            {name: _parse_field(name, each) for name, each in content["schema"].items()}
        )
        entries["shards"] = [Shard(**entry) for entry in content["shards"]]
        return cls(**entries, extras=extras)


def _no_manifest(folder: Location) -> ShardkitError:
    splits = split_folders(folder)
    if splits:
        return UsageError(
            f"{folder} holds the splits {', '.join(split.name for split in splits)}; "
            f"give one of them, such as {splits[0]}"
        )
    if is_dataset(folder):
        return DataError(
            f"{folder} is unfinished: its conversion was stopped, or is still running; "
            "to finish it, run the same `shardkit convert` command again"
        )
    return DataError(f"{folder} has no {MANIFEST_NAME}; copy the whole folder again")


def _require_readable(content: object, path: object) -> None:
    """Refuse a later release's manifest before its other entries can be taken for damage."""
    if not isinstance(content, dict):
        raise Damage("it is not a JSON object")
    version = content.get("version")
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this shardkit reads up to "
            f"{FORMAT_VERSION}; upgrade shardkit"
        )
    require_marked_keys_known(content, path)


def _require_sound_structure(content: Mapping[str, Any], path: object) -> None:
    """Raise unless every entry is there, has its type, and is within the limits."""
    require_within("nesting", depth(content), f"{path}, its depth")
    require_types(
        content, manifest_types.TOP_LEVEL, "the manifest", manifest_types.REQUIRED_AT_TOP_LEVEL
    )
    require_within("fields", len(content["schema"]), f"{path}, its fields")
    for name, description in content["schema"].items():
        require_types(description, {"kind": manifest_types.STRING}, f"field {name!r}", ["kind"])
    for number, entry in enumerate(content["shards"]):
        require_types(
            entry, manifest_types.SHARD, f"shard {number}", manifest_types.REQUIRED_IN_SHARD
        )


def _parse_field(name: str, description: Mapping[str, Any]) -> Field:
    try:
        return field_from_json(description)
    except _PARSE_ERRORS as error:
        raise Damage(f"field {name!r}: {cause_of(error)}") from None


def split_folders(folder: Location) -> list[Location]:
    """The datasets directly inside a folder that is not one itself.

    A split that their manifests list is included even if it is missing, so that it gets reported.
    """
    if (folder / MANIFEST_NAME).exists() or not can_be_listed(folder) or not folder.is_dir():
        return []
    found, listed = set(), set()
    for child in folder.iterdir():
        # Ruling out files by name saves a request for each in a store.
        if child.name.startswith(".") or _FILE_NAME.search(child.name):
            continue
        if child.is_dir() and is_dataset(child):
            found.add(child.name)
            listed.update(splits_beside(folder / child.name))
    if listed and found - listed and (folder / STAGING_NAME).exists():
        # A split that is being added to finished ones counts only once it is finished itself.
        found = {name for name in found if (folder / name / MANIFEST_NAME).exists()}
    return [folder / name for name in sorted(found | listed)]


def splits_beside(folder: Location) -> list[str]:
    """The names of the splits that were converted with this one, itself included.

    The list is empty if the folder is not a split, was renamed, or has no readable manifest.
    """
    with suppress(FileNotFoundError, DataError):
        splits = Manifest.parse((folder / MANIFEST_NAME).read_bytes(), folder).splits
        return splits if folder.name in splits else []
    return []


def index_path(shard: Location) -> Location:
    """Where a shard's DALI index lies: beside it, with `.idx` added to its name."""
    return shard.with_name(shard.name + INDEX_SUFFIX)


def replaced_path(file: Location) -> Location:
    """Where a shard or an index goes when an append replaces it."""
    return file.parent / REPLACED_NAME / file.name
