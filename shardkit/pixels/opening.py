"""Opening an image in Pillow under shardkit's limit on pixels, in place of Pillow's own.

Pillow's limit is lower, and is one setting for the whole process, which belongs to the user.
"""

import functools
import struct
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import IO

import PIL.Image

from shardkit.base.limits import limit, require_within

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF")
_SIGNATURE_BYTES = 16
_NOT_THIS_FORMAT = (SyntaxError, IndexError, TypeError, struct.error)
_SURELY_SMALL = 1 << 20

# A private name. If Pillow changes it, its own limit applies to GIF, TIFF and WebP as well as ours.
_PILLOWS_CHECK = "_decompression_bomb_check"

_Reader = Callable[[IO[bytes], str], PIL.Image.Image]


def most_pixels() -> int:
    """The largest number of pixels that `require_size` accepts."""
    return max(limit("pixels"), _SURELY_SMALL)


def require_size(height: int, width: int) -> None:
    """Raise DataError if an image is past the limit on pixels."""
    if height * width > _SURELY_SMALL:
        require_within("pixels", height * width, "the image's pixels")


def open_image(stream: IO[bytes]) -> PIL.Image.Image:
    """`PIL.Image.open` for the formats that shardkit reads. Raises DataError past the limit."""
    signature = stream.read(_SIGNATURE_BYTES)
    PIL.Image.preinit()
    for name in _FORMATS:
        if name not in PIL.Image.OPEN:
            PIL.Image.init()
        reader, accepts = PIL.Image.OPEN[name]
        try:
            verdict = accepts(signature) if accepts else True
            if not verdict or isinstance(verdict, str):  # Text says that a codec is not installed.
                continue
            stream.seek(0)
            image = _under_our_limit(reader)(stream, "")
        except _NOT_THIS_FORMAT:
            continue
        require_size(*image.size)
        image.info.pop("xmp", None)  # Or Pillow would turn a TIFF by it, as it loads.
        return image
    raise PIL.UnidentifiedImageError("cannot identify the image file")


@functools.cache
def _under_our_limit(reader: _Reader) -> _Reader:
    """A reader that applies our limit wherever it would apply Pillow's.

    Those of GIF, TIFF and WebP check the size themselves before they allocate, and take no option.
    """
    if not isinstance(reader, type):
        return reader
    replaced = {
        name: _with_our_check(method)
        for name, method in vars(reader).items()
        if isinstance(method, FunctionType) and _PILLOWS_CHECK in method.__code__.co_names
    }
    return type(reader.__name__, (reader,), replaced) if replaced else reader


def _with_our_check(method: FunctionType) -> FunctionType:
    """A copy of a method, which finds our check in its module `Image`."""

    def check(size: tuple[int, int], **options: object) -> None:
        require_size(*size)

    module = SimpleNamespace(**vars(PIL.Image) | {_PILLOWS_CHECK: check})
    names = method.__globals__ | {"Image": module}
    copy = FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy
