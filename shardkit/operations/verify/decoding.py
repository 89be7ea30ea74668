"""`--deep`: every sample decoded and checked against the schema."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, ShardkitError
from shardkit.base.memory import is_samples_fault
from shardkit.base.messages import printable
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Image, Nullable, Scalar
from shardkit.core.schema import KEY
from shardkit.datasets.dataset import Dataset
from shardkit.execution.workers import Report
from shardkit.operations.verify.findings import Finding, ValueRange, capped

Run = Callable[[str, Callable[[Any, Report], Any], Sequence[Any]], list[Any]]
"""`run(action, work, tasks)` runs tasks in the workers, under a progress bar named `action`."""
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
    """The indices from `start` to `stop`, in shard `number`, a few megabytes at a time."""
    size = max(1, _BATCH_BYTES * (stop - start) // data.shards[number].entry.size)
    return (np.arange(first, min(first + size, stop)) for first in range(start, stop, size))


def key_at(data: Dataset, index: int) -> str | None:
    """A sample's key, or None if even that cannot be read."""
    with suppress(Exception):
        return str(data.read_columns(np.array([index]), [KEY])[KEY][0])
    return None


def decode_all(data: Dataset, run: Run) -> tuple[list[Finding], Ranges]:
    """Decode every sample. Return the faults, and the range of each field of numbers."""
    results = run("Decoding", functools.partial(_decode_shard, data), shard_tasks(data))
    ranges: Ranges = {}
    for _, part in results:
        for name, found in part.items():
            _widen(ranges, name, found)
    return [finding for findings, _ in results for finding in findings], ranges


def _decode_shard(
    data: Dataset, task: tuple[int, int, int], report: Report
) -> tuple[list[Finding], Ranges]:
    number, start, stop = task
    shard = data.shards[number]
    findings: list[Finding] = []
    ranges: Ranges = {}

    def decode(indices: Indices) -> None:
        try:
            numbers = _decoded_numbers(data, indices)
        except Exception as error:
            if not is_samples_fault(error):
                raise
            if len(indices) > 1:  # Try them one by one, to name the culprits.
                for one in indices[:, None]:
                    decode(one)
                return
            index = int(indices[0])
            findings.append(_bad_sample(shard.path, index - start, key_at(data, index), error))
        else:
            for name, values in numbers.items():
                _widen(ranges, name, _range(values))

    for indices in batches(data, number, start, stop):
        decode(indices)
    report(1, shard.entry.size)
    return capped(findings), ranges


def _decoded_numbers(data: Dataset, indices: Indices) -> dict[str, NDArray[Any]]:
    """Decode and check some samples, and return the values of their fields of real numbers."""
    columns = data.read_columns(indices)
    numbers = {}
    for name, declared in data.schema.items():
        field = declared.field if isinstance(declared, Nullable) else declared
        values: Any = columns[name]
        if not declared.dense:
            values = [value for value in values if value is not None]
        if isinstance(field, Image):
            _decode_images(data, name, field, values)
        elif isinstance(field, Array | Scalar) and field.dtype.kind != "c" and len(values):
            if not declared.dense:
                values = np.concatenate([np.ravel(field.check(value)) for value in values])
            numbers[name] = values
            if name in _LABELS and field.dtype.kind in "iu" and values.size:
                _require_classes(data, name, values)
    return numbers


def _decode_images(data: Dataset, name: str, field: Image, images: Sequence[Any]) -> None:
    size = data.fixed_image_size(name)
    for image in images:
        shape = field.decode(image).shape[:2]
        if size and shape != size:
            raise DataError(f"{name!r} has the size {shape}, and the manifest says {size}")


def _require_classes(data: Dataset, name: str, labels: NDArray[Any]) -> None:
    """Raise DataError for a label that is neither one of the classes nor the one to ignore."""
    classes = data.attrs.get("classes")
    if not isinstance(classes, list):
        return
    first = data.attrs.get("first_label", 0)
    is_outside = (labels < first) | (labels >= first + len(classes))
    is_wrong = is_outside & (labels != data.attrs.get("ignore"))
    if is_wrong.any():
        raise DataError(
            f"{name!r} is {labels[is_wrong].flat[0]}, "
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
