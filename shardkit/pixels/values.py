"""Image files whose pixels are values, such as masks and depth maps, and not colours."""

from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.pixels import codec
from shardkit.pixels.orientation import is_turned_by_pillow, orientation_of, undo_orientation

_DTYPES = {"I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16", "I": "int32", "F": "float32"}
_PNG_DEPTH, _PNG_COLOUR = 24, 25
_PNG_GREY, _PNG_PALETTE = 0, 3


def describe_values(image: PIL.Image.Image) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype and shape that `read_values` gives, from the header alone."""
    dtype, bands = np.dtype(_DTYPES.get(image.mode, "uint8")), len(image.getbands())
    if bands == 1:
        return dtype, (image.height, image.width)
    return dtype, (image.height, image.width, bands)


def read_values(data: bytes) -> NDArray[Any]:
    """The numbers in an image file, neither scaled nor rotated. A palette gives its indices."""
    return read_values_and_orientation(data)[0]


def read_values_and_orientation(data: bytes) -> tuple[NDArray[Any], int]:
    """`read_values`, with the EXIF orientation that the file states."""
    is_png = data.startswith(codec.PNG_START) and len(data) > _PNG_COLOUR
    depth, colour = data[_PNG_DEPTH : _PNG_COLOUR + 1] if is_png else (8, _PNG_GREY)
    if depth == 16 and colour not in (_PNG_GREY, _PNG_PALETTE):
        raise DataError("it has several 16-bit channels, which would lose bits; keep it as bytes")
    with codec.loaded(data) as image:
        orientation = orientation_of(image)
        values = np.asarray(image).astype(describe_values(image)[0])
        if is_turned_by_pillow(image):
            values = undo_orientation(values, orientation)
    if depth in (2, 4) and colour == _PNG_GREY:
        values //= 255 // (2**depth - 1)  # Pillow stretches them for display.
    return values, orientation
