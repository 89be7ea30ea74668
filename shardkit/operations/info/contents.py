"""What only the samples can tell of a dataset. Only their small fields are read."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardkit.core.fields import Array, Nullable, Scalar
from shardkit.core.schema import Columns
from shardkit.datasets.dataset import Dataset

_LABELS = ("label", "labels", "cls", "image/class/label", "image/object/class/label")
_MOST_READ, _MOST_READ_REMOTELY, _ROWS_AT_ONCE = 2_000_000, 64, 8192
_MOST_FOREIGN = 20_000  # Their records are read whole.


def label_field(data: Dataset) -> str | None:
    for name in _LABELS:
        field = data.schema.get(name)
        field = field.field if isinstance(field, Nullable) else field
        if isinstance(field, Scalar | Array) and field.dtype.kind in "iu":
            return name
    return None


def class_name(data: Dataset, label: int) -> str:
    classes, first = data.attrs.get("classes"), data.attrs.get("first_label")
    place = label - first if isinstance(first, int) else label
    is_named = isinstance(classes, list) and 0 <= place < len(classes)
    return str(classes[place] or label) if is_named else str(label)  # type: ignore[index]


def _count_read(data: Dataset) -> int:
    """Each read from a store fetches a block, so a large remote dataset is only sampled."""
    is_large = data.is_remote and data.size > _MOST_READ_REMOTELY << 20
    return min(
        len(data),
        _MOST_READ_REMOTELY if is_large else _MOST_FOREIGN if data.is_foreign else _MOST_READ,
    )


def read_spaced(data: Dataset, names: list[str]) -> Iterator[Columns]:
    """Some fields of all the samples, or of evenly spaced ones if all would take too long."""
    indices = np.unique(np.linspace(0, len(data) - 1, _count_read(data)).round().astype(np.int64))
    for part in np.array_split(indices, len(indices) // _ROWS_AT_ONCE + 1):
        yield data.read_columns(part, names)


def class_balance(data: Dataset) -> dict[str, Any] | None:
    if not (name := label_field(data)):
        return None
    field, counts = data.schema[name], Counter[int]()
    if histogram := data.stats.get(name, {}).get("histogram"):
        unit, counts = "pixels", Counter({int(code): count for code, count in histogram.items()})
    elif isinstance(field, Array) and len(field.shape) > 1:
        return None
    else:
        unit = "objects" if isinstance(field, Array) else "samples"
        unit += f" of {_count_read(data):,} evenly spaced samples" * (_count_read(data) < len(data))
        for columns in read_spaced(data, [name]):
            values = (
                columns[name]
                if field.dense
                else [n for v in columns[name] if v is not None for n in np.ravel(v)]
            )
            counts.update(np.ravel(values).tolist())
    named = Counter[str]()
    for label in sorted(counts):
        named[class_name(data, label)] += counts[label]
    return {"field": name, "unit": unit, "counts": dict(named)}
