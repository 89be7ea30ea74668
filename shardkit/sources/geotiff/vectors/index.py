"""A spatial index of bounding boxes that holds no object for each.

Shapely's own tree needs a geometry for each box, which for a million takes hundreds of megabytes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices

Bounds = tuple[float, float, float, float]
"""The lowest x and y, and then the highest."""

_BOXES_IN_A_LEAF = 256


class BoxIndex:
    """Boxes, packed into leaves of neighbours by sort-tile-recursive.

    A query tests the bounds of each leaf, and then the boxes in the few leaves that it meets.
    """

    def __init__(self, boxes: NDArray[np.float64]) -> None:
        self._numbers = _packing_order(boxes)
        self._boxes = boxes[self._numbers].T.copy()
        starts = np.arange(0, len(boxes), _BOXES_IN_A_LEAF)
        lows = np.minimum.reduceat(self._boxes[:2], starts, axis=1)
        highs = np.maximum.reduceat(self._boxes[2:], starts, axis=1)
        self._leaves = np.concatenate([lows, highs])

    def candidates(self, bounds: Bounds) -> Indices:
        """The places of the boxes that a query has to test."""
        starts = np.flatnonzero(_meet(self._leaves, bounds)) * _BOXES_IN_A_LEAF
        places: Indices = (starts[:, None] + np.arange(_BOXES_IN_A_LEAF)).ravel()
        return places[places < len(self._numbers)]

    def query(self, bounds: Bounds) -> Indices:
        """The numbers of the boxes that meet some bounds, in no order."""
        places = self.candidates(bounds)
        return self._numbers[places[_meet(self._boxes[:, places], bounds)]]


def _packing_order(boxes: NDArray[np.float64]) -> Indices:
    """The boxes in slices from west to east, and within each slice from south to north."""
    x, y = boxes[:, 0] + boxes[:, 2], boxes[:, 1] + boxes[:, 3]
    leaves_in_a_slice = math.isqrt(len(boxes) // _BOXES_IN_A_LEAF) + 1
    slices = np.empty(len(boxes), np.int64)
    slices[np.argsort(x)] = np.arange(len(boxes)) // (leaves_in_a_slice * _BOXES_IN_A_LEAF)
    return np.lexsort((y, slices))


def _meet(boxes: NDArray[np.float64], bounds: Bounds) -> NDArray[np.bool_]:
    west, south, east, north = bounds
    meet: NDArray[np.bool_] = (boxes[0] <= east) & (boxes[2] >= west)
    meet &= (boxes[1] <= north) & (boxes[3] >= south)
    return meet
