"""Random numbers and permutations computed from counters.

Nothing here has state, so a value does not depend on who asks for it or when, nor on NumPy's
generators, whose streams may change between releases. Saved loader states rely on these exact
functions: changing one changes every order.
"""

from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Keys = NDArray[np.uint64]

_FEISTEL_ROUNDS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def make_key(*parts: int | str) -> Keys:
    """A 64-bit key for one purpose, as a one-element array that broadcasts."""
    text = "\0".join(map(str, parts))
    return np.array([xxhash.xxh3_64_intdigest(text.encode())], np.uint64)


def derive(key: Keys, counters: NDArray[Any]) -> Keys:
    """An independent key for each counter: the SplitMix64 stream of `key`."""
    bits: Keys = key + (counters.astype(np.uint64, copy=False) + np.uint64(1)) * _GOLDEN
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def uniform(keys: Keys, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1) for each key, with shape (keys, count)."""
    return (derive(keys[:, None], np.arange(count)) >> np.uint64(11)) * 2.0**-53


def permute(positions: Indices, size: int | Indices, key: Keys) -> Indices:
    """Where a random permutation of `range(size)` sends each position, without building it.

    `size` and `key` may differ from position to position. This is a Feistel network on a square
    a little larger than `size`; a value that lands outside is sent through it again.
    """
    values = positions.astype(np.uint64)
    sizes = np.broadcast_to(size, values.shape).astype(np.uint64)
    keys = np.broadcast_to(key, values.shape)
    sides = np.sqrt(sizes).astype(np.uint64) + np.uint64(2)
    pending = np.arange(len(values))
    while len(pending):
        side, round_key = sides[pending], keys[pending]
        left, right = np.divmod(values[pending], side)
        for _ in range(_FEISTEL_ROUNDS):
            round_key = round_key * _GOLDEN + np.uint64(1)
            left, right = right, (left + (derive(round_key, right) >> np.uint64(1))) % side
        values[pending] = left * side + right
        pending = pending[values[pending] >= sizes[pending]]
    return values.astype(np.int64)
