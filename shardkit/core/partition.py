"""Consecutive runs of indices, and which run holds an index."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardkit.base.randomness import Indices


class Partition:
    """Consecutive runs of indices, such as the shards of a dataset."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.starts: Indices = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def counts(self) -> list[int]:
        """The length of each run."""
        return list(np.diff(self.starts).tolist())

    def locate(self, index: int) -> tuple[int, int]:
        """The run that holds an index, and the row within it."""
        part = int(np.searchsorted(self.starts, index, "right")) - 1
        return part, index - int(self.starts[part])

    def split(self, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """For each run touched: its number, its rows ascending, and their places in `indices`."""
        places = np.argsort(indices, kind="stable")
        ordered = indices[places]
        if len(ordered) and not 0 <= ordered[0] <= ordered[-1] < len(self):
            raise IndexError(f"an index is outside the {len(self):,} samples")
        parts = np.searchsorted(self.starts, ordered, "right") - 1
        rows = ordered - self.starts[parts]
        firsts = np.flatnonzero(np.diff(parts, prepend=-1)).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(parts)], strict=False):
            yield int(parts[first]), rows[first:end], places[first:end]
