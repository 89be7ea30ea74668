"""The loader of tensors."""

from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.core.source import Source
from shardkit.loaders.assembly import Batch, Draft
from shardkit.loaders.loader import Loader, LoaderOptions
from shardkit.loaders.torch.ranks import RanksFromTorch
from shardkit.loaders.torch.tensors import moved, tensors_in, to_tensors
from shardkit.order import Order, Step


class TorchLoader(RanksFromTorch, Loader):
    """`Loader` with tensors for arrays, and the rank and world size from torch.

    With a CUDA `device`, batches are made in pinned memory and copied on a side stream, ahead of
    the caller. Plain "cuda" is the current device.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        device: torch.device | str | int | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        wanted = "cuda" if device == "gpu" else device
        self.device = torch.device("cpu" if wanted is None else wanted)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device={device!r}, but torch sees no GPU; leave `device` out")
        super().__init__(source, batch_size, **options)

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        if self.device.type != "cuda" or self.processes:
            return super()._allocate(shape, dtype)
        # torch keeps its own pool of pinned memory.
        kind = torch.from_numpy(np.empty(0, dtype)).dtype
        return torch.empty(shape, dtype=kind, pin_memory=True).numpy()

    def _on_device(self, draft: Draft, device: torch.device) -> Batch:
        batch = {name: to_tensors(value) for name, value in self._assembler.finish(draft).items()}
        if device.type == "cpu":
            return batch
        return {name: moved(value, device) for name, value in batch.items()}

    def _produce(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, Batch]]:
        if self.device.type == "cuda":
            return self._produce_on_gpu(order, steps)
        return self._assembled(order, steps, lambda draft: self._on_device(draft, self.device))

    def _produce_on_gpu(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, Batch]]:
        side_stream = torch.cuda.Stream(self.device)

        def upload(draft: Draft) -> Batch:
            with torch.cuda.device(side_stream.device), torch.cuda.stream(side_stream):
                batch = self._on_device(draft, side_stream.device)
            side_stream.synchronize()  # The pinned memory is free again when the draft goes.
            return batch

        for step, batch in self._assembled(order, steps, upload):
            for tensor in tensors_in(batch):
                # Or its memory could go back to the side stream while kernels still read it.
                tensor.record_stream(torch.cuda.current_stream(side_stream.device))
            yield step, batch
