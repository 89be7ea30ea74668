"""Checking that the entries of a manifest, each of the right type, agree with one another."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from shardkit.base.limits import require_within
from shardkit.core.fields import Array, Image, Nullable
from shardkit.datasets.manifest_stats import require_well_formed
from shardkit.datasets.manifest_types import Damage
from shardkit.storage.checksums import packed_length
from shardkit.storage.paths import MANIFEST_NAME

if TYPE_CHECKING:
    from shardkit.datasets.manifest import Manifest, Shard

SPLIT_NAME = re.compile(r"\w[\w.-]*")

_PLAIN_FILE_NAME = re.compile(r"[^./\\\0][^/\\\0]{0,254}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


def check_manifest(manifest: "Manifest", stated_samples: int, path: object) -> None:
    """Raise Damage if a manifest contradicts itself, or DataError if it is past a limit.

    A manifest may come from anyone. One that passes names no file outside its folder, and no array
    or image too large to allocate.
    """
    for shard in manifest.shards:
        _check_shard(shard)
    _check_shard_list(manifest, stated_samples)
    _check_split_names(manifest)
    _check_fields_exist(manifest)
    _check_statistics(manifest)
    _check_array_sizes(manifest, path)
    _check_image_sizes(manifest, path)


def _check_shard(shard: "Shard") -> None:
    if not _PLAIN_FILE_NAME.fullmatch(shard.name) or shard.name == MANIFEST_NAME:
        raise Damage(f"the shard name {shard.name!r} is not a plain file name")
    if not 0 < shard.samples <= shard.size:
        raise Damage(f"{shard.name} cannot hold {shard.samples} samples in {shard.size} bytes")
    if len(shard.blocks) != packed_length(shard.size) or not _BASE64.fullmatch(shard.blocks):
        raise Damage(f"the block checksums of {shard.name} do not fit its size")


def _check_shard_list(manifest: "Manifest", stated_samples: int) -> None:
    if not manifest.shards:
        raise Damage("it lists no shards")
    name, times = Counter(shard.name for shard in manifest.shards).most_common(1)[0]
    if times > 1:
        raise Damage(f"it lists {name} more than once")
    if manifest.samples != stated_samples:
        raise Damage(f"its shards hold {manifest.samples} samples, not {stated_samples}")


def _check_split_names(manifest: "Manifest") -> None:
    for name in manifest.splits:
        if not SPLIT_NAME.fullmatch(name):
            raise Damage(f"the split name {name!r} is not a plain folder name")


def _check_fields_exist(manifest: "Manifest") -> None:
    for key, by_field in (("stats", manifest.stats), ("compressed", manifest.compressed)):
        for name in by_field:
            if name not in manifest.schema:
                raise Damage(f"{key!r} names the field {name!r}, which the schema lacks")


def _check_statistics(manifest: "Manifest") -> None:
    """Check the fields that shardkit measures. For other fields a source may state anything."""
    for name, stats in manifest.stats.items():
        field = manifest.schema[name]
        has_channels = isinstance(field, Array) and bool(field.channels)
        if isinstance(field, Image) or has_channels or "histogram" in stats:
            require_well_formed(name, field, stats)


def _check_array_sizes(manifest: "Manifest", path: object) -> None:
    """Batches are allocated from the schema, so a fixed shape must be one that shards can hold."""
    room = min(shard.size // shard.samples for shard in manifest.shards)
    for name, declared in manifest.schema.items():
        field = declared.field if isinstance(declared, Nullable) else declared
        size = field.nbytes if isinstance(field, Array) else None
        require_within("sample_bytes", size or 0, f"{path}, the size of {name!r}")
        if name in manifest.compressed:
            if not size:
                raise Damage(f"{name!r} is compressed, but is not an array of a fixed shape")
        elif size and size > room:
            raise Damage(
                f"the shape of {name!r} does not fit the shards: it takes {size:,} bytes, "
                f"and one shard has only {room:,} for each sample"
            )


def _check_image_sizes(manifest: "Manifest", path: object) -> None:
    """Batches of images that all have one size are allocated from the statistics."""
    for name, stats in manifest.stats.items():
        if not stats or not isinstance(manifest.schema[name], Image):
            continue
        if "min_size" not in stats:
            raise Damage(f"'min_size' is missing from the statistics of {name!r}")
        height, width = stats["min_size"]
        if min(height, width) < 1:
            raise Damage(f"the smallest image in {name!r} is said to be {width}x{height} pixels")
        require_within("pixels", height * width, f"{path}, the pixels of {name!r}")
