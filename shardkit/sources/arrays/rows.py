"""Samples that are the rows of tables, with each compressed chunk decoded about once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.partition import Partition
from shardkit.core.schema import KEY, Columns, Schema, scatter
from shardkit.core.source import ColumnSource, InputState, Source, digest
from shardkit.sources.arrays.columns import Column
from shardkit.sources.arrays.numpy_files import as_value, field_for
from shardkit.sources.arrays.tables import Table
from shardkit.storage.naming import is_split_name
from shardkit.storage.process_cache import ProcessCache

_KEPT_BYTES = 256 << 20


class Rows(ColumnSource):
    """The rows of some tables, one table after another. The tables must have the same columns.

    Rows are read in blocks of whole chunks, and the blocks used last are kept.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables, self._partition = tables, Partition(list(map(len, tables)))
        shapes = _common_shapes(tables)
        self.schema = Schema(
            {
                name: field_for(name, _common_dtype(tables, name), shape)
                for name, shape in shapes.items()
            }
        )
        self.notes = list(dict.fromkeys(note for table in tables for note in table.notes))
        in_use = max(map(_block_bytes, tables))
        self._blocks: ProcessCache[NDArray[Any]] = ProcessCache(max(_KEPT_BYTES, 2 * in_use))

    def __len__(self) -> int:
        return len(self._partition)

    @property
    @override
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        by_top: defaultdict[str, list[Table]] = defaultdict(list)
        for table in self._tables:
            by_top[table.name.partition("/")[0]].append(table)
        if len(by_top) < 2 or not all(map(is_split_name, by_top)):
            return {}
        return {split: Rows(tables) for split, tables in by_top.items()}

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for number, rows, places in self._partition.split(indices):
            table = self._tables[number]
            for name, column in columns.items():
                if name == KEY:
                    prefix = f"{table.name}/" if len(self._tables) > 1 else ""
                    scatter(column, slots[places], [f"{prefix}{row:09d}" for row in rows.tolist()])
                    continue
                field = self.schema[name]
                for row, slot in zip(rows.tolist(), slots[places].tolist(), strict=True):
                    column[slot] = field.check(as_value(field, self._row(table.columns[name], row)))

    def _row(self, column: Column, row: int) -> Any:
        size = column.block_rows
        number, place = divmod(row, size)
        start, stop = number * size, min((number + 1) * size, column.shape[0])
        block = self._blocks.get(
            (column, number), lambda: column.read(start, stop), weight=size * column.row_bytes
        )
        return block[place]

    @property
    @override
    def read_units(self) -> Sequence[int] | None:
        """The blocks of each table's largest column."""
        units = []
        for table in self._tables:
            largest = max(table.columns.values(), key=lambda column: column.row_bytes)
            whole_blocks, rest = divmod(len(table), largest.block_rows)
            units += [largest.block_rows] * whole_blocks
            if rest:
                units.append(rest)
        return units

    @override
    def describe_sample(self, index: int) -> str:
        number, row = self._partition.locate(index)
        return f"{self._tables[number].path}, row {row}"

    @override
    def fingerprint(self) -> str:
        return digest([(table.name, len(table)) for table in self._tables], self.schema.to_json())

    @override
    def input_state(self, indices: Indices) -> InputState:
        states: list[object] = [indices.tolist(), self._partition.starts.tolist()]
        for number, rows, _ in self._partition.split(indices):
            for column in self._tables[number].columns.values():
                states.append(column.input_state(np.array(rows)))
        return [digest(states)]


def _row_shapes(table: Table) -> dict[str, tuple[int, ...]]:
    return {name: column.shape[1:] for name, column in table.columns.items()}


def _common_shapes(tables: Sequence[Table]) -> dict[str, tuple[int, ...]]:
    """The shape of a row of each column. Raises if the tables differ."""
    shapes = _row_shapes(tables[0])
    for table in tables:
        if _row_shapes(table) != shapes:
            raise DataError(
                f"{tables[0].name} has rows of {shapes}, and {table.name} of {_row_shapes(table)}; "
                "choose shared arrays with --fields, or convert them separately"
            )
    return shapes


def _common_dtype(tables: Sequence[Table], name: str) -> np.dtype[Any]:
    """A dtype that holds a column's values in all the tables."""
    dtypes = [table.columns[name].dtype for table in tables]
    is_numeric = [dtype.kind in "biufc" for dtype in dtypes]
    if any(is_numeric) and not all(is_numeric):
        raise DataError(f"{name!r} holds numbers in some files and not in others; save them alike")
    return np.result_type(*dtypes) if len(dtypes) > 1 and all(is_numeric) else dtypes[0]


def _block_bytes(table: Table) -> int:
    """The memory that one block of every column takes."""
    return sum(column.block_rows * column.row_bytes for column in table.columns.values())
