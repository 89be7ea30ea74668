"""Which samples each rank takes at each step: pure arithmetic, shared by every exact loader.

An epoch is one sequence of samples, the same on all ranks. A step takes the next
`batch_size * world_size` positions of it and deals them out to the ranks like cards. So progress
is a single number, the position, from which any number of ranks can go on.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices, Keys, derive, make_key, permute, uniform
from shardkit.base.units import whole_number

__all__ = ["Dealer", "Order", "Step"]

Shuffle = bool | Literal["global", "block"]
LastBatch = Literal["pad", "drop", "partial"]

_SHARDS_PER_GROUP = 8
_BLOCKS_PER_WINDOW = 64
_LARGEST_DEFAULT_WINDOW = 1 << 16
_POSITIONS_AT_ONCE = 1 << 15


@dataclass(frozen=True, eq=False)
class Order:
    """The sequence of one epoch, computed on demand with no array of all the indices.

    `counts` are the shards' sample counts. The block shuffle gives each of `lanes` ranks a run of
    the shuffled shards, and mixes `window` samples at a time. With `cumulative_weights`, an
    epoch is `draws` samples, each taken as often as its weight asks, rounded up or down.
    """

    counts: Sequence[int]
    shuffle: Shuffle = True
    seed: int = 0
    epoch: int = 0
    lanes: int = 1
    window: int | None = None
    cumulative_weights: NDArray[np.float64] | None = None
    draws: int | None = None

    @cached_property
    def size(self) -> int:
        """Positions in the epoch."""
        return self.draws or int(sum(self.counts))

    def at(self, positions: Indices) -> tuple[Indices, Keys]:
        """The sample at each position, and the key for its random transforms.

        The key depends on the seed, the epoch and the sample. Under weights it depends on the
        draw, so that the repeats of a sample are not augmented alike.
        """
        if self.shuffle == "block":
            drawn = self._block_shuffle(positions)
        elif self.shuffle:
            drawn = permute(positions, self.size, self._key("order"))
        else:
            drawn = positions
        keys = derive(self._key("transforms"), drawn)
        weights = self.cumulative_weights
        if weights is None:
            return drawn, keys
        # Evenly spaced points from one random start: systematic resampling.
        points = (drawn + uniform(self._key("weights"), 1)[0]) * (weights[-1] / self.size)
        points = np.minimum(points, np.nextafter(weights[-1], 0))
        return np.searchsorted(weights, points, "right"), keys

    @cached_property
    def block_size(self) -> int:
        """Consecutive samples that the block shuffle keeps within one window."""
        # Two shards' worth makes a block 1/32 of a shard, whatever the size of a sample.
        default = min(2 * max(self.counts), _LARGEST_DEFAULT_WINDOW)
        return math.ceil((self.window or default) / _BLOCKS_PER_WINDOW)

    @property
    def window_size(self) -> int:
        """The samples that the block shuffle mixes at once: a whole number of blocks."""
        return self.block_size * _BLOCKS_PER_WINDOW

    def _key(self, purpose: str) -> Keys:
        """The epoch's key for one purpose. Saved loader states depend on the purposes' spelling."""
        return make_key(purpose, self.seed, self.epoch)

    def _block_shuffle(self, positions: Indices) -> Indices:
        """Lay the shuffled shards in a line; shuffle blocks in groups, then samples in windows."""
        depth, lane = np.divmod(positions, self.lanes)
        place = self._lane_starts[lane] + depth
        group = np.searchsorted(self._group_starts, place, "right") - 1
        start = self._group_starts[group]
        length = self._group_starts[group + 1] - start
        key = derive(self._key("blocks"), group)

        window, offset = np.divmod(place - start, self.window_size)
        before = window * self.window_size
        width = np.minimum(self.window_size, length - before)
        mixed = before + permute(offset, width, derive(key, window))

        block, offset = np.divmod(mixed, self.block_size)
        whole_blocks = length // self.block_size
        whole = block < whole_blocks
        block[whole] = permute(block[whole], whole_blocks[whole], key[whole])
        place = start + block * self.block_size + offset

        line_starts, true_starts = self._line
        shard = np.searchsorted(line_starts, place, "right") - 1
        samples: Indices = true_starts[shard] + place - line_starts[shard]
        return samples

    @cached_property
    def _line(self) -> tuple[Indices, Indices]:
        """Where each of the shuffled shards starts: in the line, and in the dataset."""
        counts = np.array([count for count in self.counts if count], np.int64)
        shards = permute(np.arange(len(counts)), len(counts), self._key("shards"))
        line_starts = np.cumsum(counts[shards]) - counts[shards]
        true_starts = np.cumsum(counts) - counts
        return line_starts, true_starts[shards]

    @cached_property
    def _lane_starts(self) -> Indices:
        """Where each lane starts in the line, and the line's end. Earlier lanes may be longer."""
        each, longer = divmod(self.size, self.lanes)
        lanes = np.arange(self.lanes + 1)
        starts: Indices = lanes * each + np.minimum(lanes, longer)
        return starts

    @cached_property
    def _group_starts(self) -> Indices:
        """Each lane cut at shard boundaries into groups of a few shards, and the line's end."""
        line_starts, _ = self._line
        starts = [self.size]
        for start, end in zip(self._lane_starts, self._lane_starts[1:], strict=False):
            first, last = np.searchsorted(line_starts, [start + 1, end])
            pieces = np.concatenate([[start], line_starts[first:last]])
            groups = np.array_split(pieces, math.ceil(len(pieces) / _SHARDS_PER_GROUP))
            starts.extend(group[0] for group in groups)
        return np.unique(starts)


@dataclass(frozen=True)
class Step:
    """One rank's batch."""

    indices: Indices
    valid: NDArray[np.bool_]
    """False on filler rows."""
    keys: Keys
    """One for each row's random transforms."""
    position: int
    """The epoch's position once all ranks have taken this step."""


@dataclass(frozen=True)
class Dealer:
    """Cuts an epoch into one rank's steps."""

    batch_size: int
    rank: int = 0
    world_size: int = 1
    last_batch: LastBatch = "pad"

    def __post_init__(self) -> None:
        whole_number("batch_size", self.batch_size)
        choose_ranks(self.rank, self.world_size)
        if self.last_batch not in ("pad", "drop", "partial"):
            raise UsageError(f"last_batch is 'pad', 'drop' or 'partial', not {self.last_batch!r}")

    def count(self, size: int, position: int = 0) -> int:
        """This rank's steps from `position` to the end of an epoch of `size` positions."""
        left, stride = size - position, self.batch_size * self.world_size
        if self.last_batch == "drop":
            return left // stride
        if self.last_batch == "partial":
            left -= self._first_place()
        return max(0, -(-left // stride))

    def steps(self, order: Order, position: int = 0) -> Iterator[Step]:
        """This rank's steps from `position` on. Filler repeats the start of the epoch."""
        size, stride = self.batch_size, self.batch_size * self.world_size
        count = self.count(order.size, position)
        at_once = max(1, _POSITIONS_AT_ONCE // size)
        for first in range(0, count, at_once):
            numbers = range(first, min(first + at_once, count))
            turns = np.arange(numbers.start * size, numbers.stop * size)
            positions = self._positions(order, position, turns)
            if self.last_batch == "partial":
                positions = positions[positions < order.size]
            indices, keys = order.at(positions % order.size)
            for number in numbers:
                rows = np.s_[(number - first) * size : (number - first + 1) * size]
                reached = min(position + (number + 1) * stride, order.size)
                yield Step(indices[rows], positions[rows] < order.size, keys[rows], reached)

    def _first_place(self) -> int:
        """Where this rank's first row lies among the positions of the last step."""
        return self.rank

    def _positions(self, order: Order, start: int, turns: Indices) -> Indices:
        """The position of each of this rank's rows, which `turns` count from `start`."""
        return start + self.rank + turns * self.world_size


def choose_ranks(
    rank: int | None, world_size: int | None, found: tuple[int, int] = (0, 1)
) -> tuple[int, int]:
    """The given rank and world size, with `found` ones for what is not given."""
    found_rank, found_size = found
    if rank is None and world_size not in (None, 1, found_size):
        raise UsageError(f"world_size is {world_size}, so give this process's rank too")
    world_size = whole_number("world_size", found_size if world_size is None else world_size)
    if rank is None:
        rank = found_rank if world_size > 1 else 0
    rank = whole_number("rank", rank, 0)
    if rank >= world_size:
        raise UsageError(f"rank {rank} must be below world_size {world_size}")
    return rank, world_size
