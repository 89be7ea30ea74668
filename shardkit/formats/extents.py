"""Reading values whose place in the file is known from a table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import DataError
from shardkit.randomness import Indices
from shardkit.schema import byte_rows
from shardkit.storage.reading import File

_LARGEST_GAP = 4096  # Reading across a gap this small costs less than another system call.


class Extents(NamedTuple):
    """Where one field's value lies, for each sample."""

    offsets: Indices
    sizes: Indices

    def take(self, rows: Indices) -> "Extents":
        return Extents(self.offsets[rows], self.sizes[rows])


class ExtentTable:
    """The extents of a shard's fields, and reads of several of them at once."""

    def __init__(self, extents: Mapping[str, Extents]) -> None:
        self.extents = extents
        self._plans: dict[tuple[str, ...], Indices | None] = {}

    def read(self, file: File, names: Sequence[str], rows: Indices) -> list[list[bytes]]:
        """The bytes of each field, with one read per sample where the fields lie side by side."""
        if (wanted := tuple(names)) not in self._plans:
            self._plans[wanted] = self._plan(wanted)
        if (plan := self._plans[wanted]) is None:
            taken = (self.extents[name].take(rows) for name in names)
            return [file.read_many(offsets.tolist(), sizes.tolist()) for offsets, sizes in taken]
        starts, spans, *bounds = plan[rows].T.tolist()
        chunks = file.read_many(starts, spans)
        return [
            [chunk[begin:end] for chunk, begin, end in zip(chunks, begins, ends, strict=True)]
            for begins, ends in zip(bounds[::2], bounds[1::2], strict=True)
        ]

    def _plan(self, names: Sequence[str]) -> Indices | None:
        """For each sample: where to read and how much, then each field's bounds within that."""
        if len(names) < 2:
            return None
        offsets, sizes = np.array([self.extents[name] for name in names]).transpose(1, 0, 2)
        starts = offsets.min(0)
        spans = (offsets + sizes).max(0) - starts
        if (spans - sizes.sum(0)).max() > _LARGEST_GAP:
            return None
        bounds = np.stack([offsets, offsets + sizes], 1).reshape(-1, len(starts)) - starts
        return np.stack([starts, spans, *bounds], 1)


def read_dense(file: File, extents: Extents, column: NDArray[Any], slots: Indices) -> None:
    """Read fixed-size arrays straight into the batch's memory."""
    targets = byte_rows(column)
    _require_size(extents, targets.shape[1])
    for offset, slot in zip(extents.offsets.tolist(), slots.tolist(), strict=True):
        file.read_into(offset, targets[slot])


def read_entries(
    file: File,
    extents: Extents,
    count: int,
    entries: Indices,
    out: NDArray[Any],
    places: Indices,
) -> None:
    """Of arrays with `count` entries along their first axis, read some into `out[places]`."""
    targets = byte_rows(out)
    size = targets.shape[1]
    _require_size(extents, count * size)
    for offset, place in zip(extents.offsets.tolist(), places, strict=True):
        apart = (np.diff(entries) != 1) | (np.diff(place) != 1)
        for run in np.split(np.arange(len(entries)), np.flatnonzero(apart) + 1):
            first = place[run[0]]
            file.read_into(
                offset + int(entries[run[0]]) * size, targets[first : first + len(run)].ravel()
            )


def _require_size(extents: Extents, size: int) -> None:
    if (extents.sizes != size).any():
        raise DataError(
            f"an array does not have the {size} bytes that the schema says; run `shardkit verify`"
        )


def require_inside(file: File, extents: Extents) -> None:
    offsets, sizes = extents
    if ((offsets < 0) | (sizes < 0) | (sizes > file.size - offsets)).any():
        raise ValueError(f"its index reaches outside the file's {file.size:,} bytes")
