"""Deciding which columns become fields, and of what kind."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.core.fields import Array, Bytes, Image, Scalar, Text
from shardkit.core.schema import KEY
from shardkit.pixels import codec
from shardkit.pixels.values import describe_values
from shardkit.sources.images.masks import field_for_masks
from shardkit.sources.parquet import arrow_types
from shardkit.sources.parquet.arrow_types import BYTES, TEXT, ColumnPath, is_number, unnested
from shardkit.sources.parquet.columns import Column, Files, Lists, Texts, Times
from shardkit.sources.parquet.features import Feature
from shardkit.sources.parquet.table import Table

_ENTRY = re.compile(r"(?:([^=]+)=)?(.+?)(?::(image|mask|bytes|text))?")
_INTERNAL = re.compile(r"__\w+__")
_MASK_NAME = re.compile(r"mask|label|annotation|depth|(?<![a-z])seg|(?<![a-z])gt(?![a-z])", re.I)
_ROWS_TRIED = 64
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


class Wanted(NamedTuple):
    """A column to take, with the name of its field and, if the user stated that, its kind."""

    name: str
    path: ColumnPath
    kind: str | None = None


class Choice:
    """The fields that some tables give. Their first few rows settle what their types do not.

    Attributes:
        columns: The column of each field.
        key: The column with the keys, if there is one.
        notes: What was guessed, converted or left out.
    """

    def __init__(
        self, tables: Sequence[Table], entries: Sequence[str] | None, key_column: str | None
    ) -> None:
        self._tables = tables
        self._paths = {".".join(path): path for table in tables for path in table.types}
        self.notes: list[str] = []
        self.key = None
        if key_column or (key_column is None and KEY in self._paths):
            path = self._path(key_column or KEY)
            self.key = Texts(path, self._type(path), Text())
        listed = [entries] if isinstance(entries, str) else entries
        self._wanted = [each for e in listed for each in self._parse(e)] if listed else self._all()
        self.columns = {wanted.name: self._column(wanted) for wanted in self._wanted}
        if len(self.columns) < len(self._wanted):
            raise UsageError("two columns would give fields of one name; rename one, as in new=old")

    @property
    def names_read(self) -> list[str]:
        """The tables' own columns that the fields and the keys come from."""
        paths = [wanted.path for wanted in self._wanted] + ([self.key.path] if self.key else [])
        return sorted({path[0] for path in paths})

    def feature(self, path: ColumnPath) -> Feature:
        """What the tables state about a column. Raises if they number its classes differently."""
        stated = {Feature.of(t.schema, path): t for t in self._tables if path in t.types}
        with_classes = [table for feature, table in stated.items() if feature.classes]
        if len(with_classes) > 1:
            raise DataError(
                f"{with_classes[0].shown} and {with_classes[1].shown} have different classes for "
                f"{'.'.join(path)!r}; convert them separately"
            )
        return max(stated, key=lambda feature: (feature.classes, feature.kind))

    # Which columns

    def _path(self, title: str) -> ColumnPath:
        if title not in self._paths:
            raise UsageError(
                f"{self._tables[0].shown} has no column {title!r}; it has {', '.join(self._paths)}"
            )
        return self._paths[title]

    def _parse(self, entry: str) -> Iterator[Wanted]:
        """The columns for "img", "image=img" or "img:bytes". A struct gives its members."""
        match = None if entry in self._paths else _ENTRY.fullmatch(entry)
        name, title, kind = match.groups() if match else (None, entry, None)
        path = self._path(title)
        for each in [path] if kind else self._flattened(path):
            yield Wanted(".".join([name or title, *each[len(path) :]]), each, kind)

    def _all(self) -> list[Wanted]:
        wanted = []
        for column in (path for path in self._paths.values() if len(path) == 1):
            for path in self._flattened(column):
                title = ".".join(path)
                if self.key and path == self.key.path:
                    self.notes.append(f"Took the keys from the column {title!r}")
                elif _INTERNAL.fullmatch(title):
                    self.notes.append(f"Left out the column {title!r}; --columns can take it")
                elif pa.types.is_null(unnested(self._type(path))[1]):
                    self.notes.append(f"Left out the column {title!r}, which has no values")
                else:
                    wanted.append(Wanted(title, path))
        return wanted

    def _flattened(self, path: ColumnPath) -> Iterator[ColumnPath]:
        members = [each for each in self._paths.values() if each[:-1] == path]
        is_file = {each[-1] for each in members} == {"bytes", "path"}
        if not members or (is_file and self.feature(path).kind in ("", "Image")):
            yield path
            return
        for member in members:
            yield from self._flattened(member)

    def _type(self, path: ColumnPath) -> pa.DataType:
        """A type that holds a column's values in all the tables."""
        having = {table.types[path]: table for table in self._tables if path in table.types}
        schemas = [pa.schema([("column", kind)]) for kind in having]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            (one, first), *_, (other, last) = having.items()
            raise DataError(
                f"{'.'.join(path)!r} is {one} in {first.shown}, and {other} in {last.shown}; "
                "save them alike, or choose the other columns with --columns"
            ) from None

    # Of what kind

    def _column(self, wanted: Wanted) -> Column:
        name, path, stated = wanted
        kind = self._type(path)
        shape, item = unnested(kind)
        if stated == "text":
            return Texts(path, kind, Text())
        if stated or kind == BYTES or pa.types.is_struct(kind):
            return self._files(wanted, kind)
        if kind == TEXT:
            return Column(path, kind, Text())
        if is_number(kind):
            return Column(path, kind, Scalar(kind.to_pandas_dtype()))
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
            return self._times(wanted, kind)
        if is_number(item):
            stated_shape = self.feature(path).shape
            outer = shape[: max(len(shape) - len(stated_shape), 0)]
            whole_shape = (*outer, *stated_shape) if stated_shape else shape
            lists = Lists(path, kind, Array(item.to_pandas_dtype(), whole_shape))
            with suppress(DataError):
                self._first_values(lists)
                return lists
        if any(leaf == BYTES for _, leaf in arrow_types.leaves(path, kind)):
            others = [each.path for each in self._wanted if each != wanted]
            raise DataError(
                f"{'.'.join(path)!r} in {self._tables[0].shown} holds several files in each row, "
                f"which no field can; leave it out with --columns {','.join(map('.'.join, others))}"
            )
        self.notes.append(f"{name!r} is kept as {'JSON ' if pa.types.is_nested(kind) else ''}text")
        return Texts(path, kind, Text())

    def _times(self, wanted: Wanted, kind: pa.DataType) -> Column:
        if pa.types.is_duration(kind):
            self.notes.append(f"{wanted.name!r} counts {_UNITS[kind.unit]}")
            return Times(wanted.path, kind, Scalar("int64"))
        # The views by date take the field `time` to be in seconds.
        unit = "s" if pa.types.is_date(kind) or wanted.name == "time" else kind.unit
        self.notes.append(f"{wanted.name!r} counts {_UNITS[unit]} since 1970")
        return Times(wanted.path, pa.timestamp(unit, getattr(kind, "tz", None)), Scalar("int64"))

    def _files(self, wanted: Wanted, kind: pa.DataType) -> Column:
        """A column of images, of masks, or of other bytes."""
        name, path, stated = wanted
        as_bytes = Files(path, kind, Bytes())
        if kind not in (BYTES, TEXT) and "bytes" not in arrow_types.members(kind):
            raise UsageError(f"{as_bytes.title!r} holds {kind}, and no files; leave out :{stated}")
        if stated in ("bytes", "image"):
            return as_bytes if stated == "bytes" else Files(path, kind, Image())
        first = self._first_files(as_bytes)
        is_named_as_mask = bool(_MASK_NAME.search(as_bytes.title))
        is_lossless = first and not any(map(codec.is_jpeg, first))
        is_image = self.feature(path).kind == "Image"
        if not (is_image or stated):
            if not any(map(codec.starts_like_image, first)):
                return as_bytes
            self.notes.append(
                f"{name!r} starts with image files; {as_bytes.title}:bytes keeps bytes"
            )
        if not stated and not (is_named_as_mask and is_lossless):
            return Files(path, kind, Image())
        if not stated:
            self.notes.append(
                f"Took {name!r} for masks, which keep their values; {as_bytes.title}:image in "
                "--columns gives RGB"
            )
        return Files(path, kind, _mask_field(as_bytes.title, first))

    def _first_files(self, column: Files) -> list[bytes]:
        """The first few files of a column. A failure is reported when its row is read."""
        try:
            return [file for file in self._first_values(column) if file]
        except StorageError:
            raise
        except DataError:
            return []

    def _first_values(self, column: Column) -> Sequence[Any]:
        table = next(table for table in self._tables if column.path in table.types)
        rows = self._first_rows(table)
        return column.read(table, rows) if rows else []

    def _first_rows(self, table: Table) -> pa.Table | None:
        """The start of the first row group, with the columns that a conversion will ask for."""
        count = next((group.rows for group in table.groups if group.rows), len(table))
        names = [name for name in self.names_read if (name,) in table.types]
        try:
            return table.take(np.arange(min(count, _ROWS_TRIED)), names)
        except StorageError:
            raise
        except DataError:
            return None


def _mask_field(title: str, files: Sequence[bytes]) -> Array:
    """The field for masks like these. One that turns out not to fit is an error, and not cast."""
    described = []
    for file in files:
        with suppress(DataError), codec.opened(file) as image:
            described.append(describe_values(image))
    if not described:
        raise DataError(f"the first rows of {title!r} hold no masks; list it as {title}:bytes")
    return field_for_masks(described)
