"""Where the tiles of a scene lie."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import whole_number
from shardkit.sources.geotiff.grid import Box, Grid

Edge = Literal["drop", "pad", "shift"]


@dataclass(frozen=True)
class Tiling:
    """How scenes are cut: into square tiles `stride` apart, or with no `tile` not at all."""

    tile: int | None
    stride: int
    edge: Edge

    @classmethod
    def checked(cls, tile: int | None, stride: int | None, edge: Edge) -> "Tiling":
        """A tiling from the user's arguments. Raises if they are not valid."""
        if edge not in ("drop", "pad", "shift"):
            raise UsageError(f"edge is 'drop', 'pad' or 'shift', not {edge!r}")
        if tile is None:
            if stride is not None:
                raise UsageError("a stride needs a tile size too")
            return cls(None, 1, edge)
        tile = whole_number("tile", tile)
        return cls(tile, whole_number("stride", tile if stride is None else stride), edge)

    def count(self, side: int) -> int:
        """The number of tiles along a side of a scene that is this many pixels long."""
        if self.tile is None:
            return 1
        if self.edge == "drop":
            return max(0, (side - self.tile) // self.stride + 1)
        covering = math.ceil(max(side - self.tile, 0) / self.stride) + 1
        return covering if self.edge == "shift" else min(covering, math.ceil(side / self.stride))

    def fits(self, grid: Grid) -> bool:
        """Whether a scene gives at least one tile."""
        return self.count(grid.height) > 0 and self.count(grid.width) > 0

    def starts(self, side: int) -> Indices:
        """The first pixel of each tile along a side of this length."""
        starts = np.arange(self.count(side)) * self.stride
        if self.tile and self.edge == "shift":  # A scene smaller than a tile can only be padded.
            return np.minimum(starts, max(side - self.tile, 0))
        return starts

    def box(self, grid: Grid, down: int, across: int) -> Box:
        """The pixels of the tile with these numbers down and across a scene."""
        if self.tile is None:
            return grid.box
        row, column = self.starts(grid.height)[down], self.starts(grid.width)[across]
        return Box(int(row), int(column), self.tile, self.tile)

    def pixels_left_out(self, grid: Grid) -> int:
        """How many pixels of a scene lie in no tile."""
        return grid.height * grid.width - self._covered(grid.height) * self._covered(grid.width)

    def _covered(self, side: int) -> int:
        gaps = np.diff(self.starts(side), append=side)
        return int(np.minimum(gaps, self.tile or side).sum())
