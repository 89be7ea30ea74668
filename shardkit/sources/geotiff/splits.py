"""Dealing tiles to splits by scene, by group or by block of ground."""

import fnmatch
import itertools
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices, make_key
from shardkit.base.units import plural, whole_number
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.tiles import Tiles

Splits = Mapping[str, float] | Mapping[str, str | Sequence[str]]

_REST = "*"
_TILES_ALONG_A_BLOCK = 8
_NO_SPLIT = -1
_SLIVER = 1e-3  # Of a pixel: grids that only touch do not overlap.


def split_tiles(
    tiles: Tiles, splits: Splits, by: str, block_size: int | None, seed: int
) -> dict[str, Tiles]:
    if block_size is not None and by != "block":
        raise UsageError("a block size is only for splitting by block")
    by_fraction = {isinstance(value, numbers.Real) for value in splits.values()}
    if len(by_fraction) != 1 or (by == "block" and by_fraction != {True}):
        raise UsageError("give every split a fraction, or every split names; blocks have no names")
    if by == "block":
        dealt = _by_blocks(tiles, splits, block_size, seed)
        lost = int(np.count_nonzero(dealt == _NO_SPLIT))
        notes = [f"Left out {plural(lost, 'tile')} that would lie in two splits"] * bool(lost)
    else:
        scene_of_tile = tiles.locate(np.arange(len(tiles)))[0]
        groups, group_of_scene = np.unique(
            [_group(s, by) for s in tiles.scenes], return_inverse=True
        )
        sizes = np.bincount(group_of_scene[scene_of_tile], minlength=len(groups))
        if by_fraction == {True}:
            of_group = _by_fractions(groups.tolist(), sizes, splits, seed)
        else:
            of_group = _by_names(groups.tolist(), splits)
        dealt = of_group[group_of_scene][scene_of_tile]
        notes = list(itertools.islice(_overlaps(tiles.scenes, of_group[group_of_scene]), 1))
    result = {name: tiles.only(dealt == number) for number, name in enumerate(splits)}
    for name, each in result.items():
        if not len(each):
            raise DataError(f"the split {name!r} gets no tile; use smaller tiles or larger groups")
        each.notes = [*tiles.notes, *notes]
    return result


def _group(scene: Scene, by: str) -> str:
    if by == "scene":
        return scene.name
    if by == "folder":
        if "/" not in scene.name:
            raise DataError(f"{scene.base.file} is in no subfolder or tar; split by scene instead")
        return scene.name.partition("/")[0]
    try:
        pattern = re.compile(by)
    except re.error as error:
        raise UsageError(f"{by!r} is not a regular expression ({error})") from None
    if not pattern.groups:
        raise UsageError(
            f"split by 'scene', 'folder', 'block' or a pattern with a group, such as '^([a-z]+)_'; "
            f"not by {by!r}"
        )
    if not (match := pattern.search(scene.name)) or match[1] is None:
        raise DataError(f"the pattern {by!r} finds no group in {scene.name!r}; change the pattern")
    return match[1]


def _by_fractions(
    names: Sequence[str], sizes: Indices, splits: Mapping[str, Any], seed: int
) -> Indices:
    """Groups in a random line, cut as near to the fractions of the tiles as they allow."""
    fractions = np.array(list(splits.values()), np.float64)
    if fractions.min() <= 0 or abs(fractions.sum() - 1) > 0.011:
        raise UsageError(f"the fractions must be above 0 and add up to 1, not {dict(splits)}")
    line = np.argsort(np.concatenate([make_key("split", seed, name) for name in names]))
    line = line[sizes[line] > 0]
    if len(line) < len(splits):
        raise DataError(
            f"{plural(len(line), 'group')} cannot fill {len(splits)} splits; "
            "split by block, or into smaller blocks"
        )
    reached, dealt, start = np.cumsum([0, *sizes[line]]), np.full(len(names), _NO_SPLIT), 0
    for number, share in enumerate(np.cumsum(fractions) / fractions.sum()):
        nearest = int(np.abs(reached - share * reached[-1]).argmin())
        end = min(max(nearest, start + 1), len(line) - (len(splits) - number - 1))
        dealt[line[start:end]], start = number, end
    return dealt


def _by_names(names: Sequence[str], splits: Mapping[str, Any]) -> Indices:
    patterns = [[given] if isinstance(given, str) else list(given) for given in splits.values()]
    dealt = np.full(len(names), _NO_SPLIT)
    # The rest is known only when the others have chosen.
    wanted = [(pattern, number) for number, own in enumerate(patterns) for pattern in own]
    for pattern, number in sorted(wanted, key=lambda pair: pair[0] == _REST):
        fits = np.array([name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names])
        if pattern == _REST:
            fits = dealt == _NO_SPLIT
        if not fits.any():
            raise UsageError(f"no group is left for {pattern!r}; there are {', '.join(names[:20])}")
        if (taken := np.flatnonzero(fits & (dealt != _NO_SPLIT) & (dealt != number))).size:
            raise UsageError(f"{names[taken[0]]!r} is named by two splits; keep it in one")
        dealt[fits] = number
    if (left := np.flatnonzero(dealt == _NO_SPLIT)).size:
        raise UsageError(f"{names[left[0]]!r} is in no split; name it, or give one split '*'")
    return dealt


def _by_blocks(tiles: Tiles, splits: Mapping[str, Any], size: int | None, seed: int) -> Indices:
    """Blocks lie on the ground, so scenes of one place at several dates are cut alike."""
    tile = tiles.tiling.tile
    if not tile:
        raise UsageError("splitting by block needs a tile size")
    size = whole_number("block_size", size or _TILES_ALONG_A_BLOCK * tiles.tiling.stride, tile)
    scene_of_tile, down, across = tiles.locate(np.arange(len(tiles)))
    ends = np.searchsorted(scene_of_tile, np.arange(len(tiles.scenes) + 1))
    anchors: dict[str, tuple[int, Grid]] = {}
    first, last = np.empty((2, len(tiles), 3), np.int64)
    for number, scene in enumerate(tiles.scenes):
        own, grid = slice(ends[number], ends[number + 1]), scene.grid
        plane, anchor = anchors.setdefault(
            grid.crs if grid.is_placed else scene.name, (number, grid)
        )
        top, left = tiles.tiling.starts(grid.height), tiles.tiling.starts(grid.width)
        rows = np.minimum(top[down[own]] + [[0], [0], [tile], [tile]], grid.height)
        columns = np.minimum(left[across[own]] + [[0], [tile], [0], [tile]], grid.width)
        corners = np.stack((~anchor.transform @ grid.transform) @ (columns, rows), -1)
        first[own, 0] = last[own, 0] = plane
        first[own, 1:] = (corners.min(0) + _SLIVER) // size
        last[own, 1:] = (corners.max(0) - _SLIVER) // size
    return _deal_blocks(first, last, splits, seed)


def _deal_blocks(first: Indices, last: Indices, splits: Mapping[str, Any], seed: int) -> Indices:
    """A tile goes with its first block, unless it reaches into a block of another split."""
    blocks, of_tile, sizes = np.unique(first, return_inverse=True, return_counts=True, axis=0)
    of_block = _by_fractions(list(map(str, blocks.tolist())), sizes, splits, seed)
    owners = dict(zip(map(tuple, blocks.tolist()), of_block.tolist(), strict=True))
    dealt: Indices = of_block[of_tile.ravel()]
    for tile in np.flatnonzero((first != last).any(1)).tolist():
        touched = itertools.product(*map(range, first[tile], last[tile] + 1))
        if {owners.setdefault(block, dealt[tile]) for block in touched} != {dealt[tile]}:
            dealt[tile] = _NO_SPLIT
    return dealt


def _overlaps(scenes: Sequence[Scene], split_of: Indices) -> Iterator[str]:
    """Scenes of one CRS that share ground, though they are in different splits."""
    placed = [number for number, scene in enumerate(scenes) if scene.grid.crs]
    for _, same in itertools.groupby(
        sorted(placed, key=lambda n: scenes[n].grid.crs), lambda n: scenes[n].grid.crs
    ):
        members = np.array(list(same))
        bounds = np.array([_bounds(scenes[number].grid) for number in members])
        order = np.argsort(bounds[:, 0, 0], kind="stable")
        members, bounds = members[order], bounds[order]
        for place, (low, high) in enumerate(bounds):
            near = slice(place + 1, int(np.searchsorted(bounds[:, 0, 0], high[0])))
            meets = (bounds[near, 0, 1] < high[1]) & (bounds[near, 1, 1] > low[1])
            for other in members[near][
                meets & (split_of[members[near]] != split_of[members[place]])
            ]:
                yield (
                    f"Scenes in different splits share ground: {scenes[members[place]].name} and "
                    f"{scenes[other].name}, perhaps more; to keep places apart, split by block"
                )


def _bounds(grid: Grid) -> NDArray[np.float64]:
    """The lowest and the highest (x, y) of its pixels' centres."""
    columns, rows = np.meshgrid([0.5, grid.width - 0.5], [0.5, grid.height - 0.5])
    points = np.array(grid.transform @ (columns.ravel(), rows.ravel()))
    return np.array([points.min(1), points.max(1)])
