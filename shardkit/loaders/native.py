"""Datasets for other libraries' readers, which take whole local files of one format."""

from pathlib import Path

from shardkit.base.errors import UsageError
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.storage import paths

Shards = Dataset | paths.Inputs


def foreign_paths(data: Shards, reader: str) -> list[Path]:
    """The paths, if they are other tools' files and not a shardkit dataset."""
    found: list[paths.Location] = []
    if isinstance(data, Dataset):
        found = [shard.path for shard in data.shards] if data.is_foreign else []
    elif not (
        hasattr(data, "schema")
        or all(isinstance(each, opening.Ours) for each in opening.locate_datasets(data))
    ):
        found = paths.expand(data)
    return [paths.local(path, reader) for path in found]


def whole_shards(data: Shards, reader: str) -> Dataset:
    if not isinstance(data, Dataset) and hasattr(data, "schema"):
        raise UsageError(f"{reader} reads whole shards; for a view, use DaliLoader or TorchLoader")
    if found := foreign_paths(data, reader):
        raise UsageError(
            f"this {reader} adapter needs a manifest, and {found[0]} has none; "
            "run `shardkit convert shards`, or use TorchLoader"
        )
    return data if isinstance(data, Dataset) else opening.open(data)


def open_as(data: Shards, format: str, reader: str) -> Dataset:
    """The sizes are checked here, since such a reader may not notice a cut."""
    data = whole_shards(data, reader)
    data.require_format(format, reader)
    for shard in data.shards:
        shard.open()
    return data
