"""The arrays that pieces read from, in their own dimensions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, cause_of
from shardkit.base.randomness import Indices
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.opened import OpenedFile
from shardkit.sources.era5.unwritten import ChunkFiles
from shardkit.sources.era5.zarr_chunks import PlainChunks
from shardkit.sources.zarr_stores import chunk_states
from shardkit.storage.paths import states_of
from shardkit.storage.process_cache import ProcessCache

READ_ERRORS = (OSError, RuntimeError, ValueError, KeyError)
"""What the libraries raise for a damaged file."""


def unreadable(file: InputFile, error: Exception) -> DataError:
    """The error for one of the `READ_ERRORS`."""
    return DataError(f"{file} is damaged or cut short ({cause_of(error)}); download it again")


class StoredArray(ABC):
    """One array of an input. It can be sent to other processes, and read from several threads."""

    chunks: Sequence[int] | None
    """Along each dimension, how many values are stored together, if the array is chunked."""
    chunk_files: ChunkFiles | None = None
    """Where the chunks are, if each may be absent."""
    note: str = ""
    """What was decided in decoding it, with {} for its name."""

    @abstractmethod
    def read(self, box: Sequence[slice]) -> NDArray[Any]:
        """Decoded values, with NaN for missing ones, for a slice along each dimension."""

    @abstractmethod
    def state(self, axis: int | None, places: Indices) -> object:
        """JSON that changes when the values at some places along an axis do, or with none any."""


@dataclass(eq=False)
class FileArray(StoredArray):
    """A variable of a NetCDF file or a Zarr store."""

    file: InputFile
    name: str
    chunks: Sequence[int] | None
    opened: ProcessCache[OpenedFile]
    """The open files, which all the arrays of a source share."""
    plain_chunks: PlainChunks | None
    chunk_files: ChunkFiles | None = None
    note: str = ""

    @override
    def read(self, box: Sequence[slice]) -> NDArray[Any]:
        try:
            values = self.plain_chunks.read(box) if self.plain_chunks else None
            if values is not None:
                return values
            opened = self.opened.get(self.file, lambda: OpenedFile(self.file))
            with opened.lock():
                return opened.data.variables[self.name][tuple(box)].values
        except READ_ERRORS as error:
            raise unreadable(self.file, error) from error

    @override
    def state(self, axis: int | None, places: Indices) -> object:
        if self.file.kind != "zarr":
            return states_of([self.file.path])
        return chunk_states(self.file.path, self.name, axis, places)
