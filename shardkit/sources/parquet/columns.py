"""The columns of a table as fields, with one class for each way of reading values."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.core.fields import Array, Field
from shardkit.sources.parquet.arrow_types import TEXT, ColumnPath, as_arrays, values_at
from shardkit.sources.parquet.table import Table
from shardkit.storage.reading import read_files


@dataclass(frozen=True)
class Column:
    """A column whose values are stored as they are: numbers, text or bytes."""

    path: ColumnPath
    arrow_type: pa.DataType
    """A type that holds its values in all the tables."""
    field: Field
    """The field for its values, leaving aside that some may be null."""

    @property
    def title(self) -> str:
        """What users call it, with a dot before the name of a struct's member."""
        return ".".join(self.path)

    def read(self, table: Table, rows: pa.Table) -> Sequence[Any]:
        """The value in each of some rows of a table, with None for a null."""
        if self.path not in table.types:
            return [None] * len(rows)
        values = values_at(rows, self.path)
        if not values.null_count:
            return self._read_present(table, values)
        if values.null_count == len(values):
            return [None] * len(values)
        present = iter(self._read_present(table, values.drop_null()))
        return [next(present) if is_valid else None for is_valid in values.is_valid().to_pylist()]

    def _read_present(self, table: Table, values: pa.Array) -> Sequence[Any]:
        """Values of which none is null, in the form that is stored."""
        values = self._cast(values, self.arrow_type)
        plain: Sequence[Any] = (
            values.to_numpy(zero_copy_only=False) if self.field.dense else values.to_pylist()
        )
        return plain

    def _cast(self, values: pa.Array, arrow_type: pa.DataType) -> pa.Array:
        try:
            return values.cast(arrow_type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise self._unfit(str(error), "text") from None

    def _unfit(self, cause: str, kind: str) -> DataError:
        return DataError(
            f"{cause}; to keep it as {kind}, list it in --columns as {self.title}:{kind}"
        )


class Times(Column):
    """Dates, times or durations, as a count of the units of `arrow_type`."""

    @override
    def _read_present(self, table: Table, values: pa.Array) -> Sequence[Any]:
        counts: Sequence[Any] = self._cast(values, self.arrow_type).view(pa.int64()).to_numpy()
        return counts


class Lists(Column):
    """Nested lists of numbers, as arrays."""

    field: Array

    @override
    def _read_present(self, table: Table, values: pa.Array) -> Sequence[Any]:
        values = self._cast(values, self.arrow_type)
        try:
            arrays = as_arrays(values, self.field.shape)
        except DataError as error:
            raise self._unfit(str(error), "text") from None
        return list(map(self.field.check, arrays))


class Texts(Column):
    """Any values as text, which for lists, maps and structs is JSON."""

    @override
    def _read_present(self, table: Table, values: pa.Array) -> Sequence[Any]:
        if not pa.types.is_nested(values.type):
            texts: list[str] = self._cast(values, TEXT).to_pylist()
            return texts
        plain = values.to_pylist()
        if pa.types.is_map(values.type):
            plain = [dict(pairs) if len(dict(pairs)) == len(pairs) else pairs for pairs in plain]
        return [json.dumps(value, ensure_ascii=False, default=_in_json) for value in plain]


def _in_json(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


class Files(Column):
    """The contents of files, which a row holds as bytes or names by a path.

    For an Image or a mask they are still to be prepared.
    """

    def names_files(self, table: Table) -> bool:
        """Whether some rows of a table have only a path."""
        of_bytes = (*self.path, "bytes")
        if of_bytes in table.types:
            return table.count_nulls(of_bytes) > table.count_nulls(self.path)
        return bool(table.types.get(self.path) == TEXT)

    @override
    def _read_present(self, table: Table, values: pa.Array) -> Sequence[Any]:
        entries = values.to_pylist()
        if not pa.types.is_struct(values.type):
            entries = [{"path" if isinstance(each, str) else "bytes": each} for each in entries]
        contents = [entry.get("bytes") for entry in entries]
        absent = [row for row, content in enumerate(contents) if content is None]
        if any(not entries[row].get("path") for row in absent):
            raise DataError("it has neither bytes nor a path; mend the row")
        files = [table.file_named(entries[row]["path"]) for row in absent]
        try:
            for row, content in zip(absent, read_files(files), strict=True):
                contents[row] = content
        except FileNotFoundError as error:
            raise DataError(
                f"it has no bytes, and names the file {error.filename}, which is not there; "
                "put the file there, or save the table with the images' bytes in it"
            ) from None
        return contents
