"""Writing an assembled scene as a GeoTIFF, a block at a time."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.windows import Window

from shardkit.base.silence import silenced
from shardkit.sources.geotiff.gdal import gdal_settings
from shardkit.sources.geotiff.grid import Box, Grid
from shardkit.sources.geotiff.opening import open_quietly
from shardkit.sources.geotiff.predictions.mosaics import Mosaic

_BOX_HEIGHT, _BOX_WIDTH = 256, 1024  # Whole blocks of the file, which are 256 pixels a side.
_CACHE_BYTES = 64 << 20  # GDAL would keep written blocks in up to 5% of the machine's memory.
_COMPRESSION = {"compress": "deflate", "bigtiff": "if_safer"}


def write_geotiff(mosaic: Mosaic, path: Path, cog: bool) -> None:
    """Write a mosaic beside its scratch files, and move it to `path` once it is whole."""
    written = mosaic.scratch.with_suffix(".tif")
    with gdal_settings(_CACHE_BYTES), rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        _write_tiled(mosaic, written)
        if cog:  # GDAL makes one only as a copy.
            tiled, written = written, mosaic.scratch.with_suffix(".cog.tif")
            resampling = "average" if mosaic.dtype.kind == "f" else "nearest"  # Classes do not mix.
            with silenced():
                rasterio.shutil.copy(tiled, written, "COG", resampling=resampling, **_COMPRESSION)
            tiled.unlink()
    path.parent.mkdir(parents=True, exist_ok=True)
    os.replace(written, path)


def _write_tiled(mosaic: Mosaic, path: Path) -> None:
    grid = mosaic.grid
    profile = {
        "height": grid.height,
        "width": grid.width,
        "count": mosaic.count,
        "dtype": mosaic.dtype,
        "nodata": mosaic.nodata,
        "crs": grid.crs or None,
        "tiled": True,
        **_COMPRESSION,
    }
    if grid.is_placed:
        profile["transform"] = grid.transform
    needs_mask = mosaic.nodata is None and not all(mosaic.covered(b).all() for b in _boxes(grid))
    blank = mosaic.dtype.type(mosaic.nodata or 0)
    with open_quietly(str(path), "w", "GTiff", **profile) as file:
        for box in _boxes(grid):
            covered, window = mosaic.covered(box), Window.from_slices(*box.slices_in(grid.box))
            file.write(np.where(covered, mosaic.read(box), blank), window=window)
            if needs_mask:
                file.write_mask(covered, window=window)


def _boxes(grid: Grid) -> Iterator[Box]:
    rows, columns = range(0, grid.height, _BOX_HEIGHT), range(0, grid.width, _BOX_WIDTH)
    for row, column in itertools.product(rows, columns):
        height, width = grid.height - row, grid.width - column
        yield Box(row, column, min(height, _BOX_HEIGHT), min(width, _BOX_WIDTH))
