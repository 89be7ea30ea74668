"""Statistics that workers gather while writing, as plain JSON values that can be merged."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.core.fields import Array, Field, Image
from shardkit.core.schema import Columns
from shardkit.pixels import codec

FieldStats = dict[str, Any]
Stats = dict[str, FieldStats]
"""Statistics by field name."""

_MOMENTS = ("count", "mean", "std")
DIFFERENCE_MOMENTS = ("diff_count", "diff_mean", "diff_std")

_MOST_CLASSES = 4096  # More are instance numbers or measurements, and get no histogram.
_VALUES_AT_ONCE = 1 << 16  # Keeps the float64 copy in the CPU's cache.


def measure(schema: Mapping[str, Field], columns: Columns) -> Stats:
    """Sizes of images, and per-channel figures of real arrays that name their channels."""
    stats: Stats = {}
    for name, field in schema.items():
        if isinstance(field, Image):
            stats[name] = _image_stats(columns[name])
        elif isinstance(field, Array) and field.channels and field.dtype.kind != "c":
            batches = [columns[name]] if field.dense else [one[None] for one in columns[name]]
            channels_first = (np.moveaxis(b, field.channel_axis + 1, 0) for b in batches)
            stats[name] = functools.reduce(_merge_field, map(_batch_stats, channels_first))
    return stats


def _image_stats(images: list[codec.StoredImage]) -> dict[str, Any]:
    sizes = codec.sizes_of(images)
    return {
        "images": len(images),
        "jpegs": sum(codec.are_jpegs(images)),
        "min_size": sizes.min(0).tolist(),
        "max_size": sizes.max(0).tolist(),
    }


def _batch_stats(values: NDArray[Any]) -> dict[str, Any]:
    """Of an array with channels first and samples second."""
    stats = channel_stats(values) | {"all_nan_samples": [0] * len(values)}
    if any(stats["nan_count"]):
        empty = np.isnan(values).all(tuple(range(2, values.ndim)))
        stats["all_nan_samples"] = empty.sum(1).tolist()
    return stats


def channel_stats(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> dict[str, Any]:
    """Figures over the finite (and `valid`) values, for each entry of the first axis."""
    rows = values.reshape(len(values), values[0].size)
    usable = None if valid is None else np.broadcast_to(valid, values.shape).reshape(rows.shape)
    step = max(_VALUES_AT_ONCE // len(rows), 1024)
    spans = [np.s_[:, start : start + step] for start in range(0, max(rows.shape[1], 1), step)]
    parts = [_moments(rows[span], None if usable is None else usable[span]) for span in spans]
    count, mean, variance, low, high, nans = np.moveaxis(np.array(parts), 1, 0)
    total, pooled_mean, std = _pool(count, mean, variance)
    return {
        "count": total,
        "mean": pooled_mean,
        "std": std,
        "min": np.fmin.reduce(low).tolist(),
        "max": np.fmax.reduce(high).tolist(),
        "nan_count": nans.sum(0).astype(int).tolist(),
    }


@np.errstate(invalid="ignore", over="ignore")
def _moments(rows: NDArray[Any], valid: NDArray[np.bool_] | None) -> list[NDArray[Any]]:
    wide = rows.astype(np.float64, order="C")
    count, nans = np.full(len(rows), rows.shape[1]), np.zeros(len(rows))
    total, missing = wide.sum(1), None
    if not np.isfinite(total).all() or (valid is not None and not valid.all()):
        nans = np.count_nonzero(np.isnan(wide), axis=1)
        missing = ~np.isfinite(wide) if valid is None else ~(np.isfinite(wide) & valid)
        count = count - np.count_nonzero(missing, axis=1)
        wide[missing] = 0
        total = wide.sum(1)
        wide[missing] = np.nan
    low, high = (extreme.reduce(wide, axis=1, initial=np.nan) for extreme in (np.fmin, np.fmax))
    mean = total / count
    wide -= mean[:, None]
    if missing is not None:
        wide[missing] = 0
    return [count, mean, np.einsum("ij,ij->i", wide, wide) / count, low, high, nans]


@np.errstate(invalid="ignore", over="ignore")
def _pool(count: NDArray[Any], mean: NDArray[Any], variance: NDArray[Any]) -> list[list[Any]]:
    """Count, mean and standard deviation of the union of the groups along the first axis."""
    total = count.sum(0)
    mean, variance = np.where(count, mean, 0), np.where(count, variance, 0)
    pooled = (count * mean).sum(0) / total
    spread = (count * (variance + (mean - pooled) ** 2)).sum(0) / total
    return [total.astype(int).tolist(), pooled.tolist(), np.sqrt(spread).tolist()]


_COMBINE: dict[str, np.ufunc] = {
    **dict.fromkeys(
        ("images", "jpegs", "new_jpegs", "nan_count", "all_nan_samples", "ignored"), np.add
    ),
    **dict.fromkeys(("min", "min_size"), np.fmin),
    **dict.fromkeys(("max", "max_size"), np.fmax),
}


def _merge_field(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, Any]:
    both = {key: (a[key], b[key]) for key in a if key in b}
    merged = {k: _COMBINE[k](*pair).tolist() for k, pair in both.items() if k in _COMBINE}
    for keys in (_MOMENTS, DIFFERENCE_MOMENTS):
        if keys[0] in both:
            count, mean, std = (np.array(both[key]) for key in keys)
            merged.update(zip(keys, _pool(count, mean, std**2), strict=True))
    if "histogram" in both and len(codes := {*a["histogram"], *b["histogram"]}) <= _MOST_CLASSES:
        merged["histogram"] = {
            code: sum(side.get(code, 0) for side in both["histogram"])
            for code in sorted(codes, key=int)
        }
    if "reencoded" in both:
        merged["reencoded"] = dict(
            sorted((Counter(a["reencoded"]) + Counter(b["reencoded"])).items())
        )
    return {key: merged[key] for key in both if key in merged}


def merge_all(parts: Sequence[Mapping[str, Mapping[str, Any]]]) -> Stats:
    """Statistics of the union, for the fields that every part has them for."""
    names = [name for name in parts[0] if all(name in part for part in parts)] if parts else []
    return {
        name: dict(functools.reduce(_merge_field, (part[name] for part in parts))) for name in names
    }
