"""Zarr stores on a disk or behind a URL, and the files that hold their chunks."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from shardkit.base.randomness import Indices
from shardkit.storage import paths
from shardkit.storage.reading import RemoteFile
from shardkit.storage.urls import Url

GROUP_MARKS = (".zgroup", ".zmetadata", "zarr.json")
MARKS = (*GROUP_MARKS, ".zarray")


def is_zarr(folder: paths.Location) -> bool:
    return any((folder / mark).exists() for mark in MARKS)


def store_at(path: paths.PathLike) -> Any:
    place = paths.locate(path)
    return _UrlStore(place) if isinstance(place, Url) else str(place)


def chunk_states(store: str, name: str, axis: int | None, places: Indices) -> object:
    """Of an array's description, and of its chunks that hold these places along one axis."""
    array = zarr.open_array(store_at(store), path=name, mode="r")
    sizes = array.shards or array.chunks
    along = [
        np.unique(places // size).tolist() if number == axis else range(-(-length // size))
        for number, (length, size) in enumerate(zip(array.shape, sizes, strict=True))
    ]
    keys = map(array.metadata.encode_chunk_key, itertools.product(*along))
    folder = paths.locate(store) / name
    return repr(array.metadata.to_dict()), paths.states_of([folder / key for key in keys])


class _UrlStore(Store):
    """With shardkit's retries, so that only a 404 counts as a chunk that was never written."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, root: Url) -> None:
        super().__init__(read_only=True)
        self._root = root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _UrlStore) and other._root == self._root

    def __hash__(self) -> int:
        return hash(self._root)

    def __repr__(self) -> str:
        return str(self._root)

    def _read(self, key: str, span: Any) -> bytes:
        if span is None:
            return (self._root / key).read_bytes()
        file = RemoteFile(self._root / key)
        if isinstance(span, RangeByteRequest):
            return file.read(span.start, min(span.end, file.size) - span.start)
        start = (
            span.offset if isinstance(span, OffsetByteRequest) else max(file.size - span.suffix, 0)
        )
        return file.read(start, file.size - start)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, byte_range))
        except FileNotFoundError:
            return None

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self._root / key).is_file)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for child in await asyncio.to_thread(lambda: [*(self._root / prefix).iterdir()]):
            yield child.name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread((self._root / prefix).names_below):
            yield f"{prefix.rstrip('/')}/{name}".lstrip("/")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()
