"""Between image files and upright RGB pixels.

A *stored* image is what shards hold and loaders read: the bytes of a JPEG or PNG that every
decoder shows as the same upright picture, or else an (H, W, 3) uint8 array.
"""

import io
import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from shardkit.base.acceleration import accelerated
from shardkit.base.errors import DataError
from shardkit.pixels.damage import MOST_PIXELS_IN_A_BYTE, require_enough_data, require_intact
from shardkit.pixels.headers import APP1, JPEG_END, JPEG_START, segments
from shardkit.pixels.opening import most_pixels, open_image, require_size
from shardkit.pixels.orientation import apply_orientation, orientation_in, orientation_of

Pixels = NDArray[np.uint8]
StoredImage = bytes | Pixels

EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "avif", "bmp", "gif", "jp2", "j2k"),
    *("pbm", "pgm", "pnm", "ppm", "tif", "tiff"),
)
SIGNATURE_BYTES = 32

_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM.{12}[\x0c-\x7c]\0\0\0|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+[\d#]|\0\0\0\x0cjP  |\xff\x4f\xff\x51|....ftypavi[fs]",
    re.DOTALL,
)
PNG_START = b"\x89PNG\r\n\x1a\n"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_END = b"IEND\xaeB`\x82"
_PNG_GREY8, _PNG_RGB8 = b"\x08\x00", b"\x08\x02"
_PLAIN_FRAMES = (0xC0, 0xC1, 0xC2)  # Huffman-coded baseline, extended and progressive.

_latest = (b"none yet", (0, 0))
"""The header and size of the last plain JPEG. Pictures of one size often share all of it."""


def starts_like_image(head: bytes) -> bool:
    """Whether a file's first SIGNATURE_BYTES are those of an image format that shardkit reads."""
    return bool(_SIGNATURES.match(head))


def is_plain(data: bytes) -> bool:
    """Whether a file can be a stored image unchanged. Raises DataError for one cut short."""
    is_a_jpeg = data.startswith(JPEG_START)
    if not (_is_plain_jpeg(data) if is_a_jpeg else _is_plain_png(data)):
        return False
    require_enough_data(data, *size_of(data))
    if is_a_jpeg and not data.endswith(JPEG_END):
        decode(data)  # Padding after the end marker is harmless; a cut is not.
    return True


def to_stored(data: bytes) -> StoredImage:
    """An image file as a stored image: untouched if it can be, and otherwise decoded."""
    return data if is_plain(data) else _decode_with_pillow(data)


def _is_plain_jpeg(data: bytes) -> bool:
    global _latest
    if data.startswith(_latest[0]):
        return True
    plain_frame = False
    try:
        for marker, start, end in segments(data):
            if marker in _PLAIN_FRAMES:
                plain_frame = data[start] == 8
            elif marker == APP1 and _is_rotated(data[start:end]):
                return False
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (IndexError, KeyError, ValueError):
        return False
    require_size(height, width)
    if not plain_frame or colours not in ("YCbCr", "Gray", "RGB"):
        return False
    _latest = data[:end], (height, width)
    return True


def _is_rotated(segment: bytes) -> bool:
    return segment.startswith(b"Exif\0\0") and orientation_in(segment) != 1


def _is_plain_png(data: bytes) -> bool:
    return (
        data.startswith(PNG_START)
        and data[24:26] in (_PNG_GREY8, _PNG_RGB8)
        and data.endswith(_PNG_END)
        and b"eXIf" not in data
        and b"tRNS" not in data[: data.find(b"IDAT")]
    )


def is_jpeg(image: StoredImage) -> bool:
    """Whether a stored image is the bytes of a JPEG."""
    return isinstance(image, bytes) and image.startswith(JPEG_START)


def are_jpegs(images: list[StoredImage]) -> list[bool]:
    """`is_jpeg` for many images."""
    if set(map(type, images)) == {bytes}:
        return list(map(bytes.startswith, images, itertools.repeat(JPEG_START)))  # type: ignore[arg-type]
    return list(map(is_jpeg, images))


def size_of(image: StoredImage) -> tuple[int, int]:
    """Height and width of a stored image, from its header."""
    if not isinstance(image, bytes):
        return image.shape[0], image.shape[1]
    latest_header, latest_size = _latest
    if image.startswith(latest_header):
        return latest_size
    if image.startswith(PNG_START):
        width, height = struct.unpack_from(">II", image[:24].ljust(24), 16)
        require_size(height, width)
        return height, width
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(image)
    except (ValueError, KeyError) as error:
        raise DataError(f"the image is damaged ({error})") from None
    require_size(height, width)
    return height, width


def sizes_of(images: list[StoredImage]) -> NDArray[np.int64]:
    """`size_of` for many images, as a row of height and width for each."""
    sizes = _inspected(images)[:, :2]
    pixels = sizes[:, 0] * sizes[:, 1]
    for row in np.flatnonzero((pixels == 0) | (pixels > most_pixels())).tolist():
        sizes[row] = size_of(images[row])
    return sizes


def surely_plain(files: list[bytes]) -> NDArray[np.bool_]:
    """A quick `is_plain` for many files. False means that `is_plain` has to decide."""
    height, width, is_plain_jpeg = _inspected(files).T
    most = np.minimum(MOST_PIXELS_IN_A_BYTE * np.fromiter(map(len, files), np.int64), most_pixels())
    surely: NDArray[np.bool_] = (is_plain_jpeg == 1) & (height * width <= most)
    return surely


def _inspected(images: list[Any]) -> NDArray[np.int64]:
    """Each image's height, width, and 1 for a plain JPEG; zeros where the kernel cannot tell."""
    if not accelerated():
        return np.zeros((len(images), 3), np.int64)
    from shardkit.pixels import _kernel

    return np.frombuffer(_kernel.inspect(images), np.int64).reshape(-1, 3)


def decode(image: StoredImage, fast: bool = False) -> Pixels:
    """The pixels of a stored image. Raises DataError if it is damaged."""
    if is_jpeg(image) and accelerated():
        from shardkit.pixels import _kernel

        pixels = np.empty((*size_of(image), 3), np.uint8)
        if not _kernel.render([image], None, [pixels], (0, 0, 0), (1, 1, 1), False, False):
            return pixels
    return decode_with_library(image, fast)


def decode_with_library(image: StoredImage, fast: bool) -> Pixels:
    """`decode` without the kernel. `fast` allows libjpeg's less accurate DCT."""
    if not isinstance(image, bytes):
        return image
    if image.startswith(JPEG_START):
        require_enough_data(image, *size_of(image))
        with suppress(ValueError):  # The slower way below tells damage from harmless warnings.
            pixels: Pixels = simplejpeg.decode_jpeg(image, fastdct=fast)
            return pixels
    return _decode_with_pillow(image)


def _decode_with_pillow(data: bytes) -> Pixels:
    with loaded(data) as image:
        return from_pillow(image)


@contextmanager
def opened(data: bytes) -> Iterator[PIL.Image.Image]:
    """An image file in Pillow, with any failure to decode it as a DataError."""
    if not data:
        raise DataError("the image file is empty")
    try:
        with open_image(io.BytesIO(data)) as image:
            yield image
    except PIL.UnidentifiedImageError:
        raise DataError("it is not an image, or its header is damaged") from None
    except PIL.Image.DecompressionBombError as error:
        raise DataError(
            f"{error} Pillow {PIL.__version__} applies this limit of its own; "
            "if the image is sound, raise PIL.Image.MAX_IMAGE_PIXELS"
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise DataError(f"the image cannot be decoded ({error})") from None


@contextmanager
def loaded(data: bytes) -> Iterator[PIL.Image.Image]:
    """`opened`, for callers who take the pixels: Pillow alone would let a damaged JPEG through."""
    with opened(data) as image:
        if data.startswith(JPEG_START):
            require_enough_data(data, image.height, image.width)
            require_intact(data)
        yield image


def from_pillow(image: PIL.Image.Image) -> Pixels:
    """Upright RGB pixels. Alpha is dropped, and 16 bits are scaled to 8."""
    image.load()
    orientation = orientation_of(image)
    is_16_bit_ppm = image.format == "PPM" and image.mode == "I"
    image = image.copy()  # The caller's keeps its transparency.
    if image.mode.startswith("I;16") or is_16_bit_ppm:
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise DataError(
            "the image has 32-bit values, which RGB would clip; "
            "store it as an Array, or use `shardkit convert geotiff`"
        )
    image.info.pop("transparency", None)  # Pillow would warn of dropping it.
    return np.array(apply_orientation(np.asarray(image.convert("RGB")), orientation), order="C")


def to_file(image: StoredImage) -> bytes:
    """A stored image as a JPEG or PNG file. Pixels become a PNG."""
    if isinstance(image, bytes):
        return image
    file = io.BytesIO()
    PIL.Image.fromarray(image).save(file, "PNG", compress_level=1)
    return file.getvalue()
