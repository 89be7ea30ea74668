"""Finding out whether a JPEG has lost pixels, which libjpeg would fill with grey.

libjpeg reports damage as a warning, and reports only a file's first warning. If that one is about
a harmless oddity, the file's image data is tried again without the oddity.
"""

import io
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import simplejpeg

from shardkit.base.errors import DataError
from shardkit.pixels.headers import JPEG_END, JPEG_START, START_OF_SCAN
from shardkit.pixels.opening import open_image

MOST_PIXELS_IN_A_BYTE = 1032
"""Deflate's best ratio, for an 8-bit PNG. A JPEG takes at least a bit for each 64 pixels."""

_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd7\xff])")  # One that ends a scan's data.
_PADDING_WARNING = re.compile(r"(?P<count>\d+) extraneous bytes before marker 0x(?P<marker>\w\w)")
_SAMPLING_WARNING = "Could not determine subsampling"
_METADATA = (*range(0xE0, 0xF0), 0xFE)
_SEQUENTIAL_FRAMES = (0xC0, 0xC1, 0xC9)
_ARITHMETIC_FRAMES = (0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF)
_WHOLE_SPECTRUM = b"\x00\x3f\x00"
_MOST_PADDED_SCANS = 32


class _Kind(Enum):
    PADDING_AT_END = auto()
    PADDING_INSIDE = auto()
    RARE_SAMPLING = auto()
    OTHER = auto()


class _Warning(NamedTuple):
    kind: _Kind
    text: str
    padding_bytes: int = 0


def require_intact(jpeg: bytes) -> None:
    """Raise DataError if a JPEG is cut short, or its compressed data is damaged."""
    warning = _first_warning(jpeg)
    if warning and warning.kind is not _Kind.PADDING_AT_END:
        damage = _damage_in(list(_scans(jpeg)))
        if damage:
            raise _damaged(damage)


def require_enough_data(image: bytes, height: int, width: int) -> None:
    """Raise DataError if a JPEG or PNG is too short for its pixels, whatever they are."""
    if height * width > MOST_PIXELS_IN_A_BYTE * len(image) and not _is_arithmetic(image):
        raise DataError(
            f"the image is cut short or damaged (it claims {width}x{height} pixels, "
            f"which {len(image):,} bytes cannot hold)"
        )


def _is_arithmetic(image: bytes) -> bool:
    """Whether it is a JPEG in the rare coding that can take less than a bit for a block."""
    if not image.startswith(JPEG_START):
        return False
    return any(marker in _ARITHMETIC_FRAMES for marker, _, _ in _segments(image))


def _damaged(cause: str) -> DataError:
    return DataError(f"the JPEG is cut short or damaged ({cause})")


def _first_warning(jpeg: bytes) -> _Warning | None:
    try:
        simplejpeg.decode_jpeg(jpeg, min_height=1, min_width=1)  # The smallest scale is quickest.
    except ValueError as error:
        return _classified(str(error))
    return None


def _classified(text: str) -> _Warning:
    """The kind of a warning, which TurboJPEG gives only as text, with no code.

    Unknown words count as damage, so a change of wording could refuse a file but never pass one.
    """
    if padding := _PADDING_WARNING.search(text):
        is_at_end = int(padding["marker"], 16) == JPEG_END[1]
        kind = _Kind.PADDING_AT_END if is_at_end else _Kind.PADDING_INSIDE
        return _Warning(kind, text, int(padding["count"]))
    return _Warning(_Kind.RARE_SAMPLING if _SAMPLING_WARNING in text else _Kind.OTHER, text)


def _segments(jpeg: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each segment's marker, its bytes, and the bytes between it and the next marker."""
    found = _MARKER.search(jpeg, 2)
    while found and found[0] != JPEG_END:
        end = found.end() + int.from_bytes(jpeg[found.end() : found.end() + 2], "big")
        following = _MARKER.search(jpeg, end)
        if following:
            yield found[1][0], jpeg[found.start() : end], jpeg[end : following.start()]
        found = following
    if not found:
        raise _damaged("it has no end marker")


def _scans(jpeg: bytes) -> Iterator[bytes]:
    """Each scan with the tables before it, and without metadata or padding between segments."""
    tables, is_sequential = [JPEG_START[:2]], False
    for marker, segment, following in _segments(jpeg):
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == START_OF_SCAN:
            if is_sequential:  # The last three bytes are unused then, and some phones write zeros.
                segment = segment[:-3] + _WHOLE_SPECTRUM
            yield b"".join([*tables, segment, following])
            tables = []
        elif marker not in _METADATA:
            tables.append(segment)


def _damage_in(scans: list[bytes]) -> str | None:
    """What is wrong with the pixels in these scans, or None."""
    if not scans:
        return "it has no image data"
    image_data = b"".join(scans)
    warning = _first_warning(image_data + JPEG_END)
    if not warning:
        return None
    if warning.kind is _Kind.RARE_SAMPLING:
        return "its data ends early" if _reads_past_the_end(image_data) else None
    if warning.kind is _Kind.OTHER or len(scans) > _MOST_PADDED_SCANS:
        return warning.text
    return _damage_behind_padding(scans)


def _damage_behind_padding(scans: list[bytes]) -> str | None:
    """Padding after one scan would hide damage in the next, so they are added one at a time."""
    image_data = b""
    for scan in scans:
        image_data += scan
        warning = _first_warning(image_data + JPEG_END)
        if not warning:
            continue
        if warning.kind is not _Kind.PADDING_AT_END:
            return warning.text
        image_data = image_data[: -warning.padding_bytes]
    return None


def _reads_past_the_end(image_data: bytes) -> bool:
    """Whether the data ends early, in a rare sampling that only Pillow decodes, without warnings.

    Bytes added after whole data change no pixel. They hold restart markers too, in case the data
    was cut just before one.
    """
    filler = bytes(range(1, 255))
    filler += b"".join(bytes([0xFF, restart]) + filler for restart in range(0xD0, 0xD8))
    pixels = []
    for added in (b"", filler):
        with open_image(io.BytesIO(image_data + added + JPEG_END)) as image:
            pixels.append(image.tobytes())
    return pixels[0] != pixels[1]
