"""Datasets for other libraries' readers, which take whole local files of one format."""

from pathlib import Path

from shardkit.base.errors import UsageError
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.storage import paths

Shards = Dataset | paths.Inputs


def foreign_paths(data: Shards, reader: str) -> list[Path]:
    """The local paths of other tools' files. A shardkit dataset or another source gives none."""
    return [paths.local(path, reader) for path in _foreign_locations(data)]


def _foreign_locations(data: Shards) -> list[paths.Location]:
    if isinstance(data, Dataset):
        return [shard.path for shard in data.shards] if data.is_foreign else []
    if hasattr(data, "schema"):
        return []
    if all(isinstance(found, opening.Ours) for found in opening.locate_datasets(data)):
        return []
    return paths.expand(data)


def whole_shards(data: Shards, reader: str) -> Dataset:
    """The data as a shardkit dataset. A view or other tools' files raise UsageError."""
    if not isinstance(data, Dataset) and hasattr(data, "schema"):
        raise UsageError(f"{reader} reads whole shards; for a view, use DaliLoader or TorchLoader")
    found = foreign_paths(data, reader)
    if found:
        raise UsageError(
            f"this {reader} adapter needs a manifest, and {found[0]} has none; "
            "run `shardkit convert shards`, or use TorchLoader"
        )
    return data if isinstance(data, Dataset) else opening.open(data)


def open_as(data: Shards, format: str, reader: str) -> Dataset:
    """The data as a shardkit dataset in `format`, for the library named `reader`.

    Each shard's size is checked here, since that library may not notice a file that is cut short.
    """
    data = whole_shards(data, reader)
    data.require_format(format, reader)
    for shard in data.shards:
        shard.open()
    return data
