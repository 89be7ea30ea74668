"""Dividing samples into splits that are alike in their classes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices, make_key, permute
from shardkit.base.units import plural


def stratified(labels: Indices, fractions: Mapping[str, float], seed: int) -> dict[str, Indices]:
    """The places in `labels` that go to each split, drawn at random.

    Every class is divided as the fractions say, to within one image.
    """
    shares = _shares(fractions)
    shuffled = permute(np.arange(len(labels)), len(labels), make_key("split", seed))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    class_starts = np.flatnonzero(np.diff(labels[by_class])) + 1
    split_of, owed = np.empty(len(labels), np.int64), np.zeros(len(shares))
    for members in np.split(by_class, class_starts):
        counts = _apportion(len(members), shares, owed)
        split_of[members] = np.repeat(np.arange(len(shares)), counts)
    splits = {name: np.flatnonzero(split_of == number) for number, name in enumerate(fractions)}
    for name, places in splits.items():
        if not len(places):
            raise DataError(
                f"the split {name!r} gets none of {plural(len(labels), 'image')}; "
                "give it a larger fraction"
            )
    return splits


def _shares(fractions: Mapping[str, float]) -> NDArray[np.float64]:
    """The fractions, checked, and scaled to add up to exactly 1."""
    try:
        shares = np.array(list(fractions.values()), np.float64).reshape(len(fractions))
    except ValueError:
        shares = np.empty(0)
    if not len(shares) or shares.min() <= 0 or abs(shares.sum() - 1) > 0.011:
        raise UsageError(f"splits take fractions above 0 that add up to 1, not {dict(fractions)}")
    shares /= shares.sum()
    return shares


def _apportion(total: int, shares: NDArray[np.float64], owed: NDArray[np.float64]) -> Indices:
    """How many of one class's images each split gets.

    `owed` is what rounding has taken from each split in the classes so far, and is updated. The
    images left over after rounding down go to the splits that are owed the most.
    """
    exact = shares * total
    counts = np.floor(exact + 1e-9).astype(np.int64)
    remainders = exact - counts
    owed += remainders
    claims = np.where(remainders > 1e-9, owed, -np.inf)
    largest = shares.argmax()
    if not counts[largest]:
        claims[largest] = np.inf  # Training must see every class.
    rounded_up = np.argsort(-claims, kind="stable")[: total - counts.sum()]
    counts[rounded_up] += 1
    owed[rounded_up] -= 1
    return counts
