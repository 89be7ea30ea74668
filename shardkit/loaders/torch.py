"""PyTorch: a loader of tensors, and the pieces for a stock `DataLoader`."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.extras import needs
from shardkit.base.randomness import derive, make_key
from shardkit.core.schema import Sample
from shardkit.core.source import Source, as_source
from shardkit.loaders.assembly import Assembler, Batch, Draft, Transforms, stack_if_alike
from shardkit.loaders.loader import Loader, LoaderOptions
from shardkit.loaders.schedule import OrderOptions, Schedule, suited_to
from shardkit.order import Order, Step

with needs("torch"):
    import torch
    import torch.distributed

__all__ = ["BatchSampler", "TorchDataset", "TorchLoader"]


class RanksFromTorch(Schedule):
    """A schedule whose ranks come from `torch.distributed`, or before it starts from torchrun."""

    def _ranks_of_process(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return 0, 1


def to_tensors(value: Any) -> Any:
    """Arrays as tensors on the same memory, also inside a list."""
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray | None):
        return list(map(to_tensors, value))
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _tensors_in(batch: Batch) -> Iterator[torch.Tensor]:
    for value in batch.values():
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, torch.Tensor))


def moved(value: Any, device: torch.device) -> Any:
    """A tensor on `device`, also inside a list. Any other value is returned as it is."""
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    return value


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
            for tensor in _tensors_in(batch):
                # Or its memory could go back to the side stream while kernels still read it.
                tensor.record_stream(torch.cuda.current_stream(side_stream.device))
            yield step, batch


class _Draw(int):
    """An index that carries its row's `__valid__` and random key to a `TorchDataset`."""

    valid: bool
    key: int

    def __new__(cls, index: int, valid: bool = True, key: int = 0) -> Self:
        draw = super().__new__(cls, index)
        draw.valid, draw.key = valid, key
        return draw


class BatchSampler(RanksFromTorch):
    """`TorchLoader`'s order, as the `batch_sampler` of a stock `DataLoader`."""

    def __init__(self, source: Source, batch_size: int, **order: Unpack[OrderOptions]) -> None:
        self.source = as_source(source.source if isinstance(source, TorchDataset) else source)
        super().__init__(self.source.shard_counts, batch_size, **suited_to(self.source, order))
        self._loop_start: dict[str, Any] | None = None

    def _fingerprint(self) -> str:
        return self.source.fingerprint()

    def __iter__(self) -> Iterator[list[int]]:
        return self._run_epoch(self._produce)

    def _produce(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, list[int]]]:
        self._loop_start = self.state_dict()
        for step in steps:
            draws = map(_Draw, step.indices.tolist(), step.valid.tolist(), step.keys.tolist())
            yield step, list(draws)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The state after `consumed` batches of the latest loop.

        A DataLoader with workers draws ahead, so only the caller can count what was consumed.
        """
        if consumed is None or self._loop_start is None:
            return super().state_dict()
        state = self._loop_start
        position = state["position"] + consumed * self.batch_size * self.dealer.world_size
        return state | {"position": min(position, state["epoch_size"])}


class TorchDataset(torch.utils.data.Dataset[Sample]):
    """A source with `Loader`'s transforms and `__valid__`, for a `DataLoader`'s worker processes.

    Use it with `BatchSampler` and its own `collate`. Under another sampler, which carries no epoch,
    random transforms draw from torch's generator.
    """

    def __init__(
        self, source: Source, transforms: Transforms | None = None, fast: bool = False
    ) -> None:
        self.source = as_source(source)
        self._assembler = Assembler(self.source, transforms, fast)

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        every_row = range(len(self))  # It resolves negative indices, and raises IndexError.
        rows = np.array([every_row[index] for index in indices])
        draws = [index for index in indices if isinstance(index, _Draw)]
        if len(draws) == len(indices):
            valid = np.array([draw.valid for draw in draws])
            keys = np.array([draw.key for draw in draws], np.uint64)
        else:
            valid = np.ones(len(rows), bool)
            keys = derive(make_key(int(torch.randint(2**62, ()))), np.arange(len(rows)))
        batch = self._assembler.one(Step(rows, valid, keys, position=0))
        return [{name: column[row] for name, column in batch.items()} for row in range(len(rows))]

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """A `collate_fn` that gives `TorchLoader`'s batches: fields that can vary stay lists."""
        batch = {}
        for name in samples[0]:
            column = [sample[name] for sample in samples]
            can_vary = name in self._assembler.varying
            batch[name] = to_tensors(column if can_vary else stack_if_alike(column))
        return batch
