"""Opening a raster with rasterio, on a disk or in a store."""

from typing import Any

import rasterio

from shardkit.base.silence import silenced
from shardkit.sources.geotiff import remote
from shardkit.sources.geotiff.files import RasterFile
from shardkit.storage import paths


def open_quietly(path: str, *arguments: Any, **options: Any) -> Any:
    """`rasterio.open`, without its warning about each raster that is not georeferenced."""
    with silenced():
        return rasterio.open(path, *arguments, **options)


def open_raster(file: RasterFile) -> Any:
    """A rasterio dataset to read from. A remote file is read by range."""
    if not paths.is_remote(file.path):
        return open_quietly(file.path)
    return remote.open_by_range(file)
