"""Scenes: the chosen bands and their labels, on one grid, and alike from scene to scene."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layers import Layer
from shardkit.sources.geotiff.rasters import Band, BandName, Raster, in_dtype
from shardkit.sources.geotiff.stacks import Stack
from shardkit.sources.pairing import pair_by_name


@dataclass(frozen=True)
class Scene:
    name: str
    base: Raster
    """The file with the finest of its bands, which sets the grid."""
    image: Sequence[Layer]
    labels: dict[BandName, Layer]
    """By the names that the user gave. The first is the label itself."""

    @property
    def grid(self) -> Grid:
        return self.base.grid

    @property
    def bands(self) -> list[Band]:
        return [band for layer in self.image for band in layer.bands]

    @property
    def layers(self) -> list[Layer]:
        return [*self.image, *self.labels.values()]


@dataclass(frozen=True)
class BandChoice:
    image: Sequence[BandName] | None
    label: BandName | None
    consulted: Sequence[BandName]
    """Further bands of the labels' raster that the class map reads."""
    nodata: float | None


def build_scenes(
    stacks: Sequence[Stack],
    labels: Sequence[Raster] | None,
    choice: BandChoice,
    notes: list[str],
    faults: list[str],
) -> list[Scene]:
    """A scene that lacks a band file or its labels is a fault, which can be skipped."""
    partners = _partners(stacks, labels, notes) if labels else [None] * len(stacks)
    scenes = []
    for stack, found in zip(stacks, partners, strict=True):
        try:
            scenes.append(_scene(stack, found, choice))
        except DataError as error:
            faults.append(str(error))
    if not scenes:
        raise DataError(faults[0])
    return scenes


def _partners(
    stacks: Sequence[Stack], labels: Sequence[Raster], notes: list[str]
) -> list[list[Raster]]:
    if len(labels) == 1 and (labels[0].grid.is_placed or len(stacks) == 1):
        return [list(labels)] * len(stacks)
    found = pair_by_name([stack.name for stack in stacks], [each.file.name for each in labels])
    if unused := sorted(set(range(len(labels))).difference(*found)):
        example = labels[unused[0]].file
        notes.append(f"No scene goes with {plural(len(unused), 'label file')}, such as {example}")
    return [[labels[number] for number in numbers] for numbers in found]


def _scene(stack: Stack, partners: Sequence[Raster] | None, choice: BandChoice) -> Scene:
    own_labels = {}
    if partners is None and choice.label is not None:
        own_labels = {name: stack.band(name) for name in (choice.label, *choice.consulted)}
    chosen = [stack.band(name) for name in choice.image or stack.all_bands()]
    if not choice.image:  # A model must not find its answer among its inputs.
        chosen = [each for each in chosen if each not in own_labels.values()]
    if not chosen:
        raise UsageError(f"{stack} has no band left for the image; choose some with --bands")
    if choice.nodata is not None and all(
        in_dtype(choice.nodata, b.dtype) is None for _, b in chosen
    ):
        raise UsageError(
            f"{stack} is {chosen[0][1].dtype}, which cannot hold --nodata {choice.nodata}"
        )

    base = max((raster for raster, _ in chosen), key=lambda raster: raster.grid.width)
    image = []
    for (raster, _), run in itertools.groupby(chosen, lambda pair: (pair[0], pair[1].dtype)):
        _require_same_ground(base, raster)
        image.append(Layer.over(base, raster, [band for _, band in run], choice.nodata))
    labels = {
        name: Layer.over(base, raster, [band], choice.nodata)
        for name, (raster, band) in own_labels.items()
    }
    if partners is not None:
        raster = _only(stack, partners, choice)
        names = (1 if choice.label is None else choice.label, *choice.consulted)
        labels = {name: Layer.over(base, raster, [raster.band(name)], None) for name in names}
    return Scene(stack.name, base, image, labels)


def _require_same_ground(base: Raster, raster: Raster) -> None:
    if raster.grid != base.grid and raster.grid.is_placed:
        corners = base.grid.outline_in(raster.grid)
        far = raster.grid.height, raster.grid.width
        if not len(corners) or np.abs([corners.min(0), corners.max(0) - far]).max() > 1:
            raise DataError(
                f"{base.file} and {raster.file} are named like bands of one scene, but cover "
                "different ground; if they are separate scenes, pass --no-stack"
            )


def _only(stack: Stack, partners: Sequence[Raster], choice: BandChoice) -> Raster:
    if not partners:
        raise DataError(
            f"{stack} has no label file of its name; add one, or make one mosaic of the labels "
            "with gdalbuildvrt"
        )
    if len(partners) > 1:
        raise DataError(
            f"{stack} fits both {partners[0].file} and {partners[1].file}; rename or remove one"
        )
    if choice.label is None and sum(not band.is_alpha for band in partners[0].bands) > 1:
        raise UsageError(
            f"{partners[0].file} has {len(partners[0].bands)} bands; say which holds the labels "
            "with --label-band"
        )
    return partners[0]


def distinct_kinds(scenes: Sequence[Scene]) -> list[Scene]:
    """The first scene with each set of bands."""
    kinds: dict[tuple[Band, ...], Scene] = {}
    for scene in scenes:
        kinds.setdefault(tuple(scene.bands), scene)
    return list(kinds.values())


def common_channels(scenes: Sequence[Scene], chosen: bool, applies_scale: bool) -> list[str]:
    """The names of the bands. Raises if two scenes disagree on what they hold."""
    alike = distinct_kinds(scenes)
    # Against the best described, since a scene with no descriptions agrees with any.
    model = max(alike, key=lambda scene: sum(bool(band.description) for band in scene.bands))
    for scene in alike:
        _require_alike(model, scene, chosen, applies_scale)
    described = [[band.description for band in scene.bands] for scene in alike]
    names = [set(column) - {None} for column in zip(*described, strict=True)]
    channels = [
        str(found.pop()) if len(found) == 1 else f"band_{band.number}"
        for found, band in zip(names, alike[0].bands, strict=True)
    ]
    return [
        name if channels.count(name) == 1 else f"{name}_{place}"
        for place, name in enumerate(channels, 1)
    ]


def _require_alike(a: Scene, b: Scene, chosen: bool, applies_scale: bool) -> None:
    def differ(what: str, ours: Any, theirs: Any, remedy: str) -> DataError:
        return DataError(
            f"the scenes differ in their {what}: {a.base.file} has {ours}, and {b.base.file} has "
            f"{theirs}; {remedy}, or convert them separately"
        )

    if len(a.bands) != len(b.bands):
        raise differ("bands", len(a.bands), len(b.bands), "choose shared ones with --bands")
    names = [[band.description for band in scene.bands] for scene in (a, b)]
    in_a, in_b = (
        {band.description for layer in scene.image for band in layer.raster.bands}
        for scene in (a, b)
    )
    for ours, theirs in zip(a.bands, b.bands, strict=True):
        if ours.dtype != theirs.dtype:
            raise differ("dtype", ours.dtype, theirs.dtype, "export them alike")
        if not applies_scale and (ours.scale, ours.offset) != (theirs.scale, theirs.offset):
            figures = (ours.scale, ours.offset), (theirs.scale, theirs.offset)
            raise differ("scale and offset", *figures, "pass --apply-scale")
        is_renamed = len({ours.description, theirs.description} - {None}) > 1
        # Names that hold a date may differ under chosen numbers. Names that moved may not.
        has_moved = ours.description in in_b or theirs.description in in_a
        if is_renamed and (has_moved or not chosen):
            raise differ("bands", names[0], names[1], "choose shared ones with --bands")
