"""Scenes: the chosen bands and their labels, on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardkit.sources.geotiff.grid import Grid
from shardkit.sources.geotiff.layers import Layer, Warped
from shardkit.sources.geotiff.rasters import Band, BandName, Raster


@dataclass(frozen=True)
class Scene:
    """One place and time: the layers of its image and of its labels, all on one grid."""

    name: str
    base: Raster
    """The file with the finest of its bands, which sets the grid."""
    image: Sequence[Layer]
    labels: dict[BandName, Layer]
    """By the names that the user gave. The first is the label itself."""

    @property
    def grid(self) -> Grid:
        """The grid that all the layers are read onto."""
        return self.base.grid

    @property
    def bands(self) -> list[Band]:
        """The image's bands, in the order of its channels."""
        return [band for layer in self.image for band in layer.bands]

    @property
    def layers(self) -> list[Layer]:
        """The layers of the image, and then those of the labels."""
        return [*self.image, *self.labels.values()]

    @property
    def has_warped_labels(self) -> bool:
        """Whether the labels' pixels do not coincide with the image's, and are resampled."""
        return any(layer.has_step(Warped) for layer in self.labels.values())
