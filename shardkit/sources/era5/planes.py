"""Reading single planes, while each compressed chunk of the input is decoded about once.

The planes that share chunks are a slab. It is decoded whole on first use and kept: in memory, or
in a temporary file when the slabs of one time step would not fit.
"""

import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.sources.era5.grid import Placement
from shardkit.sources.era5.pieces import Piece
from shardkit.storage.process_cache import ProcessCache

_MEMORY_BYTES = 320 << 20
_TILE_BYTES = 32 << 20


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


class PlaneReader:
    """`used` holds, for each piece, the places along its first three axes that will be read."""

    def __init__(
        self,
        placements: Mapping[Piece, Placement],
        used: Mapping[Piece, Places],
        channels: int,
    ) -> None:
        self._placements, self._used = placements, used
        grid = next(iter(placements.values()))
        self.shape = len(grid.rows), len(grid.columns)
        deepest = max(
            math.prod(
                int(np.bincount(p // c).max(initial=1))
                for p, c in zip(places[:2], piece.chunks, strict=False)
            )
            for piece, places in used.items()
        )
        # Sums and windows reach into the slabs before, so two sets are in use at once.
        in_use = 2 * deepest * channels * 4 * math.prod(self.shape)
        self._on_disk = in_use > _MEMORY_BYTES and deepest > 1
        self._slabs: ProcessCache[_Slab] = ProcessCache(in_use if self._on_disk else _MEMORY_BYTES)

    def read(self, plane: Plane, out: NDArray[np.float32]) -> None:
        piece, *place = plane
        chunk = [index // size for index, size in zip(place, piece.chunks, strict=False)]
        together = [
            used[slice(*np.searchsorted(used, [number * size, (number + 1) * size]))]
            for used, number, size in zip(self._used[piece], chunk, piece.chunks, strict=False)
        ]
        counts = list(map(len, together))
        if math.prod(counts) == 1:
            read_placed(self._placements, plane, out)
            return
        slab = self._slabs.get(
            (piece, *chunk),
            lambda: _Slab(_tiles(piece, self._placements[piece], together), self._on_disk),
            weight=math.prod(counts) * out.nbytes,
        )
        inside = [int(np.searchsorted(used, i)) for used, i in zip(together, place, strict=True)]
        slab.read(int(np.ravel_multi_index(inside, counts)), out)


def read_placed(
    placements: Mapping[Piece, Placement], plane: Plane, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """One plane on the output grid, keeping nothing."""
    placement = placements[plane.piece]
    out = (
        np.empty((len(placement.rows), len(placement.columns)), np.float32) if out is None else out
    )
    for where, values in _tiles(plane.piece, placement, [np.array([index]) for index in plane[1:]]):
        out[where] = values[0]
    return out


def _tiles(
    piece: Piece, placement: Placement, places: list[Indices]
) -> Iterator[tuple[tuple[Any, Any], NDArray[Any]]]:
    """Parts of the grid that are whole chunks: where each goes, and its (planes, rows, columns)."""
    depth = math.prod(int(each[-1] - each[0]) + 1 for each in places)
    chunks_at_once = max(1, _TILE_BYTES // (4 * depth * math.prod(piece.chunks[3:])))
    across = min(chunks_at_once, math.ceil(len(piece.longitude) / piece.chunks[4]))
    row_bands = _bands(placement.rows, chunks_at_once // across * piece.chunks[3])
    column_bands = _bands(placement.columns, across * piece.chunks[4])
    for (to_rows, rows), (to_columns, columns) in itertools.product(row_bands, column_bands):
        wanted = [*places, rows, columns]
        values = piece.read(tuple(slice(int(each.min()), int(each.max()) + 1) for each in wanted))
        for axis, each in enumerate(wanted):
            values = values[(slice(None),) * axis + (_compact(each - each.min()),)]
        where = _compact(to_rows), _compact(to_columns)
        if not any(isinstance(each, slice) for each in where):
            where = np.ix_(to_rows, to_columns)  # type: ignore[assignment]
        yield where, values.reshape(-1, len(rows), len(columns))


def _bands(indices: Indices, size: int) -> list[tuple[Indices, Indices]]:
    """For each band of the input that is needed: the places in the output, and in the input."""
    band = indices // size
    return [(np.flatnonzero(band == each), indices[band == each]) for each in np.unique(band)]


def _compact(indices: Indices) -> Any:
    """A slice if it can be one, which saves a copy."""
    first, last = int(indices[0]), int(indices[-1])
    step = 1 if last >= first else -1
    if not (np.diff(indices) == step).all():
        return indices
    return slice(first, last + step if last + step >= 0 else None, step)


class _Slab:
    def __init__(
        self, tiles: Iterator[tuple[tuple[Any, Any], NDArray[Any]]], on_disk: bool
    ) -> None:
        self._file = tempfile.TemporaryFile(buffering=0) if on_disk else None  # noqa: SIM115
        self._tiles: list[tuple[tuple[Any, Any], tuple[int, ...], Any]] = []
        for where, values in tiles:
            values = np.ascontiguousarray(values, np.float32)
            self._tiles.append(
                (where, values.shape[1:], self._file.tell() if self._file else values)
            )
            if self._file:
                values.tofile(self._file)

    def read(self, number: int, out: NDArray[np.float32]) -> None:
        for where, shape, kept in self._tiles:
            if self._file:
                size = 4 * math.prod(shape)
                content = os.pread(self._file.fileno(), size, kept + number * size)
                out[where] = np.frombuffer(content, np.float32).reshape(shape)
            else:
                out[where] = kept[number]
