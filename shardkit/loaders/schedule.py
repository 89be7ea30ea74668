"""A loader's place in its epochs: what `len`, `set_epoch` and `state_dict` mean."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.callers import warn_user
from shardkit.base.errors import UsageError
from shardkit.base.units import whole_number
from shardkit.core.source import Source
from shardkit.datasets.content import fingerprint_by_content
from shardkit.loaders.agreement import Agreement
from shardkit.loaders.groups import as_group, ranks_of_job, whole_job
from shardkit.loaders.lightning_progress import lightning_overfits
from shardkit.loaders.open_loops import closed_in_time
from shardkit.order import Dealer, LastBatch, Order, Shuffle, Step, choose_ranks
from shardkit.storage.checksums import checksum

STATE_VERSION = 1

T = TypeVar("T")

_REMOTE_WINDOW_BYTES = 64 << 20
_CONTENT = "content"

_SPELT_ELSEWHERE = {
    **dict.fromkeys(("num_workers", "num_threads"), "threads"),
    **dict.fromkeys(
        ("transform", "transforms", "pipelines"), "transforms, or in ChunkedLoader pipelines"
    ),
    "drop_last": "last_batch='drop'",
    "prefetch_factor": "prefetch",
    "pin_memory": "TorchLoader's device",
}


class OrderOptions(TypedDict, total=False):
    """The arguments that all exact loaders share; see `Loader`."""

    shuffle: Shuffle
    seed: int
    rank: int | None
    world_size: int | None
    process_group: Any
    last_batch: LastBatch
    shuffle_window: int | None
    weights: ArrayLike | None
    epoch_size: int | None


def suited_to(source: Source, order: OrderOptions) -> OrderOptions:
    """The options, adapted to a source: remote data gets the block shuffle.

    Its windows are small enough for a quick first batch.
    """
    size = source.remote_sample_bytes
    allows_blocks = order.get("shuffle", True) in (True, "block") and order.get("weights") is None
    if not size or not allows_blocks:
        return order
    window = max(1, min(int(_REMOTE_WINDOW_BYTES / size), 2 * max(source.shard_counts)))
    return order | {"shuffle": "block", "shuffle_window": order.get("shuffle_window") or window}


class Schedule:
    """Base of every loader with exact epochs. Subclasses turn its steps into batches."""

    def __init__(
        self,
        counts: Sequence[int],
        batch_size: int,
        *,
        shuffle: Shuffle = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
        last_batch: LastBatch = "pad",
        shuffle_window: int | None = None,
        weights: ArrayLike | None = None,
        epoch_size: int | None = None,
        **unknown: object,
    ) -> None:
        for name in unknown:
            hint = f"; use {_SPELT_ELSEWHERE[name]}" if name in _SPELT_ELSEWHERE else ""
            raise UsageError(f"{type(self).__name__} has no argument {name!r}{hint}")
        if shuffle not in (True, False, "global", "block"):
            raise UsageError(f"shuffle is True, False, 'global' or 'block', not {shuffle!r}")
        if not sum(counts):
            raise UsageError("there are no samples to load; check the selection")
        if shuffle_window is not None and shuffle != "block":
            raise UsageError("shuffle_window goes with shuffle='block'")
        if epoch_size is not None and weights is None:
            raise UsageError("epoch_size goes with weights; for a shorter epoch, use subset()")
        if weights is not None and shuffle == "block":
            raise UsageError("weights draw from the whole dataset; use shuffle=True with them")
        self.batch_size, self.last_batch = batch_size, last_batch
        self._take_ranks(rank, world_size, process_group)
        self._order = Order(
            counts,
            shuffle="block" if shuffle == "block" else bool(shuffle),
            seed=whole_number("seed", seed, 0),
            window=None if shuffle_window is None else whole_number("window", shuffle_window),
            cumulative_weights=None if weights is None else _cumulative(weights, sum(counts)),
            draws=None if epoch_size is None else whole_number("epoch_size", epoch_size),
        )
        self._agreement = Agreement()
        self._go_to(epoch=0)
        len(self)  # Refuses a batch that can never be filled.

    def _take_ranks(self, rank: int | None, world_size: int | None, process_group: Any) -> None:
        self._rank, self._world_size = rank, world_size
        self._group = None if process_group is None else as_group(process_group)
        if self._group:
            self._rank, self._world_size = self._group.ranks
            if rank not in (None, self._rank) or world_size not in (None, self._world_size):
                raise UsageError(
                    f"process_group makes this rank {self._rank} of {self._world_size}, but rank "
                    f"is {rank} and world_size is {world_size}; give the group alone"
                )
        elif rank is None and world_size is None:
            job_rank, job_size = ranks_of_job()
            if self._ranks_of_process()[1] < job_size:
                warn_user(
                    f"this process is one of {job_size}, but {type(self).__name__} was given no "
                    f"rank, so each of them reads every sample; pass rank={job_rank} and "
                    f"world_size={job_size} to share them, or world_size=1 if that is meant"
                )

    def _ranks_of_process(self) -> tuple[int, int]:
        """The rank and world size to use where none were given."""
        return 0, 1

    def _fingerprint(self) -> str:
        """What identifies the data in a saved state."""
        raise NotImplementedError

    @property
    def dealer(self) -> Dealer:
        """What cuts an epoch into this rank's steps. Ranks that were not given are looked up."""
        ranks = choose_ranks(self._rank, self._world_size, self._ranks_of_process())
        return Dealer(self.batch_size, *ranks, self.last_batch)

    def _current_order(self) -> Order:
        lanes = self._lanes if self._position else self.dealer.world_size
        return dataclasses.replace(self._order, epoch=self._epoch, lanes=lanes)

    def _go_to(self, epoch: int, position: int = 0, lanes: int = 1) -> None:
        self._epoch, self._position, self._lanes = epoch, position, lanes
        self._pass: object | None = None
        """Stands for the iteration that has begun this epoch, if one has."""

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one if none is."""
        return self._epoch

    def __len__(self) -> int:
        """This rank's batches in a whole epoch. After resuming, `remaining` are still to come."""
        dealer, size = self.dealer, self._current_order().size
        if dealer.last_batch == "drop" and not dealer.count(size):
            raise UsageError(
                f"{size} samples do not fill one batch of {dealer.batch_size} on each of "
                f"{dealer.world_size} ranks; use last_batch='pad', or a smaller batch"
            )
        return dealer.count(size)

    @property
    def remaining(self) -> int:
        """This rank's batches left in the current epoch."""
        return self.dealer.count(self._current_order().size, self._position)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop. A state just loaded for that epoch is kept."""
        is_random = self._order.shuffle or self._order.cumulative_weights is not None
        if is_random and lightning_overfits():
            epoch = 0  # It means to see the same batches, and cannot turn our shuffle off.
        has_begun = self._pass is not None
        if whole_number("epoch", epoch, 0) != self._epoch or has_begun:
            self._go_to(int(epoch))

    @property
    def sampler(self) -> Self:
        """Lightning and its kin call `loader.sampler.set_epoch`."""
        return self

    batch_sampler = None  # Lightning looks for this wherever it finds `sampler`.

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """What must be the same in the loader that saves a state and the one that loads it."""
        order = self._order
        weights = order.cumulative_weights
        plain, by_content = self._fingerprint(), fingerprint_by_content(self._fingerprint)
        return {
            "dataset": plain,
            **({} if by_content == plain else {_CONTENT: by_content}),
            "shuffle": order.shuffle,
            "shuffle_window": order.window,
            "weights": None if weights is None else checksum(weights.tobytes()),
            "epoch_size": order.size,
        }

    def state_dict(self) -> dict[str, Any]:
        """Plain values, equal on all ranks. Batches handed out count; prefetched ones do not."""
        order = self._current_order()
        place = {"epoch": order.epoch, "position": self._position, "lanes": order.lanes}
        return {"version": STATE_VERSION, **self._identity, "seed": order.seed, **place}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give the rest of the saved epoch, and take over the saved seed.

        The world size, batch size and threads may differ from those of the saved run.
        """
        if not isinstance(state, Mapping) or state.get("version") != STATE_VERSION:
            raise UsageError(
                f"this is not a loader state of version {STATE_VERSION}; "
                "pass what state_dict() returned, or upgrade shardkit"
            )
        for name, ours in self._identity.items():
            if name == _CONTENT and name not in state:  # The first release did not save it.
                continue
            if state.get(name) != ours:
                raise UsageError(
                    f"the state was saved with another {name} ({state.get(name)}, not {ours}); "
                    "resume with the same one, or start an epoch afresh with set_epoch()"
                )
        seed, epoch, position = (
            whole_number(name, state.get(name), 0) for name in ("seed", "epoch", "position")
        )
        if position > self._order.size:
            raise UsageError(f"the state is damaged: position {position} is beyond the epoch")
        self._order = dataclasses.replace(self._order, seed=seed)
        self._go_to(epoch, position, whole_number("lanes", state.get("lanes")))

    def _run_epoch(
        self, produce: Callable[[Order, Iterator[Step]], Iterator[tuple[Step, T]]]
    ) -> Iterator[T]:
        """Yield what `produce` makes of each step, and count it as it is handed out.

        Nothing happens before the first `next`, as frameworks call `iter` ahead of `set_epoch`.
        """
        if self._pass:  # The last loop was left before its end.
            self._go_to(self._epoch + 1)
        self._pass = this_pass = object()
        order = self._current_order()
        self._lanes = order.lanes
        if not self._agreement.is_offered:
            self._compare_with_other_ranks()
        produced = produce(order, self.dealer.steps(order, self._position))
        with closed_in_time(produced):
            for number, (step, batch) in enumerate(produced, 1):
                if number.bit_count() == 1:  # Ever more rarely, as a rank may never come.
                    self._agreement.look()
                if self._pass is this_pass:
                    self._position = step.position
                yield batch
        if self._pass is this_pass:
            self._go_to(self._epoch + 1)
        self._agreement.look()

    def _compare_with_other_ranks(self) -> None:
        dealer, group = self.dealer, self._group or whole_job()
        if not group or dealer.world_size == 1:
            return
        if self._world_size not in (None, 1, len(group.members)):
            return  # The ranks were given for some of the processes, and it is not known which.
        dealing = {"batch_size": int(dealer.batch_size), "last_batch": dealer.last_batch}
        self._agreement.offer(group, {"seed": self._order.seed, **self._identity, **dealing})

    def __repr__(self) -> str:
        dealer = self.dealer
        return (
            f"<{type(self).__name__}: {len(self):,} batches of {self.batch_size}, "
            f"rank {dealer.rank} of {dealer.world_size}, epoch {self._epoch}>"
        )


def _cumulative(weights: ArrayLike, count: int) -> NDArray[np.float64]:
    values = np.asarray(weights, np.float64)
    if values.shape != (count,):
        raise UsageError(f"weights has shape {values.shape}; give one for each of {count} samples")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise UsageError("weights must be finite, not negative, and not all zero")
    return np.cumsum(values)
