"""Reading values whose place in the file is known from a table."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.schema import byte_rows
from shardkit.storage.reading import File


class Extents(NamedTuple):
    """Where one field's value lies, for each sample."""

    offsets: Indices
    sizes: Indices

    def take(self, rows: Indices) -> "Extents":
        """The extents of some of the samples."""
        return Extents(self.offsets[rows], self.sizes[rows])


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
    """Read some entries of each array, such as channels, into `out[places]`.

    Each array has `count` entries along its first axis. `places` has a row for each array.
    """
    targets = byte_rows(out)
    size = targets.shape[1]
    _require_size(extents, count * size)
    for offset, place in zip(extents.offsets.tolist(), places, strict=True):
        # Entries that are neighbours both in the file and in `out` are read together.
        apart = (np.diff(entries) != 1) | (np.diff(place) != 1)
        for run in np.split(np.arange(len(entries)), np.flatnonzero(apart) + 1):
            first_entry, first_place = int(entries[run[0]]), place[run[0]]
            target = targets[first_place : first_place + len(run)]
            file.read_into(offset + first_entry * size, target.ravel())


def _require_size(extents: Extents, size: int) -> None:
    if (extents.sizes != size).any():
        raise DataError(
            f"an array does not have the {size} bytes that the schema says; run `shardkit verify`"
        )


def require_inside(file: File, extents: Extents) -> None:
    """Raise ValueError unless all the extents lie within the file."""
    offsets, sizes = extents
    if ((offsets < 0) | (sizes < 0) | (sizes > file.size - offsets)).any():
        raise ValueError(f"its index reaches outside the file's {file.size:,} bytes")
