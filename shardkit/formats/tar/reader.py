"""Random access to a tar through its index."""

from typing import Any

import numpy as np

from shardkit.errors import DataError
from shardkit.fields import Array, Scalar, Text
from shardkit.formats.base import Layout, ShardReader, decode_text
from shardkit.formats.extents import Extents, ExtentTable, read_dense
from shardkit.formats.tar import npy
from shardkit.formats.tar.index import parse_index
from shardkit.formats.tar.names import KEY_EXTENSION, is_integer_text, unescape_keys
from shardkit.randomness import Indices
from shardkit.schema import KEY, Columns, scatter
from shardkit.storage.reading import File


class TarReader(ShardReader):
    def __init__(self, file: File, layout: Layout, index: bytes) -> None:
        self._layout = layout
        members = parse_index(file, index)
        self.count = len(members.firsts)
        self._starts = np.append(members.offsets[members.firsts], file.size)
        extensions = np.array(members.extensions)
        sample_of = np.searchsorted(members.firsts, np.arange(len(extensions)), "right") - 1

        self._extents: dict[str, Extents] = {}
        for name, field in layout.schema.items():
            found = np.flatnonzero(np.isin(extensions, layout.names[name].encode().split(b";")))
            if not np.array_equal(sample_of[found], np.arange(self.count)):
                raise DataError(
                    f"{file.path}: not every sample has one {layout.names[name]} member; "
                    "run `shardkit verify`"
                )
            offsets, sizes = members.offsets[found], members.sizes[found]
            if isinstance(field, Array) and field.dense:
                skip = npy.header_size(file.read(int(offsets[0]), 10))
                offsets, sizes = offsets + skip, sizes - skip
            self._extents[name] = Extents(offsets, sizes)
        self._table = ExtentTable(self._extents)

        self._stems = np.array(
            [members.names[n][: -len(members.extensions[n]) - 1] for n in members.firsts.tolist()]
        )
        self._true_keys = {
            int(sample_of[n]): (int(members.offsets[n]), int(members.sizes[n]))
            for n in np.flatnonzero(extensions == KEY_EXTENSION)
        }

    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        loose = []
        for name, column in columns.items():
            if name == KEY:
                scatter(column, slots, self._keys(file, rows))
            elif isinstance(field := self._layout.schema[name], Array) and field.dense:
                read_dense(file, self.locate(file, name, rows), column, slots)
            else:
                loose.append(name)
        for name, content in zip(loose, self._table.read(file, loose, rows), strict=True):
            scatter(columns[name], slots, stored_values(self._layout, name, content))

    def _keys(self, file: File, rows: Indices) -> list[str]:
        keys = unescape_keys(self._stems[rows].tolist())
        for place, row in enumerate(rows.tolist() if self._true_keys else ()):
            if row in self._true_keys:
                keys[place] = decode_text(file.read(*self._true_keys[row]))
        return keys

    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        return self._extents[name].take(rows)

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return int(self._starts[first]), int(self._starts[last + 1])


def stored_values(layout: Layout, name: str, contents: list[bytes]) -> Any:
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
