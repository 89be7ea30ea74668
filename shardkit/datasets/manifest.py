"""`manifest.json`: what a folder of shards holds. Writing it commits a conversion."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.base.limits import require_within
from shardkit.base.messages import without_secrets
from shardkit.core.fields import Array, Image, Nullable
from shardkit.core.schema import Schema
from shardkit.core.stats import Stats
from shardkit.datasets.manifest_json import depth, restore_float, to_plain_json
from shardkit.datasets.manifest_stats import require_well_formed
from shardkit.datasets.recognising import can_be_listed, is_dataset
from shardkit.storage.checksums import packed_length
from shardkit.storage.paths import MANIFEST_NAME, Location

__all__ = [
    "FORMAT_VERSION",
    "INDEX_SUFFIX",
    "SPLIT_NAME",
    "STATIC_NAME",
    "Manifest",
    "Shard",
    "index_path",
    "is_dataset",
    "split_folders",
    "splits_beside",
    "to_plain_json",
]

FORMAT_VERSION = 1
INDEX_SUFFIX = ".idx"
STATIC_NAME = "static.npz"
SPLIT_NAME = re.compile(r"\w[\w.-]*")

_FILE_NAME = re.compile(r"\.(tar|tfrecords?|beton|rec|idx|gz|tgz)$|-of-\d+$")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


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

    def check(self) -> None:
        if not re.fullmatch(r"[^./\\\0][^/\\\0]{0,254}", self.name) or self.name == MANIFEST_NAME:
            raise ValueError(f"the shard name {self.name!r} is not a plain file name")
        if not all(type(number) is int for number in (self.samples, self.size)):
            raise ValueError(f"the count and size of {self.name} are not integers")
        if not 0 < self.samples <= self.size:
            raise ValueError(f"{self.name} cannot hold {self.samples} samples in {self.size} bytes")
        if len(self.blocks) != packed_length(self.size) or not _BASE64.fullmatch(self.blocks):
            raise ValueError(f"the block checksums of {self.name} do not fit its size")
        if not isinstance(self.checksum, str):
            raise ValueError(f"{self.name} has no checksum")


@dataclass(frozen=True)
class Manifest:
    """Holds nothing that varies between runs, so equal conversions give equal bytes."""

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
    """Of `static.npz`, if there is one."""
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

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    def to_bytes(self) -> bytes:
        content = {"version": FORMAT_VERSION, "samples": self.samples, **vars(self)}
        content |= {"schema": self.schema.to_json(), "shards": list(map(vars, self.shards))}
        content |= {
            name: list(map(without_secrets, content[name])) for name in ("notes", "skipped")
        }
        return f"{json.dumps(to_plain_json(content), indent=1, allow_nan=False)}\n".encode()

    @property
    def file_names(self) -> list[str]:
        """Of all that it describes."""
        indexes = [shard.name + INDEX_SUFFIX for shard in self.shards if shard.index_checksum]
        static = [STATIC_NAME] if self.static_checksum else []
        return [*(shard.name for shard in self.shards), *indexes, *static]

    @classmethod
    def read(cls, folder: Location) -> "Manifest":
        try:
            return cls.parse((folder / MANIFEST_NAME).read_bytes(), folder / MANIFEST_NAME)
        except FileNotFoundError:
            if splits := split_folders(folder):
                raise UsageError(
                    f"{folder} holds the splits {', '.join(split.name for split in splits)}; "
                    f"give one of them, such as {splits[0]}"
                ) from None
            if not is_dataset(folder):
                raise DataError(
                    f"{folder} has no {MANIFEST_NAME}; copy the whole folder again"
                ) from None
            raise DataError(
                f"{folder} is unfinished: its conversion was stopped, or is still running; "
                "to finish it, run the same `shardkit convert` command again"
            ) from None

    @classmethod
    def parse(cls, text: bytes, path: object) -> "Manifest":
        try:
            content = json.loads(text, object_hook=restore_float)
            if (version := content.pop("version")) > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {version}, and this shardkit reads up to "
                    f"{FORMAT_VERSION}; upgrade shardkit"
                )
            total, shards = content.pop("samples"), content.pop("shards")
            require_within("nesting", depth(content), f"{path}, its depth")
            require_within("fields", len(content["schema"]), f"{path}, its fields")
            content["schema"] = Schema.from_json(content["schema"])
            manifest = cls(shards=[Shard(**shard) for shard in shards], **content)
            manifest._check(total, path)
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            RecursionError,
            OverflowError,
        ) as error:
            raise DataError(
                f"{path} is damaged or was not written by shardkit ({cause_of(error):.200}); "
                "restore it, or convert again into a new folder"
            ) from None
        return manifest

    def _check(self, total: object, path: object) -> None:
        for shard in self.shards:
            shard.check()
        if self.samples != total or not total:
            raise ValueError(f"its shards hold {self.samples} samples, not {total}")
        if len({shard.name for shard in self.shards}) < len(self.shards):
            raise ValueError("it lists a shard twice")
        tables = (self.attrs, self.options, self.source, self.omitted, *self.stats.values())
        texts = (self.format, *self.names.values(), *self.notes, *self.skipped, *self.splits)
        if not all(isinstance(t, dict) for t in tables) or not all(
            isinstance(t, str) for t in texts
        ):
            raise ValueError("an entry has the wrong type")
        if not all(type(count) is int for count in self.omitted.values()) or not all(
            isinstance(each, list) for each in (self.notes, self.skipped, self.splits)
        ):
            raise ValueError("an entry has the wrong type")
        if not all(SPLIT_NAME.fullmatch(name) for name in self.splits):
            raise ValueError("a split's name is not that of a folder")
        if not self.schema.keys() >= {*self.stats, *self.compressed.keys()}:
            raise ValueError("it describes a field that its schema lacks")
        smallest = min(shard.size // shard.samples for shard in self.shards)
        for name, declared in self.schema.items():
            if name in self.stats and (
                isinstance(declared, Image)
                or getattr(declared, "channels", None)
                or "histogram" in self.stats[name]
            ):
                require_well_formed(name, declared, self.stats[name])
            inner = declared.field if isinstance(declared, Nullable) else declared
            size = (inner.nbytes or 0) if isinstance(inner, Array) else 0
            require_within("sample_bytes", size, f"{path}, the size of {name!r}")
            if size > smallest if name not in self.compressed else not size:
                raise ValueError(f"the shape of {name!r} does not fit the shards")
            if isinstance(declared, Image) and (stats := self.stats.get(name)):
                height, width = stats["min_size"]
                if min(height, width) < 1:
                    raise ValueError(f"{name!r} has no pixels")
                require_within("pixels", height * width, f"{path}, the pixels of {name!r}")


def split_folders(folder: Location) -> list[Location]:
    """The datasets directly inside a folder that is not one itself, and any split they miss."""
    if (folder / MANIFEST_NAME).exists() or not can_be_listed(folder) or not folder.is_dir():
        return []
    children: list[Location] = [
        c for c in folder.iterdir() if c.name[0] != "." and not _FILE_NAME.search(c.name)
    ]
    names = {child.name for child in children if child.is_dir() and is_dataset(child)}
    missed = {each for name in names for each in splits_beside(folder / name)}
    return [folder / name for name in sorted(names | missed)]


def splits_beside(folder: Location) -> list[str]:
    """Those that were converted together with this one, itself included; or none."""
    with suppress(FileNotFoundError, DataError):
        splits = Manifest.parse((folder / MANIFEST_NAME).read_bytes(), folder).splits
        return splits if folder.name in splits else []
    return []


def index_path(shard: Location) -> Location:
    return shard.with_name(shard.name + INDEX_SUFFIX)
