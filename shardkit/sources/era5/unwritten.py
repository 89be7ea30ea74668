"""Zarr chunks that were never written, which read as the array's fill value with no error.

One may have been lost in a copy. But zarr also skips a chunk that would hold only the fill value,
such as a dry day's rain or the sea temperature inland, so they are reported and not refused.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.base.silence import silenced
from shardkit.sources.era5.files import InputFile
from shardkit.sources.zarr_stores import store_at
from shardkit.storage import paths

_ABSENT = np.iinfo(np.uint64).max
_ENTRY_BYTES, _CHECKSUM_BYTES = 16, 4


@dataclass(frozen=True)
class ChunkFiles:
    """The files that hold the chunks of one Zarr array."""

    store: InputFile
    name: str

    def _open(self) -> Any:
        with silenced():
            place = store_at(self.store.path, self.store.snapshot)
            return zarr.open_array(place, path=self.name, mode="r")

    def unwritten(self, numbers: Sequence[Indices]) -> tuple[NDArray[np.bool_], object]:
        """Which chunks are absent, of those with some numbers on each axis; and the fill value."""
        array = self._open()
        in_file = [
            size // chunk
            for size, chunk in zip(array.shards or array.chunks, array.chunks, strict=True)
        ]
        files = [np.unique(along // count) for along, count in zip(numbers, in_file, strict=True)]
        folder = str(paths.locate(self.store.path) / self.name)
        keys = map(
            array.metadata.encode_chunk_key, itertools.product(*map(np.ndarray.tolist, files))
        )
        located = [paths.locate(folder) / key for key in keys]
        is_absent = np.array([state is None for state in paths.states_of(located)])
        by_file = np.repeat(is_absent[:, None], math.prod(in_file), axis=1)
        if array.shards:
            for row in np.flatnonzero(~is_absent):
                by_file[row] = self._absent_in_shard(located[row], array.metadata, by_file.shape[1])
        by_file = by_file.reshape(*map(len, files), *in_file)
        outer = [
            np.searchsorted(f, n // c) for f, n, c in zip(files, numbers, in_file, strict=True)
        ]
        inner = [along % count for along, count in zip(numbers, in_file, strict=True)]
        return by_file[*np.ix_(*outer), *np.ix_(*inner)], array.fill_value

    def _absent_in_shard(
        self, path: paths.Location, metadata: Any, count: int
    ) -> NDArray[np.bool_]:
        """From a shard's index, which has an offset and a size for each chunk."""
        sharding = metadata.codecs[0].to_dict()["configuration"]
        has_checksum = any(codec["name"] == "crc32c" for codec in sharding["index_codecs"])
        size = count * _ENTRY_BYTES
        file = self.store.snapshot.open(paths.absolute(path))
        at_end = file.size - size - has_checksum * _CHECKSUM_BYTES
        if at_end < 0:
            raise DataError(f"{path} is cut short; download it again")
        index = file.read(at_end if sharding["index_location"] == "end" else 0, size)
        return np.asarray(np.frombuffer(index, np.uint64)[::2] == _ABSENT)
