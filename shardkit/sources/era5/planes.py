"""Reading single planes, while each compressed chunk of the input is decoded about once.

The planes that share chunks are a slab. It is decoded whole on first use and kept: in memory, or
in a temporary file when the slabs of one time step would not fit.
"""

import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.placement import Placement
from shardkit.storage.process_cache import ProcessCache

_MEMORY_BYTES = 320 << 20
_TILE_BYTES = 32 << 20
_VALUE_BYTES = np.dtype(np.float32).itemsize

_Index = slice | Indices


class Plane(NamedTuple):
    """Where one field is: a piece, and places along its time, member and level axes."""

    piece: Piece
    time: int
    member: int
    level: int


class Places(NamedTuple):
    """Ascending places along the time, member and level axes of one piece."""

    times: Indices
    members: Indices
    levels: Indices


ReadPlane = Callable[[Plane], NDArray[np.float32]]


class _Tile(NamedTuple):
    """A part of the output grid that is read in one call, with its values in several planes."""

    where: tuple[_Index, ...]
    """Its index into an output plane."""
    values: NDArray[Any]
    """(planes, rows, columns)."""


class PlaneReader:
    """Reads planes onto the output grid, and keeps the slabs that they came from.

    `used` holds the places in each piece that will be read, and a slab holds no others.
    `channels` is how many planes make one sample.
    """

    def __init__(
        self, placements: Mapping[Piece, Placement], used: Mapping[Piece, Places], channels: int
    ) -> None:
        self._placements, self._used = placements, used
        grid = next(iter(placements.values()))
        self.shape = len(grid.rows), len(grid.columns)
        samples_in_slab = max(_samples_in_a_slab(piece, places) for piece, places in used.items())
        sample_bytes = channels * math.prod(self.shape) * _VALUE_BYTES
        # Sums and windows reach into the slabs before, so two sets are in use at once.
        in_use = 2 * samples_in_slab * sample_bytes
        self._on_disk = in_use > _MEMORY_BYTES and samples_in_slab > 1
        self._slabs: ProcessCache[_Slab] = ProcessCache(in_use if self._on_disk else _MEMORY_BYTES)

    def read(self, plane: Plane, out: NDArray[np.float32]) -> None:
        """Put a plane into `out`. Its places must be among those that are used."""
        piece, *place = plane
        chunk = [index // size for index, size in zip(place, piece.chunks, strict=False)]
        in_slab = list(map(_in_chunk, self._used[piece], chunk, piece.chunks))
        counts = list(map(len, in_slab))
        if math.prod(counts) == 1:
            read_placed(self._placements, plane, out)
            return
        slab = self._slabs.get(
            (piece, *chunk),
            lambda: self._new_slab(piece, in_slab),
            weight=math.prod(counts) * out.nbytes,
        )
        position = list(map(np.searchsorted, in_slab, place))
        slab.read(int(np.ravel_multi_index(position, counts)), out)

    def _new_slab(self, piece: Piece, places: list[Indices]) -> "_Slab":
        tiles = _tiles(piece, self._placements[piece], places)
        return _SlabOnDisk(tiles) if self._on_disk else _SlabInMemory(tiles)


def _samples_in_a_slab(piece: Piece, used: Places) -> int:
    """The most pairs of a used time and a used member that one chunk holds."""
    times = np.bincount(used.times // piece.chunks[0]).max(initial=1)
    members = np.bincount(used.members // piece.chunks[1]).max(initial=1)
    return int(times) * int(members)


def _in_chunk(places: Indices, number: int, size: int) -> Indices:
    """Those of the ascending places along one axis that lie in the chunk of this number."""
    start, stop = np.searchsorted(places, [number * size, (number + 1) * size])
    return places[start:stop]


def read_placed(
    placements: Mapping[Piece, Placement], plane: Plane, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Read one plane onto the output grid, into `out` if it is given. Nothing is cached."""
    piece, *place = plane
    placement = placements[piece]
    if out is None:
        out = np.empty((len(placement.rows), len(placement.columns)), np.float32)
    for tile in _tiles(piece, placement, [np.array([index]) for index in place]):
        out[tile.where] = tile.values[0]
    return out


def _tiles(piece: Piece, placement: Placement, places: list[Indices]) -> Iterator[_Tile]:
    """Read the planes at some times, members and levels, in tiles that end where chunks do."""
    depth = math.prod(int(along[-1] - along[0]) + 1 for along in places)
    chunk_height, chunk_width = piece.chunks[3:]
    chunks_at_once = max(1, _TILE_BYTES // (depth * chunk_height * chunk_width * _VALUE_BYTES))
    chunks_across = min(chunks_at_once, math.ceil(piece.grid.shape[1] / chunk_width))
    chunks_down = chunks_at_once // chunks_across
    row_bands = _bands(placement.rows, chunks_down * chunk_height)
    column_bands = _bands(placement.columns, chunks_across * chunk_width)
    for (to_rows, rows), (to_columns, columns) in itertools.product(row_bands, column_bands):
        values = _read_at(piece, [*places, rows, columns])
        yield _Tile(_plane_index(to_rows, to_columns), values.reshape(-1, len(rows), len(columns)))


def _bands(indices: Indices, size: int) -> list[tuple[Indices, Indices]]:
    """For each band of the input that is needed: the places in the output, and in the input."""
    if indices.min() // size == indices.max() // size:  # Saves sorting a million cells.
        return [(np.arange(len(indices)), indices)]
    band = indices // size
    return [(np.flatnonzero(band == each), indices[band == each]) for each in np.unique(band)]


def _read_at(piece: Piece, wanted: list[Indices]) -> NDArray[Any]:
    """The values at some places along each of the five axes, cut from the box around them."""
    box = tuple(slice(int(places.min()), int(places.max()) + 1) for places in wanted)
    values = piece.read(box)
    for axis, places in enumerate(wanted):
        earlier_axes = [slice(None)] * axis
        values = values[*earlier_axes, _compact(places - box[axis].start)]
    return values


def _plane_index(rows: Indices, columns: Indices) -> tuple[_Index, ...]:
    """An index that selects every one of these columns in every one of these rows."""
    down, across = _compact(rows), _compact(columns)
    if isinstance(down, slice) or isinstance(across, slice):
        return down, across
    return np.ix_(rows, columns)


def _compact(indices: Indices) -> _Index:
    """The indices as a slice if they are consecutive, up or down, which saves a copy."""
    first, last = int(indices[0]), int(indices[-1])
    step = 1 if last >= first else -1
    if not (np.diff(indices) == step).all():
        return indices
    stop = last + step
    return slice(first, stop if stop >= 0 else None, step)


class _Slab(Protocol):
    def read(self, number: int, out: NDArray[np.float32]) -> None:
        """Put the slab's plane of this number into `out`."""


class _SlabInMemory:
    def __init__(self, tiles: Iterator[_Tile]) -> None:
        self._tiles = [
            _Tile(where, np.ascontiguousarray(values, np.float32)) for where, values in tiles
        ]

    def read(self, number: int, out: NDArray[np.float32]) -> None:
        for where, values in self._tiles:
            out[where] = values[number]


class _StoredTile(NamedTuple):
    where: tuple[_Index, ...]
    shape: tuple[int, ...]
    """Of one plane."""
    offset: int


class _SlabOnDisk:
    """A slab in a temporary file, which holds each tile's planes one after another."""

    def __init__(self, tiles: Iterator[_Tile]) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._tiles: list[_StoredTile] = []
        for where, values in tiles:
            self._tiles.append(_StoredTile(where, values.shape[1:], self._file.tell()))
            np.ascontiguousarray(values, np.float32).tofile(self._file)

    def read(self, number: int, out: NDArray[np.float32]) -> None:
        for where, shape, offset in self._tiles:
            size = math.prod(shape) * _VALUE_BYTES
            content = os.pread(self._file.fileno(), size, offset + number * size)
            out[where] = np.frombuffer(content, np.float32).reshape(shape)
