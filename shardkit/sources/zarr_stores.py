"""Zarr stores on a disk or behind a URL, and the files that hold their chunks."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from typing_extensions import override
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from shardkit.base.randomness import Indices
from shardkit.storage import paths
from shardkit.storage.reading import RemoteFile
from shardkit.storage.urls import Url

if TYPE_CHECKING:
    from zarr.abc.store import ByteRequest
    from zarr.core.buffer import Buffer, BufferPrototype

GROUP_MARKS = (".zgroup", ".zmetadata", "zarr.json")
MARKS = (*GROUP_MARKS, ".zarray")


def is_zarr(folder: paths.Location) -> bool:
    """Whether a folder is a Zarr group or array, of version 2 or 3."""
    return any((folder / mark).exists() for mark in MARKS)


def store_at(path: paths.PathLike) -> Any:
    """What zarr and xarray should open for a path or URL: the path as text, or a store."""
    place = paths.locate(path)
    return _UrlStore(place) if isinstance(place, Url) else str(place)


def chunk_states(store: str, name: str, axis: int | None, places: Indices) -> object:
    """JSON that changes when an array's metadata does, or a chunk with one of `places` on `axis`.

    With no axis, every chunk counts.
    """
    array = zarr.open_array(store_at(store), path=name, mode="r")
    sizes = array.shards or array.chunks
    chunk_numbers: list[Iterable[int]] = [
        range(math.ceil(length / size)) for length, size in zip(array.shape, sizes, strict=True)
    ]
    if axis is not None:
        chunk_numbers[axis] = np.unique(places // sizes[axis]).tolist()
    keys = map(array.metadata.encode_chunk_key, itertools.product(*chunk_numbers))
    folder = paths.locate(store) / name
    return repr(array.metadata.to_dict()), paths.states_of([folder / key for key in keys])


class _UrlStore(Store):
    """A read-only store that goes through `Url`, so that only a 404 counts as an absent chunk."""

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

    def _read(self, key: str, span: "ByteRequest | None") -> bytes:
        if span is None:
            return (self._root / key).read_bytes()
        file = RemoteFile(self._root / key)
        if isinstance(span, RangeByteRequest):
            start, end = span.start, min(span.end, file.size)
        elif isinstance(span, OffsetByteRequest):
            start, end = span.offset, file.size
        else:
            start, end = max(file.size - span.suffix, 0), file.size
        return file.read(start, end - start)

    @override
    async def get(
        self, key: str, prototype: "BufferPrototype", byte_range: "ByteRequest | None" = None
    ) -> "Buffer | None":
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, byte_range))
        except FileNotFoundError:
            return None

    @override
    async def get_partial_values(
        self, prototype: "BufferPrototype", key_ranges: Iterable[tuple[str, "ByteRequest | None"]]
    ) -> list["Buffer | None"]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    @override
    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self._root / key).is_file)

    @override
    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for child in await asyncio.to_thread(lambda: [*(self._root / prefix).iterdir()]):
            yield child.name

    @override
    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread((self._root / prefix).names_below):
            yield f"{prefix.rstrip('/')}/{name}".lstrip("/")

    @override
    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    @override
    async def set(self, key: str, value: "Buffer") -> None:
        self._check_writable()

    @override
    async def delete(self, key: str) -> None:
        self._check_writable()
