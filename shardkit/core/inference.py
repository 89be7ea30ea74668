"""Inferring the fields that a mapped function returns, and widening them when they prove narrow."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array, Field, Nullable, Scalar
from shardkit.core.schema import KEY, Sample, Schema


class _TracedInt(int):
    """An integer with an identity of its own. Python shares one object among small integers."""


def traceable(sample: Sample) -> Sample:
    """The same sample, with values that can be recognised by identity in a function's result."""
    return {
        name: _TracedInt(value) if type(value) is int else value for name, value in sample.items()
    }


def passed_names(given: Sample, result: Sample) -> dict[str, str]:
    """For each value in a result that is one of the `traceable` values given, its old name."""
    passed = {}
    for name, value in result.items():
        same = [old for old in given if old != KEY and given[old] is value]
        if same and name != KEY:
            passed[name] = name if name in same else same[0]
    return passed


def infer_schema(known: Schema, given: Sample, result: Sample) -> Schema:
    """The schema of a result. A field keeps its kind under any name while that still fits."""
    passed = passed_names(given, result)
    fields = {}
    for name, value in result.items():
        old_field = known.get(passed.get(name, name))
        if old_field and (name in passed or _still_fits(old_field, value)):
            fields[name] = old_field
        elif name != KEY:
            fields[name] = _infer_field(name, value)
    return Schema(fields)


def _infer_field(name: str, value: Any) -> Field:
    try:
        return Schema.infer({name: value})[name]
    except (UsageError, ValueError) as error:
        raise UsageError(
            f"the kind of {name!r} cannot be inferred from {value!r:.60} ({error}); "
            "pass its field to map() in schema="
        ) from None


def _still_fits(field: Field, value: Any) -> bool:
    """Whether a field describes a changed value as it is, with no cast."""
    try:
        stored = field.check(value)
    except DataError:
        return False
    if hasattr(value, "dtype"):
        return bool(value.dtype == getattr(stored, "dtype", None))
    return type(field.decode(stored)) is type(value)


def widened_schema(schema: Schema, result: Mapping[str, Any]) -> Schema | None:
    """A schema that also fits this result, if a wider shape or dtype or a None is enough."""
    if result.keys() - {KEY} != schema.keys():
        return None
    fields = {name: _widened(field, result[name]) for name, field in schema.items()}
    return Schema(fields) if fields != dict(schema) else None


def _widened(field: Field, value: Any) -> Field:
    with suppress(DataError):
        field.check(np.float64(value) if type(value) is float else value)
        return field
    if value is None:
        return Nullable(field)
    if isinstance(field, Nullable):
        return Nullable(_widened(field.field, value))
    with suppress(TypeError, ValueError):  # It is no number at all, and no wider field helps.
        array = np.asarray(value)
        return widened_numbers(field, array.dtype, array.shape) or field
    return field


def widened_numbers(field: Field, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Field | None:
    """A field that also holds numbers of this dtype and shape; None if it has other axes."""
    if isinstance(field, Scalar) and not shape:
        return Scalar(np.result_type(field.dtype, dtype))
    if not isinstance(field, Array) or len(shape) != len(field.shape):
        return None
    sizes = [old if old == new else None for old, new in zip(field.shape, shape, strict=True)]
    keeps_channels = field.channels and sizes[field.channel_axis] is not None
    channels = field.channels if keeps_channels else None
    return Array(np.result_type(field.dtype, dtype), sizes, field.dims, channels)


def as_code(schema: Schema) -> str:
    """A schema as Python that needs only `import shardkit`."""
    entries = [f"{name!r}: {_field_as_code(field)}" for name, field in schema.items()]
    return f"{{{', '.join(entries)}}}"


def _field_as_code(field: Field) -> str:
    if isinstance(field, Nullable):
        return f"shardkit.Nullable({_field_as_code(field.field)})"
    return f"shardkit.{field!r}"
