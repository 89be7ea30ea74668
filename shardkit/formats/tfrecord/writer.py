"""Writing Examples, each list as one packed run, since TensorFlow reads only the first."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.core.fields import Array, Scalar, Text
from shardkit.core.schema import KEY, Columns
from shardkit.formats.base import Layout, ShardWriter, encode_texts, raw_bytes
from shardkit.formats.protobuf import encode_varint, wrap
from shardkit.formats.tfrecord.conventions import Conventions
from shardkit.formats.tfrecord.example import entry, entry_headers
from shardkit.formats.tfrecord.features import Feature, Kind, features_of
from shardkit.formats.tfrecord.framing import (
    FOOTER_BYTES,
    HEADER_BYTES,
    format_index,
    frame,
    frame_all,
)
from shardkit.storage.writing import Piece, Sink, lengths

_JOIN_BELOW = 1 << 14  # Copying this much costs less than a CRC call for each piece.


def example_record(values: Iterable[tuple[str, Kind, bytes]]) -> list[Piece]:
    """The pieces of a framed Example, from each feature's name, kind and value.

    A value is one string, or a packed run of numbers.
    """
    entries = b"".join(entry(*value) for value in values)
    return frame([wrap(1, len(entries)) + entries])


class TFRecordWriter(ShardWriter):
    """The writer of a TFRecord with one Example for each sample."""

    max_sample_bytes = 2**31 - 2**20  # Protobuf's limit, less room for the feature names.

    def __init__(self, sink: Sink, layout: Layout, capacity: int) -> None:
        super().__init__(sink, layout, capacity)
        self._features = features_of(layout)
        self._conventions = Conventions(layout)
        self._sizes: list[int] = []

    @override
    def write(self, columns: Columns) -> None:
        """Append the samples by column: each part below is one piece of every record."""
        parts: list[Sequence[Piece]] = []
        for feature in self._features:
            values = list(self._encode(feature, columns[feature.field]))
            parts += entry_headers(feature.name, feature.kind, values), values
        parts += self._conventions.parts(columns)
        sizes = np.sum([lengths(part) for part in parts], axis=0)
        map_headers = list(map(functools.partial(wrap, 1), sizes.tolist()))
        sizes += lengths(map_headers)
        records = zip(map_headers, *parts, strict=True)
        if sizes.mean() < _JOIN_BELOW:
            self._sink.write(frame_all(list(map(b"".join, records))))
        else:
            self._sink.write([piece for record in records for piece in frame(record)])
        self._sizes += (sizes + HEADER_BYTES + FOOTER_BYTES).tolist()

    def _encode(self, feature: Feature, values: Any) -> Iterable[Piece]:
        field = Text() if feature.field == KEY else self._schema[feature.field]
        if feature.is_shape:
            return (b"".join(map(encode_varint, value.shape)) for value in values)
        if feature.kind == Kind.INT64:
            return map(encode_varint, values.tolist())
        if isinstance(field, Array | Scalar):
            return map(raw_bytes, values)
        files: Sequence[bytes] = values
        return encode_texts(values) if isinstance(field, Text) else files

    @override
    def finish(self) -> bytes:
        return format_index(self._sizes)
