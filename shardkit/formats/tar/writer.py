"""Writing a WebDataset tar and its index in one pass."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardkit.fields import Array, Image, Scalar, Text
from shardkit.formats.base import Layout, ShardWriter, encode_text, raw_bytes
from shardkit.formats.tar import index, npy
from shardkit.formats.tar.headers import (
    BLOCK,
    END_MARKER,
    MAX_MEMBER_BYTES,
    NAME_BYTES,
    make_headers,
)
from shardkit.formats.tar.names import KEY_EXTENSION, escape_key, is_integer_text, stand_in
from shardkit.pixels import codec
from shardkit.schema import KEY, Columns
from shardkit.storage.writing import Piece, Sink

Member = tuple[bytes, bytes, Piece]
"""The extension, then the content in two parts, so that an array need not be copied."""

_PADDING = [bytes(-size % BLOCK) for size in range(BLOCK)]


class TarWriter(ShardWriter):
    max_sample_bytes = MAX_MEMBER_BYTES - 4096  # Less room for a .npy header.

    def __init__(self, sink: Sink, layout: Layout, capacity: int) -> None:
        super().__init__(sink, layout, capacity)
        extensions = ";".join(layout.names.values()).encode().split(b";")
        self._longest_stem = NAME_BYTES - 1 - max(map(len, [*extensions, KEY_EXTENSION]))
        self._last_stem = b""
        self._lines: list[bytes] = []

    def write(self, columns: Columns) -> None:
        names: list[bytes] = []
        members: list[Member] = []
        ends: list[int] = []
        by_field = [self._members(name, columns[name]) for name in self._schema]
        for key, *sample in zip(columns[KEY], *by_field, strict=True):
            stem = escape_key(key)
            if not 0 < len(stem) <= self._longest_stem or stem == self._last_stem:
                stem = stand_in(stem, self._longest_stem, len(self._lines) + len(ends))
                sample.append((KEY_EXTENSION, b"", encode_text(key)))
            self._last_stem = stem
            names += [b"%b.%b" % (stem, member[0]) for member in sample]
            members += sample
            ends.append(len(members))

        sizes = [len(head) + len(body) for _, head, body in members]
        headers = make_headers(names, np.array(sizes))
        pieces: list[Piece] = []
        entries = []
        offset = self._sink.size
        for number, (extension, head, body) in enumerate(members):
            size = sizes[number]
            padding = _PADDING[size % BLOCK]
            pieces += headers[number * BLOCK : (number + 1) * BLOCK], head, body, padding
            entries.append(index.ENTRY % (extension, offset + BLOCK, size, names[number]))
            offset += BLOCK + size + len(padding)
        self._sink.write(pieces)
        self._lines += [b" ".join(entries[a:b]) for a, b in zip([0, *ends], ends, strict=False)]

    def _members(self, name: str, values: Any) -> Iterator[Member]:
        field, extension = self._schema[name], self._layout.names[name].encode()
        if isinstance(field, Image):
            jpeg, png = extension.split(b";")
            return ((jpeg if codec.is_jpeg(f) else png, b"", f) for f in values)
        if isinstance(field, Scalar) and is_integer_text(extension.decode()):
            return ((extension, b"", b"%d" % label) for label in values.tolist())
        if isinstance(field, Array | Scalar):
            return ((extension, npy.header(v.dtype, v.shape), raw_bytes(v)) for v in values)
        files = map(encode_text, values) if isinstance(field, Text) else values
        return ((extension, b"", file) for file in files)

    def finish(self) -> bytes:
        self._sink.write([END_MARKER])
        return index.join_lines(self._lines)
