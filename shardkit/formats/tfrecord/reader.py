"""Random access to the Examples that shardkit writes, reading only the features asked for."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Field, Scalar, Text
from shardkit.core.schema import KEY, Columns, as_array, scatter
from shardkit.formats.base import Layout, Shape, TableReader, decode_text
from shardkit.formats.bulk import BulkPlan, BulkValue, Encoding, usual_encoding
from shardkit.formats.extents import Extents, read_dense
from shardkit.formats.protobuf import decode_varint, decode_varints
from shardkit.formats.table import ExtentTable, Located, Part, whole_lines
from shardkit.formats.tfrecord.cursor import Cursor, header_matchers
from shardkit.formats.tfrecord.features import Feature, Kind, features_of
from shardkit.formats.tfrecord.framing import parse_index
from shardkit.storage.reading import File

_RECORD = "record"


class TFRecordReader(TableReader):
    """The reader of a TFRecord that shardkit wrote.

    Its table locates only the records. A value is found by stepping over the features before it.
    """

    def __init__(self, file: File, layout: Layout, index: File) -> None:
        super().__init__(ExtentTable([_RECORD], _table_parts(file, index)))
        self._fields: dict[str, Field] = {KEY: Text(), **layout.schema}
        self._features = features_of(layout)
        self._matchers = header_matchers(self._features)
        # An array's shape comes before its elements, so the elements' place is the one kept.
        self._last_place = {feature.field: place for place, feature in enumerate(self._features)}
        self._dense_arrays = {
            name for name, field in self._fields.items() if isinstance(field, Array) and field.dense
        }

    def _visit(
        self, file: File, rows: Indices, names: Collection[str]
    ) -> Iterator[tuple[Feature, Cursor]]:
        """Each feature of the named fields, with a cursor that is at it until the next is taken.

        Nothing is read beyond the last of these features.
        """
        cursor = Cursor(file, self.table.locate(_RECORD, rows))
        last = max((self._last_place.get(name, -1) for name in names), default=-1)
        for place in range(last + 1):
            cursor.advance(self._matchers[place])
            feature = self._features[place]
            if feature.field in names:
                yield feature, cursor

    @override
    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        shapes: dict[str, list[Shape]] = {}
        for feature, cursor in self._visit(file, rows, columns):
            name, field = feature.field, self._fields[feature.field]
            if name in self._dense_arrays:
                if not feature.is_shape:  # The schema has the shape.
                    read_dense(file, cursor.extents(), as_array(columns[name]), slots)
            elif feature.is_shape:
                shapes[name] = _decode_shapes(cursor.values())
            elif isinstance(field, Array):
                arrays = list(map(field.from_bytes, cursor.values(), shapes[name]))
                scatter(columns[name], slots, arrays)
            else:
                scatter(columns[name], slots, _decode(field, feature.kind, cursor.values()))

    @override
    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        visits = self._visit(file, rows, [name])
        return next(cursor.extents() for feature, cursor in visits if not feature.is_shape)

    @override
    def locate_varying(self, file: File, name: str, rows: Indices) -> tuple[Extents, list[Shape]]:
        visits = self._visit(file, rows, [name])
        _, at_shape = next(visits)
        shapes = _decode_shapes(at_shape.values())
        _, at_elements = next(visits)
        return at_elements.extents(), shapes

    @override
    def bulk_plan(self) -> BulkPlan:
        values = {}
        for place, feature in enumerate(self._features):
            encoding = usual_encoding(self._fields[feature.field])
            if encoding is None or feature.is_shape:
                continue
            if feature.kind == Kind.INT64:
                encoding = Encoding.VARINT
            values[feature.field] = BulkValue(place, encoding)
        features = tuple((feature.name.encode(), feature.kind) for feature in self._features)
        return BulkPlan(values, features)


def _table_parts(file: File, index: File) -> Iterator[Part]:
    for lines in whole_lines(index):
        offsets, sizes = parse_index(file, lines)
        yield Part(offsets, {_RECORD: Located(offsets, sizes)})


def _decode_shapes(values: list[bytes]) -> list[Shape]:
    return list(map(tuple, map(decode_varints, values)))


def _decode(
    field: Field, kind: Kind, values: list[bytes]
) -> NDArray[Any] | list[str] | list[bytes]:
    """The stored values of a field that is not an Array."""
    if isinstance(field, Text):
        return list(map(decode_text, values))
    if not isinstance(field, Scalar):
        return values
    if kind == Kind.INT64:
        # A varint decodes as unsigned, and the cast restores the sign.
        return np.array(list(map(decode_varint, values)), np.uint64).astype(field.dtype)
    return np.frombuffer(b"".join(values), field.dtype)
