"""The mixer.json that Earth Engine writes beside the TFRecords of an exported image."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine

from shardkit.base.errors import DataError
from shardkit.core.fields import Array, Field, Text
from shardkit.formats.companions import is_present
from shardkit.formats.records import Record
from shardkit.storage.paths import Location

PLACE_FIELDS: dict[str, Field] = {
    "transform": Array("float64", (6,)),
    "crs": Text(),
    "scene": Text(),
    "position": Array("int64", (4,)),
}
"""Where a patch lies, as the tiles of `GeoTiffs` say it."""

_EXPORTED_NAME = re.compile(r"(?P<prefix>.*?)(?P<number>\d{5})?\.tfrecord(\.gz)?", re.DOTALL)
# Earth Engine's name for the grid of MODIS, which PROJ does not know.
_CRS_BY_NAME = {"SR-ORG:6974": "+proj=sinu +lon_0=0 +x_0=0 +y_0=0 +R=6371007.181 +units=m"}


@dataclass(frozen=True)
class Export:
    """One exported image: files named by a prefix and perhaps a number, in one folder."""

    folder: Location
    prefix: str

    @classmethod
    def of(cls, file: Location) -> "tuple[Export, int | None] | None":
        """The export that a file is named as a part of, and the file's number in it."""
        match = _EXPORTED_NAME.fullmatch(file.name)
        if not match:
            return None
        return cls(file.parent, match["prefix"]), int(match["number"]) if match["number"] else None

    def scene_name(self, root: str) -> str:
        """Its name among the exports below the folder `root`."""
        name = f"{self.folder}/{self.prefix.rstrip('-_')}".removeprefix(root).rstrip("/")
        return name or self.folder.name

    def mixer(self) -> "Mixer | None":
        """Its mixer, under any name that Drive or Cloud Storage gives it. Raises if damaged."""
        stem = self.prefix.rstrip("-")
        names = (f"{self.prefix}mixer.json", f"{stem}-mixer.json", f"{stem}.json", "mixer.json")
        for path in (self.folder / name for name in dict.fromkeys(names)):
            if not is_present(path):
                continue
            content = path.read_bytes()
            if path.name.endswith("mixer.json") or b'"patchDimensions"' in content:
                return Mixer.parse(path, content)
        return None


@dataclass(frozen=True)
class Mixer:
    """A grid of patches, which the files hold row by row. It does not state their buffer."""

    name: str
    crs: str
    matrix: tuple[float, ...]
    height: int
    width: int
    per_row: int
    total: int

    @classmethod
    def parse(cls, path: Location, content: bytes) -> "Mixer":
        """The mixer in a file. Raises DataError if that is not a whole one."""
        try:
            mixer = json.loads(content)
            projection = mixer["projection"]
            crs = projection.get("crs") or projection["wkt"]
            matrix = tuple(map(float, projection["affine"]["doubleMatrix"]))
            width, height = mixer["patchDimensions"]
            counts = height, width, mixer["patchesPerRow"], mixer["totalPatches"]
            is_grid = len(matrix) == 6 and all(map(math.isfinite, matrix))
            if not (is_grid and isinstance(crs, str) and all(map(_is_count, counts))):
                raise ValueError("its numbers do not make a grid")
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise DataError(f"{path.name} is damaged ({cause}); copy it again") from None
        return cls(path.name, _CRS_BY_NAME.get(crs, crs), matrix, *counts)


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 < value < 2**31


@dataclass(frozen=True)
class PatchPlaces:
    """Where the patches of one file lie."""

    mixer: Mixer
    scene: str
    first: int
    """The number of the file's first patch in its export."""
    buffer: tuple[int, int]
    """The rows and the columns that each patch has on each side of its own."""

    def at(self, row: int) -> Record:
        """The values of `PLACE_FIELDS` for a sample. They describe the patch with its buffer."""
        mixer = self.mixer
        down, across = divmod(self.first + row, mixer.per_row)
        top, left = down * mixer.height - self.buffer[0], across * mixer.width - self.buffer[1]
        scene_height = math.ceil(mixer.total / mixer.per_row) * mixer.height
        return {
            "transform": np.array((Affine(*mixer.matrix) @ Affine.translation(left, top))[:6]),
            "crs": mixer.crs,
            "scene": self.scene,
            "position": np.array([top, left, scene_height, mixer.per_row * mixer.width]),
        }
