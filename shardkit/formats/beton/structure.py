"""The parts of a beton: header, field descriptors, a row per sample, payloads, allocation table."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.limits import require_within
from shardkit.formats.base import damaged
from shardkit.formats.extents import Extents
from shardkit.storage.reading import File

VERSION = 2
NAME_BYTES = 16
LARGEST_PAGE = 2**31
JPEG_MODE, RAW_MODE = 0, 1

HEADER = np.dtype(
    [("version", "<u2"), ("fields", "<u2"), ("page", "<u4"), ("samples", "<u8"), ("table", "<u8")]
)
DESCRIPTOR = np.dtype(
    [("type", "u1"), ("name", "S16"), ("shape", "<u8", 32), ("length", "<u8"), ("dtype", "S760")]
)
ALLOCATION = np.dtype([("sample", "<u8"), ("offset", "<u8"), ("size", "<u8")])


class SlotType(IntEnum):
    """FFCV's built-in types of field, by their numbers in a descriptor."""

    FLOAT = 0
    INT = 1
    IMAGE = 2
    BYTES = 3
    ARRAY = 4
    JSON = 5
    TENSOR = 6


_SIZED = np.dtype([("offset", "<u8"), ("size", "<u8")])
_CELLS: dict[SlotType, np.dtype[Any]] = {
    SlotType.FLOAT: np.dtype("<f8"),
    SlotType.INT: np.dtype("<i8"),
    SlotType.IMAGE: np.dtype(
        [("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("offset", "<u8")]
    ),
    SlotType.BYTES: _SIZED,
    SlotType.ARRAY: np.dtype("<u8"),
    SlotType.JSON: _SIZED,
    SlotType.TENSOR: np.dtype("<u8"),
}


@dataclass(frozen=True)
class Slot:
    """A field as FFCV sees it. Arrays and tensors have a shape and a dtype."""

    name: str
    type: SlotType
    shape: tuple[int, ...] = ()
    dtype: str = ""

    @property
    def has_payload(self) -> bool:
        """Whether the value lies outside the sample's row, as all but scalars do."""
        return self.type not in (SlotType.FLOAT, SlotType.INT)

    def offsets(self, rows: NDArray[Any]) -> NDArray[np.uint64]:
        """A view of where this slot's payloads start."""
        return rows[self.name] if self.dtype else rows[self.name]["offset"]


def row_dtype(slots: Sequence[Slot]) -> np.dtype[Any]:
    """The layout of a sample's row, which holds its scalars and where its payloads lie."""
    return np.dtype([(slot.name, _CELLS[slot.type]) for slot in slots], align=True)


def preamble_size(slots: Sequence[Slot], samples: int) -> int:
    """Bytes before the first payload."""
    return HEADER.itemsize + len(slots) * DESCRIPTOR.itemsize + samples * row_dtype(slots).itemsize


def make_preamble(slots: Sequence[Slot], rows: NDArray[Any], page: int, table_offset: int) -> bytes:
    """All that precedes the payloads: the header, the descriptors and the rows."""
    header = np.array((VERSION, len(slots), page, len(rows), table_offset), HEADER)
    descriptors = np.zeros(len(slots), DESCRIPTOR)
    for descriptor, slot in zip(descriptors, slots, strict=True):
        descriptor["type"], descriptor["name"] = slot.type, slot.name.encode()
        if slot.dtype:
            text = json.dumps([["", slot.dtype]]).encode()
            descriptor["dtype"], descriptor["length"] = text, len(text)
            descriptor["shape"][: len(slot.shape)] = slot.shape
    return header.tobytes() + descriptors.tobytes() + rows.view(np.uint8).tobytes()


def starts_with_header(head: bytes) -> bool:
    """Whether a file's first bytes could be a beton's, which has no magic number."""
    if len(head) < HEADER.itemsize:
        return False
    version, fields, page, _, _ = np.frombuffer(head, HEADER, 1)[0].item()
    return bool(version == VERSION and fields and page.bit_count() == 1)


class Outline:
    """A beton's header and fields, checked against the file, with reads of its rows and table."""

    def __init__(self, file: File) -> None:
        self._path = file.path
        head = file.read(0, min(file.size, HEADER.itemsize))
        if not starts_with_header(head):
            raise damaged(file.path, 0, f"it has no version {VERSION} beton header")
        _, fields, self.page, samples, table_offset = np.frombuffer(head, HEADER)[0].item()
        if not table_offset:
            raise damaged(file.path, 16, "the beton was never finished: it has no table offset")
        rows_offset = HEADER.itemsize + fields * DESCRIPTOR.itemsize
        if not rows_offset <= table_offset <= file.size:
            raise damaged(file.path, file.size, "the beton is cut short before its table")

        require_within("fields", fields, f"{file.path}, its fields")
        descriptors = file.read(HEADER.itemsize, rows_offset - HEADER.itemsize)
        self.slots = [self._slot(each) for each in np.frombuffer(descriptors, DESCRIPTOR)]
        if len({slot.name for slot in self.slots}) < fields:
            raise damaged(file.path, HEADER.itemsize, "two fields have the same 16-byte name")
        if preamble_size(self.slots, samples) > table_offset:
            raise damaged(file.path, 8, f"the file is too small for its {samples} samples")
        self.count: int = samples
        self._rows_offset, self._table_offset = rows_offset, table_offset

    def read_rows(self, file: File, first: int, count: int) -> NDArray[Any]:
        """The rows of `count` samples."""
        dtype = row_dtype(self.slots)
        offset = self._rows_offset + first * dtype.itemsize
        return np.frombuffer(file.read(offset, count * dtype.itemsize), dtype)

    def read_table(self, file: File, first: int, most: int) -> NDArray[Any]:
        """Up to `most` entries of the allocation table, sorted by offset."""
        offset = min(self._table_offset + first * ALLOCATION.itemsize, file.size)
        count = min(most, (file.size - offset) // ALLOCATION.itemsize)
        table = np.frombuffer(file.read(offset, count * ALLOCATION.itemsize), ALLOCATION)
        if (table["offset"][1:] <= table["offset"][:-1]).any():
            return table[np.lexsort((table["size"], table["offset"]))]
        return table

    def locate_payloads(self, rows: NDArray[Any], table: NDArray[Any]) -> dict[str, Extents]:
        """Where each slot's payloads lie, for some rows and the table's entries for them."""
        return {s.name: self._extents(s, rows, table) for s in self.slots if s.has_payload}

    def _slot(self, descriptor: np.void) -> Slot:
        name = descriptor["name"].partition(b"\0")[0].decode("ascii", "replace")
        if not name:
            raise damaged(self._path, HEADER.itemsize, "a field has no name")
        if descriptor["type"] not in _CELLS:
            raise DataError(
                f"{self._path}: field {name!r} has a custom type, whose layout only its own class "
                "knows; read the file with ffcv.Loader(custom_fields=...)"
            )
        kind = SlotType(descriptor["type"])
        if kind not in (SlotType.ARRAY, SlotType.TENSOR):
            return Slot(name, kind)
        try:
            ((_, dtype),) = json.loads(descriptor["dtype"][: descriptor["length"]])
            if not re.fullmatch(r"[<>|=]?[biufc]\d{1,2}", dtype) or not np.dtype(dtype).itemsize:
                raise TypeError(dtype)
        except (ValueError, TypeError, SyntaxError, RecursionError, OverflowError):
            cause = f"field {name!r} does not have a numeric dtype"
            raise damaged(self._path, HEADER.itemsize, cause) from None
        shape = tuple(np.trim_zeros(descriptor["shape"], "b").tolist())
        return Slot(name, kind, shape, dtype)

    def _extents(self, slot: Slot, rows: NDArray[Any], table: NDArray[Any]) -> Extents:
        """Where one slot's payloads lie.

        An image's size is only in the table, and FFCV trusts the table for every field.
        """
        offsets, table_offset = slot.offsets(rows), self._table_offset
        found = np.searchsorted(table["offset"], offsets, "right") - 1
        if (found < 0).any() or (table["offset"][found] != offsets).any():
            cause = f"the table is cut short or damaged: it lacks a payload of {slot.name!r}"
            raise damaged(self._path, table_offset, cause)
        sizes = table["size"][found]
        if slot.type in (SlotType.BYTES, SlotType.JSON):
            sizes = rows[slot.name]["size"]  # An empty payload may share its table entry.
        fits = (offsets <= table_offset) & (sizes <= table_offset - offsets)
        if slot.dtype:
            fits &= sizes == min(math.prod(slot.shape) * np.dtype(slot.dtype).itemsize, 2**63)
        if slot.type == SlotType.IMAGE:
            cells = rows[slot.name]
            raw_sizes = cells["height"].astype(np.uint64) * cells["width"] * 3
            is_jpeg, is_raw = cells["mode"] == JPEG_MODE, cells["mode"] == RAW_MODE
            fits &= is_jpeg | (is_raw & (sizes == raw_sizes))
        if not fits.all():
            cause = f"a payload of {slot.name!r} has a wrong size or lies outside the file"
            raise damaged(self._path, table_offset, cause)
        return Extents(offsets.astype(np.int64), sizes.astype(np.int64))


class Structure(Outline):
    """Everything in a beton but its payloads, checked against the file."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self.rows = self.read_rows(file, 0, self.count)
        self.table = self.read_table(file, 0, file.size)
        self.extents = self.locate_payloads(self.rows, self.table)

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        """Start and end of the part of the file that holds samples `first` to `last`."""
        start = min((int(offsets[first]) for offsets, _ in self.extents.values()), default=0)
        ends = (int(offsets[last] + sizes[last]) for offsets, sizes in self.extents.values())
        return start, max(start, *ends, 0)
