"""What a table's writer stated about a column besides its type: Hugging Face's features."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardkit.sources.parquet.arrow_types import ColumnPath

_LISTS = ("Sequence", "List", "LargeList")


@dataclass(frozen=True)
class Feature:
    """What is stated about one column."""

    kind: str = ""
    """The name of its class in `datasets`, such as "Image"; empty if nothing is stated."""
    classes: tuple[str, ...] = ()
    shape: tuple[int | None, ...] = ()

    @classmethod
    def of(cls, schema: pa.Schema, path: ColumnPath) -> "Feature":
        """The feature in a schema's metadata, or else the shape of one of Arrow's own tensors."""
        column_type = schema.field(path[0]).type
        if isinstance(column_type, pa.FixedShapeTensorType):
            is_in_order = column_type.permutation in (None, sorted(column_type.permutation or ()))
            return cls(shape=tuple(column_type.shape) if is_in_order else ())
        try:
            stated = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
            for name in path:
                stated = _item(stated[name])
            classes = tuple(map(str, stated.get("names") or ()))
            return cls(stated["_type"], classes, tuple(stated.get("shape") or ()))
        except (KeyError, TypeError, ValueError, AttributeError):
            return cls()


def _item(feature: Any) -> Any:
    """The feature of the items of nested lists, in the notation of any version."""
    if isinstance(feature, list) and feature:
        return _item(feature[0])
    is_list = isinstance(feature, dict) and feature.get("_type") in _LISTS
    return _item(feature["feature"]) if is_list else feature
