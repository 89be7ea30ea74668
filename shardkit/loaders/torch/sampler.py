"""The loaders' exact order, for a stock `DataLoader`."""

from collections.abc import Iterator
from typing import Any, Unpack

from shardkit.core.source import Source, as_source
from shardkit.loaders.schedule import OrderOptions, suited_to
from shardkit.loaders.torch.dataset import Draw, TorchDataset
from shardkit.loaders.torch.ranks import RanksFromTorch
from shardkit.order import Order, Step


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
            draws = map(Draw, step.indices.tolist(), step.valid.tolist(), step.keys.tolist())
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
