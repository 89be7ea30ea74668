"""Ready values for a loader's `weights`."""

from collections.abc import Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.core.fields import Scalar
from shardkit.core.source import Source, as_source

_LABELS_AT_ONCE = 1 << 16


def balanced_weights(source: Source, field: str = "label") -> NDArray[np.float64]:
    """Weights under which each value of a Scalar field is drawn equally often."""
    source = as_source(source)
    source.schema.require([field])
    if not isinstance(source.schema[field], Scalar):
        raise UsageError(f"{field!r} is {source.schema[field]}; classes must be a Scalar field")
    parts = np.array_split(np.arange(len(source)), len(source) // _LABELS_AT_ONCE + 1)
    labels = np.concatenate([source.read_columns(part, [field])[field] for part in parts])
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights: NDArray[np.float64] = 1 / counts[classes]
    return weights


def mixture_weights(sources: Sequence[Sized], shares: Sequence[float]) -> NDArray[np.float64]:
    """Weights for `concat(sources)` under which each source has its share of an epoch."""
    sizes = [len(source) for source in sources]
    if len(shares) != len(sizes) or not all(sizes):
        raise UsageError("give one share for each source, and no empty source")
    return np.repeat(np.array(shares, np.float64) / sizes, sizes)
