"""GDAL reading a remote raster by range through shardkit's own requests.

GDAL's drivers for stores have their own settings for credentials, and none of our retries.
"""

import io
import posixpath
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Any, NamedTuple, TypeVar

import rasterio
from rasterio.abc import FileContainer
from typing_extensions import override

from shardkit.base.errors import DataError, StorageError
from shardkit.base.silence import silenced
from shardkit.sources.geotiff.files import RasterFile
from shardkit.storage import paths
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.reading import File
from shardkit.storage.snapshots import Snapshot
from shardkit.storage.urls import Url

T = TypeVar("T")

WORLD_FILE = re.compile(r"\.(wld|tfw|tiff?w|j2w|jp2w|pgw|pngw|jgw|jpe?gw|tab)$", re.IGNORECASE)

_READ_AHEAD = 1 << 16
_IN_CAPITALS = (".AUX", ".MSK", ".OVR", ".XML")
_GZIP_START = b"\x1f\x8b"
_FOLDER = "here"
"""What GDAL is told that the raster's folder is called."""


class _ThisThread(threading.local):
    failure: StorageError | KeyboardInterrupt | None = None
    looks_for_files = True


_this_thread = _ThisThread()


def raise_pending_failure() -> None:
    """Raise the error of a request that failed while GDAL was reading on this thread.

    An exception cannot pass through GDAL, which takes a failed request for a short file.
    """
    failure, _this_thread.failure = _this_thread.failure, None
    if failure:
        raise failure


@contextmanager
def no_new_requests() -> Iterator[None]:
    """A context in which any remote file that GDAL has not yet asked for counts as absent."""
    _this_thread.looks_for_files = False
    try:
        yield
    finally:
        _this_thread.looks_for_files = True


def in_one_thread(file: RasterFile) -> AbstractContextManager[object]:
    """A context for decoding a file, in which GDAL starts no threads if the file is remote.

    They cannot reach it, and the JPEG 2000 driver then returns blocks that it never filled.
    """
    return rasterio.Env(GDAL_NUM_THREADS="1") if paths.is_remote(file.path) else nullcontext()


def _guarded(action: Callable[[], T], instead: T) -> T:
    """The action's result, or `instead` if it fails, or if an earlier failure is still pending."""
    if _this_thread.failure:
        return instead
    try:
        return action()
    except (StorageError, KeyboardInterrupt) as error:
        _this_thread.failure = error
    except (DataError, FileNotFoundError):
        pass
    return instead


class _Stream(io.BufferedReader):
    @override
    def read(self, size: int | None = -1) -> bytes:
        return _guarded(lambda: io.BufferedReader.read(self, size), b"")


class _StreamThatDeniesItsEnd(_Stream):
    """rasterio 1.4 reads one byte to test for the end of a file, and tells GDAL the opposite.

    GDAL then takes a world file for empty, unless that one byte is held back.
    """

    @override
    def read(self, size: int | None = -1) -> bytes:
        return b"" if size == 1 else super().read(size)


def beside(raster: RasterFile, relative: str) -> Url:
    """The URL that a path stands for, taken from a remote raster's folder."""
    place = Url.parse(raster.path).parent
    for step in posixpath.normpath(relative).split("/"):
        place = place.parent if step == ".." else place / step
    return place


class _Span(NamedTuple):
    file: File
    offset: int
    size: int


class _Neighbourhood(FileContainer):  # type: ignore[misc]
    """A raster and what lies beside it, as GDAL's file system with one folder."""

    def __init__(self, raster: RasterFile) -> None:
        self._raster = raster
        self._snapshot = raster.snapshot or Snapshot()
        self._found: dict[str, _Span | None] = {}
        self.world_file_stream = _Stream

    def has_world_file(self) -> bool:
        """Whether GDAL has asked for a world file that exists."""
        return any(span and WORLD_FILE.search(name) for name, span in self._found.items())

    def _span(self, path: str) -> _Span | None:
        name = posixpath.relpath(path, _FOLDER)
        is_new = path.startswith(f"{_FOLDER}/") and name not in self._found
        if is_new and _this_thread.looks_for_files:
            self._found[name] = _guarded(lambda: self._find(name), None)
        return self._found.get(name)

    def _is_unlikely(self, name: str) -> bool:
        """Whether it is a sidecar in capitals beside a raster without, and would cost a request."""
        is_in_capitals = (
            name.endswith(_IN_CAPITALS) and Url.parse(self._raster.path).suffix.islower()
        )
        return is_in_capitals and not self._snapshot.has_seen(beside(self._raster, name))

    def _find(self, name: str) -> _Span | None:
        if not self._raster.container:
            if self._is_unlikely(name):
                return None
            file = self._snapshot.open(beside(self._raster, name))
            return _Span(file, 0, file.size)
        for member, offset, size in self._raster.spans:
            if member == name:
                tar = self._snapshot.open(self._raster.container)
                if tar.head(len(_GZIP_START)) == _GZIP_START:
                    tar = InflatedFile(tar, offset + size)
                return _Span(tar, offset, size)
        return None

    def open(self, path: str, mode: str = "rb", **options: Any) -> IO[bytes]:
        span = self._span(path)
        if not span:
            raise FileNotFoundError(path)
        unbuffered = span.file.stream(span.offset, span.size).detach()  # type: ignore[attr-defined]
        stream_type = self.world_file_stream if WORLD_FILE.search(path) else _Stream
        return stream_type(unbuffered, _READ_AHEAD)

    def isfile(self, path: str) -> bool:
        return bool(self._span(path))

    def isdir(self, path: str) -> bool:
        return path == _FOLDER

    def size(self, path: str) -> int:
        span = self._span(path)
        return span.size if span else 0

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


def open_by_range(raster: RasterFile) -> Any:
    """A rasterio dataset over a remote raster. Call `raise_pending_failure` after each use."""
    path, files = f"{_FOLDER}/{paths.locate(raster.path).name}", _Neighbourhood(raster)
    if raster.snapshot and not raster.container:  # GDAL would ask for each sidecar in turn.
        raster.snapshot.list_namesakes(Url.parse(raster.path))
    with silenced():  # rasterio warns of each raster that is not georeferenced.
        opened = rasterio.open(path, opener=files)
        if opened.transform.is_identity and files.has_world_file():
            opened.close()
            files.world_file_stream = _StreamThatDeniesItsEnd
            opened = rasterio.open(path, opener=files)
    return opened
