"""Many betons made to look like one, so that FFCV compiles once and batches span chunks."""

import ctypes
import functools
import logging
import math
import mmap
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.source import digest
from shardkit.datasets.content import content_is_wanted, glimpse_of
from shardkit.datasets.dataset import Dataset
from shardkit.formats.base import Layout
from shardkit.formats.beton import structure
from shardkit.formats.beton.structure import Structure
from shardkit.formats.extents import Extents
from shardkit.loaders import native
from shardkit.storage.checksums import checksum
from shardkit.storage.pinning import Pin, PinnedFile, Stamp
from shardkit.storage.reading import File, OpenFile

_log = logging.getLogger(__name__)

_MAP_FIXED = 0x10  # The same on Linux and macOS; the mmap module does not export it.


@dataclass(frozen=True)
class Chunk:
    """One beton file, with its size in bytes and its parsed header and rows."""

    path: Path
    size: int
    structure: Structure
    glimpse: str
    open: Callable[[], File]
    """Opens the file that was parsed, or raises if it has changed."""


def find_chunks(
    data: native.Shards, skip_bad: bool
) -> tuple[list[Chunk], Layout | None, list[str]]:
    """The usable chunks, their layout if shardkit wrote them, and why the others were skipped."""
    openers, layout = _openers(data)
    chunks: list[Chunk] = []
    skipped = []
    for opener in openers:
        try:
            chunks.append(_checked(opener, chunks))
        except StorageError:
            raise
        except (DataError, OSError) as error:
            if not skip_bad:
                raise DataError(f"{error}\nTo go on without it, pass on_error='skip'.") from None
            _log.warning("Skipping a chunk: %s", error)
            skipped.append(str(error))
    chunks = [chunk for chunk in chunks if len(chunk.structure.rows)]
    if not chunks:
        raise DataError("\n".join(["there is no usable chunk with a sample in it", *skipped]))
    return chunks, layout, skipped


def _openers(data: native.Shards) -> tuple[list[Callable[[], File]], Layout | None]:
    """A function that opens each beton, and their layout if shardkit wrote them."""
    given = native.foreign_paths(data, "FFCV")
    if given and isinstance(data, Dataset):
        return [shard.open for shard in data.shards], None
    if not given:
        dataset = native.whole_shards(data, "ChunkedLoader")
        dataset.require_format("beton", "FFCV")
        return [shard.open for shard in dataset.shards], dataset.shards[0].layout
    files = []
    for path in given:
        files += sorted(path.rglob("[!.]*.beton")) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{given[0]} holds no .beton files; check the path")
    return [_pinned_when_first_opened(file) for file in files], None


def _pinned_when_first_opened(path: Path) -> Callable[[], File]:
    pin = functools.cache(lambda: Pin.on(OpenFile(path)))
    return lambda: PinnedFile(path.absolute(), pin())


def _checked(opener: Callable[[], File], earlier: Sequence[Chunk]) -> Chunk:
    file = opener()
    chunk = Chunk(Path(str(file.path)), file.size, Structure(file), glimpse_of(file), opener)
    if earlier and chunk.structure.slots != earlier[0].structure.slots:
        raise DataError(f"{chunk.path} does not have the same fields as {earlier[0].path}")
    return chunk


class JoinedChunks:
    """The chunks mapped side by side in memory, with their rows pointing into that range."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self.paths = [chunk.path for chunk in chunks]
        folder = os.path.commonpath([path.absolute().parent for path in self.paths])
        self.names = [os.path.relpath(path, folder) for path in self.paths]
        self.slots = chunks[0].structure.slots
        self.counts = [len(chunk.structure.rows) for chunk in chunks]
        rooms = [math.ceil(chunk.size / mmap.PAGESIZE) * mmap.PAGESIZE for chunk in chunks]
        starts = np.cumsum(rooms) - rooms
        self._mapping = mmap.mmap(-1, sum(rooms), mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.memory = np.frombuffer(self._mapping, np.uint8)
        self._glimpses = [chunk.glimpse for chunk in chunks]
        self._openers = [chunk.open for chunk in chunks]
        self._row_ends = np.cumsum(self.counts)
        self._stamps = [
            _map_file_at(chunk, self.memory.ctypes.data + start)
            for chunk, start in zip(chunks, starts.tolist(), strict=True)
        ]

        # Joined as bytes, as NumPy would drop the padding between slots.
        rows = np.concatenate([chunk.structure.rows.view(np.uint8) for chunk in chunks])
        self._of_rows = digest(checksum(rows.tobytes()), [(c.path.name, c.size) for c in chunks])
        self.rows = rows.view(structure.row_dtype(self.slots))
        self.extents: dict[str, Extents] = {}
        for slot in self.slots:
            if slot.has_payload:
                offsets = slot.offsets(self.rows)
                offsets += np.repeat(starts, self.counts).astype(np.uint64)
                sizes = np.concatenate([c.structure.extents[slot.name].sizes for c in chunks])
                self.extents[slot.name] = Extents(offsets.astype(np.int64), sizes)

    @property
    def fingerprint(self) -> str:
        """What identifies the chunks in a loader's state."""
        if not content_is_wanted():
            return self._of_rows
        return digest(self._of_rows, self._glimpses)

    def confirm(self, rows: Indices) -> None:
        """Raise if a chunk with one of these rows was rewritten in place, which a mapping shows.

        One that was replaced or removed stays mapped as it was.
        """
        for number in np.unique(np.searchsorted(self._row_ends, rows, "right")).tolist():
            with suppress(FileNotFoundError):
                mapped, present = self._stamps[number], Stamp.of(self.paths[number])
                if present.inode == mapped.inode and present != mapped:
                    self._openers[number]()
                    self._stamps[number] = present

    def skeleton(self) -> bytes:
        """A beton with all the rows and no payloads, for `ffcv.Loader` to learn the fields from."""
        size = structure.preamble_size(self.slots, len(self.rows))
        return structure.make_preamble(self.slots, self.rows, mmap.PAGESIZE, size)

    def allocations(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """Sorted offsets and their sizes. Of two at one offset FFCV takes the first: the larger."""
        empty = np.zeros((2, 0), np.int64)
        offsets, sizes = np.concatenate([empty, *map(np.array, self.extents.values())], 1)
        order = np.lexsort((-sizes, offsets))
        return offsets[order].astype(np.uint64), sizes[order].astype(np.uint64)

    def payloads(self, name: str, rows: NDArray[np.int64]) -> list[bytes]:
        """The stored bytes of the slot `name` in each of these rows."""
        offsets, sizes = self.extents[name].take(rows)
        bounds = zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True)
        return [self._mapping[start:end] for start, end in bounds]


def _map_file_at(chunk: Chunk, address: int) -> Stamp:
    """Map a chunk at a given address with the C library's mmap, and return the file's stamp.

    Python's mmap cannot choose the address, and would keep a descriptor for every chunk.
    """
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.restype = ctypes.c_void_p
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    file, flags = chunk.open(), mmap.MAP_SHARED | _MAP_FIXED
    assert isinstance(file, PinnedFile)
    if call(address, chunk.size, mmap.PROT_READ, flags, file.descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(chunk.path))
    stamp = Stamp.of(file.descriptor)
    file.confirm()
    return stamp
