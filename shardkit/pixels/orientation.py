"""The one rule for which way up a file is: as its EXIF says.

That is a JPEG's Exif segment, the EXIF chunk of a PNG or WebP, a TIFF's tag or an AVIF's rotation.
Pillow would also take a turn from XMP or from a PNG's text. Browsers and DALI do not, and a file
that is stored untouched must look the same to every reader.
"""

import struct
from typing import Any

import PIL.Image
from numpy.typing import NDArray

_TAG = 0x0112
_UNDOING = {6: 8, 8: 6}  # Every other turn undoes itself.

# By EXIF orientation: whether to swap the axes, then to reverse the rows, and the columns.
TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def swaps_axes(orientation: int) -> bool:
    """Whether an EXIF orientation exchanges a picture's height and width."""
    return TURNS[orientation][0]


def apply_orientation(planes: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view of an array, rotated and flipped upright. Its first two axes are the file's."""
    swaps, flips_rows, flips_columns = TURNS[orientation]
    planes = planes.swapaxes(0, 1) if swaps else planes
    if flips_rows:
        planes = planes[::-1]
    if flips_columns:
        planes = planes[:, ::-1]
    return planes


def undo_orientation(planes: NDArray[Any], orientation: int) -> NDArray[Any]:
    """The inverse of `apply_orientation`."""
    return apply_orientation(planes, _UNDOING.get(orientation, orientation))


def orientation_in(exif: bytes) -> int:
    """The orientation from 1 to 8 in a block of EXIF; 1 if it has no valid one."""
    tags = PIL.Image.Exif()
    try:
        tags.load(exif)
        return _valid(tags.get(_TAG))
    except (SyntaxError, struct.error):
        return 1  # No decoder will find an orientation in it either.


def orientation_of(image: PIL.Image.Image) -> int:
    """An image's orientation from 1 to 8. A TIFF has it only until it is loaded."""
    if is_turned_by_pillow(image):
        return _valid(getattr(image, "tag_v2", {}).get(_TAG))
    # Asking for a PNG's text loads it, and so finds a chunk of EXIF after the pixels too.
    is_from_text = "exif" in getattr(image, "text", ())
    exif = image.info.get("exif")
    return orientation_in(exif) if isinstance(exif, bytes) and not is_from_text else 1


def upright_size_of(image: PIL.Image.Image) -> tuple[int, int]:
    """An image's height and width once it is upright."""
    swaps = not is_turned_by_pillow(image) and swaps_axes(orientation_of(image))
    return (image.width, image.height) if swaps else (image.height, image.width)


def is_turned_by_pillow(image: PIL.Image.Image) -> bool:
    """Whether Pillow gives an image's size and pixels upright already, as it does a TIFF's."""
    return image.format == "TIFF"


def _valid(orientation: Any) -> int:
    return int(orientation) if orientation in TURNS else 1
