"""Making scenes of files, by laying their bands on one grid."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.aligning import band_files, finest, onto, over
from shardkit.sources.geotiff.choosing import BandChoice
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layers import Layer
from shardkit.sources.geotiff.layout.finding import LABEL, Layout
from shardkit.sources.geotiff.layout.stacks import Stack
from shardkit.sources.geotiff.projection import Projection
from shardkit.sources.geotiff.rasters import BandName, FileBand, Raster
from shardkit.sources.geotiff.resampling import NEAREST
from shardkit.sources.geotiff.scenes import IMAGE, Picture, Scene

Given = TypeVar("Given")
Made = TypeVar("Made")


class _Chosen(NamedTuple):
    """The bands of the image for one of the layout's places."""

    number: int
    dates: Sequence[Sequence[FileBand]]

    @property
    def base(self) -> Raster:
        """The file that sets the scene's grid."""
        return finest(self.dates[0])


@dataclass(frozen=True)
class SceneBuilder:
    """Makes the scenes of a layout."""

    layout: Layout
    choice: BandChoice
    projection: Projection
    resampling: Mapping[str, str]
    """The method for each field that does not take the nearest pixel."""

    def build(self) -> list[Scene]:
        """A scene for each place. One that lacks a band file or its labels becomes a fault."""
        has_own_labels = self.choice.label is not None and LABEL not in self.layout.partners
        if has_own_labels and self.layout.places[0].is_series:
            self.layout.notes.append(f"The labels are band {self.choice.label} of the first date")
        chosen = self._unless_faulty(self._choose, range(len(self.layout.places)))
        projection = self.projection.with_common_resolution([each.base for each in chosen])
        return self._unless_faulty(functools.partial(self._scene, projection), chosen)

    def _unless_faulty(self, make: Callable[[Given], Made], items: Iterable[Given]) -> list[Made]:
        made = []
        for item in items:
            try:
                made.append(make(item))
            except DataError as error:
                self.layout.faults.append(str(error))
        if not made:
            raise DataError(self.layout.faults[0])
        return made

    def _choose(self, number: int) -> _Chosen:
        stacks, has_label_files = self.layout.places[number].stacks, LABEL in self.layout.partners
        return _Chosen(number, [self.choice.of_image(stack, has_label_files) for stack in stacks])

    def _scene(self, projection: Projection, chosen: _Chosen) -> Scene:
        place, base = self.layout.places[chosen.number], chosen.base
        grid = projection.grid_for(base)
        dates = zip(place.stacks, chosen.dates, strict=True)
        pictures = {IMAGE: [self._image(stack, bands, base, grid) for stack, bands in dates]}
        for name, partners in self.layout.partners.items():
            if name != LABEL:
                pictures[name] = [self._layer(name, partners.of(chosen.number), base, grid)]
        return Scene(
            name=place.name,
            base=base,
            grid=grid,
            pictures=pictures,
            labels=self._labels(chosen.number, base, grid),
            times=place.times,
            split=place.split,
            class_name=place.label,
        )

    def _image(self, stack: Stack, bands: Sequence[FileBand], base: Raster, grid: Grid) -> Picture:
        """The image at one date."""
        method = self.resampling.get(IMAGE, NEAREST)
        stored = band_files(base, bands, self.choice.nodata)
        quality = [
            onto(grid, band_files(base, [band], None), NEAREST)
            for band in self.choice.of_conditions(stack)
        ]
        masks = list(zip(self.choice.conditions, quality, strict=True))
        return Picture([onto(grid, [layer], method) for layer in stored], masks)

    def _layer(self, name: str, stacks: Sequence[Stack], base: Raster, grid: Grid) -> Picture:
        """The picture of a `--layer`, which is a mosaic if there are several stacks."""
        products = [band_files(base, stack.all_bands(), None) for stack in stacks]
        for stack, layers in zip(stacks, products, strict=True):
            if len(layers) != len(products[0]):
                raise DataError(f"{stacks[0]} and {stack} differ in their bands; export them alike")
        method = self.resampling.get(name, NEAREST)
        return Picture([onto(grid, parts, method) for parts in zip(*products, strict=True)])

    def _labels(self, number: int, base: Raster, grid: Grid) -> dict[BandName, Layer]:
        partners, nodata = self.layout.partners.get(LABEL), None
        if partners:
            files = [self.choice.of_label_file(stack) for stack in partners.of(number)]
        else:
            files = [self.choice.of_own_labels(self.layout.places[number].stacks[0])]
            nodata = self.choice.nodata
        labels = {}
        for name in files[0]:
            parts = [over(base, bands[name].raster, [bands[name].band], nodata) for bands in files]
            labels[name] = onto(grid, parts, NEAREST)
        return labels
