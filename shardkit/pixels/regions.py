"""Decoding only the part of a JPEG that a crop needs. The pixels are those of a whole decode.

Without restart markers, all before a pixel must be decoded, so only the rows below can be left
out. With them, the pieces under the crop are spliced into a smaller JPEG.
"""

import functools
import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg

from shardkit.pixels import codec
from shardkit.pixels.headers import (
    BASELINE_FRAME,
    JPEG_END,
    RESTART_INTERVAL,
    START_OF_SCAN,
    segments,
)

_CHROMA_REACH = 4  # Pixels that can affect a neighbour.
_PIECE_PIXELS = 32
_FIRST_RESTART = 0xD0


class Region(NamedTuple):
    pixels: codec.Pixels
    top: int = 0
    left: int = 0


def restart_interval(width: int, unit_width: int) -> int:
    """Units between markers. It divides a row, so that the pieces lie in columns."""
    across = -(-width // unit_width)
    divisors = (count for count in range(1, across + 1) if not across % count)
    return min(divisors, key=lambda count: abs(np.log(count * unit_width / _PIECE_PIXELS)))


def decode_region(image: codec.StoredImage, rows: slice, columns: slice, fast: bool) -> Region:
    """At least these rows and columns, and where the result lies in the picture."""
    if isinstance(image, bytes) and codec.is_jpeg(image):
        with suppress(ValueError, IndexError, struct.error):  # The whole decode will say why.
            found = {marker: (start, end) for marker, start, end in segments(image)}
            if BASELINE_FRAME in found:
                frame = found[BASELINE_FRAME][0]
                if RESTART_INTERVAL not in found:
                    return _top(image, frame, rows.stop + _CHROMA_REACH, fast)
                interval = int.from_bytes(image[slice(*found[RESTART_INTERVAL])], "big")
                return _spliced(image, frame, found[START_OF_SCAN], interval, rows, columns, fast)
    return Region(codec.decode(image, fast))


def _top(image: bytes, frame: int, rows: int, fast: bool) -> Region:
    """The header is made to claim only the first rows."""
    height, width = struct.unpack_from(">HH", image, frame + 1)
    if rows >= height:
        raise ValueError("all rows are needed")
    struct.pack_into(">H", shortened := bytearray(image), frame + 1, rows)
    pixels = np.empty((rows, width, 3), np.uint8)
    try:
        simplejpeg.decode_jpeg(shortened, fastdct=fast, buffer=pixels)
    except ValueError as first_warning:
        # This one comes after the last row, and is about the rows left out.
        if "extraneous bytes before marker 0xd9" not in str(first_warning):
            raise
    return Region(pixels)


def _spliced(
    image: bytes,
    frame: int,
    scan: tuple[int, int],
    interval: int,
    rows: slice,
    columns: slice,
    fast: bool,
) -> Region:
    height, width, components = struct.unpack_from(">HHB", image, frame + 1)
    factors = image[frame + 7 : frame + 6 + 3 * components : 3] if components > 1 else b"\x11"
    piece_height, unit_width = 8 * max(f & 15 for f in factors), 8 * max(f >> 4 for f in factors)
    if (
        not (interval and piece_height and unit_width)
        or -(-width // unit_width) % interval
        or image[scan[0]] != components
    ):
        raise ValueError("the pieces do not lie in columns")
    piece_width = interval * unit_width
    down, across = -(-height // piece_height), -(-width // piece_width)

    top, bottom = _covering(rows, piece_height, down, piece_height > 8)
    left, right = _covering(columns, piece_width, across, unit_width > 8)
    data = np.frombuffer(image, np.uint8)
    codes = (data[scan[1] : -1] == 0xFF).nonzero()[0] + (scan[1] + 1)
    bounds = np.concatenate([[scan[1] - 1], codes[data[codes] != 0]]) + 1  # After each marker.
    if len(bounds) != down * across + 1:
        raise ValueError("markers are missing")
    first, last, view = top * across, bottom * across, memoryview(image)
    starts, stops = bounds[first + left : last : across], bounds[first + right : last + 1 : across]
    kept = map(view.__getitem__, map(slice, starts.tolist(), stops.tolist()))
    spliced = bytearray().join([view[: scan[1]], *kept])

    ends = bounds[first + 1 : last + 1].reshape(-1, across)[:, left:right]
    moved = (ends + ((stops - starts).cumsum() - stops + (scan[1] - 1))[:, None]).ravel()
    np.frombuffer(spliced, np.uint8)[moved] = _markers(len(moved))
    spliced[-2:] = JPEG_END
    top, left = top * piece_height, left * piece_width
    size = min(bottom * piece_height, height) - top, min(right * piece_width, width) - left
    struct.pack_into(">HH", spliced, frame + 1, *size)
    return Region(simplejpeg.decode_jpeg(spliced, fastdct=fast), top, left)


@functools.lru_cache(1024)
def _markers(count: int) -> codec.Pixels:
    return (np.arange(count) % 8 + _FIRST_RESTART).astype(np.uint8)


def _covering(span: slice, size: int, count: int, is_subsampled: bool) -> tuple[int, int]:
    """One more pixel keeps the edge, where chroma has no neighbour to blend with, out of it."""
    last = min(-(-(span.stop + is_subsampled) // size), count)
    # libjpeg does not blend at all in a picture of a few pixels.
    first = max(min(span.start - is_subsampled, span.stop - 2 * _CHROMA_REACH), 0) // size
    return first, last
