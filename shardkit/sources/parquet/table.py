"""What a source needs of a table, whether that is a Parquet file or a Hugging Face dataset."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from shardkit.base.randomness import Indices
from shardkit.sources.parquet.arrow_types import ColumnPath, plain_schema, types_by_path

BLOCK_BYTES = 16 << 20
"""Roughly how much of a table is decoded at once."""


class Group(NamedTuple):
    """A run of rows that is decoded from its start."""

    rows: int
    size: int
    """Roughly its bytes in memory."""


class Table(ABC):
    """Rows with named columns, which come in the types of `plain_schema`."""

    shown: str
    """What messages call it."""
    key_prefix: str
    """What the keys of its rows start with, before their numbers."""
    identity: str
    """What tells it from other tables, on any machine."""
    schema: pa.Schema
    """The schema as it was written, with its metadata."""
    groups: Sequence[Group] = ()
    """The runs of rows, if a row cannot be read by itself."""

    @cached_property
    def types(self) -> dict[ColumnPath, pa.DataType]:
        """The type of each column, and of each member of one."""
        return types_by_path(plain_schema(self.schema))

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Indices, names: Sequence[str]) -> pa.Table:
        """Some columns of some rows, which ascend."""

    @abstractmethod
    def count_nulls(self, path: ColumnPath) -> int:
        """How many rows have no value in a column that the table has."""

    @abstractmethod
    def has_negative(self, path: ColumnPath) -> bool:
        """Whether a column of integers, or of lists of them, holds one below zero."""

    @abstractmethod
    def state(self) -> object:
        """JSON that changes when the rows do."""

    def file_named(self, written: str) -> str:
        """Where the file is that a row names in place of holding its bytes."""
        return written
