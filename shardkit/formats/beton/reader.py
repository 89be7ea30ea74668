"""Random access to a beton, restoring what the writer had to disguise."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Scalar
from shardkit.core.schema import KEY, Columns, as_array, scatter
from shardkit.formats.base import Layout, Shape, TableReader
from shardkit.formats.beton.slots import KEY_SLOT, all_slots, shape_slots, value_slots
from shardkit.formats.beton.structure import RAW_MODE, Outline, SlotType
from shardkit.formats.bulk import BulkPlan, BulkValue, Encoding
from shardkit.formats.extents import Extents, read_dense
from shardkit.formats.table import ExtentTable, Located, Part
from shardkit.storage.reading import File


def parse_json(payloads: list[bytes]) -> list[Any]:
    """The values of NUL-terminated JSON payloads, in one call of the parser."""
    with_commas = b"".join(payloads)[:-1].replace(b"\0", b",")
    with suppress(ValueError, RecursionError):
        values: list[Any] = json.loads(b"[%b]" % with_commas)
        if len(values) == len(payloads):
            return values
    raise DataError("a JSON value is damaged; run `shardkit verify`")


def _parse_one(payload: bytes) -> object:
    return parse_json([payload])[0]


_ROWS_AT_ONCE = 1 << 13
_ENCODINGS: dict[SlotType, tuple[Encoding, Callable[..., object] | None]] = {
    SlotType.FLOAT: (Encoding.NOTE, None),
    SlotType.INT: (Encoding.NOTE, None),
    SlotType.IMAGE: (Encoding.JPEG_OR_PIXELS, np.ndarray),
    SlotType.BYTES: (Encoding.BYTES, None),
    SlotType.ARRAY: (Encoding.ELEMENTS, None),
    SlotType.JSON: (Encoding.JSON_TEXT, _parse_one),
}


class BetonReader(TableReader):
    """The reader of a beton that shardkit wrote.

    The notes in its table hold the scalars themselves, and the height and width of raw images.
    """

    def __init__(self, file: File, layout: Layout, index: File) -> None:
        outline = Outline(file)
        if outline.slots != all_slots(layout):
            raise DataError(
                f"{file.path} does not have the fields that the manifest lists; "
                "run `shardkit verify`"
            )
        self._schema = layout.schema
        self._values, self._shapes = {**value_slots(layout), KEY: KEY_SLOT}, shape_slots(layout)
        self._scalars = {n: f.dtype for n, f in layout.schema.items() if isinstance(f, Scalar)}
        firsts = range(0, outline.count, _ROWS_AT_ONCE)
        parts = (self._part(file, outline, first) for first in firsts)
        super().__init__(ExtentTable([slot.name for slot in outline.slots], parts))

    def _part(self, file: File, outline: Outline, first: int) -> Part:
        """The part of the table that starts at sample `first`.

        The writer lists payloads sample by sample, so this needs only a run of the allocations.
        """
        rows = outline.read_rows(file, first, min(_ROWS_AT_ONCE, outline.count - first))
        per_sample = len([slot for slot in outline.slots if slot.has_payload])
        table = outline.read_table(file, first * per_sample, len(rows) * per_sample)
        extents = outline.locate_payloads(rows, table)
        starts = functools.reduce(np.minimum, (offsets for offsets, _ in extents.values()))
        located = {name: Located(*each) for name, each in extents.items()}
        for name, slot in self._values.items():
            cells = rows[slot.name]
            if slot.type == SlotType.IMAGE:
                sizes = cells["height"].astype(np.uint32) << 16 | cells["width"]
                raw_sizes = np.where(cells["mode"] == RAW_MODE, sizes, 0)
                located[slot.name] = located[slot.name]._replace(notes=raw_sizes)
            elif not slot.has_payload:
                dtype = self._scalars[name]
                bits = cells.astype(dtype).view(f"i{dtype.itemsize}")
                located[slot.name] = Located(starts, 0, bits)
        return Part(starts, located)

    @override
    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        as_bytes = []
        for name, column in columns.items():
            slot = self._values[name]
            if not slot.has_payload:
                dtype = self._scalars[name]
                bits = self.table.notes(slot.name, rows).astype(f"i{dtype.itemsize}")
                column[slots] = bits.view(dtype)
            elif slot.type == SlotType.ARRAY:
                read_dense(file, self.locate(file, name, rows), as_array(column), slots)
            else:
                as_bytes.append(name)
        contents = self.table.read(file, [self._values[name].name for name in as_bytes], rows)
        for name, payloads in zip(as_bytes, contents, strict=True):
            scatter(columns[name], slots, self._decode(file, name, rows, payloads))

    def _decode(self, file: File, name: str, rows: Indices, payloads: list[Any]) -> list[Any]:
        slot = self._values[name]
        if slot.type == SlotType.JSON:
            return parse_json(payloads)
        if slot.type == SlotType.IMAGE:
            raw_sizes = self.table.notes(slot.name, rows)
            for place in np.flatnonzero(raw_sizes).tolist():
                height, width = divmod(int(raw_sizes[place]), 1 << 16)
                pixels = np.frombuffer(payloads[place], np.uint8)
                payloads[place] = pixels.reshape(height, width, 3).copy()
            return payloads
        field = self._schema[name]
        if isinstance(field, Array):
            return list(map(field.from_bytes, payloads, self._read_shapes(file, name, rows)))
        return payloads

    def _read_shapes(self, file: File, name: str, rows: Indices) -> list[Shape]:
        (shapes,) = self.table.read(file, [self._shapes[name].name], rows)
        return [tuple(np.frombuffer(shape, np.int64).tolist()) for shape in shapes]

    @override
    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        return self.table.locate(self._values[name].name, rows)

    @override
    def locate_varying(self, file: File, name: str, rows: Indices) -> tuple[Extents, list[Shape]]:
        return self.locate(file, name, rows), self._read_shapes(file, name, rows)

    @override
    def bulk_plan(self) -> BulkPlan:
        values = {}
        for name, slot in self._values.items():
            if slot.type == SlotType.BYTES and isinstance(self._schema[name], Array):
                continue  # Its shape is in another slot.
            values[name] = BulkValue(self.table.places[slot.name], *_ENCODINGS[slot.type])
        return BulkPlan(values)
