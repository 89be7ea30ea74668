"""Columns of a table as fields: text, numbers, truth values and lists."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array, Field, Nullable, Scalar, Text
from shardkit.sources.labelling.cells import NO_VALUE, as_list, as_number, is_number
from shardkit.sources.labelling.rows import Row
from shardkit.sources.labelling.table import Table

_TRUTHS = {"true": True, "false": False}
_CODE = re.compile(r"0\d+|\d{19,}")  # As numbers, these would lose zeros or digits.
_BETWEEN_NUMBERS = re.compile(r"\s*[;|,]\s*|\s+")


@dataclass(frozen=True)
class Values:
    """One value for each file, with None where it has none."""

    kind: Field
    values: list[Any]

    def at(self, places: Sequence[int]) -> "Values":
        """The values of some of the files."""
        return Values(self.kind, [self.values[place] for place in places])

    @property
    def field(self) -> Field | None:
        """The field that holds just these values; None if there are none."""
        missing = sum(value is None for value in self.values)
        if missing == len(self.values):
            return None
        return Nullable(self.kind) if missing else self.kind


class Wanted(NamedTuple):
    """One entry of `columns`: "price", "caption=2" to name the field, or "zip:text"."""

    field: str
    column: str
    is_text: bool = False

    @classmethod
    def parse(cls, entry: str) -> "Wanted":
        """The entry that this text spells."""
        field, _, column = entry.removesuffix(":text").partition("=")
        return cls(field, column or field, entry.endswith(":text"))


def read_column(wanted: Wanted, tables: Sequence[Table], count: int, notes: list[str]) -> Values:
    """A column's values for `count` files. A file with several rows gets a list."""
    found = {table: table.find_column(wanted.column) for table in tables}
    columns = {table: column for table, column in found.items() if column is not None}
    if not columns:
        raise UsageError(
            f"{tables[0].path} has no column {wanted.column!r}, only {tables[0].listed_columns()}; "
            "give --columns titles, or numbers from 1 as in caption=2"
        )
    is_text = wanted.is_text or any(_is_text(table, column) for table, column in columns.items())
    lists: list[list[Any]] = [[] for _ in range(count)]
    for table, column in columns.items():
        values = iter(_texts(table, column) if is_text else _values(table, column, notes))
        for place, rows in table.rows_of.items():
            lists[place] += [next(values) for _ in rows]
    if all(value is None for values in lists for value in values):
        raise DataError(f"{tables[0].path}: the column {wanted.column!r} is empty; leave it out")
    if all(each == values[0] for values in lists for each in values[1:]):
        return _typed(wanted.field, [values[0] if values else None for values in lists], notes)
    notes.append(f"Some images have several rows, so {wanted.field!r} lists the values of all")
    return _typed(wanted.field, [values or None for values in lists], notes)


def _written(row: Row, column: int) -> Any:
    return row.written[column] if column < len(row.written) else None


def _texts(table: Table, column: int) -> list[str | None]:
    """The cells as text. Quotes and spaces within a cell belong to it."""
    texts = []
    for row in table.rows():
        written = _written(row, column)
        is_stated = isinstance(written, str) and (table.delimiter is None or row.cell(column))
        texts.append(written if is_stated else row.cell(column) or None)
    return texts


def _filled(table: Table, column: int) -> dict[str, Row]:
    """Each different cell that holds a value, with its first row."""
    cells = {row.cell(column): row for row in reversed(table.rows())}
    return {cell: row for cell, row in cells.items() if cell and cell.lower() not in NO_VALUE}


def _is_text(table: Table, column: int) -> bool:
    """Whether a column holds text. Raises for a little text among numbers."""
    if table.delimiter is None:  # JSON states its types.
        return False
    cells = _filled(table, column)
    if not cells:
        return any(row.cell(column) for row in table.rows())
    if any(map(_CODE.fullmatch, cells)):
        return True
    if all(cell.lower() in _TRUTHS for cell in cells):
        return False
    words = [cell for cell in cells if not is_number(cell) and _as_numbers(cell) is None]
    if 0 < len(words) <= len(cells) / 2 and all(as_list(word) is None for word in words):
        cause = f"{words[-1]!r:.80} is not a number, as the rest of {table.shown(column)} is"
        raise _not_numbers(table, cells[words[-1]], column, f"{cause}; mend or empty it")
    return any(as_list(word) is None for word in words)


def _not_numbers(table: Table, row: Row, column: int, cause: str) -> DataError:
    return table.fault(row, f"{cause}, or keep the text with {table.as_option(column)}:text")


def _values(table: Table, column: int, notes: list[str]) -> list[Any]:
    """The cells of a column that is not text, as Python's values."""
    if table.delimiter is None:
        return [_written(row, column) for row in table.rows()]
    cells = _filled(table, column)
    parsed: dict[str, Any]
    if all(cell.lower() in _TRUTHS for cell in cells):
        parsed = {cell: _TRUTHS[cell.lower()] for cell in cells}
    elif all(map(is_number, cells)):
        mark = _decimal_mark(table, column, cells)
        if mark == ",":
            notes.append(f"Read {table.shown(column)} of {table.name} with decimal commas")
        parsed = {cell: as_number(cell, mark) for cell in cells}
    else:
        parsed = {cell: _as_numbers(cell) or as_list(cell) for cell in cells}
        for cell, value in parsed.items():
            if value is None:
                cause = f"{cell!r:.80} is not a list, as others in {table.shown(column)} are"
                raise _not_numbers(table, cells[cell], column, f"{cause}; mend it")
    return [parsed.get(row.cell(column)) for row in table.rows()]


def _as_numbers(cell: str) -> list[int | float] | None:
    """The numbers in a cell such as "1 2 3"."""
    parts = _BETWEEN_NUMBERS.split(cell)
    has_decimal_commas = re.search(r"\d,\d", cell) and re.search(r"[;|\s]", cell)
    if has_decimal_commas or not all(is_number(part, ".") for part in parts):
        return None
    return list(map(as_number, parts))


def _decimal_mark(table: Table, column: int, cells: dict[str, Row]) -> str:
    """Whether a column's numbers have decimal points or commas. Raises if 1,234 could be either."""
    marks = [mark for mark in ".," if all(is_number(cell, mark) for cell in cells)]
    with_comma = [cell for cell in cells if "," in cell]
    with_point = [cell for cell in cells if "." in cell]
    # Spreadsheets divide cells with semicolons where the comma is the decimal mark.
    expects_commas = table.delimiter == ";"
    if marks == [","] or (len(marks) == 2 and with_comma and expects_commas):
        return ","
    if marks == ["."] and with_point:
        return "."
    doubtful = with_comma or (with_point if expects_commas else [])
    if marks and not doubtful:
        return "."
    cell = (doubtful or with_point)[-1]
    cause = f"{cell!r} in {table.shown(column)} could be read in two ways"
    way_out = "save the table with commas between cells, decimal points and no marks for thousands"
    raise _not_numbers(table, cells[cell], column, f"{cause}; {way_out}")


def _typed(name: str, values: list[Any], notes: list[str]) -> Values:
    """Values with the simplest field that holds them all, which at worst is JSON text."""
    present = [value for value in values if value is not None]
    if all(isinstance(value, str) for value in present):
        return Values(Text(), values)
    kind = _numeric_field(present)
    if isinstance(kind, Array):  # An empty list does not tell how deep it is.
        empty = np.zeros([size or 0 for size in kind.shape])
        values = [empty if value == [] else value for value in values]
    if kind:
        return Values(kind, values)
    notes.append(f"{name!r} holds more than numbers or plain text, so it is kept as JSON text")
    texts = [
        None if value is None else json.dumps(value, ensure_ascii=False, default=str)
        for value in values
    ]
    return Values(Text(), texts)


def _numeric_field(values: Sequence[Any]) -> Field | None:
    """The field for numbers, or for lists of them that are all equally deep."""
    filled = [value for value in values if value != []]
    try:
        forms = {(array.dtype, array.shape) for array in map(np.asarray, filled)}
    except ValueError:  # A list holds lists of several lengths.
        return None
    dtypes, shapes = {dtype for dtype, _ in forms}, {shape for _, shape in forms}
    if len(set(map(len, shapes))) != 1 or any(dtype.kind not in "bif" for dtype in dtypes):
        return None
    dtype, has_empty = np.result_type(*dtypes), len(filled) < len(values)
    sizes = [set(along_axis) for along_axis in zip(*shapes, strict=True)]
    if not sizes:
        return None if has_empty else Scalar(dtype)
    if has_empty:
        sizes[0].add(0)
    return Array(dtype, [each.pop() if len(each) == 1 else None for each in sizes])
