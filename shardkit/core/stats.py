"""Statistics that workers gather while writing, as plain JSON values that can be merged."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from shardkit.core import percentiles
from shardkit.core.fields import Array, Field, Image
from shardkit.core.schema import Column, Columns, as_list
from shardkit.pixels import codec


class FieldStats(TypedDict, total=False):
    """The statistics of one field. Which it has depends on its kind; a source may add others."""

    # Of arrays with named channels, for each channel, over its finite values:
    count: list[int]
    mean: list[float]
    std: list[float]
    min: list[float]
    max: list[float]
    nan_count: list[int]
    all_nan_samples: list[int]
    percentiles: list[list[float]]  # From the 0th to the 100th, approximately.
    # The same, of the change over one time step:
    diff_count: list[int]
    diff_mean: list[float]
    diff_std: list[float]
    # Of label rasters, in pixels:
    histogram: dict[str, int]
    ignored: int
    # Of images, with sizes as height and width:
    images: int
    jpegs: int
    new_jpegs: int
    reencoded: dict[str, int]
    min_size: list[int]
    max_size: list[int]


Stats = dict[str, FieldStats]
"""Statistics by field name."""

_MOMENTS = ("count", "mean", "std")
DIFFERENCE_MOMENTS = ("diff_count", "diff_mean", "diff_std")

_MOST_CLASSES = 4096  # More are instance numbers or measurements, and get no histogram.
# Each shard's percentiles are held until the commit, which for more channels takes gigabytes.
_MOST_CHANNELS_FOR_PERCENTILES = 32
_VALUES_AT_ONCE = 1 << 16  # Keeps the float64 copy in the CPU's cache.


def measure(schema: Mapping[str, Field], columns: Columns) -> Stats:
    """Sizes of images, and per-channel figures of real arrays that name their channels."""
    stats: Stats = {}
    for name, field in schema.items():
        if isinstance(field, Image):
            stats[name] = _image_stats(as_list(columns[name]))
        elif isinstance(field, Array) and field.channels and field.dtype.kind != "c":
            stats[name] = _array_stats(field, columns[name])
    return stats


def _image_stats(images: list[codec.StoredImage]) -> FieldStats:
    sizes = codec.sizes_of(images)
    return {
        "images": len(images),
        "jpegs": sum(codec.are_jpegs(images)),
        "min_size": sizes.min(0).tolist(),
        "max_size": sizes.max(0).tolist(),
    }


def _array_stats(field: Array, column: Column) -> FieldStats:
    batches = [one[None] for one in column] if isinstance(column, list) else [column]
    channels_first = (np.moveaxis(batch, field.channel_axis + 1, 0) for batch in batches)
    return _merge_field(list(map(_batch_stats, channels_first)))


def _batch_stats(values: NDArray[Any]) -> FieldStats:
    """The statistics of an array with channels first and samples second."""
    stats = channel_stats(values)
    stats["all_nan_samples"] = [0] * len(values)
    if any(stats["nan_count"]):
        is_empty = np.isnan(values).all(axis=tuple(range(2, values.ndim)))
        stats["all_nan_samples"] = is_empty.sum(axis=1).tolist()
    return stats


def channel_stats(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> FieldStats:
    """Figures over the finite (and `valid`) values, for each entry of the first axis."""
    rows, usable = _as_rows(values, valid)
    stats = channel_moments(rows, usable)
    if len(rows) > _MOST_CHANNELS_FOR_PERCENTILES:
        return stats
    inner = percentiles.estimate(rows)
    for channel in np.flatnonzero(np.less(stats["count"], rows.shape[1])):
        counted = np.isfinite(rows[channel])
        if usable is not None:
            counted &= usable[channel]
        inner[channel] = percentiles.estimate(rows[channel][counted][None])
    stats["percentiles"] = np.column_stack([stats["min"], inner, stats["max"]]).tolist()
    return stats


def _as_rows(
    values: NDArray[Any], valid: NDArray[np.bool_] | None
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    rows = values.reshape(len(values), values[0].size)
    return rows, None if valid is None else np.broadcast_to(valid, values.shape).reshape(rows.shape)


def channel_moments(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> FieldStats:
    """The figures of `channel_stats` that are exact: all but the percentiles."""
    rows, usable = _as_rows(values, valid)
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
    """For each row: its count, mean, variance, least and greatest value, and number of NaNs."""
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


_TOTALS = ("images", "jpegs", "new_jpegs", "nan_count", "all_nan_samples", "ignored")
_COMBINE: dict[str, np.ufunc] = {
    **dict.fromkeys(_TOTALS, np.add),
    **dict.fromkeys(("min", "min_size"), np.fmin),
    **dict.fromkeys(("max", "max_size"), np.fmax),
}


def _merge_field(parts: Sequence[FieldStats]) -> FieldStats:
    """The statistics of a union. Those that one part lacks, or that have no rule, are left out."""
    merged = copy.copy(functools.reduce(_merge_two, parts))
    if len(parts) > 1 and all("percentiles" in part and "count" in part for part in parts):
        # All at once, since each merge of percentiles loses a little.
        counts = [part["count"] for part in parts]
        merged["percentiles"] = percentiles.merge([part["percentiles"] for part in parts], counts)
    return merged


def _merge_two(a: Mapping[str, Any], b: Mapping[str, Any]) -> FieldStats:
    shared = [key for key in a if key in b]
    merged = {key: _COMBINE[key](a[key], b[key]).tolist() for key in shared if key in _COMBINE}
    for keys in (_MOMENTS, DIFFERENCE_MOMENTS):
        if set(keys).issubset(shared):
            count, mean, std = (np.array([a[key], b[key]]) for key in keys)
            merged.update(zip(keys, _pool(count, mean, std**2), strict=True))
    if "histogram" in shared:
        codes = sorted({*a["histogram"], *b["histogram"]}, key=int)
        if len(codes) <= _MOST_CLASSES:
            merged["histogram"] = _summed(a["histogram"], b["histogram"], codes)
    if "reencoded" in shared:
        reasons = sorted({*a["reencoded"], *b["reencoded"]})
        merged["reencoded"] = _summed(a["reencoded"], b["reencoded"], reasons)
    return cast(FieldStats, {key: merged[key] for key in shared if key in merged})


def _summed(a: Mapping[str, int], b: Mapping[str, int], keys: Sequence[str]) -> dict[str, int]:
    return {key: a.get(key, 0) + b.get(key, 0) for key in keys}


def merge_all(parts: Sequence[Mapping[str, FieldStats]]) -> Stats:
    """The statistics of a union, for the fields that every part has them for."""
    if not parts:
        return {}
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: _merge_field([part[name] for part in parts]) for name in names}
