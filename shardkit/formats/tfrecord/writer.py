"""Writing Examples, each list as one packed run, since TensorFlow reads only the first."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from shardkit.fields import Array, Scalar, Text
from shardkit.formats.base import Layout, ShardWriter, encode_text, raw_bytes
from shardkit.formats.protobuf import encode_varint, wrap
from shardkit.formats.tfrecord.conventions import Conventions
from shardkit.formats.tfrecord.example import entry, entry_header
from shardkit.formats.tfrecord.features import Feature, Kind, features_of
from shardkit.formats.tfrecord.framing import format_index, frame
from shardkit.schema import KEY, Columns
from shardkit.storage.writing import Piece, Sink

_JOIN_BELOW = 1 << 14  # Copying this much costs less than a CRC call for each piece.


def example_record(values: Iterable[tuple[str, Kind, bytes]]) -> list[Piece]:
    """A value is one string, or a packed run of numbers."""
    return _framed([entry(*value) for value in values])[0]


def _framed(entries: Sequence[Piece]) -> tuple[list[Piece], int]:
    pieces = [wrap(1, size := sum(map(len, entries))), *entries]
    return frame([b"".join(pieces)] if size < _JOIN_BELOW else pieces)


class TFRecordWriter(ShardWriter):
    max_sample_bytes = 2**31 - 2**20  # Protobuf's limit, less room for the feature names.

    def __init__(self, sink: Sink, layout: Layout, capacity: int) -> None:
        super().__init__(sink, layout, capacity)
        self._features = features_of(layout)
        self._conventions = Conventions(layout)
        self._sizes: list[int] = []

    def write(self, columns: Columns) -> None:
        parts: list[Sequence[Piece]] = []
        for feature in self._features:
            values = list(self._encode(feature, columns[feature.field]))
            header = functools.partial(entry_header, feature.name, feature.kind)
            parts += list(map(header, map(len, values))), values
        parts.append(self._conventions.entries(columns))
        pieces: list[Piece] = []
        for entries in zip(*parts, strict=True):
            record, size = _framed(entries)
            pieces += record
            self._sizes.append(size)
        self._sink.write(pieces)

    def _encode(self, feature: Feature, values: Any) -> Iterable[Piece]:
        field = Text() if feature.field == KEY else self._schema[feature.field]
        if feature.is_shape:
            return (b"".join(map(encode_varint, value.shape)) for value in values)
        if feature.kind == Kind.INT64:
            return map(encode_varint, values.tolist())
        if isinstance(field, Array | Scalar):
            return map(raw_bytes, values)
        files: Sequence[bytes] = values
        return map(encode_text, values) if isinstance(field, Text) else files

    def finish(self) -> bytes:
        return format_index(self._sizes)
