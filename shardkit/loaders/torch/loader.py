"""The loader of tensors."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import make_key
from shardkit.core.schema import Allocate
from shardkit.core.source import Source
from shardkit.loaders.assembly import Assembler, Batch
from shardkit.loaders.loader import Loader, LoaderOptions, Works
from shardkit.loaders.node import on_own_gpu
from shardkit.loaders.recipe import Recipe
from shardkit.loaders.torch.finishing import Finisher
from shardkit.loaders.torch.ranks import RanksFromTorch
from shardkit.loaders.torch.tensors import as_bfloat16, tensors_in
from shardkit.order import Order, Step
from shardkit.transforms.handover import Abilities
from shardkit.transforms.seeding import seeded

Batches = Generator[tuple[Step, Batch], None, None]
BatchTransform = Callable[[Batch, np.random.Generator], Batch]

_SALT = make_key("batch_transform")


class TensorLoader(RanksFromTorch, Loader):
    """What the loaders of tensors share. Subclasses give `_produce_tensors`."""

    def __init__(
        self,
        source: Source,
        batch_size: int,
        batch_transform: BatchTransform | None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        self.batch_transform = batch_transform
        super().__init__(source, batch_size, **options)

    def _produce_tensors(self, order: Order, steps: Iterator[Step]) -> Batches:
        raise NotImplementedError

    @override
    def _as_bfloat16(self, array: NDArray[np.float32]) -> torch.Tensor:
        return as_bfloat16(array)

    @override
    def _produce(self, order: Order, steps: Iterator[Step]) -> Batches:
        with closing(self._produce_tensors(order, steps)) as batches:
            for step, batch in batches:
                yield step, self._transformed(batch, step)

    def _transformed(self, batch: Batch, step: Step) -> Batch:
        if self.batch_transform is None:
            return batch
        seed = int((step.keys[:1] ^ _SALT)[0])
        with seeded(seed):
            return self.batch_transform(batch, np.random.default_rng(seed))


class TorchLoader(TensorLoader):
    """`Loader` with tensors for arrays, and the rank and world size from torch.

    With a CUDA `device`, batches are made in pinned memory and copied on a side stream, ahead of
    the caller. Plain "cuda" is the GPU that was made current, or else the local rank's.
    Images cross as uint8 and arrays in their stored type, and `Normalize` and the normalisation of
    windows are applied there.

    `batch_transform(batch, rng)` gets each batch on that device, in the caller's thread, and
    returns the one to deliver, as for mixup. Its random draws are repeatable.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        device: torch.device | str | int | None = None,
        batch_transform: BatchTransform | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        wanted = "cuda" if device == "gpu" else device
        self.device = on_own_gpu(torch.device("cpu" if wanted is None else wanted))
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device={device!r}, but torch sees no GPU; leave `device` out")
        super().__init__(source, batch_size, batch_transform, **options)

    @property
    def _normalizes_on_device(self) -> bool:
        """On the CPU, the kernel is faster than torch, since it takes one pass."""
        return self.device.type == "cuda"

    @override
    def _assembler_for(self, recipe: Recipe) -> Assembler:
        if not self._normalizes_on_device:
            return super()._assembler_for(recipe)
        return recipe.assembler(self.source, device=Abilities(takes_any_type=True))

    @override
    def _allocator(self, works: Works) -> Allocate:
        if self.device.type != "cuda" or self.processes:
            return super()._allocator(works)
        return _pinned

    @override
    def _produce_tensors(self, order: Order, steps: Iterator[Step]) -> Batches:
        if self.device.type == "cuda":
            return self._produce_on_gpu(order, steps)
        finisher = Finisher(self._works.assembler, self.device)
        return self._assembled(self._works, order, steps, finisher)

    def _produce_on_gpu(self, order: Order, steps: Iterator[Step]) -> Batches:
        side_stream = torch.cuda.Stream(self.device)
        finisher = Finisher(self._works.assembler, side_stream.device)

        def upload(on_host: Batch) -> Batch:
            with torch.cuda.device(side_stream.device), torch.cuda.stream(side_stream):
                batch = finisher(on_host)
            side_stream.synchronize()  # The pinned memory is free again when the draft goes.
            return batch

        for step, batch in self._assembled(self._works, order, steps, upload):
            for tensor in tensors_in(batch):
                # Or its memory could go back to the side stream while kernels still read it.
                tensor.record_stream(torch.cuda.current_stream(side_stream.device))
            yield step, batch


def _pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array in pinned memory, of which torch keeps its own pool."""
    kind = torch.from_numpy(np.empty(0, dtype)).dtype
    return torch.empty(shape, dtype=kind, pin_memory=True).numpy()
