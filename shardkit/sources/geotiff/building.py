"""Making scenes of files, by laying their bands on one grid."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from shardkit.base.errors import DataError
from shardkit.sources.geotiff.aligning import beside, onto, over, reaching_edges_of
from shardkit.sources.geotiff.choosing import BandChoice
from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layers import Layer
from shardkit.sources.geotiff.layout.finding import LABEL, Layout
from shardkit.sources.geotiff.rasters import BandName, FileBand, Raster
from shardkit.sources.geotiff.scenes import IMAGE, Picture, Scene


@dataclass(frozen=True)
class SceneBuilder:
    """Makes the scenes of a layout."""

    layout: Layout
    choice: BandChoice

    def build(self) -> list[Scene]:
        """A scene for each place. One that lacks a band file or its labels becomes a fault."""
        scenes = []
        for number in range(len(self.layout.places)):
            try:
                scenes.append(self._scene(number))
            except DataError as error:
                self.layout.faults.append(str(error))
        if not scenes:
            raise DataError(self.layout.faults[0])
        return scenes

    def _scene(self, number: int) -> Scene:
        place = self.layout.places[number]
        bands = self.choice.of_image(place.stacks[0], LABEL in self.layout.partners)
        base = _finest(bands)
        grid = base.grid
        pictures = {IMAGE: [self._image(bands, base, grid)]}
        return Scene(place.name, base, grid, pictures, self._labels(number, base, grid))

    def _image(self, bands: Sequence[FileBand], base: Raster, grid: Grid) -> Picture:
        layers = []
        for (raster, _), run in itertools.groupby(
            bands, lambda each: (each.raster, each.band.dtype)
        ):
            stored = beside(base, raster, [each.band for each in run], self.choice.nodata)
            layers.append(onto(grid, [reaching_edges_of(base, stored)]))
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
            labels[name] = onto(grid, parts)
        return labels


def _finest(bands: Sequence[FileBand]) -> Raster:
    return max((each.raster for each in bands), key=lambda raster: raster.grid.width)
