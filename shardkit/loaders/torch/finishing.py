"""Casting and normalising columns with torch, on whatever device they have been moved to."""

from collections.abc import Mapping

import torch

from shardkit.loaders.assembly import Assembler, Batch
from shardkit.loaders.torch.tensors import moved, to_tensors
from shardkit.transforms.finishing import Finishing, Unfinished


class Finisher:
    """Moves an assembler's batches to a device, and finishes there what the host has left."""

    def __init__(self, assembler: Assembler, device: torch.device) -> None:
        self._finishings: Mapping[str, Finishing] = assembler.finishings
        self._device = device

    def __call__(self, on_host: Batch) -> Batch:
        """A batch as tensors on the device."""
        batch = {}
        for name, column in on_host.items():
            if name in self._finishings:
                parts = Unfinished(*map(self._uploaded, column))
                batch[name] = self._finished(self._finishings[name], parts)
            else:
                batch[name] = self._uploaded(column)
        return batch

    def _uploaded(self, column: object) -> object:
        tensors = to_tensors(column)
        return tensors if self._device.type == "cpu" else moved(tensors, self._device)

    def _finished(self, finishing: Finishing, parts: Unfinished) -> object:
        figures = [torch.from_numpy(each).to(self._device) for each in finishing.figures or ()]
        if not isinstance(parts.values, list):
            return _finished_batch(finishing, parts, figures)
        samples = (_as_batch(parts, row) for row in range(len(parts.values)))
        return [_finished_batch(finishing, sample, figures)[0] for sample in samples]


def _as_batch(parts: Unfinished, row: int) -> Unfinished:
    """One sample as a batch of its own."""
    return Unfinished(*(None if part is None else part[row][None] for part in parts))


def _finished_batch(
    finishing: Finishing, parts: Unfinished, figures: list[torch.Tensor]
) -> torch.Tensor:
    """The finished values of one shape. Those that are float32 already are overwritten."""
    values: torch.Tensor = parts.values
    if finishing.to_chw:
        values = values.permute(0, 3, 1, 2)
    values = values.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
    if parts.mean is not None:
        values.sub_(parts.mean).div_(parts.std)
    if parts.static is not None:
        values = _with_static(finishing, values, parts.static)
    if figures:
        mean, std = figures
        values.sub_(mean).div_(std)
    return values.to(getattr(torch, finishing.dtype or "float32"))


def _with_static(finishing: Finishing, values: torch.Tensor, static: torch.Tensor) -> torch.Tensor:
    axis = 1 + finishing.channel_axis
    static = static.expand(*values.shape[:axis], *static.shape[axis:])
    pieces = [
        (static if is_static else values).narrow(axis, start, stop - start)
        for is_static, start, stop in finishing.planes
    ]
    return torch.cat(pieces, axis)
