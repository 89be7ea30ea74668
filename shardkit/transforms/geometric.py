"""Crops, resizes, flips and turns, with torchvision's names and arithmetic."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Keys, uniform
from shardkit.base.units import whole_number
from shardkit.transforms.geometry import Geometry

Size = int | tuple[int, int]
"""One side, or height and width."""

_CROP_ATTEMPTS = 10
_Y_AXIS, _X_AXIS = np.array([True, False]), np.array([False, True])


class Geometric(ABC):
    """A transform that moves pixels: a crop, a resize, a flip or a turn.

    On an Array it acts on the last two axes, or the two before "channel". A subclass's name salts
    its random draws, so renaming one changes what a seed gives.
    """

    resizes: ClassVar[bool] = False

    @abstractmethod
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        """Add this step to a batch's geometry, drawing from one key for each sample."""

    def output_size(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        """The height and width of every result, if known, given those of every input."""
        return size


@dataclass(frozen=True)
class _Sized(Geometric):
    size: Size

    def __post_init__(self) -> None:
        if np.shape(self.size) not in ((), (2,)):
            raise UsageError(f"a size is one number or (height, width), not {self.size!r}")
        for side in self._pair:
            whole_number("size", side)

    @cached_property
    def _pair(self) -> tuple[int, int]:
        height, width = np.broadcast_to(self.size, 2).tolist()
        return height, width

    @override
    def output_size(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        return self._pair


@dataclass(frozen=True)
class Resize(_Sized):
    """Resize to (height, width), or bring the shorter side to one number and keep the shape."""

    resizes = True

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        if np.ndim(self.size):
            geometry.resize(self._pair)
        else:
            shape = geometry.shape
            geometry.resize(shape * self._pair[0] // shape.min(1, keepdims=True))

    @override
    def output_size(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        if np.ndim(self.size):
            return self._pair
        if size is None:
            return None
        height, width = size
        side, shorter = self._pair[0], min(size)
        return height * side // shorter, width * side // shorter


@dataclass(frozen=True)
class CenterCrop(_Sized):
    """Cut out the middle."""

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        geometry.crop(np.round((geometry.shape - self._pair) / 2), self._pair)


@dataclass(frozen=True)
class RandomCrop(_Sized):
    """Cut at a random place."""

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        places = geometry.shape - self._pair + 1
        geometry.crop(np.floor(uniform(keys, 2) * places), self._pair)


@dataclass(frozen=True)
class RandomResizedCrop(_Sized):
    """Cut a random share `scale` of the area, with width over height in `ratio`, and resize it."""

    resizes = True
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, pair in (("scale", self.scale), ("ratio", self.ratio)):
            if np.shape(pair) != (2,) or not 0 < pair[0] <= pair[1]:
                raise UsageError(f"{name} must be (low, high) above zero, not {pair}")

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        shape = geometry.shape
        # For each sample, two draws place the crop, and two more size each attempt.
        draws = uniform(keys, 2 + 2 * _CROP_ATTEMPTS)
        place_draws, area_draws, ratio_draws = draws[:, :2], draws[:, 2::2], draws[:, 3::2]
        area = shape.prod(1, keepdims=True) * np.interp(area_draws, (0, 1), self.scale)
        ratio = np.exp(np.interp(ratio_draws, (0, 1), np.log(self.ratio)))
        attempts = np.round(np.sqrt(np.stack([area / ratio, area * ratio], 2)))
        fits = ((attempts >= 1) & (attempts <= shape[:, None])).all(2)
        found = fits.any(1, keepdims=True)

        # If no attempt fits, the largest central crop of an allowed ratio.
        height, width = shape.T
        widest = np.stack([width / self.ratio[0], height * self.ratio[1]], 1)
        fallback = np.clip(np.round(widest), 1, shape)
        first_fitting = attempts[np.arange(len(shape)), fits.argmax(1)]
        size = np.where(found, first_fitting, fallback)
        offset = np.where(found, place_draws * (shape - size + 1), (shape - size) / 2)
        geometry.crop(np.floor(offset), size.astype(np.int64))
        geometry.resize(self._pair)


@dataclass(frozen=True)
class _Flip(Geometric):
    p: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise UsageError(f"p is a probability from 0 to 1, not {self.p}")


@dataclass(frozen=True)
class RandomHorizontalFlip(_Flip):
    """Swap left and right, with probability `p`."""

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        geometry.mirror((uniform(keys, 1) < self.p) & _X_AXIS)


@dataclass(frozen=True)
class RandomVerticalFlip(_Flip):
    """Swap top and bottom, with probability `p`."""

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        geometry.mirror((uniform(keys, 1) < self.p) & _Y_AXIS)


@dataclass(frozen=True)
class RandomQuarterTurn(Geometric):
    """Turn by 0, 90, 180 or 270 degrees."""

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        flips = uniform(keys, 2) < 0.5
        geometry.mirror(flips)
        geometry.transpose(flips[:, 0] ^ flips[:, 1])  # Two reflections make a turn.

    @override
    def output_size(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        return size if size and size[0] == size[1] else None
