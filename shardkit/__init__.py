"""Convert data to WebDataset, TFRecord and FFCV shards, and load it back fast."""

import importlib
from typing import TYPE_CHECKING, Any

from shardkit.errors import DataError, MissingExtraError, SampleError, ShardkitError, UsageError
from shardkit.version import __version__

if TYPE_CHECKING:
    from shardkit.dataset import Dataset, open
    from shardkit.fields import Array, Bytes, Image, Scalar, Text
    from shardkit.joining import concat
    from shardkit.operations.bench import bench
    from shardkit.operations.convert import convert
    from shardkit.operations.index import index
    from shardkit.operations.verify import verify
    from shardkit.schema import Schema
    from shardkit.source import Source

__all__ = [
    "Array",
    "Bytes",
    "DataError",
    "Dataset",
    "Image",
    "MissingExtraError",
    "SampleError",
    "Scalar",
    "Schema",
    "ShardkitError",
    "Source",
    "Text",
    "UsageError",
    "__version__",
    "bench",
    "concat",
    "convert",
    "index",
    "open",
    "verify",
]

# Imported on first use, so that the command line starts without NumPy.
_HOMES = {
    **dict.fromkeys(("Array", "Bytes", "Image", "Scalar", "Text"), "fields"),
    **dict.fromkeys(("Dataset", "open"), "dataset"),
    **{name: f"operations.{name}" for name in ("bench", "convert", "index", "verify")},
    "Schema": "schema",
    "Source": "source",
    "concat": "joining",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'shardkit' has no attribute {name!r}")
        return getattr(importlib.import_module(f"shardkit.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
