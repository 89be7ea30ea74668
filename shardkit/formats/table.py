"""Where each value of each sample lies in a shard, in a few bytes a sample."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.formats.extents import Extents
from shardkit.storage.reading import File

_LARGEST_GAP = 4096  # Reading across a gap this small costs less than another system call.
_COLUMNS_OF_VALUE = 3
_INDEX_BYTES_AT_ONCE = 1 << 19


class Located(NamedTuple):
    """Where one value lies in some samples.

    A note is a further number that a format needs to read the value: in a beton a scalar's bits or
    a raw image's size, and in a tar whether a key is stored unescaped.
    """

    offsets: Indices
    sizes: Indices | int
    notes: NDArray[Any] | int = 0


class Part(NamedTuple):
    """Some consecutive samples of a table: where each starts, and their values by name."""

    starts: Indices
    values: Mapping[str, Located]


class PackedColumns:
    """Columns of 64-bit numbers, each kept as the distance from its lowest in the fewest bytes.

    It is made from parts, which are int64 arrays of shape (columns, rows). Each is narrowed as it
    comes, so that making the whole takes little more memory than keeping it.
    """

    def __init__(self, parts: Iterable[Indices]) -> None:
        narrowed = [[_Narrowed.of(column) for column in part] for part in parts]
        by_column = list(zip(*narrowed, strict=True))
        lows = [min(piece.low for piece in pieces) for pieces in by_column]
        highs = [max(piece.high for piece in pieces) for pieces in by_column]
        widths = [_width(high - low) for low, high in zip(lows, highs, strict=True)]
        self.count = sum(piece.count for piece in by_column[0]) if by_column else 0
        # A constant column takes no room in the rows.
        varying = [column for column, width in enumerate(widths) if width]
        self._rows = np.empty(self.count, [(str(n), f"u{widths[n]}") for n in varying])
        self._lows, self._widths = np.array(lows, np.int64), bytes(widths)
        for column in varying:
            _join_pieces(by_column[column], lows[column], self._rows[str(column)])
        memory = self._rows.view(np.uint8) if varying else b""
        self.packed = memory, self._lows.tobytes(), self._widths
        """The rows, each column's lowest value, and its width in a row, for the bulk reader."""

    def take(self, column: int, rows: Indices) -> Indices:
        """Some rows of one column."""
        values = np.full(len(rows), self._lows[column])
        if self._widths[column]:
            values += self._rows[str(column)][rows].astype(np.int64)
        return values


@dataclass(frozen=True)
class _Narrowed:
    """One column of one part, as distances from its lowest value."""

    count: int
    low: int
    high: int
    distances: NDArray[Any] | int

    @classmethod
    def of(cls, column: Indices) -> "_Narrowed":
        low, high = int(column.min()), int(column.max())
        width = _width(high - low)
        # The subtraction may wrap, and is right again as an unsigned number.
        distances = (column - low).astype(f"u{width}") if width else 0
        return cls(len(column), low, high, distances)


def _join_pieces(pieces: Sequence[_Narrowed], low: int, out: NDArray[Any]) -> None:
    """Write the pieces of a column one after another, as distances from `low`."""
    first = 0
    for piece in pieces:
        rows = out[first : first + piece.count]
        rows[:] = piece.distances
        rows += rows.dtype.type(piece.low - low)
        first += piece.count


def _width(largest: int) -> int:
    """The bytes that numbers from 0 to `largest` need: none if that is 0."""
    return np.min_scalar_type(largest).itemsize if largest else 0


class ExtentTable:
    """The offset, size and note of each named value, by row, and reads of several at once.

    Offsets are kept from each sample's start, so for most values all but one column are constant.
    """

    def __init__(self, names: Iterable[str], parts: Iterable[Part]) -> None:
        self.places = {name: place for place, name in enumerate(names)}
        self.columns = PackedColumns(map(self._columns_of, parts))
        self.count = self.columns.count

    def _columns_of(self, part: Part) -> Indices:
        """Each sample's start, then an offset, a size and a note for each value."""
        columns = np.empty((1 + _COLUMNS_OF_VALUE * len(self.places), len(part.starts)), np.int64)
        columns[0] = part.starts
        for name in self.places:
            first = self._first_column(name)
            offsets, sizes, notes = part.values[name]
            columns[first] = offsets - part.starts
            columns[first + 1] = sizes
            columns[first + 2] = notes
        return columns

    def _first_column(self, name: str) -> int:
        return 1 + _COLUMNS_OF_VALUE * self.places[name]

    def locate(self, name: str, rows: Indices) -> Extents:
        """Where a value lies in some samples."""
        first, take = self._first_column(name), self.columns.take
        return Extents(take(0, rows) + take(first, rows), take(first + 1, rows))

    def notes(self, name: str, rows: Indices) -> Indices:
        """The notes of a value in some samples."""
        return self.columns.take(self._first_column(name) + 2, rows)

    def byte_range(self, first: int, last: int) -> tuple[int, int]:
        """Start and end of the part of the file that holds samples `first` to `last`."""
        start = int(self.columns.take(0, np.array([first]))[0])
        extents = [self.locate(name, np.array([last])) for name in self.places]
        ends = [int(offsets[0] + sizes[0]) for offsets, sizes in extents]
        return start, max(start, *ends)

    def read(self, file: File, names: Sequence[str], rows: Indices) -> list[list[bytes]]:
        """The bytes of each value, with one read per sample where the values lie side by side."""
        extents = [self.locate(name, rows) for name in names]
        if len(names) > 1 and len(rows):
            offsets, sizes = np.array(extents).transpose(1, 0, 2)
            starts = offsets.min(0)
            spans = (offsets + sizes).max(0) - starts
            if (spans - sizes.sum(0)).max() <= _LARGEST_GAP:
                chunks = file.read_many(starts.tolist(), spans.tolist())
                begins, ends = (offsets - starts).tolist(), (offsets + sizes - starts).tolist()
                return [_cut(chunks, *bounds) for bounds in zip(begins, ends, strict=True)]
        return [file.read_many(offsets.tolist(), sizes.tolist()) for offsets, sizes in extents]


def whole_lines(index: File, start: int = 0) -> Iterator[bytes]:
    """A text index in pieces that end where lines do, so that it is never in memory whole."""
    size = _INDEX_BYTES_AT_ONCE
    while start < index.size:
        piece = index.read(start, min(size, index.size - start))
        if start + len(piece) < index.size:
            piece = piece[: piece.rfind(b"\n") + 1]
        if piece:
            yield piece
        else:
            size *= 2
        start += len(piece)


def _cut(chunks: list[bytes], begins: list[int], ends: list[int]) -> list[bytes]:
    return [chunk[begin:end] for chunk, begin, end in zip(chunks, begins, ends, strict=True)]
