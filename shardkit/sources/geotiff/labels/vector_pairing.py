"""Finding the vector files of each scene: one for all, by name, or by the ground they cover."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.geotiff.layout.names import Named, Pairs, by_name, without_strangers
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.vectors.burning import Overlay
from shardkit.sources.geotiff.vectors.index import BoxIndex
from shardkit.sources.geotiff.vectors.shapes import VectorFile


class VectorPartners:
    """The vector files that go with each scene.

    Unless `pair_by` says otherwise, a single file serves all the scenes, and several are paired by
    name. Only if no name fits are they found by their bounds.
    """

    def __init__(
        self, scenes: Sequence[Scene], files: Sequence[VectorFile], pair_by: str | None
    ) -> None:
        self._scenes, self._files = scenes, files
        self._takes_any = pair_by == "footprint"
        named = _by_name(scenes, files)
        is_one_of_many = len(files) == 1 and any(named) and not all(named)
        has_names = any(named) and (len(files) > 1 or is_one_of_many)
        self.by_name = pair_by == "name" or (pair_by is None and has_names)
        self._found = named if self.by_name else _by_ground(scenes, files)

    def of(self, number: int) -> list[VectorFile]:
        """The files of a scene. Raises if it should have one and has none, or has too many."""
        scene = self._scenes[number]
        found = [self._files[each] for each in self._found[number]]
        if len(found) > 1 and not self._takes_any:
            raise DataError(
                f"{scene.base.file} fits both {found[0]} and {found[1]}; give only one, or to burn "
                "in all that lie on a scene, pass --pair-by footprint"
            )
        if self.by_name and not found:
            raise DataError(
                f"{scene.base.file} has no vector file of its name; add one, or to take whatever "
                "features lie on it, if any, pass --pair-by footprint"
            )
        if self.by_name and not found[0].is_empty and not _by_ground([scene], found)[0]:
            raise no_overlap(found[0], scene)
        return found

    def notes(self) -> list[str]:
        """How several files were paired, and which were not."""
        if len(self._files) == 1:
            return []
        scene_of = {
            n: scene for scene, ns in zip(self._scenes, self._found, strict=True) for n in ns
        }
        notes = []
        if scene_of:
            first, how = min(scene_of), "name" if self.by_name else "footprint"
            notes.append(
                f"Paired {plural(len(scene_of), 'vector file')} with the scenes by {how}, such as "
                f"{self._files[first]} with {scene_of[first].name}"
            )
        unused = [file for number, file in enumerate(self._files) if number not in scene_of]
        if unused:
            notes.append(
                f"No scene goes with {plural(len(unused), 'vector file')}, such as {unused[0]}"
            )
        return notes


def no_overlap(file: VectorFile, scene: Scene) -> DataError:
    """The error for features that were expected on a scene."""
    ours, theirs = scene.grid.crs or "none", file.crs or "none"
    return DataError(
        f"no feature of {file} (CRS {theirs:.40}) lies on {scene.base.file} (CRS {ours:.40}); "
        "check their coordinates and CRS, and that they belong together"
    )


def _by_name(scenes: Sequence[Scene], files: Sequence[VectorFile]) -> Pairs:
    ours = [Named.of(scene.name, scene.base) for scene in scenes]
    theirs = Named.of_files([file.path for file in files])
    return without_strangers(ours, theirs, by_name(ours, theirs))


def _by_ground(scenes: Sequence[Scene], files: Sequence[VectorFile]) -> Pairs:
    by_crs = defaultdict(list)
    for number, file in enumerate(files):
        if not file.is_empty:
            by_crs[file.crs].append(number)
    found: list[set[int]] = [set() for _ in scenes]
    for numbers in by_crs.values():
        index = BoxIndex(np.array([files[number].bounds for number in numbers]))
        for scene, own in zip(scenes, found, strict=True):
            for area in Overlay(files[numbers[0]], scene.grid).areas_under(scene.grid.box):
                own.update(numbers[place] for place in index.query(area))
    return [sorted(own) for own in found]
