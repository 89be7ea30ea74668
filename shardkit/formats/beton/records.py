"""Any beton of FFCV's built-in fields."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Array, Bytes, Field, Image, Scalar, Text
from shardkit.core.schema import KEY
from shardkit.formats.beton.reader import parse_json
from shardkit.formats.beton.slots import KEY_SLOT
from shardkit.formats.beton.structure import JPEG_MODE, RAW_MODE, Slot, SlotType, Structure
from shardkit.formats.records import Record, Records, Remark
from shardkit.storage.reading import File

_FIELDS = {
    SlotType.FLOAT: Scalar("float64"),
    SlotType.INT: Scalar("int64"),
    SlotType.IMAGE: Image(),
    SlotType.BYTES: Bytes(),
    SlotType.JSON: Text(),
}
_REWRITE = "rewrite it with `shardkit convert shards --format beton`"


class BetonRecords(Records):
    def __init__(self, file: File, index: bytes) -> None:
        self._found = Structure(file)
        self.count = len(self._found.rows)

    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        slots = (slot for slot in self._found.slots if names is None or slot.name in names)
        return {
            slot.name: self._value(file, slot, row)
            for slot in slots
            if slot.name != KEY or slot == KEY_SLOT
        }

    def _value(self, file: File, slot: Slot, row: int) -> Any:
        cell = self._found.rows[slot.name][row]
        if not slot.has_payload:
            return np.asarray(cell)
        offsets, sizes = self._found.extents[slot.name]
        payload = file.read(int(offsets[row]), int(sizes[row]))
        if slot == KEY_SLOT:
            return str(parse_json([payload])[0])
        if slot.dtype:
            return np.frombuffer(payload, slot.dtype).reshape(slot.shape)
        if slot.type == SlotType.IMAGE and cell["mode"] == RAW_MODE:
            return np.frombuffer(payload, np.uint8).reshape(cell["height"], cell["width"], 3)
        return payload.removesuffix(b"\0") if slot.type == SlotType.JSON else payload

    @cached_property
    def _fields(self) -> dict[str, Field]:
        slots = (slot for slot in self._found.slots if slot.name != KEY)
        try:
            return {s.name: Array(s.dtype, s.shape) if s.dtype else _FIELDS[s.type] for s in slots}
        except UsageError as error:
            raise DataError(str(error)) from None

    def describe(self, file: File, row: int) -> dict[str, Field]:
        return self._fields

    def image_size(self, file: File, row: int, name: str) -> tuple[int, int]:
        cell = self._found.rows[name][row]
        return int(cell["height"]), int(cell["width"])

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return self._found.byte_range(first, last)

    def faults(self, file: File) -> Iterator[Remark]:
        if not self._found.extents or not self.count:
            return
        page, table = self._found.page, self._found.table
        offsets, sizes = np.array(list(self._found.extents.values())).transpose(1, 0, 2)
        pages = offsets // page
        crosses = pages != (offsets + np.maximum(sizes, 1) - 1) // page
        is_listed = np.isin(table["offset"].astype(np.int64), offsets)
        owners = table["sample"][
            np.searchsorted(table["offset"], offsets.astype(np.uint64), "right") - 1
        ]
        for wrong, cause in (
            (crosses, "crosses a page, so FFCV misreads it with os_cache=False"),
            (pages != pages[0], "is on another page than its sample, which breaks QUASI_RANDOM"),
            ((owners != np.arange(self.count)) & (sizes > 0), "is listed under another sample"),
        ):
            if wrong.any():
                yield Remark(
                    f"a payload of sample {np.argwhere(wrong)[0, 1]} {cause}",
                    _REWRITE,
                    int(offsets[wrong][0]),
                )
        if not is_listed.all():
            yield Remark(
                "the table lists payloads that no sample has",
                "copy the file again",
                int(table["offset"][~is_listed][0]),
            )
        starts, ends = offsets[sizes > 0], (offsets + sizes)[sizes > 0]
        order = np.argsort(starts)
        if (overlaps := starts[order][1:] < ends[order][:-1]).any():
            yield Remark(
                "two payloads overlap", "copy the file again", int(starts[order][1:][overlaps][0])
            )

    def traps(self, file: File) -> Iterator[Remark]:
        listed = self._found.table["offset"]
        if len(shared := listed[1:][np.diff(listed) == 0]):
            cause = "an empty payload shares its offset with the next, which FFCV reads as garbage"
            yield Remark(cause, _REWRITE, int(shared[0]))
        for slot in self._found.slots:
            if slot.dtype and (np.dtype(slot.dtype) == np.float16 or slot.dtype.startswith(">")):
                yield Remark(
                    f"FFCV cannot compile a decoder for {slot.name!r} ({slot.dtype})", _REWRITE
                )
            if slot.type == SlotType.IMAGE:
                offsets, sizes = self._found.extents[slot.name]
                rows = np.flatnonzero(self._found.rows[slot.name]["mode"] == JPEG_MODE).tolist()
                starts = (
                    (row, file.read(int(offsets[row]), min(int(sizes[row]), 2))) for row in rows
                )
                if (
                    row := next((r for r, start in starts if start != b"\xff\xd8"), None)
                ) is not None:
                    cause = f"{slot.name!r} of sample {row} is no JPEG, so FFCV gives garbage"
                    yield Remark(cause, _REWRITE, int(offsets[row]))
