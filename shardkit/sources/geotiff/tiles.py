"""Tiles as samples."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Field, Text
from shardkit.core.schema import KEY, Columns, Schema
from shardkit.core.source import ColumnSource, InputState, Omitted, Source, digest
from shardkit.core.stats import Stats, channel_stats, merge_all
from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.labels import Labels
from shardkit.sources.geotiff.locality import OPEN_FILES, PoolOrder, Regions
from shardkit.sources.geotiff.rasters import Reader
from shardkit.sources.geotiff.scenes import Scene
from shardkit.sources.geotiff.tiling import Tiling
from shardkit.sources.geotiff.values import BandValues
from shardkit.storage.checksums import checksum
from shardkit.storage.paths import states_of

MissingIn = Literal["any", "all"]


@dataclass(frozen=True)
class Validity:
    """Which pixels count as valid, what share a tile needs, and whether `mask` is stored."""

    missing_in: MissingIn
    min_valid: float
    is_stored: bool


class Tiles(ColumnSource):
    """Every candidate tile of some scenes. Reading one that is too empty raises `Omitted`."""

    shuffle_on_write = measures_itself = True

    def __init__(
        self,
        scenes: Sequence[Scene],
        tiling: Tiling,
        channels: Sequence[str],
        values: BandValues,
        labels: Labels | None,
        validity: Validity,
    ) -> None:
        self.scenes, self.tiling, self.regions = scenes, tiling, Regions(scenes, tiling)
        self._values, self._labels, self._validity = values, labels, validity
        self._reader = Reader(OPEN_FILES)
        self._chosen: Indices | None = None

        sizes = {(scene.grid.height, scene.grid.width) for scene in scenes}
        if tiling.tile:
            sizes = {(tiling.tile, tiling.tile)}
        size = sizes.pop() if len(sizes) == 1 else (None, None)
        dims = ("channel", "y", "x")
        fields: dict[str, Field] = {
            "image": Array(values.dtype, (len(channels), *size), dims, channels)
        }
        if labels:
            fields["label"] = Array(labels.dtype, size, dims[1:])
        if validity.is_stored:
            fields["mask"] = Array(bool, size, dims[1:])
        self.schema = Schema(
            fields,
            transform=Array("float64", (6,)),
            crs=Text(),
            scene=Text(),
            position=Array("int64", (4,)),
        )

    def only(self, chosen: NDArray[np.bool_]) -> "Tiles":
        """A source of the tiles that a mask marks, which keeps a writing order that suits them."""
        tiles = copy.copy(self)
        tiles._chosen = self._numbers(np.flatnonzero(chosen))
        return tiles

    def _numbers(self, indices: Indices) -> Indices:
        """The numbers that `regions` knows these samples by."""
        return indices if self._chosen is None else self._chosen[indices]

    def __len__(self) -> int:
        return len(self.regions.tiles if self._chosen is None else self._chosen)

    def locate(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        """The number of each sample's scene, and of its tile down and across that scene."""
        return self.regions.locate(self._numbers(indices))

    def _places(self, indices: Indices) -> list[tuple[Scene, Box]]:
        numbers, downs, acrosses = (column.tolist() for column in self.locate(indices))
        places = []
        for number, down, across in zip(numbers, downs, acrosses, strict=True):
            scene = self.scenes[number]
            places.append((scene, self.tiling.box(scene.grid, down, across)))
        return places

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        self._read(indices, columns, slots, measures=False)

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        columns = self.schema.columns(len(indices))
        stats = self._read(indices, columns, np.arange(len(indices)), measures=True)
        return columns, merge_all(stats)

    def _read(
        self, indices: Indices, columns: Columns, slots: Indices, measures: bool
    ) -> list[Stats]:
        """Fill the columns. With `measures`, return each tile's statistics."""
        stats = []
        needs_pixels = columns.keys() & {"image", "label", "mask"}
        # Images of one size are made in their column, and need no copy.
        is_in_place = "image" in columns and not isinstance(columns["image"], list)
        copied = [name for name in columns if not (name == "image" and is_in_place)]
        with gdal_settings(self.regions.cache_bytes):
            for (scene, box), slot in zip(self._places(indices), slots.tolist(), strict=True):
                sample = self._georeferencing(scene, box)
                if needs_pixels:
                    image = columns["image"][slot] if is_in_place else None
                    pixels, missing = self._pixels(scene, box, image)
                    sample |= pixels
                    if measures:
                        stats.append(self._measure(pixels, missing))
                for name in copied:
                    columns[name][slot] = sample[name]
        return stats

    def _georeferencing(self, scene: Scene, box: Box) -> dict[str, Any]:
        return {
            KEY: f"{scene.name}_{box.row}_{box.column}" if self.tiling.tile else scene.name,
            "transform": scene.grid.part(box).transform[:6],
            "crs": scene.grid.crs,
            "scene": scene.name,
            "position": (box.row, box.column, scene.grid.height, scene.grid.width),
        }

    def _pixels(
        self, scene: Scene, box: Box, image: NDArray[Any] | None
    ) -> tuple[dict[str, Any], NDArray[np.bool_]]:
        """The fields that hold pixels, and where each band is missing. Fills `image` if given."""
        patches = [layer.read(self._reader, box) for layer in scene.image]
        missing = np.concatenate([patch.missing for patch in patches])
        combine = np.logical_or if self._validity.missing_in == "any" else np.logical_and
        valid = ~combine.reduce(missing)
        if np.count_nonzero(valid) / valid.size < self._validity.min_valid:
            raise Omitted(f"with under {100 * self._validity.min_valid:g}% valid pixels")
        if image is None:
            image = np.empty(missing.shape, self._values.dtype)
        first = 0
        for layer, patch in zip(scene.image, patches, strict=True):
            self._values.store(layer, patch, first, image)
            first += len(layer.bands)
        pixels = {"image": image, "mask": valid}
        if self._labels:
            pixels["label"] = self._labels.read(self._reader, scene, box, valid)
        return pixels, missing

    def _measure(self, pixels: dict[str, Any], missing: NDArray[np.bool_]) -> Stats:
        stats: Stats = {}
        if pixels["image"].dtype.kind != "c":
            stats["image"] = channel_stats(pixels["image"], ~missing)
        if self._labels and self._labels.dtype.kind != "f":
            stats["label"] = self._labels.measure(pixels["label"])
        return stats

    def _region_counts(self) -> Indices:
        """How many of this source's tiles each region has."""
        starts = self.regions.tiles.starts
        if self._chosen is not None:
            starts = np.searchsorted(self._chosen, starts)
        return np.diff(starts)

    @override
    def for_writing(self, seed: int | None) -> Source:
        return PoolOrder(self, self.regions, self._region_counts(), seed)

    @property
    @override
    def shard_counts(self) -> Sequence[int]:
        return [count for count in self._region_counts().tolist() if count]

    @override
    def describe_sample(self, index: int) -> str:
        ((scene, box),) = self._places(np.array([index]))
        place = f", the tile at row {box.row} and column {box.column}" if self.tiling.tile else ""
        return f"{scene.base.file}{place}"

    @override
    def input_state(self, indices: Indices) -> InputState:
        places = self._places(indices)
        scenes = {scene.name: scene for scene, _ in places}
        rasters = {layer.raster for scene in scenes.values() for layer in scene.layers}
        files = sorted({path for each in rasters for path in (*each.file.stored_in, *each.parts)})
        absent = {path for each in rasters for path in each.file.stored_in if each.file.lacks(path)}
        asked = [path for path in files if path not in absent]
        states = dict(zip(asked, states_of(asked), strict=True))
        return [digest([(scene.name, box) for scene, box in places], list(map(states.get, files)))]

    @override
    def fingerprint(self) -> str:
        scenes = [(scene.name, *scene.grid.box) for scene in self.scenes]
        chosen = None if self._chosen is None else checksum(self._chosen.tobytes())
        return digest(scenes, vars(self.tiling), chosen)
