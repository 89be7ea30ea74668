"""Samples that are the rows of tables, with each compressed chunk decoded about once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.partition import Partition
from shardkit.core.schema import KEY, Columns, Schema, scatter
from shardkit.core.source import ColumnSource, InputState, Source, digest
from shardkit.sources.arrays.numpy_files import as_value, field_for
from shardkit.sources.arrays.tables import Column, Table
from shardkit.storage.naming import is_split_name
from shardkit.storage.process_cache import ProcessCache

_KEPT_BYTES = 256 << 20


def _common_dtype(tables: Sequence[Table], name: str) -> np.dtype[Any]:
    first, *others = dtypes = [table.columns[name].dtype for table in tables]
    if len({dtype.kind in "biufc" for dtype in dtypes}) > 1:
        raise DataError(f"{name!r} holds numbers in some files and not in others; save them alike")
    return np.result_type(*dtypes) if others and first.kind in "biufc" else first


class Rows(ColumnSource):
    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables, self._partition = tables, Partition(list(map(len, tables)))
        shapes = [{name: c.shape[1:] for name, c in table.columns.items()} for table in tables]
        for table, found in zip(tables, shapes, strict=True):
            if found != shapes[0]:
                raise DataError(
                    f"{tables[0].name} has rows of {shapes[0]}, and {table.name} of {found}; "
                    "choose shared arrays with --fields, or convert them separately"
                )
        self.schema = Schema(
            {
                name: field_for(name, _common_dtype(tables, name), shape)
                for name, shape in shapes[0].items()
            }
        )
        self.notes = list(dict.fromkeys(note for table in tables for note in table.notes))
        in_use = max(sum(c.block_rows * c.row_bytes for c in t.columns.values()) for t in tables)
        self._blocks: ProcessCache[NDArray[Any]] = ProcessCache(max(_KEPT_BYTES, 2 * in_use))

    def __len__(self) -> int:
        return len(self._partition)

    @property
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        tops = [table.name.partition("/")[0] for table in self._tables]
        if len(set(tops)) < 2 or not all(map(is_split_name, tops)):
            return {}
        return {
            top: Rows([t for t, own in zip(self._tables, tops, strict=True) if own == top])
            for top in tops
        }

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
        number, place = divmod(row, size := column.block_rows)
        span = number * size, min((number + 1) * size, column.shape[0])
        return self._blocks.get(
            (column, number), lambda: column.read(*span), size * column.row_bytes
        )[place]

    @property
    def read_units(self) -> Sequence[int] | None:
        units = []
        for table in self._tables:
            largest = max(table.columns.values(), key=lambda column: column.row_bytes)
            whole, rest = divmod(len(table), largest.block_rows)
            units += [largest.block_rows] * whole + [rest] * bool(rest)
        return units

    def describe_sample(self, index: int) -> str:
        number, row = self._partition.locate(index)
        return f"{next(iter(self._tables[number].columns.values())).path}, row {row}"

    def fingerprint(self) -> str:
        return digest([(table.name, len(table)) for table in self._tables], self.schema.to_json())

    def input_state(self, indices: Indices) -> InputState:
        states: list[object] = [indices.tolist(), self._partition.starts.tolist()]
        for number, rows, _ in self._partition.split(indices):
            states += [
                column.input_state(np.array(rows))
                for column in self._tables[number].columns.values()
            ]
        return [digest(states)]
