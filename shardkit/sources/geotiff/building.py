"""Making a scene of some files: choosing the bands, and laying them on one grid."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.geotiff.aligning import beside, onto, reaching_edges_of, require_overlap
from shardkit.sources.geotiff.layers import Layer
from shardkit.sources.geotiff.layout.stacks import Stack
from shardkit.sources.geotiff.rasters import Band, BandName, FileBand, Raster, in_dtype
from shardkit.sources.geotiff.scenes import IMAGE, Picture, Scene
from shardkit.sources.pairing import pair_by_name


@dataclass(frozen=True)
class BandChoice:
    """The bands that the user chose for the image and the labels. None means the default."""

    image: Sequence[BandName] | None
    label: BandName | None
    consulted: Sequence[BandName]
    """Further bands of the labels' raster that the class map reads."""
    nodata: float | None

    @property
    def names(self) -> list[str]:
        """All the bands that were chosen by name and not by number."""
        chosen = [*(self.image or ()), self.label, *self.consulted]
        return [band for band in chosen if isinstance(band, str)]


def build_scenes(
    stacks: Sequence[Stack],
    labels: Sequence[Raster] | None,
    choice: BandChoice,
    notes: list[str],
    faults: list[str],
) -> list[Scene]:
    """A scene for each stack. One that lacks a band file or its labels goes into `faults`."""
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
    """For each stack, the label rasters that fit it. One georeferenced raster serves them all."""
    if len(labels) == 1 and (labels[0].grid.is_placed or len(stacks) == 1):
        return [list(labels)] * len(stacks)
    found = pair_by_name([stack.name for stack in stacks], [each.file.name for each in labels])
    unused = sorted(set(range(len(labels))).difference(*found))
    if unused:
        example = labels[unused[0]].file
        notes.append(f"No scene goes with {plural(len(unused), 'label file')}, such as {example}")
    return [[labels[number] for number in numbers] for numbers in found]


def _scene(stack: Stack, partners: Sequence[Raster] | None, choice: BandChoice) -> Scene:
    """`partners` are the label rasters that fit the stack; None if labels are not files apart."""
    own_labels = {}
    if partners is None and choice.label is not None:
        own_labels = {name: stack.band(name) for name in (choice.label, *choice.consulted)}
    chosen = _image_bands(stack, choice, own_labels.values())
    base = max((each.raster for each in chosen), key=lambda raster: raster.grid.width)
    image = []
    for (raster, _), run in itertools.groupby(chosen, lambda each: (each.raster, each.band.dtype)):
        stored = beside(base, raster, [each.band for each in run], choice.nodata)
        image.append(onto(base.grid, reaching_edges_of(base, stored)))
    if partners is None:
        labels = {
            name: _over(base, raster, [band], choice.nodata)
            for name, (raster, band) in own_labels.items()
        }
    else:
        raster = _only(stack, partners, choice)
        label_band = 1 if choice.label is None else choice.label
        names = (label_band, *choice.consulted)
        bands = {name: raster.band(name) for name in names}
        labels = {name: _over(base, page, [band], None) for name, (page, band) in bands.items()}
    return Scene(stack.name, base, base.grid, {IMAGE: [Picture(image)]}, labels)


def _over(base: Raster, raster: Raster, bands: Sequence[Band], nodata: float | None) -> Layer:
    stored = beside(base, raster, bands, nodata)
    require_overlap(base, stored)
    return onto(base.grid, stored)


def _image_bands(stack: Stack, choice: BandChoice, labels: Collection[FileBand]) -> list[FileBand]:
    if choice.image:
        chosen = [each for name in choice.image for each in stack.bands(name)]
    else:  # A model must not find its answer among its inputs.
        chosen = [each for each in stack.all_bands() if each not in labels]
    if not chosen:
        raise UsageError(f"{stack} has no band left for the image; choose some with --bands")
    if choice.nodata is not None:
        dtypes = [each.band.dtype for each in chosen]
        if all(in_dtype(choice.nodata, dtype) is None for dtype in dtypes):
            raise UsageError(f"{stack} is {dtypes[0]}, which cannot hold --nodata {choice.nodata}")
    return chosen


def _only(stack: Stack, partners: Sequence[Raster], choice: BandChoice) -> Raster:
    """A stack's one label raster. Raises if it has none or several, or if the band is in doubt."""
    if not partners:
        raise DataError(
            f"{stack} has no label file of its name; add one, or make one mosaic of the labels "
            "with gdalbuildvrt"
        )
    if len(partners) > 1:
        raise DataError(
            f"{stack} fits both {partners[0].file} and {partners[1].file}; rename or remove one"
        )
    data_bands = [band for _, band in partners[0].all_bands() if not band.is_alpha]
    if choice.label is None and len(data_bands) > 1:
        raise UsageError(
            f"{partners[0].file} has {len(data_bands)} bands; say which holds the labels "
            "with --label-band"
        )
    return partners[0]
