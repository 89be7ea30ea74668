"""Any run of crops, resizes, flips and turns, reduced to one box and one size for each sample."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.pixels.resample import Interpolation
from shardkit.transforms.cuts import Cut, Margins, PaddingMode

Fill = float | Sequence[float] | Mapping[str, float | Sequence[float]]
"""What padding consists of: a value, one for each channel, or either of those by field name."""


class Move(NamedTuple):
    """What one step does to (y, x) coordinates: scale, shift, and then perhaps swap the two.

    Each member has a row for each sample.
    """

    scale: NDArray[np.float64]
    shift: NDArray[np.float64]
    swaps: NDArray[np.bool_]
    shape: Indices
    """The height and width after it."""

    def of_rows(self, rows: list[int]) -> "Move":
        """The move of some of the samples."""
        return Move(self.scale[rows], self.shift[rows], self.swaps[rows], self.shape[rows])

    @classmethod
    def none(cls, shape: Indices) -> "Move":
        """The move that leaves everything where it is."""
        return cls(np.ones(shape.shape), np.zeros(shape.shape), np.zeros(len(shape), bool), shape)


def scaled_lengths(
    lengths: ArrayLike, own: ArrayLike, lead: ArrayLike, is_resized: bool
) -> Indices:
    """Lengths in one field's result as lengths in another's, given the two fields' stored sizes.

    A field that is a half or a quarter of the other but for rounding is resized to just that.
    """
    ratio = np.divide(own, lead)
    if is_resized:
        factor = np.maximum(np.rint(1 / ratio), 1)
        ratio = np.where(np.abs(np.divide(lead, factor) - own) < 1, 1 / factor, ratio)
    scaled: Indices = np.rint(np.round(ratio * lengths, 9)).astype(np.int64)
    return scaled


class Geometry:
    """The geometry of a batch. Arrays have a row per sample, and (y, x) in the source's axes.

    With a `grid`, random crops start at multiples of it. If `is_traced`, each step is also kept in
    `moves`, by which coordinates can follow.
    """

    def __init__(
        self, sizes: ArrayLike, grid: Indices | None = None, is_traced: bool = False
    ) -> None:
        self.source_size: Indices = np.array(sizes, np.int64)
        self.size = self.source_size
        """Of the resized box, without any padding."""
        self.start = np.zeros(self.size.shape)
        self.extent = self.size.astype(np.float64)
        self.flip = np.zeros(self.size.shape, bool)
        self.transposed = np.zeros(len(self.size), bool)
        self.interpolation: Interpolation = "bilinear"
        self.padding_mode: PaddingMode = "constant"
        self.fill: Fill = 0
        self.moves: list[Move] = []
        # What was cropped away before a resize must not bleed in through the filter.
        self._low, self._high = self.start.copy(), self.extent.copy()
        self._margins: tuple[Indices, Indices] | None = None  # On the source's low and high sides.
        self._is_resized = False
        self._grid, self._is_traced = grid, is_traced

    def _swapped(self, pairs: ArrayLike) -> NDArray[Any]:
        """Convert between the axes of the source and those of the result so far."""
        pairs = np.asarray(pairs)
        return np.where(self.transposed[:, None], pairs[..., ::-1], pairs)

    @property
    def shape(self) -> Indices:
        """Height and width of the result so far."""
        if self._margins is None:
            return self.unpadded_shape
        return self._swapped(self._margins[0] + self.size + self._margins[1])

    @property
    def unpadded_shape(self) -> Indices:
        """The same without the padding."""
        return self._swapped(self.size)

    @property
    def is_padded(self) -> bool:
        """Whether there is padding. After that, only flips and turns can be added."""
        return self._margins is not None

    @property
    def grid_after(self) -> Indices | None:
        """The grid in the axes of the result. A resize leaves none."""
        if self._grid is None:
            return None
        return self._swapped(np.where(self.extent == self.size, self._grid, 1))

    def on_grid(self, offset: NDArray[Any], shape: ArrayLike) -> NDArray[Any]:
        """A crop's offset, moved back to the grid if the crop is a whole number of its cells."""
        grid = self.grid_after
        if grid is None:
            return offset
        return np.where(np.asarray(shape) % grid == 0, offset // grid * grid, offset)

    def crop(self, offset: ArrayLike, shape: ArrayLike) -> None:
        """Keep `shape` pixels from `offset` on, both in the axes of the result so far."""
        size, corner = self._swapped(shape), self._swapped(offset)
        too_large = (size > self.size).any(1)
        if too_large.any():
            raise DataError(
                f"a crop of {self._swapped(size)[too_large][0].tolist()} does not fit into "
                f"{self.shape[too_large][0].tolist()}; put a Resize before it"
            )
        scale = self.extent / self.size
        self.start += np.where(self.flip, self.size - corner - size, corner) * scale
        self.extent, self.size = size * scale, size
        self._low = np.where(scale == 1, np.floor(self.start), self._low)
        self._high = np.where(scale == 1, np.ceil(self.start + self.extent), self._high)
        if self._is_traced:
            self._trace(shift=np.negative(offset))

    def resize(self, shape: ArrayLike, interpolation: Interpolation = "bilinear") -> None:
        """Resample the result so far to this height and width."""
        before, self._is_resized = self.size, True
        self.size, self.interpolation = self._swapped(shape), interpolation
        if self._is_traced:
            self._trace(scale=self._swapped(self.size / before))

    def pad(self, before: ArrayLike, after: ArrayLike, mode: PaddingMode, fill: Fill) -> None:
        """Add rows and columns before and after those of the result so far."""
        first, last = (self._swapped(each).astype(np.int64) for each in (before, after))
        self._margins = np.where(self.flip, last, first), np.where(self.flip, first, last)
        self.padding_mode, self.fill = mode, fill
        if self._is_traced:
            self._trace(shift=before)

    def mirror(self, axes: NDArray[np.bool_]) -> None:
        """Reverse the result so far along the axes, (y, x), that are true for each sample."""
        self.flip ^= self._swapped(axes)
        if self._is_traced:
            self._trace(scale=np.where(axes, -1, 1), shift=np.where(axes, self.shape, 0))

    def transpose(self, chosen: NDArray[np.bool_]) -> None:
        """Swap the rows and the columns of the chosen samples."""
        self.transposed ^= chosen
        if self._is_traced:
            self._trace(swaps=chosen)

    def _trace(self, scale: ArrayLike = 1, shift: ArrayLike = 0, swaps: ArrayLike = False) -> None:
        pairs = [np.full(self.size.shape, each, np.float64) for each in (scale, shift)]
        self.moves.append(Move(pairs[0], pairs[1], np.full(len(self.size), swaps), self.shape))

    def scaled_to(self, sizes: ArrayLike) -> "Geometry":
        """The same geometry for a field that covers the same area with other numbers of pixels."""
        own_size = np.array(sizes, np.int64)
        if np.array_equal(own_size, self.source_size):
            return self

        def scaled(lengths: NDArray[Any]) -> NDArray[np.float64]:
            # Rounded, so that a box which falls on whole pixels is seen to.
            exact: NDArray[np.float64] = np.round(lengths * own_size / self.source_size, 9)
            return exact

        def in_pixels(lengths: NDArray[Any]) -> Indices:
            return scaled_lengths(lengths, own_size, self.source_size, self._is_resized)

        other = copy.copy(self)
        other.source_size, other.size = own_size, np.maximum(in_pixels(self.size), 1)
        other.start, other.extent = scaled(self.start), scaled(self.extent)
        other._low, other._high = np.floor(scaled(self._low)), np.ceil(scaled(self._high))
        if self._margins is not None:
            low, high = self._margins
            both = np.maximum(in_pixels(low + self.size + high) - other.size, 0)
            own_low = np.minimum(in_pixels(low), both)
            other._margins = own_low, both - own_low
        return other

    def regions(self) -> tuple[Indices, Indices, NDArray[np.float64], NDArray[np.float64]]:
        """Start and end of the pixels that the filter needs, then of the box within those."""
        reach = np.maximum(self.extent / self.size, 1)
        if self.interpolation == "bicubic":
            reach *= 2
        low = np.maximum(np.floor(self.start - reach), self._low)
        high = np.minimum(np.ceil(self.start + self.extent + reach), self._high)
        start = np.maximum(self.start - low, 0)
        end = np.minimum(start + self.extent, high - low)
        return low.astype(np.int64), high.astype(np.int64), start, end

    def table(self) -> NDArray[np.float64]:
        """The cuts as the kernel takes them: `regions`, then size, flips and transposition."""
        return np.hstack([*self.regions(), self.size, self.flip, self.transposed[:, None]])

    def margins(self) -> Sequence[Margins | None]:
        """Each sample's padding, on the sides of the result."""
        if self._margins is None:
            return [None] * len(self.size)
        low, high = self._margins
        before = self._swapped(np.where(self.flip, high, low))
        after = self._swapped(np.where(self.flip, low, high))
        return list(np.stack([before, after], 2).tolist())

    def cuts(self) -> Iterator[Cut]:
        """Each sample's geometry, to apply without the kernel."""
        low, high, start, end = self.regions()
        resampled = ((high - low != self.size) | (self.extent != self.size)).any(1)
        regions = np.hstack([low, high])
        boxes = np.hstack([start[:, ::-1], end[:, ::-1]])  # Pillow's boxes have x first.
        columns = (regions, boxes, resampled, self.size, self.flip, self.transposed)
        samples = zip(*(column.tolist() for column in columns), self.margins(), strict=True)
        for (top, left, bottom, right), box, is_resampled, size, flip, turned, margins in samples:
            yield Cut(
                rows=slice(top, bottom),
                columns=slice(left, right),
                box=tuple(box) if is_resampled else None,
                size=size,
                flip=flip,
                transposed=turned,
                interpolation=self.interpolation,
                margins=margins,
                padding_mode=self.padding_mode,
            )
