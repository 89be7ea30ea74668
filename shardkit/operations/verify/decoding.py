"""`--deep`: every sample decoded and held against the schema."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, ShardkitError, StorageError
from shardkit.base.messages import printable
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Image, Nullable, Scalar
from shardkit.core.schema import KEY
from shardkit.datasets.dataset import Dataset
from shardkit.execution.workers import Report
from shardkit.operations.verify.findings import Finding, ValueRange, capped

Run = Callable[[str, Callable[[Any, Report], Any], Sequence[Any]], list[Any]]
Ranges = dict[str, ValueRange]

_BATCH_BYTES = 1 << 23
_LABELS = ("label", "labels")


def shard_tasks(data: Dataset) -> list[tuple[int, int, int]]:
    """Each shard's number, and its range of the dataset."""
    ends = np.cumsum(data.shard_counts).tolist()
    return [
        (n, end - count, end)
        for n, (count, end) in enumerate(zip(data.shard_counts, ends, strict=True))
    ]


def batches(data: Dataset, number: int, start: int, stop: int) -> Iterator[Indices]:
    size = max(1, _BATCH_BYTES * (stop - start) // data.shards[number].entry.size)
    return (np.arange(first, min(first + size, stop)) for first in range(start, stop, size))


def key_at(data: Dataset, index: int) -> str | None:
    with suppress(Exception):
        return str(data.read_columns(np.array([index]), [KEY])[KEY][0])
    return None


def decode_all(data: Dataset, run: Run) -> tuple[list[Finding], Ranges]:
    results = run("Decoding", functools.partial(_decode_shard, data), shard_tasks(data))
    ranges: Ranges = {}
    for _, part in results:
        for name, found in part.items():
            _widen(ranges, name, found)
    return [finding for findings, _ in results for finding in findings], ranges


def _decode_shard(
    data: Dataset, task: tuple[int, int, int], report: Report
) -> tuple[list[Finding], Ranges]:
    shard, findings, ranges = data.shards[task[0]], list[Finding](), Ranges()

    def decode(indices: Indices) -> None:
        try:
            numbers = _decoded_numbers(data, indices)
        except StorageError:
            raise
        except Exception as error:
            if len(indices) > 1:
                for one in indices[:, None]:
                    decode(one)
                return
            index = int(indices[0])
            findings.append(_bad_sample(shard.path, index - task[1], key_at(data, index), error))
        else:
            for name, values in numbers.items():
                _widen(ranges, name, _range(values))

    for indices in batches(data, *task):
        decode(indices)
    report(1, shard.entry.size)
    return capped(findings), ranges


def _decoded_numbers(data: Dataset, indices: Indices) -> dict[str, Any]:
    columns, numbers = data.read_columns(indices), {}
    for name, declared in data.schema.items():
        field = declared.field if isinstance(declared, Nullable) else declared
        values = columns[name] if declared.dense else [v for v in columns[name] if v is not None]
        if isinstance(field, Image):
            size = data.fixed_image_size(name)
            for shape in (field.decode(image).shape[:2] for image in values):
                if size and shape != size:
                    raise DataError(f"{name!r} has the size {shape}, and the manifest says {size}")
        elif isinstance(field, Array | Scalar) and field.dtype.kind != "c" and len(values):
            flat: Any = (
                values
                if declared.dense
                else np.concatenate([np.ravel(field.check(v)) for v in values])
            )
            numbers[name] = flat
            if name in _LABELS and field.dtype.kind in "iu" and flat.size:
                _require_classes(data, name, flat)
    return numbers


def _require_classes(data: Dataset, name: str, labels: Any) -> None:
    if isinstance(classes := data.attrs.get("classes"), list):
        first = data.attrs.get("first_label", 0)
        outside = ((labels < first) | (labels >= first + len(classes))) & (
            labels != data.attrs.get("ignore")
        )
        if outside.any():
            raise DataError(
                f"{name!r} is {labels[outside].flat[0]}, "
                f"and there are {len(classes)} classes from {first}"
            )


def _bad_sample(path: object, row: int, key: str | None, error: Exception) -> Finding:
    message, remedy = f"row {row}: {error}", "mend the input, and convert again"
    if isinstance(error, ShardkitError):
        return Finding.of(path, DataError(message), remedy, key)
    return Finding(str(path), printable(message), remedy, key=key)


def _range(values: NDArray[Any]) -> ValueRange:
    nan = inf = 0
    if values.dtype.kind == "f":
        is_finite = np.isfinite(values)
        if not is_finite.all():
            nan = int(np.isnan(values).sum())
            inf = int((~is_finite).sum()) - nan
            values = values[is_finite]
    if not values.size:
        return ValueRange(min=None, max=None, nan=nan, inf=inf)
    return ValueRange(min=values.min().item(), max=values.max().item(), nan=nan, inf=inf)


def _widen(ranges: Ranges, name: str, found: ValueRange) -> None:
    """Extend the range of the field `name` to cover `found` too."""
    known = ranges.setdefault(name, ValueRange(min=None, max=None, nan=0, inf=0))
    lows = [low for low in (known["min"], found["min"]) if low is not None]
    highs = [high for high in (known["max"], found["max"]) if high is not None]
    known["min"] = min(lows, default=None)
    known["max"] = max(highs, default=None)
    known["nan"] += found["nan"]
    known["inf"] += found["inf"]
