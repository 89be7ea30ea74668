"""Random access to a tar through its index."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Scalar, Text
from shardkit.core.schema import KEY, Columns, as_array, scatter
from shardkit.formats.base import Layout, Shape, TableReader, decode_text
from shardkit.formats.bulk import BulkPlan, BulkValue, Encoding, usual_encoding
from shardkit.formats.extents import Extents, read_dense, require_inside
from shardkit.formats.table import ExtentTable, Located, Part
from shardkit.formats.tar import npy
from shardkit.formats.tar.headers import BLOCK
from shardkit.formats.tar.index import locate_members
from shardkit.formats.tar.names import KEY_EXTENSION, is_integer_text, unescape_key
from shardkit.storage.reading import File


class TarReader(TableReader):
    """The reader of a tar that shardkit wrote. Keys are read from the headers, and not kept."""

    def __init__(self, file: File, layout: Layout, index: File) -> None:
        self._layout = layout
        super().__init__(ExtentTable([*layout.schema, KEY], self._table_parts(file, index)))

    def _table_parts(self, file: File, index: File) -> Iterator[Part]:
        layout = self._layout
        extensions = [layout.names[name].encode().split(b";") for name in layout.schema]
        for located in locate_members(file, index, [*extensions, [KEY_EXTENSION]]):
            *members, true_keys, stems = located
            yield self._part(file, members, true_keys, stems)

    def _part(self, file: File, members: list[Extents], true_keys: Extents, stems: Extents) -> Part:
        values = {
            name: self._values_in(file, name, extents)
            for name, extents in zip(self._layout.schema, members, strict=True)
        }
        # A header starts with the member's name. A true key is noted, as it is not escaped.
        starts, has_true_key = stems.offsets - BLOCK, true_keys.offsets > 0
        values[KEY] = Located(
            np.where(has_true_key, true_keys.offsets, starts),
            np.where(has_true_key, true_keys.sizes, stems.sizes),
            has_true_key,
        )
        for offsets, sizes, _ in values.values():
            require_inside(file, Extents(offsets, np.asarray(sizes)))
        return Part(starts, values)

    def _values_in(self, file: File, name: str, members: Extents) -> Located:
        """A field's values: its members, without the `.npy` header if the shape is fixed."""
        field, extension = self._layout.schema[name], self._layout.names[name]
        if not members.offsets.all():
            raise DataError(
                f"{file.path}: not every sample has one {extension} member; run `shardkit verify`"
            )
        if not field.dense or is_integer_text(extension):
            return Located(*members)
        header_size = npy.header_size(file.read(int(members.offsets[0]), npy.PREFIX_BYTES))
        return Located(members.offsets + header_size, members.sizes - header_size)

    @override
    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        as_bytes = []
        for name, column in columns.items():
            field = self._layout.schema.get(name)
            if isinstance(field, Array) and field.dense:
                read_dense(file, self.locate(file, name, rows), as_array(column), slots)
            else:
                as_bytes.append(name)
        for name, contents in zip(as_bytes, self.table.read(file, as_bytes, rows), strict=True):
            if name == KEY:
                scatter(columns[KEY], slots, self._keys(rows, contents))
            else:
                scatter(columns[name], slots, stored_values(self._layout, name, contents))

    def _keys(self, rows: Indices, contents: list[bytes]) -> list[str]:
        pairs = zip(contents, self.table.notes(KEY, rows).tolist(), strict=True)
        return [decode_text(key) if is_true else unescape_key(key) for key, is_true in pairs]

    @override
    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        return self.table.locate(name, rows)

    @override
    def locate_varying(self, file: File, name: str, rows: Indices) -> tuple[Extents, list[Shape]]:
        field, (offsets, sizes) = self._layout.schema[name], self.locate(file, name, rows)
        assert isinstance(field, Array)
        prefixes = file.read_many(offsets.tolist(), [npy.PREFIX_BYTES] * len(rows))
        header_sizes = list(map(npy.header_size, prefixes))
        headers = file.read_many(offsets.tolist(), header_sizes)
        shapes = [npy.shape_in(header, field.dtype) for header in headers]
        return Extents(offsets + header_sizes, sizes - header_sizes), shapes

    @override
    def bulk_plan(self) -> BulkPlan:
        encodings = {name: usual_encoding(field) for name, field in self._layout.schema.items()}
        for name, field in self._layout.schema.items():
            if isinstance(field, Scalar) and is_integer_text(self._layout.names[name]):
                encodings[name] = Encoding.DECIMAL if field.dtype == np.int64 else None
        encodings[KEY] = Encoding.ESCAPED_TEXT
        values = {
            name: BulkValue(self.table.places[name], encoding)
            for name, encoding in encodings.items()
            if encoding is not None
        }
        return BulkPlan(values)


def stored_values(layout: Layout, name: str, contents: list[bytes]) -> NDArray[Any] | list[Any]:
    """A field's stored values, from the contents of its members."""
    field = layout.schema[name]
    if isinstance(field, Scalar):
        if is_integer_text(layout.names[name]):
            return np.array(list(map(int, contents)), field.dtype)
        size = field.dtype.itemsize
        return np.frombuffer(b"".join([content[-size:] for content in contents]), field.dtype)
    if isinstance(field, Array):
        return [npy.load(content, field) for content in contents]
    return list(map(decode_text, contents)) if isinstance(field, Text) else contents
