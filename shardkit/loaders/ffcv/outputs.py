"""Each field's default way through FFCV, and back to the value that was stored."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ffcv.fields.decoders import NDArrayDecoder, SimpleRGBImageDecoder
from ffcv.pipeline.allocation_query import AllocationQuery
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Field
from shardkit.formats.beton.reader import parse_json
from shardkit.formats.beton.structure import Slot, SlotType
from shardkit.loaders.ffcv.chunks import JoinedChunks


@dataclass(frozen=True)
class Output:
    """How one field gets from its slot in the file into a batch."""

    slot: Slot
    pipeline: list[Any] | None
    """None for a field that has nothing to decode, and is taken from the file as it is."""
    finish: Callable[[Any, Indices], Any]
    """From what the pipeline gave and the samples' rows, the batch's own copy of the value."""


class AnySizeDecoder(SimpleRGBImageDecoder):  # type: ignore[misc]
    """FFCV's plain decoder, writing each image at the start of room for the largest."""

    @override
    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        areas = self.metadata["height"].astype(np.int64) * self.metadata["width"]
        shape, dtype = (3 * int(areas.max()),), np.dtype(np.uint8)
        state = dataclasses.replace(previous_state, jit_mode=True, shape=shape, dtype=dtype)
        return state, AllocationQuery(shape, dtype)


def own_copy(value: Any, rows: Indices) -> torch.Tensor:
    """A value as a tensor with its own memory, since FFCV reuses a batch's a few steps later."""
    if not isinstance(value, torch.Tensor):
        return torch.from_numpy(np.array(value))
    if value.device.type == "cpu" and value.dtype != torch.bfloat16:
        return torch.from_numpy(value.numpy().copy("K"))  # clone() would wake torch's threads.
    return value.clone()


def as_half(value: Any, rows: Indices) -> torch.Tensor:
    """A copy of a value as float16. Such an array goes through FFCV as its bits, in int16."""
    bits = own_copy(value, rows)
    if bits.dtype != torch.int16:
        raise UsageError(
            "FFCV holds float16 as int16 bits, so its pipeline may move but not convert it"
        )
    return bits.view(torch.float16)


def default_output(
    chunks: JoinedChunks, slot: Slot, field: Field | None, shape_slot: Slot | None
) -> Output:
    """Values as `TorchLoader` gives them. `field` is None in a beton that FFCV wrote."""
    if slot.type == SlotType.IMAGE:
        return _image_output(chunks, slot)
    if slot.dtype:
        declared = field.dense if field else None
        shape, dtype = declared or (slot.shape, np.dtype(slot.dtype))

        def restore(values: Any, rows: Indices) -> torch.Tensor:
            return torch.from_numpy(np.array(values).view(dtype).reshape(len(rows), *shape))

        return Output(slot, [NDArrayDecoder()], restore)

    def read(_: None, rows: Indices) -> Any:
        if not slot.has_payload:
            numbers = chunks.rows[slot.name][rows]
            return torch.from_numpy(numbers.astype(getattr(field, "dtype", numbers.dtype)))
        payloads = chunks.payloads(slot.name, rows)
        if slot.type == SlotType.JSON:
            return parse_json(payloads)
        if not (isinstance(field, Array) and shape_slot):
            return payloads
        stored_shapes = chunks.payloads(shape_slot.name, rows)
        shapes = [np.frombuffer(stored, np.int64).tolist() for stored in stored_shapes]
        arrays = [torch.from_numpy(array) for array in map(field.from_bytes, payloads, shapes)]
        return torch.stack(arrays) if field.dense else arrays

    return Output(slot, None, read)


def _image_output(chunks: JoinedChunks, slot: Slot) -> Output:
    heights = chunks.rows[slot.name]["height"].astype(np.int64)
    widths = chunks.rows[slot.name]["width"].astype(np.int64)
    if not np.ptp(heights) and not np.ptp(widths):
        return Output(slot, [SimpleRGBImageDecoder()], own_copy)

    def cut_to_size(rooms: Any, rows: Indices) -> list[torch.Tensor]:
        return [
            own_copy(room[: height * width * 3].reshape(height, width, 3), rows)
            for room, height, width in zip(rooms, heights[rows], widths[rows], strict=True)
        ]

    return Output(slot, [AnySizeDecoder()], cut_to_size)
