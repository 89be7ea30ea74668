"""Any beton of FFCV's built-in fields."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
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
_COPY = "copy the file again"
_JPEG_START = b"\xff\xd8"


class BetonRecords(Records):
    """The samples of a beton, each a value by the name of its FFCV field."""

    def __init__(self, file: File, index: bytes) -> None:
        self._structure = Structure(file)
        self.count = len(self._structure.rows)

    @override
    def read(self, file: File, row: int, names: Collection[str] | None = None) -> Record:
        record = {}
        for slot in self._structure.slots:
            is_wanted = names is None or slot.name in names
            is_false_key = slot.name == KEY and slot != KEY_SLOT
            if is_wanted and not is_false_key:
                record[slot.name] = self._value(file, slot, row)
        return record

    def _value(self, file: File, slot: Slot, row: int) -> NDArray[Any] | bytes | str:
        cell = self._structure.rows[slot.name][row]
        if not slot.has_payload:
            return np.asarray(cell)
        offsets, sizes = self._structure.extents[slot.name]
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
        slots = (slot for slot in self._structure.slots if slot.name != KEY)
        try:
            return {slot.name: _field_of(slot) for slot in slots}
        except UsageError as error:
            raise DataError(str(error)) from None

    @override
    def describe(self, file: File, row: int) -> dict[str, Field]:
        return self._fields

    @override
    def image_size(self, file: File, row: int, name: str) -> tuple[int, int]:
        cell = self._structure.rows[name][row]
        return int(cell["height"]), int(cell["width"])

    @override
    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        return self._structure.byte_range(first, last)

    @override
    def faults(self, file: File) -> Iterator[Remark]:
        if not self._structure.extents or not self.count:
            return
        # These two have a row for each slot with a payload, and a column for each sample.
        offsets, sizes = np.array(list(self._structure.extents.values())).transpose(1, 0, 2)
        yield from self._misplaced_payloads(offsets, sizes)
        listed = self._structure.table["offset"]
        unused = listed[~np.isin(listed.astype(np.int64), offsets)]
        if len(unused):
            yield Remark("the table lists payloads that no sample has", _COPY, int(unused[0]))
        overlapping = _overlapping_offsets(offsets[sizes > 0], sizes[sizes > 0])
        if len(overlapping):
            yield Remark("two payloads overlap", _COPY, int(overlapping[0]))

    def _misplaced_payloads(self, offsets: Indices, sizes: Indices) -> Iterator[Remark]:
        page, table = self._structure.page, self._structure.table
        pages = offsets // page
        last_pages = (offsets + np.maximum(sizes, 1) - 1) // page
        entries = np.searchsorted(table["offset"], offsets.astype(np.uint64), "right") - 1
        has_other_owner = (table["sample"][entries] != np.arange(self.count)) & (sizes > 0)
        for is_wrong, cause in (
            (pages != last_pages, "crosses a page, so FFCV misreads it with os_cache=False"),
            (pages != pages[0], "is on another page than its sample, which breaks QUASI_RANDOM"),
            (has_other_owner, "is listed under another sample"),
        ):
            if is_wrong.any():
                place, row = np.argwhere(is_wrong)[0]
                offset = int(offsets[place, row])
                yield Remark(f"a payload of sample {row} {cause}", _REWRITE, offset)

    @override
    def traps(self, file: File) -> Iterator[Remark]:
        listed = self._structure.table["offset"]
        shared = listed[1:][np.diff(listed) == 0]
        if len(shared):
            cause = "an empty payload shares its offset with the next, which FFCV reads as garbage"
            yield Remark(cause, _REWRITE, int(shared[0]))
        for slot in self._structure.slots:
            if slot.dtype and (np.dtype(slot.dtype) == np.float16 or slot.dtype.startswith(">")):
                cause = f"FFCV cannot compile a decoder for {slot.name!r} ({slot.dtype})"
                yield Remark(cause, _REWRITE)
            if slot.type == SlotType.IMAGE:
                yield from self._first_false_jpeg(file, slot)

    def _first_false_jpeg(self, file: File, slot: Slot) -> Iterator[Remark]:
        offsets, sizes = self._structure.extents[slot.name]
        modes = self._structure.rows[slot.name]["mode"]
        for row in np.flatnonzero(modes == JPEG_MODE).tolist():
            offset, size = int(offsets[row]), int(sizes[row])
            if file.read(offset, min(size, len(_JPEG_START))) != _JPEG_START:
                cause = f"{slot.name!r} of sample {row} is no JPEG, so FFCV gives garbage"
                yield Remark(cause, _REWRITE, offset)
                return


def _field_of(slot: Slot) -> Field:
    return Array(slot.dtype, slot.shape) if slot.dtype else _FIELDS[slot.type]


def _overlapping_offsets(offsets: Indices, sizes: Indices) -> Indices:
    """The offsets of the payloads that start before the previous one ends."""
    order = np.argsort(offsets)
    starts, ends = offsets[order], (offsets + sizes)[order]
    overlapping: Indices = starts[1:][starts[1:] < ends[:-1]]
    return overlapping
