"""GDAL as shardkit uses it: its errors, and its settings, which are put back after reading."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import rasterio
from rasterio.env import get_gdal_config, set_gdal_config

from shardkit.base.forks import PerProcess
from shardkit.base.private_api import PrivateApi

_PRIVATE = PrivateApi("rasterio", "1.4", "recognise a point that cannot be projected")
_CACHE_SIZE = "GDAL_CACHEMAX"
_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # Ask for each sidecar; do not list a huge folder.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # Or a cut JPEG block reads as grey.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # Leave no file beside a gzip tar.
}


def gdal_error_type() -> type[Exception]:
    """The base of the errors that rasterio passes on from GDAL. It has no public name."""
    error_type: type[Exception] = _PRIVATE.get(rasterio, "_err.CPLE_BaseError")
    return error_type


class _BlockCache:
    """GDAL's one cache of decoded blocks. The last thread to finish puts the user's size back.

    With `rasterio.Env`, a thread that began while another was reading would put ours back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._users_size = self._our_size = 0

    @contextmanager
    def resized(self, size: int) -> Iterator[None]:
        with self._lock:
            present = get_gdal_config(_CACHE_SIZE)
            if not self._readers or present != self._our_size:
                self._users_size = present
            self._readers += 1
            self._our_size = size
            set_gdal_config(_CACHE_SIZE, size)
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                # If the size is not ours, the user has set another meanwhile.
                if not self._readers and get_gdal_config(_CACHE_SIZE) == self._our_size:
                    set_gdal_config(_CACHE_SIZE, self._users_size)


_block_cache = PerProcess(_BlockCache)


@contextmanager
def gdal_settings(cache_bytes: int | None = None) -> Iterator[None]:
    """A context for reading rasters. What the user has set in the environment stands."""
    options = {name: value for name, value in _OPTIONS.items() if name not in os.environ}
    with ExitStack() as stack:
        if cache_bytes and _CACHE_SIZE not in os.environ:
            stack.enter_context(_block_cache.get().resized(cache_bytes))
        stack.enter_context(rasterio.Env(**options))
        yield
