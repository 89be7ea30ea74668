"""What only the samples can tell of a dataset. Only their small fields are read."""

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from shardkit.core.fields import Array, Nullable, Scalar
from shardkit.core.schema import Columns
from shardkit.datasets.dataset import Dataset

_LABELS = ("label", "labels", "cls", "image/class/label", "image/object/class/label")
_MOST_READ, _MOST_READ_REMOTELY, _ROWS_AT_ONCE = 2_000_000, 64, 8192
_MOST_FOREIGN = 20_000  # Their records are read whole.


class ClassBalance(TypedDict):
    """The field that holds the classes, what is counted in it, and the counts by class name."""

    field: str
    unit: str
    counts: dict[str, int]


def label_field(data: Dataset) -> str | None:
    """The name of the integer field that holds class numbers, going by the usual names."""
    for name in _LABELS:
        field = data.schema.get(name)
        field = field.field if isinstance(field, Nullable) else field
        if isinstance(field, Scalar | Array) and field.dtype.kind in "iu":
            return name
    return None


def class_name(data: Dataset, label: int) -> str:
    """The name of a class, or its number if the dataset gives it no name."""
    classes, first = data.attrs.get("classes"), data.attrs.get("first_label")
    place = label - first if isinstance(first, int) else label
    if isinstance(classes, list) and 0 <= place < len(classes):
        return str(classes[place] or label)
    return str(label)


def _count_read(data: Dataset) -> int:
    """How many samples to read. Each read from a store fetches a block, so there it is few."""
    if data.is_remote and data.size > _MOST_READ_REMOTELY << 20:
        return min(len(data), _MOST_READ_REMOTELY)
    return min(len(data), _MOST_FOREIGN if data.is_foreign else _MOST_READ)


def read_spaced(data: Dataset, names: list[str]) -> Iterator[Columns]:
    """Some fields of all the samples, or of evenly spaced ones if all would take too long."""
    indices = np.unique(np.linspace(0, len(data) - 1, _count_read(data)).round().astype(np.int64))
    for part in np.array_split(indices, len(indices) // _ROWS_AT_ONCE + 1):
        yield data.read_columns(part, names)


def class_balance(data: Dataset) -> ClassBalance | None:
    """How many pixels, objects or samples each class has, or None if that cannot be told."""
    name = label_field(data)
    if name is None:
        return None
    field = data.schema[name]
    histogram = data.stats.get(name, {}).get("histogram")
    if histogram:
        unit = "pixels"
        counts = Counter({int(code): count for code, count in histogram.items()})
    elif isinstance(field, Array) and len(field.shape) > 1:
        return None
    else:
        unit = "objects" if isinstance(field, Array) else "samples"
        if _count_read(data) < len(data):
            unit += f" of {_count_read(data):,} evenly spaced samples"
        counts = _count_labels(data, name)
    by_name: Counter[str] = Counter()
    for label in sorted(counts):
        by_name[class_name(data, label)] += counts[label]
    return {"field": name, "unit": unit, "counts": dict(by_name)}


def _count_labels(data: Dataset, name: str) -> Counter[int]:
    counts: Counter[int] = Counter()
    for columns in read_spaced(data, [name]):
        if data.schema[name].dense:
            counts.update(np.ravel(columns[name]).tolist())
            continue
        for labels in columns[name]:
            if labels is not None:
                counts.update(np.ravel(labels).tolist())
    return counts
