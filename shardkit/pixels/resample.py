"""Antialiased resizing. Both back ends apply Pillow's filters and agree within one level."""

import threading
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from shardkit.pixels.codec import Pixels

try:
    import cykooz_resizer as simd
except ImportError:
    simd = None

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_per_thread = threading.local()


def resize_image(pixels: Pixels, box: Box, height: int, width: int, area: bool = False) -> Pixels:
    """Resize a box of an RGB image with a triangle filter, or with `area` a box filter.

    The result may be read-only.
    """
    left, top, right, bottom = box
    # A box filter would enlarge by repeating pixels.
    area = area and right - left >= width and bottom - top >= height
    if simd is None:
        kind = PIL.Image.Resampling.BOX if area else PIL.Image.Resampling.BILINEAR
        return np.asarray(PIL.Image.fromarray(pixels).resize((width, height), kind, box))
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = simd.Resizer()  # It keeps scratch memory, so it cannot be shared.
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType.box if area else simd.FilterType.bilinear),
        crop_box=simd.CropBox(left, top, right - left, bottom - top),
    )
    source = simd.ImageData(pixels.shape[1], pixels.shape[0], simd.PixelType.U8x3, pixels.tobytes())
    target = simd.ImageData(width, height, simd.PixelType.U8x3)
    _per_thread.resizer.resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(height, width, 3)


def resize_planes(planes: NDArray[Any], box: Box, height: int, width: int) -> NDArray[Any]:
    """Resize a box of an array's last two axes.

    Floats take the triangle filter, in single precision. Integers take the nearest value, since
    they may be class codes.
    """
    left, top, right, bottom = box
    if planes.dtype.kind != "f":
        rows = (top + (np.arange(height) + 0.5) * (bottom - top) / height).astype(np.intp)
        columns = (left + (np.arange(width) + 0.5) * (right - left) / width).astype(np.intp)
        return planes[..., rows[:, None], columns]
    resized = np.empty((*planes.shape[:-2], height, width), planes.dtype)
    for index in np.ndindex(planes.shape[:-2]):
        plane = PIL.Image.fromarray(planes[index].astype(np.float32))
        resized[index] = plane.resize((width, height), PIL.Image.Resampling.BILINEAR, box)
    return resized
