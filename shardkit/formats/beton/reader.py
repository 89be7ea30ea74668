"""Random access to a beton, restoring what the writer had to disguise."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from shardkit.errors import DataError
from shardkit.fields import Array
from shardkit.formats.base import Layout, ShardReader
from shardkit.formats.beton.slots import KEY_SLOT, all_slots, shape_slots, value_slots
from shardkit.formats.beton.structure import RAW_MODE, SlotType, Structure
from shardkit.formats.extents import Extents, ExtentTable, read_dense
from shardkit.randomness import Indices
from shardkit.schema import KEY, Columns, scatter
from shardkit.storage.reading import File


def parse_json(payloads: list[bytes]) -> list[Any]:
    """The values of NUL-terminated JSON payloads, in one call of the parser."""
    with suppress(ValueError, RecursionError):
        values: list[Any] = json.loads(b"[%b]" % b"".join(payloads)[:-1].replace(b"\0", b","))
        if len(values) == len(payloads):
            return values
    raise DataError("a JSON value is damaged; run `shardkit verify`")


class BetonReader(ShardReader):
    def __init__(self, file: File, layout: Layout, index: bytes) -> None:
        self._found = found = Structure(file)
        if found.slots != all_slots(layout):
            raise DataError(
                f"{file.path} does not have the fields that the manifest lists; "
                "run `shardkit verify`"
            )
        self._schema, self._rows, self._extents = layout.schema, found.rows, found.extents
        self._values, self._shapes = {**value_slots(layout), KEY: KEY_SLOT}, shape_slots(layout)
        self._table = ExtentTable(found.extents)
        self.count = len(found.rows)

    def read_into(self, file: File, rows: Indices, columns: Columns, slots: Indices) -> None:
        loose = []
        for name, column in columns.items():
            slot = self._values[name]
            if not slot.has_payload:
                column[slots] = self._rows[slot.name][rows]
            elif slot.type == SlotType.ARRAY:
                read_dense(file, self.locate(file, name, rows), column, slots)
            else:
                loose.append(name)
        contents = self._table.read(file, [self._values[name].name for name in loose], rows)
        for name, payloads in zip(loose, contents, strict=True):
            scatter(columns[name], slots, self._decode(file, name, rows, payloads))

    def _decode(self, file: File, name: str, rows: Indices, payloads: list[Any]) -> list[Any]:
        slot = self._values[name]
        if slot.type == SlotType.JSON:
            return parse_json(payloads)
        if slot.type == SlotType.IMAGE:
            cells = self._rows[slot.name][rows]
            for place in np.flatnonzero(cells["mode"] == RAW_MODE).tolist():
                shape = (int(cells["height"][place]), int(cells["width"][place]), 3)
                payloads[place] = np.frombuffer(payloads[place], np.uint8).reshape(shape).copy()
        elif isinstance(field := self._schema[name], Array):
            (shapes,) = self._table.read(file, [self._shapes[name].name], rows)
            sizes = (np.frombuffer(shape, np.int64).tolist() for shape in shapes)
            return list(map(field.from_bytes, payloads, sizes))
        return payloads

    def locate(self, file: File, name: str, rows: Indices) -> Extents:
        return self._extents[self._values[name].name].take(rows)

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return self._found.byte_range(first, last)
