"""Dealing tiles to splits by scene, by group or by block of ground."""

import fnmatch
import numbers
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices, make_key
from shardkit.base.units import plural, whole_number
from shardkit.sources.geotiff.blocks import blocks_of_tiles
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.ground import ACROSS, DOWN, Outlines
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.tiles import Tiles

_Fractions = Mapping[str, float]
_Patterns = Mapping[str, str | Sequence[str]]
Splits = _Fractions | _Patterns

_REST = "*"
_TILES_ALONG_A_BLOCK = 8
_NO_SPLIT = -1


def split_tiles(
    tiles: Tiles, splits: Splits, by: str, block_size: int | None, seed: int
) -> dict[str, Tiles]:
    """The tiles of each split. The arguments are those of `GeoTiffs.split`."""
    if block_size is not None and by != "block":
        raise UsageError("a block size is only for splitting by block")
    are_fractions = _are_fractions(splits, by)
    notes = []
    if by == "block":
        of_tile = _by_blocks(tiles, cast(_Fractions, splits), block_size, seed)
        lost = int(np.count_nonzero(of_tile == _NO_SPLIT))
        if lost:
            notes.append(f"Left out {plural(lost, 'tile')} that would lie in two splits")
    else:
        scene_of_tile, _, _ = tiles.locate(np.arange(len(tiles)))
        group_names = [_group(scene, by) for scene in tiles.scenes]
        groups, group_of_scene = np.unique(group_names, return_inverse=True)
        if are_fractions:
            sizes = np.bincount(group_of_scene[scene_of_tile], minlength=len(groups))
            of_group = _by_fractions(groups.tolist(), sizes, cast(_Fractions, splits), seed)
        else:
            of_group = _by_names(groups.tolist(), cast(_Patterns, splits))
        of_scene = of_group[group_of_scene]
        of_tile = of_scene[scene_of_tile]
        notes += _overlap_notes(tiles.scenes, of_scene)
    result = {name: tiles.only(of_tile == number) for number, name in enumerate(splits)}
    for name, each in result.items():
        if not len(each):
            raise DataError(f"the split {name!r} gets no tile; use smaller tiles or larger groups")
        each.notes = [*tiles.notes, *notes]
    return result


def _are_fractions(splits: Splits, by: str) -> bool:
    """Whether the splits are given as fractions, and not by names. Raises if they are mixed."""
    is_number = [isinstance(value, numbers.Real) for value in splits.values()]
    if splits and all(is_number):
        return True
    if splits and not any(is_number) and by != "block":
        return False
    raise UsageError("give every split a fraction, or every split names; blocks have no names")


def _group(scene: Scene, by: str) -> str:
    """The name of the group that a scene stays with."""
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
    match = pattern.search(scene.name)
    if not match or match[1] is None:
        raise DataError(f"the pattern {by!r} finds no group in {scene.name!r}; change the pattern")
    return match[1]


def _by_fractions(names: Sequence[str], sizes: Indices, splits: _Fractions, seed: int) -> Indices:
    """The number of each group's split, where `sizes` are the groups' counts of tiles.

    The groups are put in a random line, which is cut as near to the fractions of the tiles as
    they allow, with at least one group for each split.
    """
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
    tiles_before = np.cumsum([0, *sizes[line]])
    targets = np.cumsum(fractions) / fractions.sum() * tiles_before[-1]
    split_of = np.full(len(names), _NO_SPLIT)
    start = 0
    for number, target in enumerate(targets):
        nearest = int(np.abs(tiles_before - target).argmin())
        later_splits = len(splits) - number - 1
        end = min(max(nearest, start + 1), len(line) - later_splits)
        split_of[line[start:end]] = number
        start = end
    return split_of


def _by_names(names: Sequence[str], splits: _Patterns) -> Indices:
    """The number of each group's split. Raises unless every group is named by just one."""
    wanted = []
    for number, given in enumerate(splits.values()):
        patterns = [given] if isinstance(given, str) else given
        wanted += [(pattern, number) for pattern in patterns]
    wanted.sort(key=lambda pair: pair[0] == _REST)  # It is known only when the others have chosen.
    split_of = np.full(len(names), _NO_SPLIT)
    for pattern, number in wanted:
        is_free = split_of == _NO_SPLIT
        fits = is_free if pattern == _REST else _matching(names, pattern)
        if not fits.any():
            raise UsageError(f"no group is left for {pattern!r}; there are {', '.join(names[:20])}")
        taken = np.flatnonzero(fits & ~is_free & (split_of != number))
        if taken.size:
            raise UsageError(f"{names[taken[0]]!r} is named by two splits; keep it in one")
        split_of[fits] = number
    left = np.flatnonzero(split_of == _NO_SPLIT)
    if left.size:
        raise UsageError(f"{names[left[0]]!r} is in no split; name it, or give one split '*'")
    return split_of


def _matching(names: Sequence[str], pattern: str) -> NDArray[np.bool_]:
    return np.array([name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names])


def _by_blocks(tiles: Tiles, splits: _Fractions, size: int | None, seed: int) -> Indices:
    """The number of each tile's split, or `_NO_SPLIT` for one that would lie in two.

    A tile goes with its first block, unless it reaches into a block of another split.
    """
    tile = tiles.tiling.tile
    if not tile:
        raise UsageError("splitting by block needs a tile size")
    size = whole_number("block_size", size or _TILES_ALONG_A_BLOCK * tiles.tiling.stride, tile)
    touched = blocks_of_tiles(tiles, tile, size)
    sizes = Counter(blocks[0] for blocks in touched)
    names = [str(list(block)) for block in sizes]
    of_block = _by_fractions(names, np.array([*sizes.values()]), splits, seed)
    owners = dict(zip(sizes, of_block.tolist(), strict=True))
    split_of = np.empty(len(tiles), np.int64)
    for index, blocks in enumerate(touched):
        split = owners[blocks[0]]
        # A block in which no tile starts goes to the split that reaches into it first.
        touched_splits = {owners.setdefault(block, split) for block in blocks}
        split_of[index] = split if touched_splits == {split} else _NO_SPLIT
    return split_of


def _overlap_notes(scenes: Sequence[Scene], split_of: Indices) -> list[str]:
    """A note on the first two scenes that share ground, but not their split."""
    by_crs: defaultdict[str, list[int]] = defaultdict(list)
    for number, scene in enumerate(scenes):
        if scene.grid.crs:
            by_crs[scene.grid.crs].append(number)
    groups = [
        (np.array(members), _outlines([scenes[number].grid for number in members]))
        for _, members in sorted(by_crs.items())
    ]
    for place, (members, outlines) in enumerate(groups):
        numbers, bounds = [members], [outlines.bounds]
        for other_members, others in groups[place + 1 :]:
            near, projected = others.near(outlines.crs, outlines.area)
            numbers.append(other_members[near])
            bounds.append(projected.bounds)
        compared = np.concatenate(numbers)
        pair = _first_overlap(np.concatenate(bounds), split_of[compared])
        if pair:
            first, second = (scenes[compared[each]].name for each in pair)
            return [
                f"Scenes in different splits share ground: {first} and {second}, perhaps more; "
                "to keep places apart, split by block"
            ]
    return []


def _first_overlap(bounds: NDArray[np.float64], split_of: Indices) -> tuple[int, int] | None:
    """Sweep from west to east, comparing each scene with those that start before it ends."""
    order = np.argsort(bounds[:, 0], kind="stable")
    west, south, east, north = bounds[order].T.copy()
    split_of = split_of[order]
    for place in range(len(bounds)):
        near = slice(place + 1, int(np.searchsorted(west, east[place])))
        meets = (south[near] < north[place]) & (north[near] > south[place])
        others = order[near][meets & (split_of[near] != split_of[place])]
        if others.size:
            return order[place], others[0]
    return None


def _outlines(grids: Sequence[Grid]) -> Outlines:
    """Grids of one CRS, out to the centres of their outer pixels."""
    points = [
        grid.transform @ (0.5 + ACROSS * (grid.width - 1), 0.5 + DOWN * (grid.height - 1))
        for grid in grids
    ]
    return Outlines(grids[0].crs, *np.array(points).swapaxes(0, 1))
