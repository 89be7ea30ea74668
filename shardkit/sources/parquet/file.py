"""One Parquet file as a table, read in blocks so that a row group need not fit into memory."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from typing_extensions import override

from shardkit.base.errors import DataError, StorageError
from shardkit.base.messages import one_line
from shardkit.base.randomness import Indices
from shardkit.core.partition import Partition
from shardkit.sources.parquet import footer
from shardkit.sources.parquet.arrow_types import (
    ColumnPath,
    as_plain,
    has_negative,
    is_list,
    values_at,
)
from shardkit.sources.parquet.table import BLOCK_BYTES, Table
from shardkit.storage import paths
from shardkit.storage.process_cache import ProcessCache
from shardkit.storage.snapshots import Snapshot

_SMALLEST_READ = 1 << 16


class Kept:
    """What the files of one source keep in a process: footers, open row groups, and blocks."""

    def __init__(self, blocks: int = 2) -> None:
        self.footers: ProcessCache[pq.FileMetaData] = ProcessCache(16)
        self.cursors: ProcessCache[_Cursor] = ProcessCache(4)
        self.blocks: ProcessCache[pa.Table | DataError] = ProcessCache(blocks * BLOCK_BYTES)


class _Cursor:
    """A row group that is decoded block after block. Going back means starting again."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.batches: Iterator[pa.RecordBatch] | None = None
        self.next_block = 0


class ParquetFile(Table):
    """A local or remote Parquet file. Making it reads only the footer.

    `constants` are further columns with one value, as folders such as year=2020/ state them.
    """

    def __init__(self, path: str, key: str, constants: Mapping[str, pa.Scalar], kept: Kept) -> None:
        self._path, self._snapshot, self._kept = path, Snapshot(), kept
        self.shown, self.key_prefix, self.identity = str(paths.locate(path)), f"{key}/", key
        metadata = self._metadata()
        with self._explaining_damage():
            self.schema = metadata.schema.to_arrow_schema()
            self._leaves = footer.leaves_in(metadata, self.schema)
        if len(set(self.schema.names)) < len(self.schema):
            raise DataError(f"{self.shown} has two columns of one name; save it with distinct ones")
        self._constants = {n: value for n, value in constants.items() if n not in self.schema.names}
        for name, value in self._constants.items():
            self.schema = self.schema.append(pa.field(name, value.type))
        self.groups = footer.groups_in(metadata)
        self._partition = Partition([group.rows for group in self.groups])

    def _metadata(self) -> pq.FileMetaData:
        return self._kept.footers.get(
            self._path, lambda: footer.read_metadata(self._snapshot.open(self._path))
        )

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # It is the system's, and not the decoder's.
                raise
            cause = one_line(str(error)).rstrip(". ")
            raise DataError(f"{self.shown} cannot be decoded ({cause}); copy it again") from None

    @override
    def __len__(self) -> int:
        return len(self._partition)

    @override
    def take(self, rows: Indices, names: Sequence[str]) -> pa.Table:
        in_files_order = sorted(names, key=self.schema.get_field_index)
        stored = tuple(name for name in in_files_order if name not in self._constants)
        columns = {}
        if stored:
            taken = pa.concat_tables(self._pieces(rows, stored))
            columns = dict(zip(taken.column_names, taken.columns, strict=True))
        for name in self._constants.keys() & names:
            columns[name] = pa.repeat(self._constants[name], len(rows))
        return pa.table(columns)

    def _pieces(self, rows: Indices, names: tuple[str, ...]) -> Iterator[pa.Table]:
        """The rows that lie in each block."""
        for group, in_group, _ in self._partition.split(rows):
            blocks, places = np.divmod(in_group, self._block_rows(group))
            for number in np.unique(blocks).tolist():
                yield self._block(group, number, names).take(places[blocks == number])

    def _block_rows(self, group: int) -> int:
        rows, size = self.groups[group]
        return max(1, min(rows, rows * BLOCK_BYTES // size))

    def _block(self, group: int, number: int, names: tuple[str, ...]) -> pa.Table:
        def decoded_or_error() -> pa.Table | DataError:
            try:
                return self._decode(group, number, names)
            except StorageError:
                raise
            except DataError as error:  # It is kept too, as each of its rows will be tried.
                return error

        (rows, size), block_rows = self.groups[group], self._block_rows(group)
        weight = size * min(block_rows, rows - number * block_rows) / rows
        block = self._kept.blocks.get((self._path, group, number, names), decoded_or_error, weight)
        if isinstance(block, DataError):
            raise DataError(str(block))
        return block

    def _decode(self, group: int, number: int, names: tuple[str, ...]) -> pa.Table:
        cursor = self._kept.cursors.get((self._path, group, names), _Cursor)
        block_rows = self._block_rows(group)
        # The blocks on the way must be decoded anyway, and a shuffle will soon ask for them.
        for earlier in range(cursor.next_block, number):
            self._block(group, earlier, names)
        with cursor.lock, self._explaining_damage():
            # It is put back only after a success, and only while blocks remain.
            batches, cursor.batches = cursor.batches, None
            if batches is None or cursor.next_block > number:
                batches, cursor.next_block = self._batches(group, names), 0
            while cursor.next_block <= number:
                batch, cursor.next_block = next(batches, ()), cursor.next_block + 1
            remaining = self.groups[group].rows - number * block_rows
            if len(batch) != min(block_rows, remaining):
                raise DataError(f"{self.shown} has fewer rows than it states; copy it again")
            if remaining > block_rows:
                cursor.batches = batches
            return as_plain(pa.Table.from_batches([batch]))

    def _batches(self, group: int, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The blocks of a row group, of which no byte is read before it is needed."""
        metadata, file = self._metadata(), self._snapshot.open(self._path)
        # In a small group, one request serves several narrow columns.
        buffer = _SMALLEST_READ if self.groups[group].size <= BLOCK_BYTES else 1
        reader = pq.ParquetFile(
            file.stream(0, footer.end_of(metadata.row_group(group)), buffer),
            metadata=metadata,
            buffer_size=max(BLOCK_BYTES // len(names), _SMALLEST_READ),
            pre_buffer=False,
            page_checksum_verification=True,
        )
        batches: Iterator[pa.RecordBatch] = reader.iter_batches(
            self._block_rows(group), [group], names, use_threads=False
        )
        return batches

    def _leaves_of(self, path: ColumnPath) -> list[footer.Leaf]:
        return [leaf for leaf in self._leaves if leaf.path[: len(path)] == path]

    def _scan(self, path: ColumnPath) -> Iterator[pa.Array]:
        """A whole column, where the footer does not tell enough. Of a struct, one member does."""
        leaves = self._leaves_of(path)
        is_map = len({leaf.path for leaf in leaves}) < len(leaves)
        name = path[0] if is_map else min(leaves, key=lambda leaf: leaf.size).stored_name
        with self._explaining_damage():
            for group in (number for number, each in enumerate(self.groups) if each.rows):
                for batch in self._batches(group, [name]):
                    yield values_at(as_plain(pa.Table.from_batches([batch])), path)

    @override
    def count_nulls(self, path: ColumnPath) -> int:
        if path[0] in self._constants:
            return 0 if self._constants[path[0]].is_valid else len(self)
        stated = [leaf.nulls for leaf in self._leaves_of(path)]
        if 0 in stated:
            return 0
        is_flat = not (is_list(self.types[path]) or self.types[path].num_fields)
        if is_flat and stated[0]:
            return stated[0]
        return sum(values.null_count for values in self._scan(path))

    @override
    def has_negative(self, path: ColumnPath) -> bool:
        (leaf,) = self._leaves_of(path)
        return any(map(has_negative, self._scan(path))) if leaf.lowest is None else leaf.lowest < 0

    @override
    def state(self) -> object:
        return paths.states_of([self._path])

    @override
    def file_named(self, written: str) -> str:
        if paths.is_remote(written):
            raise DataError(
                f"it is the URL {paths.without_query(written)}, and a table's URLs are not "
                "fetched; save the table with the images' bytes in it"
            )
        return paths.as_text(paths.locate(self._path).parent / written)

    def using(self, kept: Kept) -> Self:
        """The same file, with another place for what it keeps."""
        twin = copy.copy(self)
        twin._kept = kept
        return twin
