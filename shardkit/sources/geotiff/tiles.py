"""Tiles as samples."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Field, Text
from shardkit.core.schema import KEY, Columns, Schema
from shardkit.core.source import ColumnSource, InputState, Omitted, Source, digest
from shardkit.core.stats import Stats, merge_all
from shardkit.sources.geotiff.band_fields import BandField, Size, mask_name
from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.grid import Box
from shardkit.sources.geotiff.labels.making import Labels
from shardkit.sources.geotiff.labels.pixels import TileLabel
from shardkit.sources.geotiff.locality import PoolOrder, Regions
from shardkit.sources.geotiff.rasters import Reader
from shardkit.sources.geotiff.scenes import IMAGE, Scene
from shardkit.sources.geotiff.tiling import Tiling
from shardkit.storage.checksums import checksum
from shardkit.storage.paths import states_of

if TYPE_CHECKING:
    from shardkit.sources.geotiff.vectors.area import Area

MissingIn = Literal["any", "all"]
_Missing = dict[str, NDArray[np.bool_]]
_TilePixels = tuple[dict[str, Any], _Missing]


@dataclass(frozen=True)
class Validity:
    """Which pixels count as valid, what share a tile needs, and whether `mask` is stored."""

    missing_in: MissingIn
    min_valid: float
    is_stored: bool
    area: "Area | None" = None
    """Outside it, no pixel is valid."""

    def of(self, missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which pixels are valid, given where each band is missing."""
        combine = np.logical_or if self.missing_in == "any" else np.logical_and
        valid: NDArray[np.bool_] = ~combine.reduce(missing, axis=-3)
        return valid

    def require_enough(self, valid: NDArray[np.bool_]) -> None:
        """Raise `Omitted` if a tile has too few valid pixels."""
        if np.count_nonzero(valid) / valid.size < self.min_valid:
            raise Omitted(f"with under {100 * self.min_valid:g}% valid pixels")


class Tiles(ColumnSource):
    """Every candidate tile of some scenes. Reading one that is too empty raises `Omitted`."""

    shuffle_on_write = measures_itself = True

    def __init__(
        self,
        scenes: Sequence[Scene],
        tiling: Tiling,
        band_fields: Sequence[BandField],
        labels: Labels,
        validity: Validity,
    ) -> None:
        self.scenes, self.tiling, self.regions = scenes, tiling, Regions(scenes, tiling)
        self._band_fields, self._labels, self._validity = band_fields, labels, validity
        self._reader = Reader(self.regions.open_files)
        self._chosen: Indices | None = None
        self._is_part = False
        if validity.area:
            self._chosen = np.flatnonzero(self._reached_by(validity.area))

        sizes = {(scene.grid.height, scene.grid.width) for scene in scenes}
        if tiling.tile:
            sizes = {(tiling.tile, tiling.tile)}
        size: Size = sizes.pop() if len(sizes) == 1 else (None, None)
        fields: dict[str, Field] = {field.name: field.declared(size) for field in band_fields}
        if labels.of_pixels:
            fields["label"] = Array(labels.of_pixels.dtype, size, ("y", "x"))
        if validity.is_stored:
            fields |= {mask_name(field.name): field.declared_mask(size) for field in band_fields}
        self._pixel_fields = set(fields)
        if scenes[0].times:
            fields["time"] = Array("int64", band_fields[0].dates, ("time",))
        placing: dict[str, Field] = {
            "transform": Array("float64", (6,)),
            "crs": Text(),
            "scene": Text(),
            "position": Array("int64", (4,)),
        }
        self._own_fields = {KEY, *fields, *placing}
        of_scenes = labels.of_scenes
        self.schema = Schema(of_scenes.fields(fields, placing) if of_scenes else fields | placing)

    def _reached_by(self, area: "Area") -> NDArray[np.bool_]:
        """For each tile, whether it reaches into an area."""
        scene_of_tile, down, across = self.locate(np.arange(len(self)))
        starts = np.searchsorted(scene_of_tile, np.arange(len(self.scenes) + 1))
        reached = np.zeros(len(self), bool)
        with gdal_settings():
            for number, scene in enumerate(self.scenes):
                own = slice(starts[number], starts[number + 1])
                places = zip(down[own].tolist(), across[own].tolist(), strict=True)
                boxes = [self.tiling.box(scene.grid, *place) for place in places]
                reached[own] = area.reaches(scene.grid, boxes)
        return reached

    def only(self, chosen: NDArray[np.bool_]) -> "Tiles":
        """A source of the tiles that a mask marks, which keeps a writing order that suits them."""
        tiles = copy.copy(self)
        tiles._chosen, tiles._is_part = self._numbers(np.flatnonzero(chosen)), True
        return tiles

    @property
    def splits(self) -> dict[str, "Tiles"]:  # type: ignore[override]
        """Those that the scenes' paths or a table state."""
        if self._is_part or self.scenes[0].split is None:
            return {}
        names, of_scene = np.unique(
            [str(scene.split) for scene in self.scenes], return_inverse=True
        )
        of_tile = of_scene[self.locate(np.arange(len(self)))[0]]
        return {str(names[number]): self.only(of_tile == number) for number in np.unique(of_tile)}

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
        tiles = self._read(indices, columns, np.arange(len(indices)), measures=True)
        return columns, self._measure(tiles) if tiles else {}

    def _read(
        self, indices: Indices, columns: Columns, slots: Indices, measures: bool
    ) -> list[_TilePixels]:
        """Fill the columns. With `measures`, return what each tile's statistics are taken of."""
        to_measure = []
        needs_pixels = columns.keys() & self._pixel_fields
        # Values of one size are made in their column, and need no copy.
        names = [field.name for field in self._band_fields if field.name in columns]
        in_place = [name for name in names if not isinstance(columns[name], list)]
        copied = (columns.keys() & self._own_fields).difference(in_place)
        if self._labels.of_scenes:
            self._labels.of_scenes.fill(self.locate(indices)[0], columns, slots)
        with gdal_settings(self.regions.cache_bytes):
            for (scene, box), slot in zip(self._places(indices), slots.tolist(), strict=True):
                sample = self._georeferencing(scene, box)
                if needs_pixels:
                    targets = {name: columns[name][slot] for name in in_place}
                    pixels, missing = self._pixels(scene, box, targets)
                    sample |= pixels
                    if measures:
                        to_measure.append((pixels, missing))
                for name in copied:
                    columns[name][slot] = sample[name]
        return to_measure

    def _key(self, scene: Scene, box: Box) -> str:
        return f"{scene.name}_{box.row}_{box.column}" if self.tiling.tile else scene.name

    def _georeferencing(self, scene: Scene, box: Box) -> dict[str, Any]:
        return {
            KEY: self._key(scene, box),
            "transform": scene.grid.part(box).transform[:6],
            "crs": scene.grid.crs,
            "scene": scene.name,
            "time": np.array(scene.times or (), np.int64),
            "position": (box.row, box.column, scene.grid.height, scene.grid.width),
        }

    def _pixels(self, scene: Scene, box: Box, targets: Mapping[str, NDArray[Any]]) -> _TilePixels:
        """The fields that hold pixels, and where their bands are missing. Fills `targets`."""
        pixels: dict[str, Any] = {}
        missing: _Missing = {}
        for field in self._band_fields:
            reading = field.read(self._reader, scene, box)
            pixels[mask_name(field.name)] = self._validity.of(reading.missing)
            if field.name == IMAGE:
                if self._validity.area:
                    pixels["mask"] &= self._validity.area.covers(scene.grid, box)
                self._validity.require_enough(pixels["mask"])
            pixels[field.name] = field.value_of(reading, targets.get(field.name))
            missing[field.name] = reading.missing
        if self._labels.of_pixels:
            pixels["label"], missing["label"] = self._label(scene, box, pixels["mask"])
        return pixels, missing

    def _label(self, scene: Scene, box: Box, valid: NDArray[np.bool_]) -> TileLabel:
        """The label of each pixel. Raises `Omitted` if too few have one."""
        labels, sieve = self._labels.of_pixels, self._labels.sieve
        assert labels
        at_some_date = np.logical_or.reduce(valid) if valid.ndim > 2 else valid
        label = labels.read(self._reader, scene, box, at_some_date)
        if sieve:
            sieve.require_kept(self._key(scene, box), labels.share_labelled(label))
        return label

    def _measure(self, tiles: Sequence[_TilePixels]) -> Stats:
        stats: Stats = {
            field.name: field.measure([(p[field.name], gaps[field.name]) for p, gaps in tiles])
            for field in self._band_fields
            if field.values.dtype.kind != "c"
        }
        if labels := self._labels.of_pixels:
            each = [TileLabel(pixels["label"], missing["label"]) for pixels, missing in tiles]
            stats |= merge_all([{"label": labels.measure(label)} for label in each])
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
        rasters = {raster for scene in scenes.values() for raster in scene.rasters}
        files = sorted({path for each in rasters for path in (*each.file.stored_in, *each.parts)})
        absent = {path for each in rasters for path in each.file.stored_in if each.file.lacks(path)}
        asked = [path for path in files if path not in absent]
        states = dict(zip(asked, states_of(asked), strict=True))
        of_labels = self._labels.state(scenes.values(), self.locate(indices)[0])
        of_area = [states_of(self._validity.area.stored_in)] if self._validity.area else []
        tiles = [(scene.name, box) for scene, box in places]
        return [digest(tiles, list(map(states.get, files)), *of_labels, *of_area)]

    @override
    def fingerprint(self) -> str:
        scenes = [(scene.name, *scene.grid.box) for scene in self.scenes]
        chosen = None if self._chosen is None else checksum(self._chosen.tobytes())
        return digest(scenes, vars(self.tiling), chosen)
