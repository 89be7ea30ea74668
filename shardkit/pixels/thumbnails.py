"""Decoding many small JPEGs in one call, for loaders with `fast=True`.

A thumbnail decodes in about the time that two threads take to hand over the GIL, so a call for
each does not scale. JPEGs with the same header can be stacked into one tall JPEG, by putting
restart markers between their compressed data.

With 4:2:0 chroma, the decoder would blend each image's top and bottom rows with its neighbours.
So a grey image goes between every two, and the known share of grey is taken out afterwards. That
is right to within a few levels, like the fast DCT, and never depends on the other images.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from shardkit.pixels import codec

LONGEST_THUMBNAIL_SIDE = 96

_FRAME, _SCAN, _END = b"\xff\xc0\x00\x11\x08", b"\xff\xda\x00\x0c", b"\xff\xd9"
_SCAN_HEADER_BYTES = 14
_TALLEST_JPEG = 65500
_UNIT_SHAPES = {"444": (8, 8), "422": (8, 16), "420": (16, 16)}
_LUMA = (0.299, 0.587, 0.114)


class _Stacking(NamedTuple):
    before_height: bytes
    after_height: bytes
    joints: list[bytes]
    """What follows each image in turn: restart markers count from 0 to 7."""
    blends: bool


def decode_thumbnails(images: Sequence[Any], out: codec.Pixels) -> None:
    """Decode stored images of one size into `out`, which has shape (N, H, W, 3)."""
    rows_by_header = defaultdict(list)
    header = b"none yet"
    for row, image in enumerate(images):
        if not (isinstance(image, bytes) and image.endswith(_END)):
            codec.decode(image, True, out[row])
            continue
        if not image.startswith(header):
            header = image[: image.find(_SCAN) + _SCAN_HEADER_BYTES]
        rows_by_header[header].append(row)
    at_once = _TALLEST_JPEG // (2 * out.shape[1]) - 1
    for header, rows in rows_by_header.items():
        for start in range(0, len(rows), at_once):
            _decode_alike(header, images, rows[start : start + at_once], out)


def _decode_alike(
    header: bytes, images: Sequence[bytes], rows: list[int], out: codec.Pixels
) -> None:
    if stacking := _stacking(header, *out.shape[1:3]):
        with suppress(ValueError):  # One of them is damaged; alone, it will say how.
            bodies = [images[row][len(header) : -len(_END)] for row in rows]
            out[rows] = _decode_stacked(stacking, bodies, out.shape[1])
            return
    for row in rows:
        if stacking and len(rows) > 1:
            _decode_alike(header, images, [row], out)
        else:
            codec.decode(images[row], True, out[row])


@functools.lru_cache(maxsize=256)
def _stacking(header: bytes, height: int, width: int) -> _Stacking | None:
    """None unless the header is baseline with the standard Huffman tables, as our grey is."""
    frame = header.rfind(_FRAME)
    for chroma, (unit_height, unit_width) in _UNIT_SHAPES.items():
        grey = _grey_jpeg(height, width, chroma)
        grey_frame, grey_data = grey.find(_FRAME), grey.find(_SCAN) + _SCAN_HEADER_BYTES
        if frame < 0 or header[frame:] != grey[grey_frame:grey_data]:
            continue
        if height % unit_height or b"Adobe" in header:  # That marker can declare RGB.
            return None
        units = height // unit_height * -(-width // unit_width)
        interval = b"\xff\xdd\x00\x04" + units.to_bytes(2, "big")
        markers = [bytes([0xFF, 0xD0 + number]) for number in range(8)]
        height_at = frame + len(_FRAME)
        before_scan, scan = (
            header[height_at + 2 : -_SCAN_HEADER_BYTES],
            header[-_SCAN_HEADER_BYTES:],
        )
        body = grey[grey_data : -len(_END)]
        if chroma != "420":
            return _Stacking(header[:height_at], before_scan + interval + scan, markers, False)
        joints = [markers[n] + body + markers[(n + 1) % 8] for n in range(1, 8, 2)]
        after_height = before_scan + interval + scan + body + markers[0]
        return _Stacking(header[:height_at], after_height, joints, True)
    return None


@functools.lru_cache(maxsize=16)
def _grey_jpeg(height: int, width: int, chroma: str) -> bytes:
    """All its coefficients are zero, so it is the same grey under any quantisation."""
    grey = np.full((height, width, 3), 128, np.uint8)
    return bytes(simplejpeg.encode_jpeg(grey, colorsubsampling=chroma))


def _decode_stacked(stacking: _Stacking, bodies: list[bytes], height: int) -> codec.Pixels:
    count = 2 * len(bodies) + 1 if stacking.blends else len(bodies)
    pieces = [stacking.before_height, (count * height).to_bytes(2, "big"), stacking.after_height]
    pieces += itertools.chain.from_iterable(zip(bodies, itertools.cycle(stacking.joints)))
    pieces[-1] = pieces[-1][:-2] + _END
    tall = simplejpeg.decode_jpeg(b"".join(pieces), fastdct=True)
    pixels: codec.Pixels = tall.reshape(count, height, -1, 3)
    if not stacking.blends:
        return pixels
    edges = pixels[1::2, :: height - 1]
    rgb = np.moveaxis(edges, 3, 0).astype(np.float32, order="C")
    luma = rgb[0] * _LUMA[0] + rgb[1] * _LUMA[1] + rgb[2] * _LUMA[2]
    # They were blended 3 to 1 with grey: keep the luma, and scale the rest by 4/3.
    np.moveaxis(edges, 3, 0)[...] = np.clip((4 * rgb - luma) / 3 + 0.5, 0, 255)
    return pixels[1::2]
