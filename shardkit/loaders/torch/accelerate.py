"""Going along with Accelerate, which shares out the batches of every sampler that it prepares.

`accelerator.prepare` wraps a batch sampler in a `BatchSamplerShard`, which keeps one batch of every
`num_processes`, or under `split_batches` one slice of each. It has no way to mark a sampler that
knows its rank, and tells the sampler nothing. So the wrapper is found among the sampler's callers,
and is given this rank's batch wherever it will look.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from typing_extensions import override

from shardkit.base.callers import frames, module_of
from shardkit.base.errors import UsageError
from shardkit.base.private_api import PrivateApi
from shardkit.base.randomness import Indices
from shardkit.order import Dealer, LastBatch, Order

T = TypeVar("T")

_API = PrivateApi("accelerate", "1.16", "share an epoch among its processes")


@dataclass(frozen=True)
class DealerInRuns(Dealer):
    """A dealer that gives each rank a run of a step's positions, as Accelerate does.

    The ranks' batches, gathered, are then in the epoch's order with the filler last, which is where
    `gather_for_metrics` cuts it off.
    """

    @override
    def _first_place(self) -> int:
        return self.rank * self.batch_size

    @override
    def _positions(self, order: Order, start: int, turns: Indices) -> Indices:
        stride = self.batch_size * self.world_size
        steps, rows = np.divmod(turns, self.batch_size)
        step_starts = start + steps * stride
        in_runs: Indices = step_starts + self._first_place() + rows
        if order.shuffle != "block":
            return in_runs
        # Until the last step, dealing like cards keeps each rank in its own shards.
        is_whole = step_starts + stride <= order.size
        return np.where(is_whole, super()._positions(order, start, turns), in_runs)


@dataclass(frozen=True)
class Sharing:
    """How a `BatchSamplerShard` shares out batches. The names are Accelerate's."""

    process_index: int
    num_processes: int
    split_batches: bool
    even_batches: bool

    def dealer(self, batch_size: int, last_batch: LastBatch) -> Dealer:
        """What cuts an epoch into this process's steps."""
        if self.split_batches:
            batch_size //= self.num_processes
        if last_batch == "partial" and self.even_batches:
            last_batch = "pad"  # Or Accelerate would pad, with rows that `__valid__` calls real.
        return DealerInRuns(batch_size, self.process_index, self.num_processes, last_batch)

    @property
    def batches_per_step(self) -> int:
        """The batches that the wrapper draws for each that it gives."""
        return 1 if self.split_batches else self.num_processes

    def offered(self, batch: list[T], full_size: int) -> list[list[T]]:
        """The batches from which the wrapper will take exactly this one."""
        if not self.split_batches:
            return [batch] * self.num_processes
        if len(batch) == full_size:
            return [batch * self.num_processes]
        earlier_slices = batch[:1] * (full_size * self.process_index)
        return [earlier_slices + batch]


def calling_sharing() -> Sharing | None:
    """How the Accelerate wrapper that is calling shares out batches, if one is calling."""
    dispatcher = _calling("DataLoaderDispatcher")
    if dispatcher is not None and _API.get(dispatcher, "state.num_processes") > 1:
        raise UsageError(
            "with dispatch_batches, one process reads for all and can send only tensors, which "
            "`__key__` is not; set dispatch_batches=False, and each reads its own samples"
        )
    shard = _calling("BatchSamplerShard")
    if shard is None:
        return None
    return Sharing(*(_API.get(shard, name) for name in Sharing.__dataclass_fields__))


def is_called_by_prepared_loader() -> bool:
    """Whether a prepared loader is calling, with or without a wrapper that shares out batches."""
    return any(_calling(name) is not None for name in ("DataLoaderShard", "DataLoaderAdapter"))


def epoch_of_calling_loop() -> int | None:
    """The epoch by the count of the prepared loader whose loop is calling, if one is."""
    loader = _calling("DataLoaderShard", "__iter__")
    return None if loader is None else int(_API.get(loader, "iteration"))


def _calling(class_name: str, method: str | None = None) -> Any:
    """The nearest of Accelerate's objects of this class whose method is under way, or None."""
    for frame in frames():
        if module_of(frame) == "accelerate.data_loader":
            owner, _, name = frame.f_code.co_qualname.partition(".")
            if owner == class_name and method in (None, name):
                return frame.f_locals.get("self")
    return None
