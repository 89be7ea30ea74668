"""What the footer of a Parquet file says, in a form that is small enough to send to workers."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from shardkit.base.errors import DataError
from shardkit.base.messages import one_line
from shardkit.sources.parquet.arrow_types import ColumnPath, leaves, plain_schema
from shardkit.sources.parquet.table import Group
from shardkit.storage.reading import File

_SMALLEST_ROW = 256  # Encoded values can take far more memory than the footer tells.
_LFS_POINTER = b"version https://git-lfs"


def read_metadata(file: File) -> pq.FileMetaData:
    """A file's footer. Raises DataError if it has none."""
    try:
        return pq.read_metadata(file.stream(buffer=1))
    except (pa.ArrowException, OSError, ValueError) as error:
        if file.head(len(_LFS_POINTER)) == _LFS_POINTER:
            raise DataError(
                f"{file.path} is a Git LFS pointer, and not the data; run git lfs pull"
            ) from None
        cause = one_line(str(error)).rstrip(". ")
        raise DataError(f"{file.path} is not whole Parquet data ({cause}); copy it again") from None


def groups_in(metadata: pq.FileMetaData) -> list[Group]:
    """The row groups, empty ones too."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [
        Group(group.num_rows, max(group.total_byte_size, group.num_rows * _SMALLEST_ROW))
        for group in groups
    ]


def end_of(group: pq.RowGroupMetaData) -> int:
    """The offset in the file at which a row group's data ends."""
    chunks = map(group.column, range(group.num_columns))
    return int(max(_start_of(chunk) + chunk.total_compressed_size for chunk in chunks))


def _start_of(chunk: pq.ColumnChunkMetaData) -> int:
    return int(min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset))


@dataclass(frozen=True)
class Leaf:
    """One of Parquet's own columns, which holds the innermost values of one of Arrow's."""

    path: ColumnPath
    stored_name: str
    size: int
    nulls: int | None
    """None if it is not stated. Empty lists, and nulls within lists, count too."""
    lowest: int | None
    """The lowest of its integers, if that is stated."""


def leaves_in(metadata: pq.FileMetaData, schema: pa.Schema) -> list[Leaf]:
    """The leaves, with the statistics of all the row groups together."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    typed = [leaf for field in plain_schema(schema) for leaf in leaves((field.name,), field.type)]
    found = []
    for number, (path, kind) in enumerate(typed):
        chunks = [group.column(number) for group in groups if group.num_rows]
        stated = [chunk.statistics for chunk in chunks]
        has_nulls = all(each and each.has_null_count for each in stated)
        has_lowest = pa.types.is_integer(kind) and all(each and each.has_min_max for each in stated)
        leaf = Leaf(
            path=path,
            stored_name=metadata.schema.column(number).path,
            size=sum(chunk.total_compressed_size for chunk in chunks),
            nulls=sum(each.null_count for each in stated) if has_nulls else None,
            lowest=min((each.min for each in stated), default=0) if has_lowest else None,
        )
        found.append(leaf)
    return found
