"""Scenes: the chosen bands and their labels, on one grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardkit.sources.geotiff.conditions import Condition
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.layers import Layer, Patch
from shardkit.sources.geotiff.rasters import Band, BandName, Raster, Reader

IMAGE = "image"


@dataclass(frozen=True)
class Picture:
    """The bands of one field at one date, on a scene's grid."""

    layers: Sequence[Layer]
    masks: Sequence[tuple[Condition, Layer]] = ()
    """Quality bands, each with the condition under which a pixel counts as not covered."""

    @property
    def bands(self) -> list[Band]:
        """Its bands, in the order of the field's channels."""
        return [band for layer in self.layers for band in layer.bands]

    @property
    def file(self) -> RasterFile:
        """One of its files, to stand for all."""
        return self.layers[0].raster.file

    def read(self, reader: Reader, box: Box) -> list[Patch]:
        """The pixels of each of its layers in a box of the grid."""
        patches = [layer.read(reader, box) for layer in self.layers]
        for condition, layer in self.masks:
            quality = layer.read(reader, box)
            hidden = condition.holds(quality.values[0]) & ~quality.outside
            patches = [patch.without(hidden) for patch in patches]
        return patches


@dataclass(frozen=True)
class Scene:
    """One place: its pictures and its labels, all on one grid."""

    name: str
    base: Raster
    """The file with the finest of the image's bands."""
    grid: Grid
    pictures: Mapping[str, Sequence[Picture]]
    """By the name of their field. The image has one for each date."""
    labels: Mapping[BandName, Layer]
    """By the names that the user gave. The first is the label itself."""
    times: Sequence[int] | None
    """Of the image's pictures, in seconds since 1970, if the paths give them."""
    split: str | None
    class_name: str | None
    """What a pattern's `{label}` stands for in its path."""

    @property
    def picture_layers(self) -> list[Layer]:
        """The layers of all its pictures."""
        pictures = [picture for each in self.pictures.values() for picture in each]
        return [layer for picture in pictures for layer in picture.layers]

    @property
    def layers(self) -> list[Layer]:
        """All that is read for it."""
        quality = [layer for picture in self.pictures[IMAGE] for _, layer in picture.masks]
        return [*self.picture_layers, *quality, *self.labels.values()]

    @property
    def rasters(self) -> list[Raster]:
        """The files that it is read from, some more than once."""
        return [stored.raster for layer in self.layers for stored in layer.stored]
