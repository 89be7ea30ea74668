"""What a conversion does to an image file: as little as its options allow."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.units import whole_number
from shardkit.pixels import codec
from shardkit.pixels.orientation import apply_orientation, orientation_of, swaps_axes

Encoding = Literal["auto", "jpeg", "lossless", "raw"]

_SHRINK = PIL.Image.Resampling.LANCZOS
_MARKERS_FROM = 128  # Smaller pictures are decoded whole.
_PIXELS_BETWEEN_MARKERS = 32
_FULL_CHROMA_FROM = 91  # Above quality 90, halved chroma would be most of the loss.


class Picture(NamedTuple):
    """A prepared image, and what was done to its file to make it."""

    stored: codec.StoredImage
    change: str | None = None
    """Why it was encoded again, worded to follow a count."""
    orientation: int = 1
    """The EXIF orientation that was applied."""
    file_size: tuple[int, int] | None = None
    """Height and width in the file, if it was changed."""

    def to_upright(self, planes: NDArray[Any]) -> NDArray[Any]:
        """Rotate and flip an array as the image was. Its first two axes are the file's."""
        return apply_orientation(planes, self.orientation)

    @property
    def size_in_file(self) -> tuple[int, int]:
        """The height and width in the file, before EXIF rotation and shrinking."""
        return self.file_size or codec.size_of(self.stored)

    @property
    def upright_size(self) -> tuple[int, int]:
        """The height and width after EXIF rotation, and before any shrinking."""
        height, width = self.size_in_file
        return (width, height) if swaps_axes(self.orientation) else (height, width)


@dataclass(frozen=True)
class Pictures:
    """Prepared images. Most are stored as they came, and need no `Picture` of their own."""

    stored: list[codec.StoredImage]
    examined: dict[int, Picture]
    """The `Picture` of each row that went through `Preparation.prepare`."""

    def __iter__(self) -> Iterator[Picture]:
        return (self.examined.get(row) or Picture(image) for row, image in enumerate(self.stored))

    def count_changes(self) -> dict[str, Any]:
        """Mergeable statistics of what was encoded again."""
        changed = [picture for picture in self.examined.values() if picture.change]
        return {
            "reencoded": dict(sorted(Counter(picture.change for picture in changed).items())),
            "new_jpegs": sum(codec.is_jpeg(picture.stored) for picture in changed),
        }


@dataclass(frozen=True)
class Preparation:
    """The options that decide how image files are stored. `ImageFolder` describes them."""

    max_side: int | None = None
    encoding: Encoding = "auto"
    quality: int = 95
    decode_all: bool = False
    restart_markers: bool | None = None

    def __post_init__(self) -> None:
        if self.max_side is not None:
            whole_number("max_side", self.max_side)
        if whole_number("quality", self.quality) > 100:
            raise UsageError(f"quality runs from 1 to 100, not to {self.quality}")
        if self.encoding not in get_args(Encoding):
            raise UsageError(f"encoding is one of {get_args(Encoding)}, not {self.encoding!r}")
        if self.restart_markers and self.encoding in ("lossless", "raw"):
            raise UsageError(f"restart markers are for JPEGs, and the encoding is {self.encoding}")

    @cached_property
    def _asks_changes(self) -> bool:
        return bool(self.max_side or self.restart_markers or self.encoding in ("jpeg", "raw"))

    def prepare_all(self, files: list[bytes]) -> Pictures:
        """`prepare` for many files, with no work for each ordinary JPEG that stays as it is."""
        rows: Iterable[int] = range(len(files))
        if not (self._asks_changes or self.decode_all):
            rows = np.flatnonzero(~codec.surely_plain(files)).tolist()
        pictures = Pictures(list(files), {row: self.prepare(files[row]) for row in rows})
        for row, picture in pictures.examined.items():
            pictures.stored[row] = picture.stored
        return pictures

    def prepare(self, data: bytes) -> Picture:
        """An image file in its stored form. Raises DataError if it cannot be decoded."""
        if codec.is_plain(data) and not (self._asks_changes and self._change_asked_for(data)):
            if self.decode_all:
                codec.decode(data)
            return Picture(data)
        with codec.opened(data) as image:
            orientation = orientation_of(image)
            change = _needed_change(image, orientation)
            is_lossy = codec.is_jpeg(data) or (image.format == "WEBP" and _is_lossy_webp(data))
        pixels = codec.decode(codec.to_stored(data))
        if codec.is_plain(data):
            change = self._change_asked_for(data) or change
        height, width = pixels.shape[:2]
        file_size = (width, height) if swaps_axes(orientation) else (height, width)
        pixels = self._within_max_side(pixels)
        as_jpeg = self.encoding == "jpeg" or (self.encoding == "auto" and is_lossy)
        return Picture(self._jpeg(pixels) if as_jpeg else pixels, change, orientation, file_size)

    def _within_max_side(self, pixels: codec.Pixels) -> codec.Pixels:
        height, width = pixels.shape[:2]
        if not self.max_side or max(height, width) <= self.max_side:
            return pixels
        scale = self.max_side / max(height, width)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        return np.array(PIL.Image.fromarray(pixels).resize(size, _SHRINK))

    def _change_asked_for(self, plain: bytes) -> str | None:
        """Why the options change a file that could be stored as it is, or None if they do not."""
        if self.max_side and max(codec.size_of(plain)) > self.max_side:
            return "made smaller"
        if self.encoding == "raw" or (self.encoding == "jpeg" and not codec.is_jpeg(plain)):
            return "as asked"
        if self.restart_markers and codec.is_jpeg(plain):
            return "for restart markers"
        return None

    def _jpeg(self, pixels: codec.Pixels) -> bytes:
        file = io.BytesIO()
        chroma, mcu_width = ("4:4:4", 8) if self.quality >= _FULL_CHROMA_FROM else ("4:2:0", 16)
        has_markers = self.restart_markers
        if has_markers is None:
            has_markers = min(pixels.shape[:2]) >= _MARKERS_FROM
        interval = _restart_interval(pixels.shape[1], mcu_width) if has_markers else 0
        PIL.Image.fromarray(pixels).save(
            file, "JPEG", quality=self.quality, subsampling=chroma, restart_marker_blocks=interval
        )
        return file.getvalue()


def _restart_interval(width: int, mcu_width: int) -> int:
    """MCUs between restart markers. It divides a row, so that the intervals lie in columns."""
    across = math.ceil(width / mcu_width)
    divisors = (count for count in range(1, across + 1) if not across % count)
    return min(divisors, key=lambda count: abs(np.log(count * mcu_width / _PIXELS_BETWEEN_MARKERS)))


def _needed_change(image: PIL.Image.Image, orientation: int) -> str:
    """Why a file cannot be stored as it is, worded to follow a count."""
    if getattr(image, "is_animated", False) and image.format != "MPO":
        return "cut to the first frame"
    if orientation != 1:
        return "turned upright"
    if image.has_transparency_data:
        return "with alpha dropped"
    return f"from {image.format} {image.mode}"


def _is_lossy_webp(data: bytes) -> bool:
    position = 12
    while position < len(data):
        chunk_name = data[position : position + 4]
        if chunk_name in (b"VP8 ", b"VP8L"):
            return chunk_name == b"VP8 "
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        position += 8 + size + size % 2
    return False
