"""The rows of Parquet files, which are written in an order that decodes each row group once."""

import copy
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pyarrow as pa
from typing_extensions import override

from shardkit.base.errors import DataError, StorageError
from shardkit.base.randomness import Indices, derive, make_key, permute
from shardkit.core.partition import Partition
from shardkit.core.placement import Placement
from shardkit.core.source import Source
from shardkit.core.view import IndexView
from shardkit.sources.parquet.file import Kept, ParquetFile
from shardkit.sources.parquet.layout import Found, Layout
from shardkit.sources.parquet.rows import Rows
from shardkit.sources.parquet.table import BLOCK_BYTES, Group
from shardkit.storage import paths

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # A code such as 007 is none.
_WINDOW_BLOCKS = 6
"""How much is in memory to be mixed by a shuffle."""


def open_files(layout: Layout) -> tuple[dict[Found, ParquetFile], dict[Found, str]]:
    """The files that have rows, and what is wrong with those whose footers cannot be read."""
    kept, found = Kept(), {file.path: file for file in layout.files}
    types = _types_of_constants(layout.files)

    def opened_or_fault(path: str) -> ParquetFile | str:
        stated = found[path].constants
        constants = {n: pa.scalar(value, pa.string()).cast(types[n]) for n, value in stated.items()}
        try:
            return ParquetFile(path, layout.keys[found[path]], constants, kept)
        except StorageError:
            raise
        except DataError as error:
            return str(error)

    results = dict(zip(found.values(), paths.for_each(opened_or_fault, list(found)), strict=True))
    faults = {file: each for file, each in results.items() if isinstance(each, str)}
    files = {f: each for f, each in results.items() if isinstance(each, ParquetFile) and len(each)}
    if not files:
        raise DataError(
            min(faults.values(), default=f"{layout.files[0].name} has no rows; check it")
        )
    return files, faults


def _types_of_constants(files: Sequence[Found]) -> Mapping[str, pa.DataType]:
    """A column in the names of folders holds integers if all of them are written as such."""
    types: dict[str, pa.DataType] = {}
    for file in files:
        for name, value in file.constants.items():
            is_whole = value is None or _INTEGER.fullmatch(value)
            types[name] = types.get(name, pa.int64()) if is_whole else pa.string()
    return types


class RowGroups(Rows):
    """The rows of Parquet files."""

    @property
    def _groups(self) -> list[Group]:
        return [group for table in self.tables for group in table.groups if group.rows]

    @property
    @override
    def read_units(self) -> Sequence[int]:
        return [group.rows for group in self._groups]

    @property
    @override
    def shard_counts(self) -> Sequence[int]:
        return self.read_units

    @override
    def for_writing(self, seed: int | None) -> Source:
        if seed is None:
            return self
        # A batch may span two windows, and each may start and end within a block. With less room,
        # a block that is still needed could go, and its group would be decoded again.
        roomy, kept = copy.copy(self), Kept(2 * (_WINDOW_BLOCKS + 2))
        roomy.tables = [cast(ParquetFile, table).using(kept) for table in self.tables]
        return _Mixed(roomy, self._groups, seed)


class _Mixed(IndexView):
    """The row groups in a random order, with their rows shuffled within windows that fit memory."""

    def __init__(self, parent: Source, groups: Sequence[Group], seed: int) -> None:
        self._key = make_key("write", seed)
        order = permute(np.arange(len(groups)), len(groups), self._key)
        in_order = [groups[number] for number in order.tolist()]
        self._groups = Partition([group.rows for group in in_order])
        self._starts_in_parent = Partition([group.rows for group in groups]).starts[order]
        self._windows = Partition(_window_lengths(in_order))
        super().__init__(parent)

    @override
    def in_parent(self, indices: Indices) -> Indices:
        starts = self._windows.starts
        windows = np.searchsorted(starts, indices, "right") - 1
        lengths = starts[windows + 1] - starts[windows]
        within = permute(indices - starts[windows], lengths, derive(self._key, windows))
        places = starts[windows] + within
        groups = np.searchsorted(self._groups.starts, places, "right") - 1
        in_parent: Indices = self._starts_in_parent[groups] + places - self._groups.starts[groups]
        return in_parent

    @override
    def _derive_placement(self) -> Placement:
        """A unit ends where both a window and a row group do."""
        bounds = np.intersect1d(self._windows.starts, self._groups.starts)
        return Placement([len(self)], np.diff(bounds).tolist(), None)


def _window_lengths(groups: Sequence[Group]) -> list[int]:
    """Windows of as many whole groups as fit. A larger group is cut into windows of its own."""
    lengths: list[int] = []
    room, most = 0, _WINDOW_BLOCKS * BLOCK_BYTES
    for rows, size in groups:
        if size <= room:
            lengths[-1] += rows
            room -= size
            continue
        count = min(rows, math.ceil(size / most))
        bounds = [rows * number // count for number in range(count + 1)]
        lengths += [end - start for start, end in itertools.pairwise(bounds)]
        room = most - size
    return lengths
