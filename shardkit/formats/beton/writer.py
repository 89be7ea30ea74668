"""Writing a beton in one pass, with pages sized to the data."""

from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.core.schema import KEY, Columns
from shardkit.formats.base import Layout, ShardWriter, raw_bytes
from shardkit.formats.beton import structure
from shardkit.formats.beton.slots import KEY_SLOT, all_slots, shape_slots, value_slots
from shardkit.formats.beton.structure import Slot, SlotType
from shardkit.pixels import codec
from shardkit.storage.writing import Piece, Sink

_ALIGNMENT = 16
_SMALLEST_PAGE = 1 << 12
_SAMPLES_PER_PAGE = 8  # At least; so padding at the ends of pages stays under an eighth.
_LONGEST_SIDE = 65535


def _page_size_for(at_least: int) -> int:
    """The smallest page size that holds this many bytes, or else the largest there is."""
    power_of_two = 1 << (at_least - 1).bit_length()
    return min(max(power_of_two, _SMALLEST_PAGE), structure.LARGEST_PAGE)


class BetonWriter(ShardWriter):
    """The writer of a beton, which keeps each sample within a page.

    The page size doubles whenever a larger sample needs it. What is written stays valid, since
    every boundary of the larger pages was a boundary of the smaller ones.
    """

    max_sample_bytes = structure.LARGEST_PAGE - 2**20  # Less room for alignment.

    def __init__(self, sink: Sink, layout: Layout, capacity: int) -> None:
        super().__init__(sink, layout, capacity)
        self._values, self._shapes = value_slots(layout), shape_slots(layout)
        self._slots = all_slots(layout)
        self._rows = np.zeros(capacity, structure.row_dtype(self._slots))
        self._count = 0
        self._table: list[NDArray[Any]] = []
        self._page = _SMALLEST_PAGE
        reserved = structure.preamble_size(self._slots, capacity)
        sink.reserve(reserved + -reserved % _ALIGNMENT)

    @override
    def write(self, columns: Columns) -> None:
        count = len(columns[KEY])
        rows = self._rows[self._count : self._count + count]
        payloads = self._split(columns, rows)
        # These two have a row for each sample, and a column for each slot with a payload.
        sizes = np.array([list(map(len, values)) for values in payloads.values()]).T
        offsets = self._place(sizes)
        for place, slot in enumerate(payloads):
            slot.offsets(rows)[:] = offsets[:, place]
            if slot.type in (SlotType.BYTES, SlotType.JSON):
                rows[slot.name]["size"] = sizes[:, place]
        table = np.zeros(sizes.shape, structure.ALLOCATION)
        table["sample"] = self._count + np.arange(count)[:, None]
        table["offset"], table["size"] = offsets, sizes
        self._table.append(table.ravel())
        self._count += count
        self._write_payloads(list(payloads.values()), offsets, sizes)

    def _split(self, columns: Columns, rows: NDArray[Any]) -> dict[Slot, list[Piece]]:
        """Put the scalars into `rows`, and return the payloads of every other slot."""
        payloads: dict[Slot, list[Piece]] = {}
        for name, slot in self._values.items():
            if slot.has_payload:
                payloads[slot] = self._payloads(slot, columns[name], rows)
            else:
                rows[slot.name] = columns[name]
        for name, slot in self._shapes.items():
            shapes = [(len(v),) if isinstance(v, bytes) else v.shape for v in columns[name]]
            payloads[slot] = list(map(raw_bytes, np.array(shapes, np.int64)))
        payloads[KEY_SLOT] = self._payloads(KEY_SLOT, columns[KEY], rows)
        return payloads

    def _write_payloads(
        self, by_slot: list[list[Piece]], offsets: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> None:
        """Write sample after sample, with zeros before each payload up to its offset."""
        previous_ends = np.append(self._sink.size, (offsets + sizes).ravel()[:-1])
        gaps = offsets.ravel() - previous_ends
        pieces: list[Piece] = [b""] * (2 * sizes.size)
        pieces[::2] = map(bytes, gaps.tolist())
        pieces_per_sample = 2 * len(by_slot)
        for place, values in enumerate(by_slot):
            pieces[2 * place + 1 :: pieces_per_sample] = values
        self._sink.write(pieces)

    def _payloads(self, slot: Slot, values: Any, rows: NDArray[Any]) -> list[Piece]:
        """One slot's payloads. For images this also puts the mode and size into `rows`."""
        if slot.type == SlotType.JSON:
            return [f"{encode_basestring_ascii(text)}\0".encode() for text in values]
        if slot.type == SlotType.IMAGE:
            cells = rows[slot.name]
            jpegs = codec.are_jpegs(values)
            cells["mode"] = np.where(jpegs, structure.JPEG_MODE, structure.RAW_MODE)
            cells["height"], cells["width"] = codec.sizes_of(values).T
        return [value if isinstance(value, bytes) else raw_bytes(value) for value in values]

    @override
    def _image_to_store(self, image: codec.StoredImage) -> codec.StoredImage:
        if codec.is_jpeg(image):
            return image
        pixels = codec.decode(image)  # FFCV decodes only JPEG.
        if max(pixels.shape) > _LONGEST_SIDE:
            raise DataError(
                f"the image has a side of {max(pixels.shape)} pixels, and a beton holds at most "
                f"{_LONGEST_SIDE}; use the tar format, or an Array field"
            )
        return pixels

    def _place(self, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
        """The offset of each payload. An empty one takes room too: FFCV finds sizes by offset."""
        rooms = (np.maximum(sizes, 1) + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
        totals = rooms.sum(1)
        self._page = max(self._page, _page_size_for(_SAMPLES_PER_PAGE * int(totals.max())))
        page = self._page
        starts, position = [], self._sink.size + -self._sink.size % _ALIGNMENT
        for total in totals.tolist():
            if position % page + total > page:
                position += -position % page
            starts.append(position)
            position += total
        offsets: NDArray[np.int64] = np.array(starts)[:, None] + rooms.cumsum(1) - rooms
        return offsets

    @override
    def finish(self) -> None:
        table_offset = self._sink.size
        self._sink.write([part.tobytes() for part in self._table])
        # FFCV's process cache allocates whole pages, so none is larger than the file needs.
        page = min(self._page, _page_size_for(table_offset))
        rows = self._rows[: self._count]
        self._sink.fill_start(structure.make_preamble(self._slots, rows, page, table_offset))
