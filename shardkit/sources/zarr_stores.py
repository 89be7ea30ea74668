"""Zarr stores on a disk or behind a URL, and the files that hold their chunks."""

import asyncio
import itertools
import logging
import math
import posixpath
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import zarr
from typing_extensions import override
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from shardkit.base.errors import StorageError
from shardkit.base.randomness import Indices
from shardkit.storage import paths
from shardkit.storage.cancelling import Cancellation
from shardkit.storage.retries import DeniedError
from shardkit.storage.snapshots import Snapshot
from shardkit.storage.urls import HiddenError, Url

if TYPE_CHECKING:
    from zarr.abc.store import ByteRequest
    from zarr.core.buffer import Buffer, BufferPrototype

T = TypeVar("T")

_log = logging.getLogger(__name__)

GROUP_MARKS = (".zgroup", ".zmetadata", "zarr.json")
MARKS = (*GROUP_MARKS, ".zarray")
_METADATA = (*MARKS, ".zattrs")


def is_zarr(folder: paths.Location) -> bool:
    """Whether a folder is a Zarr group or array, of version 2 or 3."""
    return any((folder / mark).exists() for mark in MARKS)


def store_at(path: paths.PathLike, snapshot: Snapshot) -> Any:
    """What zarr and xarray should open for a path or URL: the path as text, or a store."""
    place = paths.locate(path)
    return _UrlStore(place, snapshot) if isinstance(place, Url) else str(place)


def chunk_states(store: str, name: str, axis: int | None, places: Indices) -> object:
    """JSON that changes when an array's metadata does, or a chunk with one of `places` on `axis`.

    With no axis, every chunk counts.
    """
    array = zarr.open_array(store_at(store, Snapshot()), path=name, mode="r")
    sizes = array.shards or array.chunks
    chunk_numbers: list[Iterable[int]] = [
        range(math.ceil(length / size)) for length, size in zip(array.shape, sizes, strict=True)
    ]
    if axis is not None:
        chunk_numbers[axis] = np.unique(places // sizes[axis]).tolist()
    keys = map(array.metadata.encode_chunk_key, itertools.product(*chunk_numbers))
    folder = paths.locate(store) / name
    return repr(array.metadata.to_dict()), paths.states_of([folder / key for key in keys])


async def _in_thread(request: Callable[..., T], *arguments: object) -> T:
    """Make a request off zarr's event loop. It ends with its loader, or with the program."""

    def run() -> T:
        Cancellation().adopt_thread()  # Only in this call's copy of the context.
        return request(*arguments)

    return await asyncio.to_thread(run)


class _UrlStore(Store):
    """A read-only store that goes through `Url`, so that no failure counts as an absent chunk."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, root: Url, snapshot: Snapshot) -> None:
        super().__init__(read_only=True)
        self._root, self._snapshot = root, snapshot
        self._has_warned = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _UrlStore) and other._root == self._root

    def __hash__(self) -> int:
        return hash(self._root)

    def __repr__(self) -> str:
        return str(self._root)

    def _find(self, key: str, span: "ByteRequest | None") -> bytes | None:
        """The bytes under a key, or None if it was never written."""
        try:
            return self._read_with_access(key, span)
        except FileNotFoundError as absence:
            if posixpath.basename(key) in _METADATA:
                return None
            self._snapshot.confirm()  # A store that is being written anew lacks chunks too.
            if isinstance(absence, HiddenError) and not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "%s answers 403 for %s, as it does for what is missing, so such chunks are "
                    "read as the fill value; with permission to list, the two can be told apart",
                    self._root,
                    key,
                )
            return None

    def _read_with_access(self, key: str, span: "ByteRequest | None") -> bytes:
        try:
            return self._read(key, span)
        except DeniedError:
            # A denial counts as absence only once this process has read a file of the store.
            self._root.is_dir()
            return self._read(key, span)

    def _read(self, key: str, span: "ByteRequest | None") -> bytes:
        if span is None:
            return self._snapshot.read(self._root / key)
        file = self._snapshot.open(self._root / key)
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
        content = await _in_thread(self._find, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    @override
    async def get_partial_values(
        self, prototype: "BufferPrototype", key_ranges: Iterable[tuple[str, "ByteRequest | None"]]
    ) -> list["Buffer | None"]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    @override
    async def exists(self, key: str) -> bool:
        return await _in_thread((self._root / key).is_file)

    @override
    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for child in await _in_thread(self._children, prefix):
            yield child.name

    def _children(self, prefix: str) -> Sequence[Url]:
        with suppress(DeniedError):
            children = [*(self._root / prefix).iterdir()]
            if children or not self._root.is_web:
                return children
        raise StorageError(
            f"{self._root} cannot be listed, and has no consolidated metadata; "
            "run zarr.consolidate_metadata on it, or use credentials that may list"
        )

    @override
    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for name in await _in_thread((self._root / prefix).names_below):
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
