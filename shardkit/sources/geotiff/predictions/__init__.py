"""Putting tiles back together as GeoTIFFs that line up with their scenes."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio import Affine

from shardkit.base.errors import DataError, UsageError
from shardkit.core.schema import VALID
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.opening import open_quietly
from shardkit.sources.geotiff.rasters import in_dtype
from shardkit.storage.paths import PathLike, local, locate

_NEEDED = ("scene", "crs", "transform", "position")
_STORED_AS = {"bool": "uint8", "float16": "float32"}  # GeoTIFF has neither.


class _Tile(NamedTuple):
    """One prediction, and where it lies in its scene."""

    scene: str
    grid: Grid
    """The whole scene's."""
    row: int
    column: int
    values: NDArray[Any]
    """(C, H, W)."""


def write_predictions(
    results: Iterable[tuple[Mapping[str, Any], Any]], output: PathLike, nodata: float | None = None
) -> list[Path]:
    """Write a GeoTIFF for each scene, on that scene's own grid, and return their paths.

    Tiles may come in any order. Where they overlap, a pixel comes from the tile in which it lies
    farthest from the edge. Scenes are assembled in temporary files beside the output.

    Args:
        results: Pairs of a sample and its prediction, (H, W) or (C, H, W); or of a batch and its
            predictions. They are arrays or tensors, of tiles that were not flipped or cropped.
        output: A folder, which gets `SCENE.tif`; or for a single scene, a `.tif` file.
        nodata: Declared in the files, and put where no tile lay. Otherwise those are masked.
    """
    output = local(locate(output), "writing predictions")
    is_file = output.suffix.lower() in (".tif", ".tiff")
    folder = output.parent if is_file else output
    folder.mkdir(parents=True, exist_ok=True)
    mosaics: dict[str, _Mosaic] = {}
    with tempfile.TemporaryDirectory(prefix=".shardkit-", dir=folder) as scratch:
        for tile in _tiles(results):
            name = tile.scene
            if name not in mosaics:
                if is_file and mosaics:
                    raise UsageError(f"the tiles are of several scenes; make {output} a folder")
                if name.startswith("/") or ".." in name.split("/"):
                    raise DataError(f"the scene name {name!r} would lead out of {output}")
                mosaics[name] = _Mosaic(Path(scratch, str(len(mosaics))), tile, nodata)
            mosaics[name].add(tile)
        paths = [output if is_file else output / f"{name}.tif" for name in mosaics]
        for mosaic, path in zip(mosaics.values(), paths, strict=True):
            mosaic.write(path)
    return paths


def _on_host(value: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _tiles(results: Iterable[tuple[Mapping[str, Any], Any]]) -> Iterator[_Tile]:
    """The tiles of samples or batches one by one, without the rows that only pad a batch."""
    for given, predicted in results:
        lacking = [name for name in _NEEDED if name not in given]
        if lacking:
            raise UsageError(f"the tiles lack {', '.join(lacking)}; keep those fields when loading")
        columns = [_on_host(given[name]) for name in _NEEDED]
        if isinstance(given["scene"], str):  # One sample, and not a batch.
            columns, predicted = [[value] for value in columns], [predicted]
        if len(predicted) != len(columns[0]):
            raise UsageError(f"{len(predicted)} predictions do not fit {len(columns[0])} tiles")
        real = _on_host(given.get(VALID, [True] * len(predicted)))
        for is_real, prediction, *fields in zip(real, predicted, *columns, strict=True):
            values = np.asarray(_on_host(prediction))
            if values.ndim not in (2, 3):
                raise UsageError(f"a prediction is (H, W) or (C, H, W), not {values.shape}")
            if is_real:
                yield _placed(values.reshape(-1, *values.shape[-2:]), *fields)


def _placed(
    values: NDArray[Any], scene: str, crs: str, transform: NDArray[Any], position: NDArray[Any]
) -> _Tile:
    row, column, height, width = position.tolist()
    scene_transform = Affine(*transform.tolist()) @ Affine.translation(-column, -row)
    return _Tile(scene, Grid(height, width, scene_transform, crs), row, column, values)


def _depths(height: int, width: int) -> NDArray[np.int64]:
    """Each pixel's distance from the nearest edge of its tile, from 1, as far as uint16 goes."""
    rows, columns = np.arange(1, height + 1), np.arange(1, width + 1)
    down, across = np.minimum(rows, rows[::-1]), np.minimum(columns, columns[::-1])
    depths: NDArray[np.int64] = np.minimum.outer(down, across).clip(max=2**16 - 1)
    return depths


class _Mosaic:
    """One scene while it is assembled in scratch files.

    It holds the values, and for each pixel how deep inside its tile it lay: 0 if in none yet.
    """

    def __init__(self, scratch: Path, first: _Tile, nodata: float | None) -> None:
        self._scratch, self._grid, self._nodata = scratch, first.grid, nodata
        self._count, self._given_dtype = len(first.values), first.values.dtype
        self._dtype = np.dtype(_STORED_AS.get(self._given_dtype.name, self._given_dtype))
        if nodata is not None and in_dtype(nodata, self._dtype) is None:
            raise UsageError(f"{self._dtype} predictions cannot hold the nodata value {nodata}")
        self._mapped("w+")

    def _mapped(self, mode: Literal["r+", "w+"] = "r+") -> tuple[NDArray[Any], NDArray[np.uint16]]:
        """The values and depths, mapped for each use, as scenes may outnumber file descriptors."""
        shape = self._grid.height, self._grid.width
        values = np.memmap(
            f"{self._scratch}.values", self._dtype, mode, shape=(self._count, *shape)
        )
        return values, np.memmap(f"{self._scratch}.depths", np.uint16, mode, shape=shape)

    def add(self, tile: _Tile) -> None:
        """Take those of a tile's pixels that lie deeper in it than in any tile before."""
        if not self._is_same_grid(tile.grid):
            raise DataError(
                f"two scenes are called {tile.scene!r}; write each dataset to its own folder"
            )
        if (len(tile.values), tile.values.dtype) != (self._count, self._given_dtype):
            raise UsageError(f"the predictions for {tile.scene!r} differ in their bands or dtype")
        if tile.row == tile.column == 0:
            self._grid = tile.grid  # This tile's transform is the scene's, with no rounding.
        box = Box(tile.row, tile.column, *tile.values.shape[1:])
        inside = box.overlap(tile.grid.box) or box
        in_tile, in_scene = inside.slices_in(box), inside.slices_in(tile.grid.box)
        values, depths = self._mapped()
        old_depths, new_depths = depths[in_scene], _depths(box.height, box.width)[in_tile]
        np.copyto(values[:, *in_scene], tile.values[:, *in_tile], where=new_depths > old_depths)
        depths[in_scene] = np.maximum(old_depths, new_depths)

    def _is_same_grid(self, grid: Grid) -> bool:
        own = self._grid
        return grid.box == own.box and grid.crs == own.crs and grid.offset_in(own) == (0, 0)

    def write(self, path: Path) -> None:
        """Write the GeoTIFF beside the scratch files, and move it to `path` once it is whole."""
        values, depths = self._mapped()
        grid = self._grid
        needs_mask = self._nodata is None and not depths.all()
        profile = {
            "height": grid.height,
            "width": grid.width,
            "count": self._count,
            "dtype": self._dtype,
            "nodata": self._nodata,
            "crs": grid.crs or None,
            "tiled": True,
            "compress": "deflate",
            "bigtiff": "if_safer",
        }
        if grid.is_placed:
            profile["transform"] = grid.transform
        blank = self._dtype.type(self._nodata or 0)
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
            open_quietly(f"{self._scratch}.tif", "w", "GTiff", **profile) as file,
        ):
            for _, window in file.block_windows():
                covered = depths[window.toslices()] > 0
                file.write(np.where(covered, values[:, *window.toslices()], blank), window=window)
                if needs_mask:
                    file.write_mask(covered, window=window)
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(f"{self._scratch}.tif", path)
