"""Any run of crops, resizes, flips and turns, reduced to one box and one size for each sample."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.pixels.codec import Pixels
from shardkit.pixels.resample import Box, resize_image, resize_planes


class Cut(NamedTuple):
    """One sample's geometry: take a region, resize a box within it, flip, then transpose."""

    rows: slice
    columns: slice
    box: Box | None
    """None if the region is the result as it is."""
    size: list[int]
    flip: list[bool]
    transposed: bool

    def of_image(self, pixels: Pixels) -> Pixels:
        """Cut an image of shape (height, width, 3)."""
        pixels = pixels[self.rows, self.columns]
        if self.box:
            pixels = resize_image(pixels, self.box, self.size[0], self.size[1])
        return self._oriented(pixels.transpose(2, 0, 1)).transpose(1, 2, 0)

    def of_planes(self, planes: NDArray[Any], blend: bool) -> NDArray[Any]:
        """Cut an array's last two axes."""
        planes = planes[..., self.rows, self.columns]
        if self.box:
            planes = resize_planes(planes, self.box, self.size[0], self.size[1], blend)
        return self._oriented(planes)

    def _oriented(self, planes: NDArray[Any]) -> NDArray[Any]:
        row_step = -1 if self.flip[0] else 1
        column_step = -1 if self.flip[1] else 1
        planes = planes[..., ::row_step, ::column_step]
        return planes.swapaxes(-1, -2) if self.transposed else planes


class Geometry:
    """The geometry of a batch. Arrays have a row per sample, and (y, x) in the source's axes."""

    def __init__(self, sizes: ArrayLike) -> None:
        self.size: Indices = np.array(sizes, np.int64)
        self.start = np.zeros(self.size.shape)
        self.extent = self.size.astype(np.float64)
        self.flip = np.zeros(self.size.shape, bool)
        self.transposed = np.zeros(len(self.size), bool)
        # What was cropped away before a resize must not bleed in through the filter.
        self._low, self._high = self.start.copy(), self.extent.copy()

    def _swapped(self, pairs: ArrayLike) -> NDArray[Any]:
        """Convert between the axes of the source and those of the result so far."""
        pairs = np.asarray(pairs)
        return np.where(self.transposed[:, None], pairs[..., ::-1], pairs)

    @property
    def shape(self) -> Indices:
        """Height and width of the result so far."""
        return self._swapped(self.size)

    def crop(self, offset: ArrayLike, shape: ArrayLike) -> None:
        """Keep `shape` pixels from `offset` on, both in the axes of the result so far."""
        size, offset = self._swapped(shape), self._swapped(offset)
        too_large = (size > self.size).any(1)
        if too_large.any():
            raise DataError(
                f"a crop of {self._swapped(size)[too_large][0].tolist()} does not fit into "
                f"{self.shape[too_large][0].tolist()}; put a Resize before it"
            )
        scale = self.extent / self.size
        self.start += np.where(self.flip, self.size - offset - size, offset) * scale
        self.extent, self.size = size * scale, size
        self._low = np.where(scale == 1, np.floor(self.start), self._low)
        self._high = np.where(scale == 1, np.ceil(self.start + self.extent), self._high)

    def resize(self, shape: ArrayLike) -> None:
        """Resample the result so far to this height and width."""
        self.size = self._swapped(shape)

    def mirror(self, axes: ArrayLike) -> None:
        """Reverse the result so far along the axes, (y, x), that are true for each sample."""
        self.flip ^= self._swapped(axes)

    def transpose(self, chosen: NDArray[np.bool_]) -> None:
        """Swap the rows and the columns of the chosen samples."""
        self.transposed ^= chosen

    def regions(self) -> tuple[Indices, Indices, NDArray[np.float64], NDArray[np.float64]]:
        """Start and end of the pixels that the filter needs, then of the box within those."""
        reach = np.maximum(self.extent / self.size, 1)
        low = np.maximum(np.floor(self.start - reach), self._low)
        high = np.minimum(np.ceil(self.start + self.extent + reach), self._high)
        start = np.maximum(self.start - low, 0)
        end = np.minimum(start + self.extent, high - low)
        return low.astype(np.int64), high.astype(np.int64), start, end

    def table(self) -> NDArray[np.float64]:
        """The cuts as the kernel takes them: `regions`, then size, flips and transposition."""
        return np.hstack([*self.regions(), self.size, self.flip, self.transposed[:, None]])

    def cuts(self) -> Iterator[Cut]:
        """Each sample's geometry, to apply without the kernel."""
        low, high, start, end = self.regions()
        resampled = ((high - low != self.size) | (self.extent != self.size)).any(1)
        regions = np.hstack([low, high])
        boxes = np.hstack([start[:, ::-1], end[:, ::-1]])  # Pillow's boxes have x first.
        columns = (regions, boxes, resampled, self.size, self.flip, self.transposed)
        samples = zip(*(column.tolist() for column in columns), strict=True)
        for (top, left, bottom, right), box, is_resampled, size, flip, transposed in samples:
            box = tuple(box) if is_resampled else None
            yield Cut(slice(top, bottom), slice(left, right), box, size, flip, transposed)
