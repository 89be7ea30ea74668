"""An order of tiles in which each compressed block is decoded about once.

GDAL keeps decoded blocks in a cache of fixed size. A *region* is a rectangle of tiles whose blocks
fit into it. A *panel* is a rectangle of regions that one worker reads from top to bottom, large
enough that few of its blocks also lie under another panel. Writing shuffles the panels, gathers
small ones into *pools* that fit the cache, and shuffles the tiles within each pool.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from shardkit.base.randomness import Indices, derive, make_key, permute
from shardkit.core.partition import Partition
from shardkit.core.source import Source
from shardkit.core.view import IndexView
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.tiling import Tiling

OPEN_FILES = 96

_POOL_BYTES = 128 << 20
_LARGEST_CACHE = 576 << 20
_BLOCKS_ALONG_A_PANEL = 12
_LEAST_TILES_ALONG_A_PANEL = 4

_REGION = np.dtype(
    [(name, np.int64) for name in ("scene", "panel", "top", "left", "rows", "columns", "bytes")]
)


class Regions:
    """Numbers the tiles: scene by scene, region by region, and row by row."""

    def __init__(self, scenes: Sequence[Scene], tiling: Tiling) -> None:
        panels = (
            (number, regions)
            for number, scene in enumerate(scenes)
            for regions in _panels(scene, tiling)
        )
        rows = [
            (scene, panel, *region)
            for panel, (scene, regions) in enumerate(panels)
            for region in regions
        ]
        self.table = np.array(rows, _REGION)
        self.tiles = Partition((self.table["rows"] * self.table["columns"]).tolist())
        largest = max(int(self.table["bytes"].max(initial=0)), _POOL_BYTES)
        self.cache_bytes = min(largest + _POOL_BYTES, _LARGEST_CACHE)
        self._cuts_scenes = len(self.tiles) > len(scenes)
        self._files = max(len({layer.raster.file for layer in s.layers}) for s in scenes)

    def locate(self, tiles: Indices) -> tuple[Indices, Indices, Indices]:
        """The scene of each tile, and its place down and across it."""
        numbers = np.searchsorted(self.tiles.starts, tiles, "right") - 1
        regions = self.table[numbers]
        down, across = np.divmod(tiles - self.tiles.starts[numbers], regions["columns"])
        return regions["scene"], regions["top"] + down, regions["left"] + across

    def pools(self, counts: Indices, seed: int | None) -> Iterator[tuple[list[int], bool]]:
        """The regions of each pool, and whether it goes on with the panel of the one before."""
        used = np.flatnonzero(counts)
        panels = np.split(used, np.flatnonzero(np.diff(self.table["panel"][used])) + 1)
        order = np.arange(len(panels))
        if seed is not None:
            order = permute(order, len(panels), make_key("panels", seed))
        pool: list[int] = []
        size = 0
        for regions in (panels[number].tolist() for number in order.tolist()):
            cost = int(self.table["bytes"][regions].sum())
            is_full = size + cost > _POOL_BYTES or (len(pool) + 1) * self._files > OPEN_FILES
            is_alone = len(regions) > 1 or not self._cuts_scenes
            if pool and (is_full or is_alone):
                yield pool, False
                pool, size = [], 0
            if is_alone:
                yield from (([region], place > 0) for place, region in enumerate(regions))
            else:
                pool, size = pool + regions, size + cost
        if pool:
            yield pool, False


def _panels(scene: Scene, tiling: Tiling) -> Iterator[list[tuple[int, ...]]]:
    """The regions of each panel: top, left, rows and columns in tiles, and decoded bytes."""
    grid, (block_height, block_width) = scene.grid, scene.base.block
    pixel, stride = _bytes_per_pixel(scene), tiling.stride
    if tiling.tile is None:
        yield [(0, 0, 1, 1, int(grid.height * grid.width * pixel))]
        return
    tile, down, across = tiling.tile, tiling.count(grid.height), tiling.count(grid.width)

    def decoded(rows: int, columns: int) -> int:
        height = min((rows - 1) * stride + tile + block_height, grid.height)
        return int(height * min((columns - 1) * stride + tile + block_width, grid.width) * pixel)

    height = min(_along_a_panel(block_height, tile, stride), down)
    width = across  # Strips span the scene, so panels side by side would each decode all of them.
    if block_width < grid.width:
        widest = min(_along_a_panel(block_width, tile, stride), across)
        width = _most(widest, lambda columns: decoded(1, columns))
    rows = _most(height, lambda count: decoded(count, width))
    for top, left in itertools.product(range(0, down, height or 1), range(0, across, width or 1)):
        bottom, columns = min(top + height, down), min(width, across - left)
        sizes = [(start, min(rows, bottom - start)) for start in range(top, bottom, rows)]
        yield [(start, left, count, columns, decoded(count, columns)) for start, count in sizes]


def _most(count: int, decoded: Callable[[int], int]) -> int:
    """The largest number up to `count` whose bytes fit into a pool, and at least one."""
    return max(1, bisect.bisect_right(range(1, count + 1), _POOL_BYTES, key=decoded))


def _along_a_panel(block: int, tile: int, stride: int) -> int:
    """Tiles along one side: few, if a panel can end just where a block does."""
    many = math.ceil(_BLOCKS_ALONG_A_PANEL * (block + max(tile - stride, 0)) / stride)
    period = math.lcm(block, stride) // stride
    if stride < tile or period > many:
        return max(many, _LEAST_TILES_ALONG_A_PANEL)
    return period * math.ceil(_LEAST_TILES_ALONG_A_PANEL / period)


def _bytes_per_pixel(scene: Scene) -> int:
    """What GDAL's cache takes for one pixel of the scene's grid."""
    cached = {
        (layer.raster.file, band.number): band.dtype.itemsize
        for layer in scene.layers
        for band in (layer.raster.bands if layer.raster.is_interleaved else layer.bands)
    }
    return sum(cached.values())


class PoolOrder(IndexView):
    """A source's tiles as they are written. `counts` are how many it has of each region."""

    def __init__(self, parent: Source, regions: Regions, counts: Indices, seed: int | None) -> None:
        super().__init__(parent)
        pools = list(regions.pools(counts, seed))
        order = np.array([region for pool, _ in pools for region in pool], np.int64)
        self._line = Partition(counts[order].tolist())
        self._in_parent = (np.cumsum(counts) - counts)[order]
        self._pools = Partition([int(counts[pool].sum()) for pool, _ in pools])
        self._unit_starts = self._pools.starts[:-1][[not goes_on for _, goes_on in pools]]
        self._key = None if seed is None else make_key("pools", seed)

    def in_parent(self, indices: Indices) -> Indices:
        if self._key is not None:
            pool = np.searchsorted(self._pools.starts, indices, "right") - 1
            start, end = self._pools.starts[pool], self._pools.starts[pool + 1]
            indices = start + permute(indices - start, end - start, derive(self._key, pool))
        region = np.searchsorted(self._line.starts, indices, "right") - 1
        placed: Indices = self._in_parent[region] + indices - self._line.starts[region]
        return placed

    @property
    def read_units(self) -> Sequence[int]:
        units: list[int] = np.diff(self._unit_starts, append=len(self)).tolist()
        return units
