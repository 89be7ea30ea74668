"""Putting tiles back together as GeoTIFFs that line up with their scenes."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio import Affine

from shardkit.base.errors import DataError, UsageError
from shardkit.core.schema import VALID
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.rasters import in_dtype, open_quietly
from shardkit.storage.paths import PathLike, local, locate

_NEEDED = ("scene", "crs", "transform", "position")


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
        for (name, crs, transform, position), values in _tiles(results):
            row, column, height, width = position.tolist()
            corner = Affine(*transform.tolist()) @ Affine.translation(-column, -row)
            if name not in mosaics:
                if is_file and mosaics:
                    raise UsageError(f"the tiles are of several scenes; make {output} a folder")
                if name.startswith("/") or ".." in name.split("/"):
                    raise DataError(f"the scene name {name!r} would lead out of {output}")
                path = Path(scratch, str(len(mosaics)))
                mosaics[name] = _Mosaic(path, Grid(height, width, corner, crs), values, nodata)
            mosaics[name].add(name, Grid(height, width, corner, crs), row, column, values)
        paths = [output if is_file else output / f"{name}.tif" for name in mosaics]
        for mosaic, path in zip(mosaics.values(), paths, strict=True):
            mosaic.write(path)
    return paths


def _on_host(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _tiles(results: Iterable[tuple[Mapping[str, Any], Any]]) -> Iterator[tuple[list[Any], Any]]:
    for given, predicted in results:
        if lacking := [name for name in _NEEDED if name not in given]:
            raise UsageError(f"the tiles lack {', '.join(lacking)}; keep those fields when loading")
        columns = [_on_host(given[name]) for name in _NEEDED]
        if isinstance(given["scene"], str):
            columns, predicted = [[each] for each in columns], [predicted]
        if len(predicted) != len(columns[0]):
            raise UsageError(f"{len(predicted)} predictions do not fit {len(columns[0])} tiles")
        real = _on_host(given.get(VALID, [True] * len(predicted)))
        for is_real, values, *place in zip(real, predicted, *columns, strict=True):
            values = np.asarray(_on_host(values))
            if values.ndim not in (2, 3):
                raise UsageError(f"a prediction is (H, W) or (C, H, W), not {values.shape}")
            if is_real:
                yield place, values.reshape(-1, *values.shape[-2:])


class _Mosaic:
    """A scene's values, and for each pixel how deep inside its tile it lay; 0 if in none."""

    def __init__(
        self, scratch: Path, grid: Grid, first: NDArray[Any], nodata: float | None
    ) -> None:
        self._scratch, self._grid, self._nodata = scratch, grid, nodata
        self._count, self._given_dtype = len(first), first.dtype
        # GeoTIFF has neither.
        self._dtype = np.dtype(
            {"bool": "uint8", "float16": "float32"}.get(first.dtype.name, first.dtype)
        )
        if nodata is not None and in_dtype(nodata, self._dtype) is None:
            raise UsageError(f"{self._dtype} predictions cannot hold the nodata value {nodata}")
        self._mapped("w+")

    def _mapped(self, mode: Any = "r+") -> tuple[NDArray[Any], NDArray[Any]]:
        """Mapped anew for each use, as there may be more scenes than file descriptors."""
        shape = self._grid.height, self._grid.width
        values = np.memmap(
            f"{self._scratch}.values", self._dtype, mode, shape=(self._count, *shape)
        )
        return values, np.memmap(f"{self._scratch}.depths", np.uint16, mode, shape=shape)

    def add(self, name: str, grid: Grid, row: int, column: int, tile: NDArray[Any]) -> None:
        if (grid.box, grid.crs, grid.offset_in(self._grid)) != (
            self._grid.box,
            self._grid.crs,
            (0, 0),
        ):
            raise DataError(f"two scenes are called {name!r}; write each dataset to its own folder")
        if (len(tile), tile.dtype) != (self._count, self._given_dtype):
            raise UsageError(f"the predictions for {name!r} differ in their bands or dtype")
        if not (row or column):
            self._grid = grid  # This tile's transform is the scene's, with no rounding.
        box = Box(row, column, *tile.shape[1:])
        inside = box.overlap(grid.box) or box
        down, across = (np.minimum(np.arange(n), np.arange(n)[::-1]) + 1 for n in tile.shape[1:])
        depth = np.minimum.outer(down, across).clip(max=2**16 - 1)[inside.slices_in(box)]
        values, depths = (each[..., *inside.slices_in(grid.box)] for each in self._mapped())
        np.copyto(values, tile[:, *inside.slices_in(box)], where=depth > depths)
        depths[...] = np.maximum(depths, depth)

    def write(self, path: Path) -> None:
        (values, depths), grid = self._mapped(), self._grid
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
        profile |= {"transform": grid.transform} if grid.is_placed else {}
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
            open_quietly(f"{self._scratch}.tif", "w", "GTiff", **profile) as file,
        ):
            for _, window in file.block_windows():
                covered = depths[window.toslices()] > 0
                blank = self._dtype.type(self._nodata or 0)
                file.write(np.where(covered, values[:, *window.toslices()], blank), window=window)
                if needs_mask:
                    file.write_mask(covered, window=window)
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(f"{self._scratch}.tif", path)
