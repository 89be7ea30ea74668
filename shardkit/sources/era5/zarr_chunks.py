"""Reading one chunk of a plain Zarr 2 array in the calling thread.

zarr hands every read to its event loop and copies the result twice, which takes four times as long
as decompressing. ARCO, WeatherBench2 and what xarray writes by default need none of that.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
from numpy.typing import NDArray

from shardkit.sources.era5.files import InputFile
from shardkit.storage.paths import Location, locate
from shardkit.storage.reading import read_file
from shardkit.storage.retries import DeniedError
from shardkit.storage.snapshots import Snapshot
from shardkit.storage.urls import Url

_DECODED_BY_XARRAY = {"scale_factor", "add_offset", "missing_value"}
_BLOSC_SIZE_FIELD = slice(12, 16)


def _content(path: Location, snapshot: Snapshot) -> bytes:
    return snapshot.read(path) if isinstance(path, Url) else read_file(path)


@dataclass(frozen=True)
class PlainChunks:
    """The chunk files of a Zarr 2 array of float32 that needs no decoding but decompression."""

    folder: Location
    snapshot: Snapshot
    shape: tuple[int, ...]
    """Of one chunk."""
    separator: str
    codec: numcodecs.abc.Codec

    @classmethod
    def of(cls, store: InputFile, variable: str, encoding: dict[Any, Any]) -> "PlainChunks | None":
        """A variable's chunks, or None unless they hold just the values that xarray would give."""
        path = locate(store.path) / variable / ".zarray"
        if not path.is_file() or _DECODED_BY_XARRAY & encoding.keys():
            return None
        metadata = json.loads(_content(path, store.snapshot))
        compressor = metadata["compressor"] or {}
        is_plain = (
            metadata["dtype"] == "<f4" and metadata["order"] == "C" and not metadata["filters"]
        )
        masks_nothing = np.isnan(encoding.get("_FillValue", np.nan))
        if not (is_plain and masks_nothing and compressor.get("id") in ("blosc", "zstd")):
            return None
        return cls(
            folder=path.parent,
            snapshot=store.snapshot,
            shape=tuple(metadata["chunks"]),
            separator=metadata.get("dimension_separator") or ".",
            codec=numcodecs.get_codec(compressor),
        )

    def read(self, box: Sequence[slice]) -> NDArray[np.float32] | None:
        """The values in a box; None if it spans several chunks, or its chunk was never written."""
        numbers, inside = [], []
        for span, size in zip(box, self.shape, strict=True):
            number, start = divmod(span.start, size)
            stop = span.stop - number * size
            if stop > size:
                return None
            numbers.append(number)
            inside.append(slice(start, stop))
        try:
            content = _content(self.folder / self.separator.join(map(str, numbers)), self.snapshot)
        except (FileNotFoundError, DeniedError):  # The store decides whether it was never written.
            return None
        if self.codec.codec_id == "blosc":  # It trusts its header, and would read past the end.
            declared_size = int.from_bytes(content[_BLOSC_SIZE_FIELD], "little")
            if declared_size != len(content):
                raise ValueError(f"chunk {numbers} of {self.folder} is cut short")
        return np.frombuffer(self.codec.decode(content), np.float32).reshape(self.shape)[*inside]
