"""Reading one chunk of a plain Zarr 2 array in the calling thread.

zarr hands every read to its event loop and copies the result twice, which takes four times as long
as decompressing. ARCO, WeatherBench2 and what xarray writes by default need none of that.
"""

import json
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
from numpy.typing import NDArray

from shardkit.storage.paths import as_text, locate
from shardkit.storage.reading import read_file

_DECODED_BY_XARRAY = {"scale_factor", "add_offset", "missing_value"}


@dataclass(frozen=True)
class PlainChunks:
    folder: str
    shape: tuple[int, ...]
    separator: str
    codec: Any

    @classmethod
    def of(cls, store: str, variable: str, encoding: dict[Any, Any]) -> "PlainChunks | None":
        """None unless the chunks hold float32 values just as xarray would return them."""
        path = locate(store) / variable / ".zarray"
        if not path.exists() or _DECODED_BY_XARRAY & encoding.keys():
            return None
        described = json.loads(path.read_bytes())
        compressor = described["compressor"] or {}
        is_plain = (described["dtype"], described["order"]) == ("<f4", "C") and not described[
            "filters"
        ]
        masks_nothing = np.isnan(encoding.get("_FillValue", np.nan))
        if not (is_plain and masks_nothing and compressor.get("id") in ("blosc", "zstd")):
            return None
        separator = described.get("dimension_separator") or "."
        return cls(
            as_text(path.parent),
            tuple(described["chunks"]),
            separator,
            numcodecs.get_codec(compressor),
        )

    def read(self, box: list[slice]) -> NDArray[np.float32] | None:
        """None if the box spans several chunks, or its chunk was never written."""
        numbers = [each.start // size for each, size in zip(box, self.shape, strict=True)]
        corner = np.multiply(numbers, self.shape).tolist()
        inside = [
            slice(each.start - at, each.stop - at) for each, at in zip(box, corner, strict=True)
        ]
        if any(each.stop > size for each, size in zip(inside, self.shape, strict=True)):
            return None
        try:
            content = read_file(f"{self.folder}/{self.separator.join(map(str, numbers))}")
        except FileNotFoundError:
            return None
        if self.codec.codec_id == "blosc" and int.from_bytes(content[12:16], "little") != len(
            content
        ):
            raise ValueError(
                f"chunk {numbers} of {self.folder} is cut short"
            )  # Blosc would read on.
        return np.frombuffer(self.codec.decode(content), np.float32).reshape(self.shape)[*inside]
