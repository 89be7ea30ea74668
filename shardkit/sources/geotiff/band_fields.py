"""The fields that hold bands, such as `image`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.core.fields import Array
from shardkit.core.stats import FieldStats, channel_stats
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.layers import Patch
from shardkit.sources.geotiff.rasters import Reader
from shardkit.sources.geotiff.scenes import IMAGE, Picture, Scene
from shardkit.sources.geotiff.values import BandValues

Size = tuple[int, int] | tuple[None, None]
"""The height and width of the samples, if they all have the same."""


class Reading(NamedTuple):
    """What the files hold for one field of one tile."""

    pictures: Sequence[Picture]
    patches: Sequence[Sequence[Patch]]
    """For each picture, those of its layers."""
    missing: NDArray[np.bool_]
    """In the shape of the field."""


@dataclass(frozen=True)
class BandField:
    """A field of the shape (C, H, W), or with dates (T, C, H, W), and how its values are made."""

    name: str
    channels: Sequence[str]
    values: BandValues
    dates: tuple[()] | tuple[int | None] = ()
    """The shape before the channels: nothing, or the number of dates, which may vary."""

    def declared(self, size: Size) -> Array:
        """Its entry in the schema."""
        shape = (*self.dates, len(self.channels), *size)
        dims = ("time", "channel", "y", "x")[-len(shape) :]
        return Array(self.values.dtype, shape, dims, self.channels)

    def read(self, reader: Reader, scene: Scene, box: Box) -> Reading:
        """Read a box of a scene."""
        pictures = scene.pictures[self.name]
        patches = [picture.read(reader, box) for picture in pictures]
        missing = np.concatenate([patch.missing for each in patches for patch in each])
        if self.dates:
            missing = missing.reshape(len(pictures), -1, box.height, box.width)
        return Reading(pictures, patches, missing)

    def value_of(self, reading: Reading, out: NDArray[Any] | None) -> NDArray[Any]:
        """The value to store, made in `out` if that is given."""
        if out is None:
            out = np.empty(reading.missing.shape, self.values.dtype)
        planes = list(out) if self.dates else [out]
        for picture, patches, image in zip(reading.pictures, reading.patches, planes, strict=True):
            first = 0
            for layer, patch in zip(picture.layers, patches, strict=True):
                self.values.store(layer, patch, first, image)
                first += len(layer.bands)
        return out

    def measure(self, value: NDArray[Any], missing: NDArray[np.bool_]) -> FieldStats:
        """The statistics of each channel, over the pixels that are not missing."""
        if self.dates:
            value, missing = value.swapaxes(0, 1), missing.swapaxes(0, 1)
        return channel_stats(value, ~missing)


def pictures_of(scenes: Sequence[Scene], name: str) -> list[Picture]:
    """All the pictures of one field."""
    return [picture for scene in scenes for picture in scene.pictures[name]]


def count_dates(scenes: Sequence[Scene]) -> int | None:
    """How many dates each scene has, or None if that varies."""
    counts = {len(scene.pictures[IMAGE]) for scene in scenes}
    return counts.pop() if len(counts) == 1 else None
