"""Ready values for a loader's `weights`."""

import itertools
from collections.abc import Iterator, Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.core.fields import Array, Scalar
from shardkit.core.schema import Column
from shardkit.core.source import Source, as_source

_LABELS_AT_ONCE, _BYTES_AT_ONCE, _VARYING_AT_ONCE = 1 << 16, 1 << 26, 16
_NO_CLASS = np.iinfo(np.int64).min


def balanced_weights(
    source: Source, field: str = "label", *, ignore: int | None = None
) -> NDArray[np.float64]:
    """Weights under which each class is drawn equally often.

    With several classes in a sample, drawing by them is like choosing a class, and then one of all
    its pixels or objects. Samples with an empty list of classes count as one more class.

    Args:
        source: The samples. The field is read once.
        field: A Scalar, or an Array of class numbers: a mask, or a list of labels.
        ignore: A number that is no class. For an Array it is by default `attrs["ignore"]`. A
            sample that has nothing else is never drawn.
    """
    source = as_source(source)
    source.schema.require([field])
    kind = source.schema[field]
    if isinstance(kind, Scalar):
        classes = np.concatenate(list(_columns(source, field, _LABELS_AT_ONCE)))
        samples, counts = np.arange(len(source)), np.ones(len(source), np.int64)
    elif isinstance(kind, Array) and kind.dtype.kind in "biu":
        samples, classes, counts = _class_counts(source, field, kind)
        ignore = source.attrs.get("ignore") if ignore is None else ignore
    else:
        raise UsageError(f"{field!r} is {kind}; classes must be a Scalar, or an Array of integers")
    if ignore is not None:
        counted = classes != ignore
        samples, classes, counts = samples[counted], classes[counted], counts[counted]
    _, numbers = np.unique(classes, return_inverse=True)
    shares = counts / np.bincount(numbers, counts)[numbers]
    return np.bincount(samples, shares, len(source)).astype(np.float64)


def _columns(source: Source, field: str, at_once: int) -> Iterator[Column]:
    for part in np.array_split(np.arange(len(source)), len(source) // at_once + 1):
        yield source.read_columns(part, [field])[field]


def _class_counts(source: Source, field: str, kind: Array) -> NDArray[np.int64]:
    """Three rows, with a column for each class in each sample: the sample, class and count."""
    at_once = _BYTES_AT_ONCE // kind.nbytes + 1 if kind.nbytes else _VARYING_AT_ONCE
    columns = _columns(source, field, min(at_once, _LABELS_AT_ONCE))
    found = [np.empty((3, 0), np.int64)]
    for sample, labels in enumerate(itertools.chain.from_iterable(columns)):
        classes, counts = np.unique(labels if labels.size else _NO_CLASS, return_counts=True)
        found.append(np.array([np.full(len(classes), sample), classes, counts], np.int64))
    return np.concatenate(found, axis=1)


def mixture_weights(sources: Sequence[Sized], shares: Sequence[float]) -> NDArray[np.float64]:
    """Weights for `concat(sources)` under which each source has its share of an epoch."""
    sizes = [len(source) for source in sources]
    if len(shares) != len(sizes) or not all(sizes):
        raise UsageError("give one share for each source, and no empty source")
    return np.repeat(np.array(shares, np.float64) / sizes, sizes)
