"""Antialiased resizing. Both back ends apply Pillow's filters."""

import threading
from typing import Any, Literal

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

Interpolation = Literal["bilinear", "bicubic", "nearest"]

_PILLOW_FILTERS = {
    "bilinear": PIL.Image.Resampling.BILINEAR,
    "bicubic": PIL.Image.Resampling.BICUBIC,
}
_SIMD_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom"}
_per_thread = threading.local()


def resize_image(
    pixels: Pixels, box: Box, height: int, width: int, interpolation: Interpolation = "bilinear"
) -> Pixels:
    """Resize a box of an RGB image. The result may be read-only."""
    left, top, right, bottom = box
    if interpolation == "nearest":
        return _nearest(pixels.transpose(2, 0, 1), box, height, width).transpose(1, 2, 0)
    if simd is None:
        image = PIL.Image.fromarray(pixels)
        return np.asarray(image.resize((width, height), _PILLOW_FILTERS[interpolation], box))
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = simd.Resizer()  # It keeps scratch memory, so it cannot be shared.
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(getattr(simd.FilterType, _SIMD_FILTERS[interpolation])),
        crop_box=simd.CropBox(left, top, right - left, bottom - top),
    )
    source = simd.ImageData(pixels.shape[1], pixels.shape[0], simd.PixelType.U8x3, pixels.tobytes())
    target = simd.ImageData(width, height, simd.PixelType.U8x3)
    _per_thread.resizer.resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(height, width, 3)


def resize_planes(
    planes: NDArray[Any], box: Box, height: int, width: int, interpolation: Interpolation
) -> NDArray[Any]:
    """Resize a box of an array's last two axes."""
    if interpolation == "nearest":
        return _nearest(planes, box, height, width)
    resized = np.empty((*planes.shape[:-2], height, width), planes.dtype)
    for index in np.ndindex(planes.shape[:-2]):
        plane = PIL.Image.fromarray(planes[index].astype(np.float32))
        values = np.asarray(plane.resize((width, height), _PILLOW_FILTERS[interpolation], box))
        if planes.dtype.kind in "iu":  # A cubic overshoots at edges.
            limits = np.iinfo(planes.dtype)
            values = np.clip(values.astype(np.float64), limits.min, limits.max)
        resized[index] = values if planes.dtype.kind == "f" else np.rint(values)
    return resized


def _nearest(planes: NDArray[Any], box: Box, height: int, width: int) -> NDArray[Any]:
    """The value under the centre of each new pixel."""
    left, top, right, bottom = box
    rows = (top + (np.arange(height) + 0.5) * (bottom - top) / height).astype(np.intp)
    columns = (left + (np.arange(width) + 0.5) * (right - left) / width).astype(np.intp)
    return planes[..., rows[:, None], columns]
