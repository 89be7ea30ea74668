"""`manifest.json`: what a folder of shards holds. Writing it commits a conversion."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shardkit.errors import DataError, UsageError, cause_of
from shardkit.schema import Schema
from shardkit.stats import Stats
from shardkit.storage.writing import write_atomically

MANIFEST_NAME = "manifest.json"
FORMAT_VERSION = 1
INDEX_SUFFIX = ".idx"
STATIC_NAME = "static.npz"


@dataclass(frozen=True)
class Shard:
    """One shard file. Checksums are XXH3-64; a format with no index has no index checksum."""

    name: str
    samples: int
    size: int
    checksum: str
    index_checksum: str | None = None

    def __post_init__(self) -> None:
        if "/" in self.name or self.name.startswith("."):
            raise ValueError(f"the shard name {self.name!r} is not a plain file name")
        if not all(type(number) is int for number in (self.samples, self.size)):
            raise ValueError(f"the count and size of {self.name} are not integers")
        if not 0 < self.samples <= self.size:
            raise ValueError(f"{self.name} cannot hold {self.samples} samples in {self.size} bytes")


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

    def write(self, folder: Path) -> None:
        content = {"version": FORMAT_VERSION, "samples": self.samples, **vars(self)}
        content |= {"schema": self.schema.to_json(), "shards": list(map(asdict, self.shards))}
        text = json.dumps(to_plain_json(content), indent=1, allow_nan=False)
        write_atomically(folder / MANIFEST_NAME, f"{text}\n".encode())

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        try:
            content = json.loads(path.read_bytes(), object_hook=_restore_float)
            if (version := content.pop("version")) > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {version}, and this shardkit reads up to "
                    f"{FORMAT_VERSION}; upgrade shardkit"
                )
            total = content.pop("samples")
            content["schema"] = Schema.from_json(content["schema"])
            content["shards"] = [Shard(**shard) for shard in content["shards"]]
            manifest = cls(**content)
            if manifest.samples != total:
                raise ValueError(f"its shards hold {manifest.samples} samples, not {total}")
            if not manifest.names.keys() >= manifest.schema.keys():
                raise ValueError("its field names do not match its schema")
        except FileNotFoundError:
            if splits := split_folders(folder):
                raise UsageError(
                    f"{folder} holds the splits {', '.join(split.name for split in splits)}; "
                    f"give one of them, such as {splits[0]}"
                ) from None
            raise DataError(
                f"{folder} has no {MANIFEST_NAME}, so it is not a finished shardkit dataset; "
                "check the path, or run `shardkit convert` to make one"
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{path} is damaged or was not written by shardkit ({cause_of(error)}); "
                "restore it, or convert again into a new folder"
            ) from None
        return manifest


def to_plain_json(value: Any) -> Any:
    """A value as strict JSON. NaN and infinity, which JSON lacks, become `{"$float": "nan"}`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise UsageError(
        f"{value!r:.80} cannot go into a manifest; attrs may hold numbers, strings, lists, "
        "and dicts with string keys"
    )


def _restore_float(value: dict[str, Any]) -> Any:
    return float(value["$float"]) if value.keys() == {"$float"} else value


def split_folders(folder: Path) -> list[Path]:
    """The datasets directly inside a folder that is not one itself."""
    if (folder / MANIFEST_NAME).exists():
        return []
    return sorted(path.parent for path in folder.glob(f"[!.]*/{MANIFEST_NAME}"))


def index_path(shard: Path) -> Path:
    return shard.with_name(shard.name + INDEX_SUFFIX)
