"""The loaders' exact order, for a stock `DataLoader`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self, Unpack

from torch.utils.data import DistributedSampler
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.core.source import Source, as_source
from shardkit.loaders.schedule import OrderOptions, suited_to
from shardkit.loaders.torch.accelerate import (
    calling_sharing,
    epoch_of_calling_loop,
    is_called_by_prepared_loader,
)
from shardkit.loaders.torch.dataset import Draw, TorchDataset
from shardkit.loaders.torch.ranks import RanksFromTorch
from shardkit.order import Dealer, Order, Step


class _Start(NamedTuple):
    """The state at which a loop began, and the positions that each of its steps takes."""

    state: dict[str, Any]
    stride: int

    def state_after(self, steps: int) -> dict[str, Any]:
        position = self.state["position"] + steps * self.stride
        return self.state | {"position": min(position, self.state["epoch_size"])}


class BatchSampler(RanksFromTorch):
    """`TorchLoader`'s order, as the `batch_sampler` of a stock `DataLoader`.

    It also serves torchdata's `StatefulDataLoader`. Accelerate and Lightning may prepare the
    `DataLoader` as they would any other: the samples are still shared out only once.
    """

    def __init__(self, source: Source, batch_size: int, **order: Unpack[OrderOptions]) -> None:
        self.source = as_source(source.source if isinstance(source, TorchDataset) else source)
        self._ranks_from_lightning: tuple[int, int] | None = None
        super().__init__(self.source.shard_counts, batch_size, **suited_to(self.source, order))
        self._latest_start: _Start | None = None
        self._is_epoch_chosen = False
        """Whether the user has set the epoch of the next loop."""
        self._let_lightning_rebuild()

    @override
    def _fingerprint(self) -> str:
        return self.source.fingerprint()

    def _let_lightning_rebuild(self) -> None:
        """Leave the record of arguments from which Lightning rebuilds a batch sampler.

        It would call the class again with a `DistributedSampler`. `explicit_cls` makes it call
        `_take_sampler` instead, so the sampler that the user holds stays the one in use.
        """
        arguments: dict[str, Any] = {"explicit_cls": self._take_sampler, "sampler": None}
        if self.last_batch != "drop":  # Without this, Lightning warns that predictions may be lost.
            arguments["drop_last"] = False
        record = {"args": (), "arg_names": (), "kwargs": arguments, "default_kwargs": {}}
        for name, value in record.items():
            setattr(self, f"__pl_saved_{name}", value)

    def _take_sampler(self, sampler: object, drop_last: bool = False) -> Self:
        """Take from Lightning's sampler the data-parallel ranks, and nothing else."""
        if isinstance(sampler, DistributedSampler):
            self._ranks_from_lightning = sampler.rank, sampler.num_replicas
        return self

    @override
    def _ranks_of_process(self) -> tuple[int, int]:
        if is_called_by_prepared_loader():
            return 0, 1  # Accelerate adds no wrapper when all its processes split one model.
        return self._ranks_from_lightning or super()._ranks_of_process()

    @property
    @override
    def dealer(self) -> Dealer:
        sharing = calling_sharing()
        if not sharing:
            return super().dealer
        asks_for_all = self._world_size == 1 and not self._group
        rank, size = sharing.process_index, sharing.num_processes
        agrees = self._rank in (None, rank) and self._world_size in (None, size)
        if not (agrees or asks_for_all):
            raise UsageError(
                f"this BatchSampler was given rank {self._rank} of {self._world_size}, but "
                f"Accelerate shares out its batches as process {rank} of {size}; leave out rank, "
                "world_size and process_group, or use the DataLoader without preparing it"
            )
        return sharing.dealer(self.batch_size, self.last_batch)

    @override
    def __len__(self) -> int:
        sharing = calling_sharing()
        return super().__len__() * (sharing.batches_per_step if sharing else 1)

    @override
    def set_epoch(self, epoch: int) -> None:
        # A prepared loader sets its own count before each loop, which `__iter__` weighs.
        if epoch_of_calling_loop() is None:
            super().set_epoch(epoch)
            self._is_epoch_chosen = True

    def __iter__(self) -> Iterator[list[int]]:
        counted = epoch_of_calling_loop()
        # Accelerate counts from 0, so it must not undo `set_epoch` or a loaded state.
        if counted is not None and counted >= self._epoch and not self._is_epoch_chosen:
            super().set_epoch(counted)
        sharing, loop = calling_sharing(), _Loop(self)
        if not sharing:
            return loop
        full_size = self.dealer.batch_size
        return (offer for batch in loop for offer in sharing.offered(batch, full_size))

    @override
    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The state after `consumed` batches of the latest loop.

        Workers and Accelerate draw ahead, so only the caller can count what was consumed.
        """
        if consumed is None or self._latest_start is None:
            return super().state_dict()
        return self._latest_start.state_after(consumed)

    @override
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._is_epoch_chosen = True


class _Loop:
    """One loop over a sampler, with a state of its own for `StatefulDataLoader`.

    Workers start a loop early, so the sampler may have been set to another place while it runs.
    """

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler
        self._start: _Start | None = None
        """None unless the loop is under way."""
        self._drawn = 0
        self._batches = sampler._run_epoch(self._produce)

    def _produce(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, list[int]]]:
        sampler, dealer = self._sampler, self._sampler.dealer
        self._start = _Start(sampler.state_dict(), dealer.batch_size * dealer.world_size)
        sampler._latest_start, sampler._is_epoch_chosen = self._start, False
        for step in steps:
            draws = map(Draw, step.indices.tolist(), step.valid.tolist(), step.keys.tolist())
            self._drawn += 1
            yield step, list(draws)
        self._start = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[int]:
        return next(self._batches)

    def state_dict(self) -> dict[str, Any]:
        if self._start:
            return self._start.state_after(self._drawn)
        state = self._sampler.state_dict()
        if self._sampler._pass:  # The last loop was left before its end.
            return state | {"epoch": state["epoch"] + 1, "position": 0}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.load_state_dict(state)
