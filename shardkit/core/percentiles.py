"""Approximate percentiles, which are estimated from a sample and merged without the values."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

LEVELS = np.arange(101)
"""The percentiles that are kept. The first is the minimum, and the last the maximum."""

_ONE_IN = 32
_FEWEST_DRAWN, _MOST_DRAWN = 1 << 10, 1 << 13
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

_TAIL = np.array([0.5, 0.75, 0.875])  # Ranks within the last percent, and likewise the first.
_RANKS = np.concatenate([[0], 1 - _TAIL[::-1], LEVELS[1:-1], 99 + _TAIL, [100]])
_POINTS_IN_A_PERCENT = 8  # In a merge, of all the parts together.


def estimate(rows: NDArray[Any]) -> NDArray[np.float64]:
    """The 1st to the 99th percentile of each row of finite values; NaN if the rows are empty."""
    if not rows.size:
        return np.full((len(rows), len(LEVELS) - 2), np.nan)
    drawn, ranks = _plan(rows.shape[1])
    # As floats, since NumPy's fast sort leaves out the narrow types on most processors.
    sample = rows[:, drawn].astype(np.result_type(rows, np.float32), order="C")
    sample.sort(axis=1)
    return sample[:, ranks].astype(np.float64)


@functools.lru_cache(maxsize=16)
def _plan(count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Which of `count` values to draw, and where the inner percentiles lie among those, sorted."""
    size = min(count, _MOST_DRAWN, max(count // _ONE_IN, _FEWEST_DRAWN))
    bounds = np.arange(size + 1) * count // size
    # One from each stretch, at a varying place, so as not to fall in step with an image's rows.
    within = np.diff(bounds) * (np.arange(size) * _GOLDEN_RATIO % 1)
    return bounds[:-1] + within.astype(np.int64), LEVELS[1:-1] * size // 100


@np.errstate(invalid="ignore", over="ignore")
def merge(parts: Sequence[ArrayLike], counts: Sequence[ArrayLike]) -> list[list[float]]:
    """Each channel's percentiles in a union, from each part's percentiles and counts by channel.

    A part stands as points at some ranks, each with the weight of the ranks around it.
    """
    steps = math.ceil(_POINTS_IN_A_PERCENT / len(parts))
    points = _subdivided(_with_tails(np.array(parts, np.float64)), steps)
    ranks = _subdivided(_RANKS, steps)
    shares = np.diff((ranks[:-1] + ranks[1:]) / 2, prepend=0, append=100)
    by_channel = zip(points.swapaxes(0, 1), np.array(counts, np.float64).T, strict=True)
    return [_merged(rows[sizes > 0], sizes[sizes > 0], shares) for rows, sizes in by_channel]


def _subdivided(values: NDArray[Any], steps: int) -> NDArray[np.float64]:
    """Values with each gap along the last axis cut into equal steps."""
    between = values[..., :-1, None] + np.diff(values)[..., None] * (np.arange(steps) / steps)
    return np.concatenate([between.reshape(*values.shape[:-1], -1), values[..., -1:]], axis=-1)


def _with_tails(percentiles: NDArray[np.float64]) -> NDArray[np.float64]:
    """The values at `_RANKS`."""
    least, greatest = percentiles[..., :1], percentiles[..., -1:]
    low, high = -_tail(-percentiles[..., 2::-1])[..., ::-1], _tail(percentiles[..., -3:])
    return np.concatenate([least, low, percentiles[..., 1:-1], high, greatest], axis=-1)


def _tail(last_three: NDArray[np.float64]) -> NDArray[np.float64]:
    """Values above the 99th percentile, from the 98th, the 99th and the maximum.

    They rise no faster than an exponential tail would, so that one outlier does not stand for 1%.
    """
    before, start, end = np.split(last_three, 3, axis=-1)
    rise = np.minimum((start - before) * -np.log2(1 - _TAIL), (end - start) * _TAIL)
    tail: NDArray[np.float64] = start + rise
    return tail


def _merged(
    points: NDArray[np.float64], sizes: NDArray[np.float64], shares: NDArray[np.float64]
) -> list[float]:
    """One channel's percentiles, from a row of points and a count for each part."""
    if not len(points):
        return [math.nan] * len(LEVELS)
    order = np.argsort(points, axis=None, kind="stable")
    values, weights = points.ravel()[order], np.outer(sizes / sizes.sum(), shares).ravel()[order]
    inner = np.interp(LEVELS[1:-1], weights.cumsum() - weights / 2, values)
    return [float(values[0]), *inner.tolist(), float(values[-1])]
