"""Writing a WebDataset tar and its index in one pass."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.core.fields import Array, Image, Scalar, Text
from shardkit.core.schema import KEY, Columns, as_list
from shardkit.formats.base import Layout, ShardWriter, encode_texts, raw_bytes
from shardkit.formats.tar import index, npy
from shardkit.formats.tar.headers import (
    BLOCK,
    END_MARKER,
    MAX_MEMBER_BYTES,
    NAME_BYTES,
    make_headers,
)
from shardkit.formats.tar.names import KEY_EXTENSION, escape_keys, is_integer_text, stand_in
from shardkit.pixels import codec
from shardkit.storage.writing import Piece, Sink, lengths

_PADDING = np.array([bytes(-size % BLOCK) for size in range(BLOCK)], object)


class _Members(NamedTuple):
    """One member of each sample. Its content is in two parts, so that an array is not copied."""

    extensions: bytes | list[bytes]
    heads: bytes | list[bytes]
    bodies: Sequence[Piece]


class TarWriter(ShardWriter):
    """The writer of a tar in which each sample is a run of members, one for each field."""

    max_sample_bytes = MAX_MEMBER_BYTES - 4096  # Less room for a .npy header.

    def __init__(self, sink: Sink, layout: Layout, capacity: int) -> None:
        super().__init__(sink, layout, capacity)
        extensions = ";".join(layout.names.values()).encode().split(b";")
        self._longest_stem = NAME_BYTES - 1 - max(map(len, [*extensions, KEY_EXTENSION]))
        self._last_stem = b""
        self._count = 0
        self._index: list[bytes] = []

    @override
    def write(self, columns: Columns) -> None:
        """Append the samples by column: each array below has an entry for every member."""
        stems, stand_ins = self._stems(as_list(columns[KEY]))
        (extensions, heads, bodies), counts = self._all_members(columns, stand_ins)
        names = np.repeat(np.array(stems, object) + b".", counts) + extensions
        sizes = lengths(heads.tolist()) + lengths(bodies.tolist())
        spans = BLOCK + sizes + -sizes % BLOCK
        offsets = self._sink.size + np.cumsum(spans) - spans + BLOCK
        headers = make_headers(names.tolist(), sizes).view(f"V{BLOCK}").tolist()
        pieces = _table(len(sizes), [headers, heads, bodies, _PADDING[sizes % BLOCK]])
        self._sink.write(pieces.ravel().tolist())
        self._index.append(index.format_lines([extensions, offsets, sizes, names], counts))
        self._count += len(stems)

    def _all_members(
        self, columns: Columns, stand_ins: NDArray[np.bool_]
    ) -> tuple[list[NDArray[np.object_]], NDArray[np.int64]]:
        """The three parts of every member, and how many members each sample has.

        A sample has one for each field, and one more for its true key if its stem stands in.
        """
        by_field = [self._members(name, columns[name]) for name in self._schema]
        is_there = np.ones((len(stand_ins), len(by_field)), bool)
        if stand_ins.any():
            by_field.append(_Members(KEY_EXTENSION, b"", encode_texts(columns[KEY])))
            is_there = np.column_stack([is_there, stand_ins])
        parts = [_table(len(stand_ins), each)[is_there] for each in zip(*by_field, strict=True)]
        return parts, is_there.sum(1)

    def _stems(self, keys: list[str]) -> tuple[list[bytes], NDArray[np.bool_]]:
        """Each sample's name without an extension, and whether that only stands in for its key."""
        stems, stand_ins = escape_keys(keys), np.zeros(len(keys), bool)
        all_fit = all(stems) and max(map(len, stems)) <= self._longest_stem
        # Readers would merge neighbours of the same stem into one sample.
        has_repeats = any(map(operator.eq, stems, [self._last_stem, *stems]))
        if has_repeats or not all_fit:
            for row, stem in enumerate(stems):
                before = stems[row - 1] if row else self._last_stem
                if not 0 < len(stem) <= self._longest_stem or stem == before:
                    stems[row] = stand_in(stem, self._longest_stem, self._count + row)
                    stand_ins[row] = True
        self._last_stem = stems[-1]
        return stems, stand_ins

    def _members(self, name: str, values: Any) -> _Members:
        field, extension = self._schema[name], self._layout.names[name].encode()
        if isinstance(field, Image):
            jpeg, png = extension.split(b";")
            extensions = [jpeg if is_jpeg else png for is_jpeg in codec.are_jpegs(values)]
            return _Members(extensions, b"", values)
        if isinstance(field, Scalar) and is_integer_text(extension.decode()):
            return _Members(extension, b"", [b"%d" % label for label in values.tolist()])
        if isinstance(field, Array | Scalar):
            heads = [npy.header(value.dtype, value.shape) for value in values]
            return _Members(extension, heads, list(map(raw_bytes, values)))
        return _Members(extension, b"", encode_texts(values) if isinstance(field, Text) else values)

    @override
    def finish(self) -> bytes:
        self._sink.write([END_MARKER])
        return b"".join([index.title(self._count), *self._index])


def _table(count: int, columns: Sequence[Any]) -> NDArray[np.object_]:
    """Columns side by side. Each is a sequence of pieces, or the bytes that all its rows hold."""
    table = np.empty((count, len(columns)), object)
    for place, column in enumerate(columns):
        is_shared = isinstance(column, bytes)
        table[:, place] = np.fromiter([column] if is_shared else column, object)
    return table
