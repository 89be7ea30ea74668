"""What the spacing of tiles says about their size.

A sample does not state its tile's size, and a loader may have resized its `image`. But tiles that
were cut at one size start at places that rule out most other sizes.
"""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from shardkit.sources.geotiff.predictions.results import Result

_FEWEST_FOR_GAPS = 4  # Fewer tiles, chosen from many, may well be evenly spaced by chance.


class Size(NamedTuple):
    """A height and a width in pixels."""

    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height} x {self.width}"


class _Side(NamedTuple):
    """The height (axis 0) or the width (axis 1) of one scene."""

    scene: str
    axis: int
    length: int


class Spacing:
    """The rows and columns at which some tiles start."""

    def __init__(self) -> None:
        self._starts: defaultdict[_Side, set[int]] = defaultdict(set)
        self._count = 0

    def add(self, result: Result) -> None:
        """Take note of one tile."""
        self._starts[_Side(result.scene, 0, result.grid.height)].add(result.row)
        self._starts[_Side(result.scene, 1, result.grid.width)].add(result.column)
        self._count += 1

    def objection_to(self, size: Size) -> str | None:
        """Why the tiles are unlikely to have been cut at this size, or None if they may have."""
        for side, starts in self._starts.items():
            at_the_edge = [start for start in starts if start + size[side.axis] >= side.length]
            if len(at_the_edge) > 1:  # Cutting ends with the first tile that reaches the edge.
                return f"tiles of {size} would run too far past the edge of {side.scene!r}"
        strides = self._stride(axis=0), self._stride(axis=1)
        gaps = [stride > length for stride, length in zip(strides, size, strict=True) if stride]
        if gaps and all(gaps) and self._count >= _FEWEST_FOR_GAPS:
            apart = min(filter(None, strides))
            return f"the tiles start {apart} pixels apart, so no two of {size} would touch"
        return None

    def _stride(self, axis: int) -> int:
        """The longest stride that the tiles can have along an axis, or 0 if nothing shows it."""
        stride = 0
        for side, starts in self._starts.items():
            if side.axis != axis:
                continue
            steps = [later - earlier for earlier, later in itertools.pairwise(sorted(starts))]
            if len(steps) > 1 and steps[-1] < steps[-2] and steps[-2] % steps[-1]:
                steps.pop()  # The last tile was shifted back inside the scene.
            stride = math.gcd(stride, *steps)
        return stride
