"""The hook by which a source adds statistics of its own to those of every conversion."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shardkit.core.schema import Columns
from shardkit.core.stats import Stats, merge_all

if TYPE_CHECKING:
    from shardkit.core.source import Source

Measurer = Callable[[Columns], list[Stats]]
"""Is shown one shard's batches in order, and returns mergeable statistics for each."""


class ExtraStatistics(ABC):
    """Statistics that involve neighbouring samples, or that one split gives to the others.

    Those of neighbours are measured only if the samples are written unshuffled. An instance holds
    no source, so a view with the same fields can use its parent's.
    """

    shared_names: Sequence[str] = ()
    """The attrs that `shared_attrs` gives."""

    def suits(self, source: "Source") -> bool:
        """Whether it still applies to a view or a join that has the same fields."""
        return True

    @abstractmethod
    def measurer(self, source: "Source") -> Measurer:
        """A new measurer, for one shard."""

    @abstractmethod
    def across_seam(self, written: "Source", start: int, stop: int) -> list[Stats]:
        """What the measurer of the shard from `start` to `stop` missed of the samples before it."""

    def reach(self, written: "Source") -> int:
        """How many of the samples before a shard `across_seam` looks at."""
        return 1

    def merge(self, parts: Sequence[Stats]) -> Stats:
        """The statistics of several runs together. Override it for figures of your own."""
        return merge_all(parts)

    @abstractmethod
    def shared_attrs(self, train: "Source", stats: Stats) -> dict[str, Any]:
        """Attrs for every split, from the "train" split and the statistics measured of it."""
