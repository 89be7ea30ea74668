"""The fields that hold bands: `image`, and each `--layer`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.core.fields import Array
from shardkit.core.stats import FieldStats, channel_stats
from shardkit.sources.geotiff.channels import common_channels
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.layers import Patch
from shardkit.sources.geotiff.rasters import Reader, in_dtype
from shardkit.sources.geotiff.scenes import IMAGE, Picture, Scene
from shardkit.sources.geotiff.values import BandValues
from shardkit.storage import paths

Size = tuple[int, int] | tuple[None, None]
"""The height and width of the samples, if they all have the same."""

_OTHER_FIELDS = (IMAGE, "label", "mask", "time", "transform", "crs", "scene", "position")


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

    def declared_mask(self, size: Size) -> Array:
        """The entry of the field that says where it is valid."""
        shape = (*self.dates, *size)
        return Array(bool, shape, ("time", "y", "x")[-len(shape) :])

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

    def measure(self, tiles: Sequence[tuple[NDArray[Any], NDArray[np.bool_]]]) -> FieldStats:
        """The statistics of each channel, from each tile's values and where they are missing.

        Tiles are measured together, since a call costs more than a small tile's pixels do.
        """
        values, missing = (self._by_channel(arrays) for arrays in zip(*tiles, strict=True))
        return channel_stats(values, ~missing)

    def _by_channel(self, tiles: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """A row for each channel, with the pixels of all the tiles and dates."""
        channels_first = [tile.swapaxes(0, 1) if self.dates else tile for tile in tiles]
        rows = [tile.reshape(len(tile), -1) for tile in channels_first]
        return np.concatenate(rows, axis=1) if len(rows) > 1 else rows[0]


def layer_field(
    name: str, scenes: Sequence[Scene], apply_scale: bool, fill: float | None
) -> BandField:
    """The field of a `--layer`. It keeps its files' values and dtype, but for a declared scale."""
    pictures = pictures_of(scenes, name)
    is_scaled = apply_scale and any(band.is_scaled for each in pictures for band in each.bands)
    channels = common_channels(pictures, chosen=False, applies_scale=is_scaled, is_image=False)
    bands = pictures[0].bands
    dtype = BandValues(bands, channels, is_scaled, {}, {}, None, None).dtype
    if in_dtype(fill, dtype) is None:
        # Ground that the files do not cover must not look like a measurement of 0.
        has_marker = all(band.nodata is not None for each in pictures for band in each.bands)
        fill = math.nan if dtype.kind == "f" and not has_marker else None
    return BandField(name, channels, BandValues(bands, channels, is_scaled, {}, {}, fill, None))


def checked_layers(given: Mapping[str, paths.Inputs] | None) -> dict[str, paths.Inputs]:
    """The paths of each layer. Raises unless their names can be those of new fields."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"layer maps names to paths, as in {{'dem': 'dem/'}}; got {given!r}")
    layers = dict(given or {})
    taken = {*_OTHER_FIELDS, *map(mask_name, layers)}
    for name in layers:
        if name in taken or not re.fullmatch(r"[A-Za-z]\w*", str(name)):
            raise UsageError(
                f"a layer cannot be called {name!r}; give it a name of letters and digits that no "
                "other field has, as in dem=PATH"
            )
    return layers


def mask_name(name: str) -> str:
    """The field that says where a field of bands is valid."""
    return "mask" if name == IMAGE else f"{name}_mask"


def pictures_of(scenes: Sequence[Scene], name: str) -> list[Picture]:
    """All the pictures of one field."""
    return [picture for scene in scenes for picture in scene.pictures[name]]


def count_dates(scenes: Sequence[Scene]) -> int | None:
    """How many dates each scene has, or None if that varies."""
    counts = {len(scene.pictures[IMAGE]) for scene in scenes}
    return counts.pop() if len(counts) == 1 else None
