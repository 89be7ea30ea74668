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
        return _open_page(file.path, file.page)
    first = remote.open_by_range(file)
    return first if file.page == 1 else _RemotePage(first, file.page)


def _open_page(path: str, page: int) -> Any:
    return open_quietly(path if page == 1 else f"GTIFF_DIR:{page}:{path}")


class _RemotePage:
    """A later page of a remote TIFF. GDAL can reach the file only while its first page is open."""

    def __init__(self, first: Any, page: int) -> None:
        self._opened = _open_page(first.name, page)
        self._first = first

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened, name)

    def __enter__(self) -> "_RemotePage":
        return self

    def __exit__(self, *details: object) -> None:
        self._opened.close()
        self._first.close()
