"""Where a source's samples lie, and what of that holds for a view or a join."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.core.source import Source


@dataclass(frozen=True)
class Placement:
    """The properties of a `Source` that tell which samples are cheap to read together.

    Choosing or changing fields moves no sample, so such a view has its parent's placement.
    """

    shard_counts: Sequence[int]
    read_units: Sequence[int] | None
    remote_sample_bytes: float | None

    @classmethod
    def of(cls, source: Source) -> "Placement":
        """A source's placement, as its properties give it."""
        return cls(source.shard_counts, source.read_units, source.remote_sample_bytes)

    def at(self, indices: Indices) -> "Placement":
        """The placement of these samples. In ascending order, they keep what is left of runs."""
        if (np.diff(indices) < 0).any():
            return self.scattered(len(indices))
        shard_counts = _remaining(self.shard_counts, indices) or [0]
        read_units = _remaining(self.read_units, indices) if self.read_units else None
        return Placement(shard_counts, read_units, self.remote_sample_bytes)

    def scattered(self, count: int) -> "Placement":
        """The placement of `count` samples in an order that keeps no run."""
        return Placement([count], None, self.remote_sample_bytes)

    @classmethod
    def joined(cls, parts: Sequence["Placement"]) -> "Placement":
        """The placement of parts one after another."""
        shard_counts = [count for part in parts for count in part.shard_counts]
        read_units = None
        if any(part.read_units for part in parts):
            read_units = [length for part in parts for length in part._units_or_samples()]
        remote_sizes = [part.remote_sample_bytes for part in parts if part.remote_sample_bytes]
        return cls(shard_counts, read_units, max(remote_sizes, default=None))

    @classmethod
    def side_by_side(cls, parts: Sequence["Placement"]) -> "Placement":
        """The placement of parts that hold the same samples, each of which is read from all."""
        shard_counts = max((part.shard_counts for part in parts), key=len)
        # Cutting a long unit costs more than cutting a short one.
        read_units = min(
            (part.read_units for part in parts if part.read_units), key=len, default=None
        )
        remote_bytes = sum(part.remote_sample_bytes or 0 for part in parts)
        return cls(shard_counts, read_units, remote_bytes or None)

    def _units_or_samples(self) -> Sequence[int]:
        return self.read_units or [1] * sum(self.shard_counts)


def _remaining(lengths: Sequence[int], ascending: Indices) -> list[int]:
    """How many of the indices fall into each run, for the runs that any falls into."""
    ends = np.searchsorted(ascending, np.cumsum(lengths))
    return [count for count in np.diff(ends, prepend=0).tolist() if count]
