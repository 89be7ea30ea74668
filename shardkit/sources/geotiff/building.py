"""Making scenes of files, by laying their bands on one grid."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.aligning import beside, onto, over, reaching_edges_of
from shardkit.sources.geotiff.choosing import BandChoice
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layers import Layer
from shardkit.sources.geotiff.layout.finding import LABEL, Layout
from shardkit.sources.geotiff.projection import Projection
from shardkit.sources.geotiff.rasters import BandName, FileBand, Raster
from shardkit.sources.geotiff.resampling import NEAREST
from shardkit.sources.geotiff.scenes import IMAGE, Picture, Scene

Given = TypeVar("Given")
Made = TypeVar("Made")


class _Chosen(NamedTuple):
    """The bands of the image for one of the layout's places."""

    number: int
    bands: Sequence[FileBand]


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
        chosen = self._unless_faulty(self._choose, range(len(self.layout.places)))
        projection = self.projection.with_common_resolution(
            [_finest(each.bands) for each in chosen]
        )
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
        place = self.layout.places[number]
        return _Chosen(number, self.choice.of_image(place.stacks[0], LABEL in self.layout.partners))

    def _scene(self, projection: Projection, chosen: _Chosen) -> Scene:
        place, base = self.layout.places[chosen.number], _finest(chosen.bands)
        grid = projection.grid_for(base)
        pictures = {IMAGE: [self._image(chosen.bands, base, grid)]}
        return Scene(place.name, base, grid, pictures, self._labels(chosen.number, base, grid))

    def _image(self, bands: Sequence[FileBand], base: Raster, grid: Grid) -> Picture:
        layers = []
        for (raster, _), run in itertools.groupby(
            bands, lambda each: (each.raster, each.band.dtype)
        ):
            stored = beside(base, raster, [each.band for each in run], self.choice.nodata)
            method = self.resampling.get(IMAGE, NEAREST)
            layers.append(onto(grid, [reaching_edges_of(base, stored)], method))
        return Picture(layers)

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


def _finest(bands: Sequence[FileBand]) -> Raster:
    return max((each.raster for each in bands), key=lambda raster: raster.grid.width)
