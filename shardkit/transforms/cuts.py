"""One sample's geometry, applied with NumPy and the resizing libraries."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.pixels.codec import Pixels
from shardkit.pixels.resample import Box, Interpolation, resize_image, resize_planes

PaddingMode = Literal["constant", "edge", "reflect"]
Margins = list[list[int]]
"""The rows to add above and below, and the columns to add to the left and right."""


class Cut(NamedTuple):
    """The steps for one sample: take a region, resize a box in it, flip, transpose, and pad."""

    rows: slice
    columns: slice
    box: Box | None
    """None if the region needs no resizing."""
    size: list[int]
    flip: list[bool]
    transposed: bool
    interpolation: Interpolation
    margins: Margins | None
    padding_mode: PaddingMode

    def of_image(self, pixels: Pixels, fill: ArrayLike) -> Pixels:
        """Cut an image of shape (height, width, 3)."""
        pixels = self.resized(pixels[self.rows, self.columns])
        return self._finished(pixels.transpose(2, 0, 1), fill).transpose(1, 2, 0)

    def resized(self, region: Pixels) -> Pixels:
        """An image's region at the size of the result, before any flip."""
        if not self.box:
            return region
        return resize_image(region, self.box, self.size[0], self.size[1], self.interpolation)

    def of_planes(self, planes: NDArray[Any], blend: bool, fill: ArrayLike) -> NDArray[Any]:
        """Cut an array's last two axes. Without `blend`, resizing takes the nearest value."""
        planes = planes[..., self.rows, self.columns]
        if self.box:
            interpolation = self.interpolation if blend else "nearest"
            planes = resize_planes(planes, self.box, self.size[0], self.size[1], interpolation)
        return self._finished(planes, fill)

    def _finished(self, planes: NDArray[Any], fill: ArrayLike) -> NDArray[Any]:
        row_step = -1 if self.flip[0] else 1
        column_step = -1 if self.flip[1] else 1
        planes = planes[..., ::row_step, ::column_step]
        if self.transposed:
            planes = planes.swapaxes(-1, -2)
        if self.margins is None:
            return planes
        return _padded(planes, self.margins, self.padding_mode, fill)


def _padded(
    planes: NDArray[Any], margins: Margins, mode: PaddingMode, fill: ArrayLike
) -> NDArray[Any]:
    if mode != "constant":
        return np.pad(planes, [[0, 0]] * (planes.ndim - 2) + margins, mode)
    (top, bottom), (left, right) = margins
    *leading, height, width = planes.shape
    canvas = np.empty((*leading, top + height + bottom, left + width + right), planes.dtype)
    canvas[...] = np.reshape(fill, (*np.shape(fill), 1, 1))  # One value, or one for each channel.
    canvas[..., top : top + height, left : left + width] = planes
    return canvas
