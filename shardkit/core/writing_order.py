"""The order in which to write some of a source's samples, so as to decompress its input once."""

import numpy as np
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.keys import keys_of
from shardkit.core.placement import Placement
from shardkit.core.source import Source
from shardkit.core.views import Shuffled, Subset


def in_order_of(leader: Source, rows: Indices, view: Source, seed: int | None) -> Source:
    """`for_writing` for a view whose sample `i` is made from sample `rows[i]` of a leader.

    A leader may keep the samples with the same compressed input together, even when it shuffles, as
    tiles do. The view then follows its order and its runs, which it finds by the keys.
    """
    plain = view if seed is None else Shuffled(view, seed)
    if seed is None and (view.read_units or (np.diff(rows) < 0).any()):
        return plain
    candidates = leader.for_writing(seed)
    if not candidates.read_units:
        return plain
    keys = keys_of(leader)
    own_index = {keys[row]: index for index, row in enumerate(rows.tolist())}
    indices = np.array([own_index.get(key, -1) for key in keys_of(candidates)], np.int64)
    wanted = np.flatnonzero(indices >= 0)
    if not np.array_equal(np.sort(indices[wanted]), np.arange(len(rows))):  # Keys are repeated.
        return plain
    return _Reordered(view, indices[wanted], Placement.of(candidates).at(wanted))


class _Reordered(Subset):
    """All the samples, in an order whose runs are known."""

    def __init__(self, parent: Source, indices: Indices, placement: Placement) -> None:
        super().__init__(parent, indices)
        self._known_placement = placement

    @override
    def _derive_placement(self) -> Placement:
        return self._known_placement
