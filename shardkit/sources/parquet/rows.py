"""Samples that are the rows of Arrow tables."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.attrs import FIELD_ATTRS, TIME_UNIT, Attrs
from shardkit.core.fields import Nullable
from shardkit.core.origins import recorded
from shardkit.core.partition import Partition
from shardkit.core.schema import KEY, Columns, Schema, scatter
from shardkit.core.source import ColumnSource, InputState, Source, digest
from shardkit.core.stats import FieldStats, Stats, measure, merge_all
from shardkit.pixels.preparing import Preparation
from shardkit.sources.images.files import AnnotatedOn
from shardkit.sources.parquet.choosing import Choice
from shardkit.sources.parquet.classes import class_attrs
from shardkit.sources.parquet.columns import Files, Times
from shardkit.sources.parquet.reading import RowReader
from shardkit.sources.parquet.table import Table

_KEYS_AT_ONCE = 1 << 16


class Rows(ColumnSource):
    """The rows of some tables, one table after another. Several splits become `splits`.

    A field is Nullable if some rows lack it, and a split in which all do has no such field.
    """

    measures_itself = True

    def __init__(
        self,
        by_split: Mapping[str, Sequence[Table]],
        columns: Sequence[str] | None,
        key_column: str | None,
        preparation: Preparation,
        annotated_on: AnnotatedOn,
        notes: Sequence[str] = (),
    ) -> None:
        tables = [table for own in by_split.values() for table in own]
        choice = Choice(tables, columns, key_column)
        self._reader = RowReader(choice.columns, choice.key, preparation, annotated_on)
        self.attrs, class_notes = class_attrs(choice, tables)
        self.attrs |= _unit_attrs(choice)
        sizes = {split: sum(map(len, own)) for split, own in by_split.items()}
        self.notes = [*class_notes, *_split_notes(sizes), *choice.notes, *notes]

        nulls = {split: self._count_nulls(own) for split, own in by_split.items()}
        absent = {s: {n for n, count in nulls[s].items() if count == sizes[s]} for s in by_split}
        partial = {n for s in by_split for n, count in nulls[s].items() if 0 < count < sizes[s]}
        self._parts: dict[str, Source] = {}
        parts = {s: self._part(own, absent[s], partial) for s, own in by_split.items()}
        for split, part in parts.items():
            within = f" in {split}" if len(parts) > 1 else ""
            empty = [
                f"Left out {name!r}{within}, where it is null" for name in sorted(absent[split])
            ]
            part.notes = [*part.notes, *empty]
            part._require_distinct_keys()
        self.notes = list(dict.fromkeys(note for part in parts.values() for note in part.notes))
        self._take(tables, set.intersection(*absent.values()), partial.union(*absent.values()))
        self._parts = dict(parts) if len(parts) > 1 else {}

    def _count_nulls(self, tables: Sequence[Table]) -> dict[str, int]:
        """How many rows lack each field."""
        counts = dict.fromkeys(self._reader.columns, 0)
        for table in tables:
            for name, column in self._reader.columns.items():
                is_there = column.path in table.types
                counts[name] += table.count_nulls(column.path) if is_there else len(table)
        return counts

    def _part(self, tables: Sequence[Table], absent: set[str], nullable: set[str]) -> Self:
        part = copy.copy(self)
        part._take(tables, absent, nullable)
        return part

    def _take(self, tables: Sequence[Table], absent: set[str], nullable: set[str]) -> None:
        """Become the source of these tables."""
        self.tables, self._partition = tables, Partition(list(map(len, tables)))
        fields = {
            name: Nullable(column.field) if name in nullable else column.field
            for name, column in self._reader.columns.items()
            if name not in absent
        }
        if not fields:
            raise DataError(f"{tables[0].shown} has no values in the chosen columns; see --columns")
        self.schema = Schema(fields)
        self._names_files = any(map(self._has_paths, tables))

    def _has_paths(self, table: Table) -> bool:
        """Whether some rows name files in place of holding their bytes."""
        columns = [each for each in self._reader.columns.values() if isinstance(each, Files)]
        return any(column.names_files(table) for column in columns)

    def _require_distinct_keys(self) -> None:
        if not self._reader.key:
            return
        keys = pa.chunked_array([pa.array(each, pa.large_string()) for each in self._keys()])
        counted = pc.value_counts(keys)
        repeated = counted.field("values").filter(pc.greater(counted.field("counts"), 1))
        if keys.null_count or len(repeated):
            cause = (
                "is null in some rows" if keys.null_count else f"repeats {repeated[0].as_py()!r}"
            )
            raise DataError(
                f"{self.tables[0].shown}: the column {self._reader.key.title!r} {cause}, so it "
                "cannot give the keys; choose another with --key-column, or '' for row numbers"
            )

    def _keys(self) -> Iterable[Sequence[str]]:
        for table in self.tables:
            for start in range(0, len(table), _KEYS_AT_ONCE):
                rows = np.arange(start, min(start + _KEYS_AT_ONCE, len(table)))
                yield self._reader.read(table, rows, [KEY]).values[KEY]

    def __len__(self) -> int:
        return len(self._partition)

    @property
    @override
    @recorded
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return dict(self._parts)

    def _read(self, indices: Indices, columns: Columns, slots: Indices) -> Stats:
        """Fill the columns, and return the counts of what was done to the images."""
        changes = []
        for number, rows, places in self._partition.split(indices):
            read = self._reader.read(self.tables[number], rows, columns.keys())
            for name, column in columns.items():
                self._require_no_nulls(name, read.values[name])
                scatter(column, slots[places], read.values[name])
            counts = {name: each.count_changes() for name, each in read.pictures.items()}
            changes.append(cast(dict[str, FieldStats], counts))
        return merge_all(changes)

    def _require_no_nulls(self, name: str, values: Collection[object]) -> None:
        is_allowed = isinstance(self.schema.get(name), Nullable)
        if not is_allowed and isinstance(values, list) and any(each is None for each in values):
            raise DataError(
                f"{name!r} is null, though the file states that it never is; save it again"
            )

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        self._read(indices, columns, slots)

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        columns = self.schema.columns(len(indices))
        changes = self._read(indices, columns, np.arange(len(indices)))
        stats = measure(self.schema, columns)
        for name in stats.keys() & changes.keys():
            stats[name] |= changes[name]
        return columns, stats

    @override
    def describe_sample(self, index: int) -> str:
        number, row = self._partition.locate(index)
        return f"{self.tables[number].shown}, row {row}"

    @override
    def fingerprint(self) -> str:
        identities = [(table.identity, len(table)) for table in self.tables]
        return digest(identities, self.schema.to_json())

    @override
    def input_state(self, indices: Indices) -> InputState:
        states = [
            (
                self.tables[number].key_prefix,
                self.tables[number].state(),
                rows.tolist(),
                at.tolist(),
            )
            for number, rows, at in self._partition.split(indices)
        ]
        return [digest(states), None] if self._names_files else [digest(states)]


def _unit_attrs(choice: Choice) -> Attrs:
    """The units of times and durations, so that no join or append mixes two in one field."""
    units = {
        name: {TIME_UNIT: column.arrow_type.unit}
        for name, column in sorted(choice.columns.items())
        # Every source's `time` counts seconds, and none says so.
        if isinstance(column, Times) and (name, column.arrow_type.unit) != ("time", "s")
    }
    return {FIELD_ATTRS: units} if units else {}


def _split_notes(sizes: Mapping[str, int]) -> list[str]:
    listed = ", ".join(f"{split} ({plural(size, 'row')})" for split, size in sizes.items())
    return [f"Splits: {listed}"] if len(sizes) > 1 else []
