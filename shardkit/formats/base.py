"""What every shard format provides. A format knows one file, and nothing of workers or ranks."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.base.randomness import Indices
from shardkit.base.units import format_size
from shardkit.core.fields import Array, Image, Scalar
from shardkit.core.schema import Columns, Schema, as_list
from shardkit.formats.bulk import BulkPlan
from shardkit.formats.extents import Extents
from shardkit.formats.records import Indexing, Records
from shardkit.formats.table import ExtentTable
from shardkit.pixels import codec
from shardkit.storage.reading import File
from shardkit.storage.writing import Piece, Sink

Shape = tuple[int, ...]

_SURELY_SMALL = 1 << 24


@dataclass(frozen=True)
class Layout:
    """A schema, with the name under which a format stores each field."""

    schema: Schema
    names: Mapping[str, str]
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class ShardWriter(ABC):
    """The writer of one shard, of at most `capacity` samples."""

    max_sample_bytes: ClassVar[int]

    def __init__(self, sink: Sink, layout: Layout, capacity: int) -> None:
        self._sink, self._layout, self._schema = sink, layout, layout.schema

    def prepare(self, columns: Columns) -> None:
        """Bring columns into the form that `write` takes, and raise for what cannot be held.

        This writes nothing, so a failing sample can be left out and the others tried again.
        """
        for name, field in self._schema.items():
            if isinstance(field, Image) and not all(codec.are_jpegs(as_list(columns[name]))):
                columns[name] = list(map(self._image_to_store, columns[name]))
        largest = _largest_sample_size(columns)
        if largest > self.max_sample_bytes:
            raise DataError(
                f"it has {format_size(largest)}, and this format holds at most "
                f"{format_size(self.max_sample_bytes)} a sample; cut it into smaller samples"
            )
        require_within("sample_bytes", largest, "its size")

    def _image_to_store(self, image: codec.StoredImage) -> codec.StoredImage:
        """An image in a form that the format holds: by default, the bytes of a file."""
        return codec.to_file(image)

    @abstractmethod
    def write(self, columns: Columns) -> None:
        """Append the samples in prepared columns."""

    @abstractmethod
    def finish(self) -> bytes | None:
        """Complete the file, and return its DALI index if the format has one."""


class ShardReader(ABC):
    """The reader of one shard, which knows where its values lie.

    It keeps no file open, and threads may share it.
    """

    count: int

    @abstractmethod
    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        """Put the stored values of sample `rows[i]` into row `slots[i]` of every column."""

    @abstractmethod
    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        """Where the elements of a dense array field lie, so that a part of them can be read."""

    @abstractmethod
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        """Start and end of the part of the file that holds samples `first` to `last`."""


class TableReader(ShardReader):
    """The reader of a shard that shardkit wrote, whose samples a table locates."""

    def __init__(self, table: ExtentTable) -> None:
        self.table, self.count = table, table.count

    @abstractmethod
    def bulk_plan(self) -> BulkPlan:
        """How the bulk reader reads this and any other shard of the same layout."""

    @abstractmethod
    def locate_varying(self, file: File, name: str, rows: Indices) -> tuple[Extents, list[Shape]]:
        """Where the elements of an array field of varying shape lie, and each array's shape."""

    def locate_arrays(
        self, file: File, name: str, field: Array, rows: Indices
    ) -> list[tuple[int, Shape]]:
        """The offset of each array's elements, and its shape."""
        if field.dense:
            extents, shapes = self.locate(file, name, rows), [field.dense[0]] * len(rows)
        else:
            extents, shapes = self.locate_varying(file, name, rows)
        for shape, size in zip(shapes, extents.sizes.tolist(), strict=True):
            is_shape = len(shape) == len(field.shape) and min(shape, default=0) >= 0
            if not is_shape or math.prod(shape) * field.dtype.itemsize != size:
                raise DataError(
                    f"{file.path}: {size} bytes do not make {field.dtype} of shape {shape}; "
                    "run `shardkit verify`"
                )
        return list(zip(extents.offsets.tolist(), shapes, strict=True))

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return self.table.byte_range(first, last)


@dataclass(frozen=True)
class FileType:
    """A kind of file that can be read."""

    name: str
    recognises: Callable[[bytes], bool]
    """Tells the type from the first 4 KiB of a file."""
    records: type[Records]
    indexing: Indexing | None
    """None if the file indexes itself."""

    def __reduce__(self) -> tuple[Callable[[str], "FileType"], tuple[str]]:
        # By name, since some of its functions cannot be pickled.
        return _file_type, (self.name,)


@dataclass(frozen=True)
class Format(FileType):
    """A type of file that can be written too. Its name is the suffix of its files."""

    stored_names: Callable[[Schema], dict[str, str]]
    """Chooses the name under which each field is stored."""
    writer: type[ShardWriter]
    reader: Callable[[File, Layout, File], TableReader]
    """Takes a shard, its layout and its index. Raises DataError or ValueError if they disagree."""


def _file_type(name: str) -> FileType:
    from shardkit.formats import FILE_TYPES

    return FILE_TYPES[name]


def _largest_sample_size(columns: Columns) -> int:
    """The bytes in the largest sample, or a quicker upper bound where that is small anyway."""
    sizes_by_column = [list(_sizes(column)) for column in columns.values()]
    upper_bound = sum(map(max, sizes_by_column))
    if upper_bound <= _SURELY_SMALL:
        return upper_bound
    sizes_by_sample = zip(*sizes_by_column, strict=True)
    return max(map(sum, sizes_by_sample))


def _sizes(column: NDArray[Any] | list[Any]) -> Iterable[int]:
    if not isinstance(column, list):
        return [column[:1].nbytes] * len(column)
    if set(map(type, column)) <= {bytes, str}:
        return map(len, column)
    return [len(value) if isinstance(value, bytes | str) else value.nbytes for value in column]


def is_class_label(schema: Schema, name: str) -> bool:
    """Whether a field is the label of an image dataset, which other readers know by name."""
    field = schema[name]
    return (
        name == "label"
        and isinstance(field, Scalar)
        and field.dtype.kind in "iu"
        and isinstance(schema.get("image"), Image)
    )


def conventional_first(schema: Schema) -> list[str]:
    """The field names, led by `image` and its label so that those get their usual stored names."""
    first = [name for name in schema if name == "image" or is_class_label(schema, name)]
    return first + [name for name in schema if name not in first]


def distinct(wanted: str, taken: set[str], limit: int, ends: Iterable[str] = ("",)) -> str:
    """A name of at most `limit` characters, like `wanted`, that is not in `taken`.

    It is numbered if need be. It is free with each of `ends` appended, and those names are added
    to `taken`.
    """
    name, number = wanted[:limit], 1
    while any(name + end in taken for end in ends):
        number += 1
        name = f"{wanted[: limit - len(str(number)) - 1]}_{number}"
    taken.update(name + end for end in ends)
    return name


def damaged(path: object, offset: int, cause: str) -> DataError:
    """The error for damage at a known offset of a file."""
    return DataError(f"{path}: {cause} (at offset {offset}); copy or write the file again")


def raw_bytes(array: NDArray[Any] | np.generic) -> Piece:
    """The elements of a C-order array, without a copy."""
    return array.reshape(-1).view("uint8").data


def encode_text(text: str) -> bytes:
    """A text as UTF-8. Lone surrogates, as in file names that are not UTF-8, survive."""
    return text.encode("utf-8", "surrogatepass")


def encode_texts(texts: Iterable[str]) -> list[bytes]:
    """Texts as `encode_text` gives them, without a Python call for each."""
    return [text.encode("utf-8", "surrogatepass") for text in texts]


def decode_text(data: bytes) -> str:
    """The text that `encode_text` encoded."""
    return data.decode("utf-8", "surrogatepass")
