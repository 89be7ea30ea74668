"""Random access to the Examples that shardkit writes, reading only the features asked for."""

import functools
import operator
import re
from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from typing import Any

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Scalar, Text
from shardkit.core.schema import KEY, Columns, scatter
from shardkit.formats.base import Layout, Shape, TableReader, decode_text
from shardkit.formats.bulk import BulkPlan, BulkValue, Encoding, usual_encoding
from shardkit.formats.extents import Extents, read_dense
from shardkit.formats.protobuf import decode_varint, decode_varints, wrap
from shardkit.formats.table import ExtentTable, Located, Part, whole_lines
from shardkit.formats.tfrecord.features import Feature, Kind, features_of
from shardkit.formats.tfrecord.framing import HEADER_BYTES, parse_index
from shardkit.storage.reading import File

_WINDOW = 4096  # Holds a small record whole, and the small features of a large one.
_RECORD = "record"
_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"

Matcher = Callable[[bytes, int], re.Match[bytes] | None]


class _Need(Enum):
    NOTHING = auto()
    CONTENT = auto()
    PLACE = auto()
    """Only where the value is, to read it straight into the batch."""


def _header_matcher(feature: Feature, is_first: bool) -> Matcher:
    """Matches an entry up to its value, and captures the value's size.

    The features come in a known order, so one C call does the work of parsing five nested
    fields, and checks the name and kind as well.
    """
    key = feature.name.encode()
    example = rb"(?s:.{%d})\x0a" % HEADER_BYTES + _VARINT if is_first else b""
    named = rb"\x0a" + _VARINT + re.escape(wrap(1, len(key)) + key)
    listed = rb"\x12" + _VARINT + re.escape(wrap(feature.kind, 0)[:1]) + _VARINT
    return re.compile(example + named + listed + rb"\x0a(" + _VARINT + rb")").match


class TFRecordReader(TableReader):
    """Reads one of shardkit's TFRecords. Its table locates only the records."""

    def __init__(self, file: File, layout: Layout, index: File) -> None:
        runs = (parse_index(file, lines) for lines in whole_lines(index))
        parts = (Part(records.offsets, {_RECORD: Located(*records)}) for records in runs)
        super().__init__(ExtentTable([_RECORD], parts))
        self._schema = layout.schema
        self._features = features_of(layout)
        self._matchers = [_header_matcher(f, n == 0) for n, f in enumerate(self._features)]

    def _plan(self, need_of: Callable[[Feature], _Need]) -> list[tuple[Feature, Matcher, _Need]]:
        """The features up to the last one that is needed."""
        plan = [
            (f, match, need_of(f)) for f, match in zip(self._features, self._matchers, strict=True)
        ]
        while plan and plan[-1][2] is _Need.NOTHING:
            plan.pop()
        return plan

    def _need_to_read(self, names: Collection[str], feature: Feature) -> _Need:
        field = self._schema.get(feature.field)
        if feature.field not in names:
            return _Need.NOTHING
        if isinstance(field, Array) and field.dense:
            return _Need.NOTHING if feature.is_shape else _Need.PLACE
        return _Need.CONTENT

    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        shapes: dict[str, list[bytes]] = {}
        for feature, found in self._walk(
            file, rows, functools.partial(self._need_to_read, columns)
        ):
            if isinstance(found, Extents):
                read_dense(file, found, columns[feature.field], slots)
            elif feature.is_shape:
                shapes[feature.field] = found
            else:
                scatter(columns[feature.field], slots, self._decode(feature, found, shapes))

    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        ((_, found),) = self._walk(file, rows, functools.partial(self._need_to_read, [name]))
        assert isinstance(found, Extents)
        return found

    def locate_varying(self, file: File, name: str, rows: Indices) -> tuple[Extents, list[Shape]]:
        def need_of(feature: Feature) -> _Need:
            if feature.field != name:
                return _Need.NOTHING
            return _Need.CONTENT if feature.is_shape else _Need.PLACE

        (_, shapes), (_, extents) = self._walk(file, rows, need_of)
        assert isinstance(shapes, list)
        assert isinstance(extents, Extents)
        return extents, [tuple(decode_varints(shape)) for shape in shapes]

    def _walk(
        self, file: File, rows: Indices, need_of: Callable[[Feature], _Need]
    ) -> Iterator[tuple[Feature, Extents | list[bytes]]]:
        """Step through all the records together, a feature at a time."""
        bases, sizes = (column.tolist() for column in self.table.locate(_RECORD, rows))
        ends = list(map(operator.add, bases, sizes))
        windows = file.read_many(bases, [min(size, _WINDOW) for size in sizes])
        positions = [0] * len(bases)
        for feature, match, need in self._plan(need_of):
            headers: list[Any] = list(map(match, windows, positions))
            for row in [row for row, header in enumerate(headers) if not header]:
                bases[row] += positions[row]  # It lies beyond the window, so move the window.
                windows[row] = file.read(bases[row], max(0, min(ends[row] - bases[row], _WINDOW)))
                headers[row] = match(windows[row], 0)
                if not headers[row]:
                    raise self._unexpected(bases[row])
            starts = [header.end() for header in headers]
            sizes = [decode_varint(header[1]) for header in headers]
            positions = list(map(operator.add, starts, sizes))
            if any(map(operator.gt, map(operator.add, bases, positions), ends)):
                raise self._unexpected(bases[0])

            if need is _Need.PLACE:
                yield feature, Extents(np.add(bases, starts), np.array(sizes))
            elif need is _Need.CONTENT:
                spans = zip(windows, bases, starts, positions, strict=True)
                values = [
                    window[start:end]
                    if end <= len(window)
                    else file.read(base + start, end - start)
                    for window, base, start, end in spans
                ]
                yield feature, values

    @staticmethod
    def _unexpected(offset: int) -> DataError:
        return DataError(
            f"the record near offset {offset} lacks the features that the manifest lists; "
            "run `shardkit verify`"
        )

    def _decode(self, feature: Feature, values: list[bytes], shapes: dict[str, list[bytes]]) -> Any:
        field = Text() if feature.field == KEY else self._schema[feature.field]
        if isinstance(field, Scalar):
            if feature.kind == Kind.INT64:
                return np.array(list(map(decode_varint, values)), np.uint64).astype(field.dtype)
            return np.frombuffer(b"".join(values), field.dtype)
        if isinstance(field, Array):
            return list(map(field.from_bytes, values, map(decode_varints, shapes[feature.field])))
        return list(map(decode_text, values)) if isinstance(field, Text) else values

    def bulk_plan(self) -> BulkPlan:
        values = {}
        for place, feature in enumerate(self._features):
            encoding = usual_encoding(self._schema.get(feature.field, Text()))
            if encoding is not None and not feature.is_shape:
                is_integer = feature.kind == Kind.INT64
                values[feature.field] = BulkValue(
                    place, Encoding.VARINT if is_integer else encoding
                )
        return BulkPlan(values, tuple((f.name.encode(), f.kind) for f in self._features))
