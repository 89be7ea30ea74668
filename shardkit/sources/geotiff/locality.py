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
from typing import NamedTuple

import numpy as np
from typing_extensions import override

from shardkit.base.randomness import Indices, derive, make_key, permute
from shardkit.core.partition import Partition
from shardkit.core.source import Source
from shardkit.core.view import IndexView
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.tiling import Tiling

_OPEN_FILES = 96
_MOST_OPEN_FILES = 768  # A process may usually have 1,024.
_POOL_BYTES = 128 << 20
_LARGEST_CACHE = 576 << 20
_BLOCKS_ALONG_A_PANEL = 12
_LEAST_TILES_ALONG_A_PANEL = 4


class _Region(NamedTuple):
    """A rectangle of a scene, measured in tiles, and the size of its decoded blocks."""

    top: int
    left: int
    rows: int
    columns: int
    bytes: int


_TABLE_ROW = np.dtype([(name, np.int64) for name in ("scene", "panel", *_Region._fields)])


class Pool(NamedTuple):
    """Regions whose blocks fit into the cache together, so that their tiles can be shuffled."""

    regions: list[int]
    continues_panel: bool
    """Whether it is a further part of the panel of the pool before it."""


class Regions:
    """The regions of all the scenes, which number the tiles: region by region, and row by row.

    Attributes:
        table: A row for each region, in the order of the scenes and of their panels.
        tiles: The numbers of the tiles, divided among the regions.
        cache_bytes: The size that GDAL's cache needs for them.
        open_files: How many files to keep open, since closing one drops its blocks.
    """

    def __init__(self, scenes: Sequence[Scene], tiling: Tiling) -> None:
        rows = []
        panel_numbers = itertools.count()
        for scene_number, scene in enumerate(scenes):
            for panel in _panels(scene, tiling):
                panel_number = next(panel_numbers)
                rows += [(scene_number, panel_number, *region) for region in panel]
        self.table = np.array(rows, _TABLE_ROW)
        self.tiles = Partition((self.table["rows"] * self.table["columns"]).tolist())
        largest = max(int(self.table["bytes"].max(initial=0)), _POOL_BYTES)
        self.cache_bytes = min(largest + _POOL_BYTES, _LARGEST_CACHE)
        self._cuts_scenes = len(self.tiles) > len(scenes)
        self._files_in_a_scene = max(map(_count_files, scenes))
        self.open_files = min(max(self._files_in_a_scene, _OPEN_FILES), _MOST_OPEN_FILES)

    def locate(self, tiles: Indices) -> tuple[Indices, Indices, Indices]:
        """The scene of each tile, and its place down and across it."""
        numbers = np.searchsorted(self.tiles.starts, tiles, "right") - 1
        regions = self.table[numbers]
        down, across = np.divmod(tiles - self.tiles.starts[numbers], regions["columns"])
        return regions["scene"], regions["top"] + down, regions["left"] + across

    def pools(self, counts: Indices, seed: int | None) -> Iterator[Pool]:
        """The pools in the order of writing. A region whose count of tiles is 0 is left out."""
        gathered: list[int] = []
        size = 0
        for regions in self._panels_in_order(counts, seed):
            cost = int(self.table["bytes"][regions].sum())
            open_files = (len(gathered) + 1) * self._files_in_a_scene
            is_full = size + cost > _POOL_BYTES or open_files > _OPEN_FILES
            is_alone = len(regions) > 1 or not self._cuts_scenes
            if gathered and (is_full or is_alone):
                yield Pool(gathered, continues_panel=False)
                gathered, size = [], 0
            if is_alone:
                for place, region in enumerate(regions):
                    yield Pool([region], continues_panel=place > 0)
            else:
                gathered += regions
                size += cost
        if gathered:
            yield Pool(gathered, continues_panel=False)

    def _panels_in_order(self, counts: Indices, seed: int | None) -> Iterator[list[int]]:
        """For each panel, its regions that have tiles. With a seed, the panels are shuffled."""
        used = np.flatnonzero(counts)
        panel_starts = np.flatnonzero(np.diff(self.table["panel"][used])) + 1
        panels = np.split(used, panel_starts)
        order = np.arange(len(panels))
        if seed is not None:
            order = permute(order, len(panels), make_key("panels", seed))
        return (panels[number].tolist() for number in order.tolist())


def _count_files(scene: Scene) -> int:
    return len({layer.raster.file for layer in scene.layers})


def _block(scene: Scene) -> tuple[int, int]:
    """The height and width of the finest file's blocks, in the pixels of the scene's grid."""
    (height, width), own, grid = scene.base.block, scene.base.grid, scene.grid
    return math.ceil(height * grid.height / own.height), math.ceil(width * grid.width / own.width)


def _panels(scene: Scene, tiling: Tiling) -> Iterator[list[_Region]]:
    """A scene's panels, each as its regions from top to bottom."""
    grid, pixel_bytes = scene.grid, _bytes_per_pixel(scene)
    if tiling.tile is None:
        yield [_Region(0, 0, 1, 1, int(grid.height * grid.width * pixel_bytes))]
        return
    tile, stride = tiling.tile, tiling.stride
    block_height, block_width = _block(scene)
    down, across = tiling.count(grid.height), tiling.count(grid.width)
    if not down or not across:
        return

    def decoded(rows: int, columns: int) -> int:
        """The bytes of the blocks under this many rows and columns of tiles."""
        height = min((rows - 1) * stride + tile + block_height, grid.height)
        width = min((columns - 1) * stride + tile + block_width, grid.width)
        return int(height * width * pixel_bytes)

    panel_rows = min(_along_a_panel(block_height, tile, stride), down)
    if block_width < grid.width:
        widest = min(_along_a_panel(block_width, tile, stride), across)
        panel_columns = _most(widest, lambda columns: decoded(1, columns))
    else:  # Strips span the scene, so panels side by side would each decode all of them.
        panel_columns = across
    region_rows = _most(panel_rows, lambda rows: decoded(rows, panel_columns))

    for top, left in itertools.product(range(0, down, panel_rows), range(0, across, panel_columns)):
        bottom, columns = min(top + panel_rows, down), min(panel_columns, across - left)
        regions = []
        for start in range(top, bottom, region_rows):
            rows = min(region_rows, bottom - start)
            regions.append(_Region(start, left, rows, columns, decoded(rows, columns)))
        yield regions


def _most(count: int, decoded: Callable[[int], int]) -> int:
    """The largest number up to `count` whose bytes fit into a pool, and at least one."""
    return max(1, bisect.bisect_right(range(1, count + 1), _POOL_BYTES, key=decoded))


def _along_a_panel(block: int, tile: int, stride: int) -> int:
    """How many tiles lie along one side of a panel: few, if it can end just where a block does."""
    many = math.ceil(_BLOCKS_ALONG_A_PANEL * (block + max(tile - stride, 0)) / stride)
    period = math.lcm(block, stride) // stride
    if stride < tile or period > many:
        return max(many, _LEAST_TILES_ALONG_A_PANEL)
    return period * math.ceil(_LEAST_TILES_ALONG_A_PANEL / period)


def _bytes_per_pixel(scene: Scene) -> float:
    """What GDAL's cache takes for one pixel of the scene's grid."""
    sizes = {}
    for layer in scene.layers:
        decoded = layer.raster.bands if layer.raster.is_interleaved else layer.bands
        for band in decoded:
            sizes[layer.raster.file, band.number] = band.dtype.itemsize
    own, grid = scene.base.grid, scene.grid
    return sum(sizes.values()) * (own.height * own.width) / (grid.height * grid.width)


class PoolOrder(IndexView):
    """A view of a source's tiles in the order of writing: pool by pool, and shuffled within each.

    `counts` are how many tiles the source has of each region. With no seed, nothing is shuffled.
    """

    def __init__(self, parent: Source, regions: Regions, counts: Indices, seed: int | None) -> None:
        super().__init__(parent)
        pools = list(regions.pools(counts, seed))
        order = np.array([region for pool in pools for region in pool.regions], np.int64)
        self._regions = Partition(counts[order].tolist())
        self._starts_in_parent = (np.cumsum(counts) - counts)[order]
        self._pools = Partition([int(counts[pool.regions].sum()) for pool in pools])
        starts_unit = [not pool.continues_panel for pool in pools]
        self._unit_starts = self._pools.starts[:-1][starts_unit]
        self._key = None if seed is None else make_key("pools", seed)

    @override
    def in_parent(self, indices: Indices) -> Indices:
        if self._key is not None:
            pool = np.searchsorted(self._pools.starts, indices, "right") - 1
            start, end = self._pools.starts[pool], self._pools.starts[pool + 1]
            indices = start + permute(indices - start, end - start, derive(self._key, pool))
        region = np.searchsorted(self._regions.starts, indices, "right") - 1
        placed: Indices = self._starts_in_parent[region] + indices - self._regions.starts[region]
        return placed

    @property
    @override
    def read_units(self) -> Sequence[int]:
        units: list[int] = np.diff(self._unit_starts, append=len(self)).tolist()
        return units
