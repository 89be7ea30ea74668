"""GDAL reading a remote raster by range through shardkit's own requests.

GDAL's drivers for stores have their own settings for credentials, and none of our retries.
"""

import io
import posixpath
import threading
from collections.abc import Callable
from typing import IO, Any, TypeVar

import rasterio
from rasterio.abc import FileContainer

from shardkit.base.errors import DataError, StorageError
from shardkit.base.silence import silenced
from shardkit.sources.geotiff.files import RasterFile
from shardkit.storage import paths
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.reading import File, open_file

T = TypeVar("T")

_READ_AHEAD = 1 << 16
_pending = threading.local()


def raise_pending_failure() -> None:
    """An exception cannot pass through GDAL, which takes a failed request for a short file."""
    if failure := vars(_pending).pop("failure", None):
        raise failure


def _guarded(action: Callable[[], T], instead: T) -> T:
    try:
        return instead if hasattr(_pending, "failure") else action()
    except StorageError as error:
        _pending.failure = error
    except (DataError, FileNotFoundError):
        pass
    return instead


class _Stream(io.BufferedReader):
    def read(self, size: int | None = -1) -> bytes:
        return _guarded(lambda: io.BufferedReader.read(self, size), b"")


class _Neighbourhood(FileContainer):  # type: ignore[misc]
    """A raster and what lies beside it, under paths that start with one folder."""

    def __init__(self, raster: RasterFile) -> None:
        self._raster = raster
        self._found: dict[str, tuple[File, int, int] | None] = {}

    def _span(self, path: str) -> tuple[File, int, int] | None:
        name = posixpath.relpath(path, "here")
        if path.startswith("here/") and name not in self._found:
            self._found[name] = _guarded(lambda: self._find(name), None)
        return self._found.get(name)

    def _find(self, name: str) -> tuple[File, int, int] | None:
        if not (tar := self._raster.container):
            file = open_file(paths.locate(self._raster.path).parent / name)
            return file, 0, file.size
        for member, offset, size in self._raster.spans:
            if member == name:
                file = open_file(tar)
                is_packed = file.head(2) == b"\x1f\x8b"
                return InflatedFile(file, offset + size) if is_packed else file, offset, size
        return None

    def open(self, path: str, mode: str = "rb", **options: Any) -> IO[bytes]:
        if not (span := self._span(path)):
            raise FileNotFoundError(path)
        return _Stream(span[0].stream(*span[1:]).detach(), _READ_AHEAD)  # type: ignore[attr-defined]

    def isfile(self, path: str) -> bool:
        return bool(self._span(path))

    def isdir(self, path: str) -> bool:
        return path == "here"

    def size(self, path: str) -> int:
        return span[2] if (span := self._span(path)) else 0

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


def open_by_range(raster: RasterFile) -> Any:
    name = paths.locate(raster.path).name
    with silenced():  # rasterio warns of each raster that is not georeferenced.
        return rasterio.open(f"here/{name}", opener=_Neighbourhood(raster))
