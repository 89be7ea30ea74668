"""The fields of every sample, and the columns that batches are read into."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.core.fields import Array, Bytes, Field, Image, Scalar, Text, field_from_json
from shardkit.storage.paths import PathLike, locate
from shardkit.storage.text import read_text

__all__ = ["Sample", "Schema"]

KEY = "__key__"
VALID = "__valid__"
FILE_NAME = "__file_name__"
"""A further column that `read_measured` may give, for formats that record it."""

Sample = dict[str, Any]
"""One sample's values by field name, with its key."""
Column = NDArray[Any] | list[Any]
"""Some samples' stored values: one array for a dense field, and a list for others and for keys."""
Columns = dict[str, Column]

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]


class Schema(Mapping[str, Field]):
    """Field names to fields, in order. `__key__` belongs to every sample and is not listed."""

    def __init__(self, fields: Mapping[str, Field] | None = None, /, **more: Field) -> None:
        self._fields = {**(fields or {}), **more}
        if not self._fields:
            raise UsageError("a schema needs at least one field")
        for name, field in self._fields.items():
            if not isinstance(name, str) or not name or name in (KEY, VALID, FILE_NAME):
                raise UsageError(f"{name!r} cannot be the name of a field; choose another")
            if not isinstance(field, Field):
                raise UsageError(
                    f"field {name!r} is {field!r}; it must be Image(), Array(dtype, shape), "
                    "Scalar(dtype), Text() or Bytes()"
                )

    def __getitem__(self, name: str) -> Field:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Schema({self._fields})"

    def require(self, names: Iterable[str]) -> None:
        """Raise unless each name is a field."""
        for name in names:
            if name not in self._fields:
                raise UsageError(f"there is no field {name!r}; the fields are {', '.join(self)}")

    def columns(
        self, count: int, names: Iterable[str] | None = None, allocate: Allocate = np.empty
    ) -> Columns:
        """Empty columns for `count` samples; by default for the key and every field."""
        columns: Columns = {}
        for name in (KEY, *self) if names is None else names:
            layout = None if name == KEY else self[name].dense
            if layout:
                shape, dtype = layout
                columns[name] = allocate((count, *shape), dtype)
            else:
                columns[name] = [None] * count
        return columns

    def store(self, sample: Mapping[str, Any], columns: Columns, slot: int) -> None:
        """Check a sample, and put those of its fields that have a column into row `slot`."""
        if not isinstance(sample, Mapping):
            raise DataError(f"a sample must be a dict, not {type(sample).__name__}")
        differing = (sample.keys() - {KEY}) ^ self._fields.keys()
        if differing:
            raise DataError(
                f"the sample and the schema differ in {sorted(differing, key=str)}; "
                f"every sample must have exactly the fields {', '.join(self)}"
            )
        for name, column in columns.items():
            try:
                column[slot] = (Text() if name == KEY else self[name]).check(sample[name])
            except DataError as error:
                raise DataError(f"field {name!r}: {error}") from None

    @classmethod
    def infer(cls, sample: Mapping[str, Any]) -> "Schema":
        """The schema of one sample. Arrays get its shapes, and only Pillow images are Images."""
        return cls({name: _infer_field(value) for name, value in sample.items() if name != KEY})

    def to_json(self) -> dict[str, Any]:
        """The fields as a manifest lists them."""
        return {name: field.to_json() for name, field in self.items()}

    @classmethod
    def from_file(cls, path: PathLike) -> "Schema":
        """The schema in a file: the JSON of `to_json`, alone or under "schema" as `info` has it."""
        try:
            content = json.loads(read_text(locate(path)))
            is_nested = "schema" in content and "kind" not in content["schema"]
            return cls.from_json(content["schema"] if is_nested else content)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(
                f"{path} does not hold a schema ({cause_of(error)}); write it like "
                '{"jpg": {"kind": "image"}, "cls": {"kind": "scalar", "dtype": "int64"}}'
            ) from None

    @classmethod
    def from_json(cls, description: Mapping[str, Any]) -> "Schema":
        """The schema that `to_json` describes."""
        return cls({name: field_from_json(field) for name, field in description.items()})


def _infer_field(value: Any) -> Field:
    if isinstance(value, PIL.Image.Image):
        return Image()
    if isinstance(value, str):
        return Text()
    if isinstance(value, bytes):
        return Bytes()
    array = np.asarray(value)
    return Array(array.dtype, array.shape) if array.ndim else Scalar(array.dtype)


def as_array(column: Column) -> NDArray[Any]:
    """The column of a field that is known to be dense, as the array that it is."""
    assert isinstance(column, np.ndarray)
    return column


def as_list(column: Column) -> list[Any]:
    """The column of keys, or of a field that is known not to be dense, as the list that it is."""
    assert isinstance(column, list)
    return column


def scatter(column: Column, slots: NDArray[np.int64], values: Any) -> None:
    """Put values into the given rows of a column of either kind."""
    if not isinstance(column, list):
        column[slots] = values
        return
    are_consecutive = len(slots) > 1 and (np.diff(slots) == 1).all()
    if are_consecutive and isinstance(values, list) and len(values) == len(slots):
        column[slots[0] : slots[-1] + 1] = values
    else:
        for slot, value in zip(slots.tolist(), values, strict=True):
            column[slot] = value


def file_names_of(columns: Columns) -> list[str]:
    """The name of each sample's input file, or if that is not known, the last part of its key."""
    if FILE_NAME in columns:
        return list(columns[FILE_NAME])
    return [key.rpartition("/")[2] for key in columns[KEY]]


def byte_rows(column: NDArray[Any]) -> NDArray[np.uint8]:
    """A dense column's memory, as one row of bytes per sample."""
    return column.reshape(len(column), column[:1].size).view(np.uint8)
