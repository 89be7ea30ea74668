"""The GeoTIFF source."""

import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import rasterio
from rasterio.windows import Window

from shardkit.errors import DataError, UsageError
from shardkit.fields import Array, Text
from shardkit.joining import Partition
from shardkit.schema import KEY, Sample, Schema
from shardkit.source import Source
from shardkit.storage import paths
from shardkit.units import whole_number


class GeoTiffs(Source):
    """Scenes, or square tiles of them, as `image` (C, H, W), `transform` and `crs`."""

    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        tile: int | None = None,
        stride: int | None = None,
        edge: Literal["drop", "pad", "shift"] = "drop",
        bands: Sequence[int] | None = None,
    ) -> None:
        self._files: list[str] = []
        for path in paths.expand(inputs):
            names = [path / name for name in paths.walk(path)] if path.is_dir() else [path]
            self._files += [os.path.abspath(n) for n in names if n.suffix in (".tif", ".tiff")]
        if not self._files:
            raise DataError(f"{paths.listed(inputs)[0]}: no GeoTIFF files found")
        if edge != "drop":
            raise UsageError("edge must be 'drop'")
        self._tile = tile and whole_number("tile", tile)
        self._stride = stride or tile or 1
        profiles: list[Any] = []
        for file in self._files:
            with rasterio.open(file) as scene:
                profiles.append(scene.profile)
        first = profiles[0]
        self._bands = list(bands or range(1, first["count"] + 1))
        self._grids = [
            [
                max(0, (p[side] - (tile or p[side])) // self._stride + 1)
                for side in ("height", "width")
            ]
            for p in profiles
        ]
        self._scenes = Partition([rows * columns for rows, columns in self._grids])
        self.schema = Schema(
            image=Array(first["dtype"], (len(self._bands), tile, tile)),
            transform=Array("float64", (6,)),
            crs=Text(),
        )

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> Sample:
        number, place = self._scenes.locate(index)
        row, column = (self._stride * n for n in divmod(place, self._grids[number][1]))
        with rasterio.open(self._files[number]) as scene:
            window = Window(column, row, self._tile or scene.width, self._tile or scene.height)
            return {
                KEY: f"{os.path.basename(self._files[number])}/{row}_{column}",
                "image": scene.read(self._bands, window=window),
                "transform": np.array(scene.window_transform(window)[:6]),
                "crs": scene.crs.to_string() if scene.crs else "",
            }
