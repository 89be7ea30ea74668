"""Turning rows of a table into stored values. Images are prepared, and masks follow them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from shardkit.base.errors import DataError, StorageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Image
from shardkit.core.schema import KEY
from shardkit.pixels.preparing import Picture, Pictures, Preparation
from shardkit.sources.images.files import AnnotatedOn
from shardkit.sources.images.masks import mask_values
from shardkit.sources.parquet.columns import Column, Files
from shardkit.sources.parquet.table import Table


class Read(NamedTuple):
    """Some rows of one table."""

    values: dict[str, Sequence[Any]]
    """The stored values of each field, with None for a null."""
    pictures: dict[str, Pictures]
    """For each Image field, what was done to those of its images that are there."""


@dataclass(frozen=True)
class RowReader:
    """The columns of the fields and of the keys, and the options for images."""

    columns: Mapping[str, Column]
    key: Column | None
    preparation: Preparation
    annotated_on: AnnotatedOn

    @property
    def images(self) -> list[str]:
        """The Image fields. Masks lie on the first."""
        return [name for name, column in self.columns.items() if isinstance(column.field, Image)]

    def _is_mask(self, name: str) -> bool:
        column = self.columns.get(name)
        return isinstance(column, Files) and isinstance(column.field, Array)

    def read(self, table: Table, rows: Indices, names: Collection[str]) -> Read:
        """These fields of some ascending rows. Of the table, only their columns are read."""
        masks = list(filter(self._is_mask, names))
        needed = {*names, *self.images[:1]} if masks else names
        columns = {name: column for name, column in self.columns.items() if name in needed}
        if KEY in names and self.key:
            columns[KEY] = self.key
        own = sorted({each.path[0] for each in columns.values() if each.path in table.types})
        taken = table.take(rows, own) if own else pa.table({"": pa.nulls(len(rows))})

        read = Read({}, {})
        for name, column in columns.items():
            with _naming(column):
                read.values[name] = column.read(table, taken)
                if isinstance(column.field, Image):
                    self._prepare(name, read)
        for name in masks:
            with _naming(
                columns[name], "; to keep the file as it is, list it in --columns as {}:bytes"
            ):
                read.values[name] = self._masks(name, read)
        if KEY in names and not self.key:
            read.values[KEY] = [f"{table.key_prefix}{row:09d}" for row in rows.tolist()]
        return read

    def _prepare(self, name: str, read: Read) -> None:
        files = read.values[name]
        pictures = self.preparation.prepare_all([file for file in files if file is not None])
        stored = iter(pictures.stored)
        read.values[name] = [None if file is None else next(stored) for file in files]
        read.pictures[name] = pictures

    def _masks(self, name: str, read: Read) -> list[Any]:
        field, files = self.columns[name].field, read.values[name]
        assert isinstance(field, Array)
        pictures: list[Picture | None] = [None] * len(files)
        if self.images:
            present = iter(read.pictures[self.images[0]])
            images = read.values[self.images[0]]
            pictures = [None if image is None else next(present) for image in images]
        return [
            None if file is None else mask_values(file, field, picture, self.annotated_on)
            for file, picture in zip(files, pictures, strict=True)
        ]


@contextmanager
def _naming(column: Column, way_out: str = "") -> Iterator[None]:
    """Put a column's title before the errors in its values, and in the place of {} after them."""
    try:
        yield
    except StorageError:
        raise
    except DataError as error:
        raise DataError(f"column {column.title!r}: {error}{way_out.format(column.title)}") from None
