"""Convert data to WebDataset, TFRecord and FFCV shards, and load it back fast."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from shardkit.base.errors import (
    DataError,
    MissingExtraError,
    SampleError,
    ShardkitError,
    StorageError,
    UsageError,
)
from shardkit.base.former_names import FormerNames
from shardkit.base.version import __version__

if TYPE_CHECKING:
    from shardkit.base.acceleration import accelerated
    from shardkit.core.fields import Array, Bytes, Image, Nullable, Scalar, Text
    from shardkit.core.joins import concat
    from shardkit.core.merging import merge
    from shardkit.core.schema import Schema
    from shardkit.core.source import Source
    from shardkit.datasets.dataset import Dataset
    from shardkit.datasets.opening import open, open_splits
    from shardkit.operations.bench import bench
    from shardkit.operations.convert import Writer, convert
    from shardkit.operations.index import index
    from shardkit.operations.info import info
    from shardkit.operations.verify import verify

__all__ = [
    "Array",
    "Bytes",
    "DataError",
    "Dataset",
    "Image",
    "MissingExtraError",
    "Nullable",
    "SampleError",
    "Scalar",
    "Schema",
    "ShardkitError",
    "Source",
    "StorageError",
    "Text",
    "UsageError",
    "Writer",
    "__version__",
    "accelerated",
    "bench",
    "concat",
    "convert",
    "index",
    "info",
    "merge",
    "open",
    "open_splits",
    "verify",
]

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    **dict.fromkeys(("Array", "Bytes", "Image", "Nullable", "Scalar", "Text"), "core.fields"),
    **dict.fromkeys(("open", "open_splits"), "datasets.opening"),
    "Dataset": "datasets.dataset",
    **{name: f"operations.{name}" for name in ("bench", "convert", "index", "info", "verify")},
    "Schema": "core.schema",
    "Source": "core.source",
    "Writer": "operations.convert",
    "accelerated": "base.acceleration",
    "concat": "core.joins",
    "merge": "core.merging",
}

sys.meta_path.append(FormerNames())

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'shardkit' has no attribute {name!r}")
        return getattr(importlib.import_module(f"shardkit.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
