"""Antialiased resizing. Both back ends apply Pillow's filter and agree within one level."""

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

_TRIANGLE = PIL.Image.Resampling.BILINEAR
_per_thread = threading.local()


def resize_image(pixels: Pixels, box: Box, height: int, width: int) -> Pixels:
    """Resize a box of an RGB image with a triangle filter. The result may be read-only."""
    left, top, right, bottom = box
    if simd is None:
        return np.asarray(PIL.Image.fromarray(pixels).resize((width, height), _TRIANGLE, box))
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = simd.Resizer()  # It keeps scratch memory, so it cannot be shared.
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType.bilinear),
        crop_box=simd.CropBox(left, top, right - left, bottom - top),
    )
    source = simd.ImageData(pixels.shape[1], pixels.shape[0], simd.PixelType.U8x3, pixels.tobytes())
    target = simd.ImageData(width, height, simd.PixelType.U8x3)
    _per_thread.resizer.resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(height, width, 3)


def resize_planes(
    planes: NDArray[Any], box: Box, height: int, width: int, blend: bool
) -> NDArray[Any]:
    """Resize a box of an array's last two axes: to the nearest value, or with `blend` filtered."""
    left, top, right, bottom = box
    if not blend:
        rows = (top + (np.arange(height) + 0.5) * (bottom - top) / height).astype(np.intp)
        columns = (left + (np.arange(width) + 0.5) * (right - left) / width).astype(np.intp)
        return planes[..., rows[:, None], columns]
    resized = np.empty((*planes.shape[:-2], height, width), planes.dtype)
    for index in np.ndindex(planes.shape[:-2]):
        plane = PIL.Image.fromarray(planes[index].astype(np.float32))
        values = np.asarray(plane.resize((width, height), _TRIANGLE, box))
        resized[index] = values if planes.dtype.kind == "f" else np.rint(values)
    return resized
