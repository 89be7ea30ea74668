"""Squares of ground, and the tiles that lie on each.

Blocks lie on the ground, so that scenes of one place at several dates are cut alike. Each CRS has
its own, counted in the pixels of its first scene. Where the blocks of two overlap, as they do
between UTM zones, the ground belongs to those of the earlier one. So two tiles that share ground
always share a block.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardkit.base.randomness import Indices
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.ground import ACROSS, DOWN, Bounds, Outlines
from shardkit.sources.geotiff.tiles import Tiles

Block = tuple[int, ...]
"""The number of the scene in whose pixels it is counted, then its column and its row."""

_SLIVER = 1e-3  # Of a pixel: grids that only touch do not overlap.


class _Frame(NamedTuple):
    """The blocks of one CRS, or of one scene that has no coordinates, and the tiles in it."""

    anchor: int
    grid: Grid
    size: int
    tiles: Indices
    outlines: Outlines

    def blocks_under(self, outlines: Outlines) -> Iterator[list[Block]]:
        """The blocks that each of some shapes in this CRS touches."""
        first, last = self._spans(outlines)
        for start, end in zip(first.tolist(), (last + 1).tolist(), strict=True):
            yield list(itertools.product([self.anchor], *map(range, start, end)))

    def _spans(self, outlines: Outlines) -> tuple[Indices, Indices]:
        """The first and the last block of each shape, as (column, row)."""
        pixels = np.stack(~self.grid.transform @ (outlines.x, outlines.y), axis=-1)
        first = (pixels.min(axis=1) + _SLIVER) // self.size
        last = (pixels.max(axis=1) - _SLIVER) // self.size
        return first.astype(np.int64), np.maximum(first, last).astype(np.int64)

    def area(self) -> Bounds:
        """The bounds of all the blocks that its own tiles touch."""
        first, last = self._spans(self.outlines)
        (left, top), (right, bottom) = first.min(axis=0), last.max(axis=0) + 1
        columns, rows = left + ACROSS * (right - left), top + DOWN * (bottom - top)
        x, y = self.grid.transform @ (columns * self.size, rows * self.size)
        return x.min(), y.min(), x.max(), y.max()


def blocks_of_tiles(tiles: Tiles, tile: int, size: int) -> list[list[Block]]:
    """The blocks of `size` pixels that each tile touches. `tile` is a tile's side."""
    frames = _frames(tiles, tile, size)
    touched: list[list[Block]] = [[] for _ in range(len(tiles))]
    is_settled = np.zeros(len(tiles), bool)  # Whether earlier frames have all of a tile's ground.
    for number, frame in enumerate(frames):
        occupied: set[Block] = set()
        for index, blocks in zip(frame.tiles, frame.blocks_under(frame.outlines), strict=True):
            occupied.update(blocks)
            if not is_settled[index]:
                touched[index] += blocks
        if not frame.outlines.crs:
            continue
        area = frame.area()
        for later in frames[number + 1 :]:
            near, outlines = later.outlines.near(frame.outlines.crs, area)
            for index, blocks in zip(later.tiles[near], frame.blocks_under(outlines), strict=True):
                if not is_settled[index]:
                    touched[index] += [block for block in blocks if block in occupied]
                    is_settled[index] = occupied.issuperset(blocks)
    return touched


def _frames(tiles: Tiles, tile: int, size: int) -> list[_Frame]:
    """The frames that have tiles. Those with no CRS come first, as they meet no other."""
    scene_of_tile, down, across = tiles.locate(np.arange(len(tiles)))
    starts = np.searchsorted(scene_of_tile, np.arange(len(tiles.scenes) + 1))
    anchors: dict[str, int] = {}
    members: defaultdict[int, list[Indices]] = defaultdict(list)
    x, y = np.empty((2, len(tiles), len(ACROSS)))
    for number, scene in enumerate(tiles.scenes):
        own, grid = np.arange(starts[number], starts[number + 1]), scene.grid
        anchor = anchors.setdefault(grid.crs if grid.is_placed else scene.name, number)
        if not len(own):
            continue
        members[anchor].append(own)
        top = tiles.tiling.starts(grid.height)[down[own], None]
        left = tiles.tiling.starts(grid.width)[across[own], None]
        height, width = np.minimum(tile, grid.height - top), np.minimum(tile, grid.width - left)
        x[own], y[own] = grid.transform @ (left + ACROSS * width, top + DOWN * height)
    frames = []
    for anchor, parts in members.items():
        own, grid = np.concatenate(parts), tiles.scenes[anchor].grid
        outlines = Outlines(grid.crs if grid.is_placed else "", x[own], y[own])
        frames.append(_Frame(anchor, grid, size, own, outlines))
    return sorted(frames, key=lambda frame: bool(frame.outlines.crs))
