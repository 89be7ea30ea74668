"""Crops, resizes, flips and turns, with torchvision's names and arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, get_args

import numpy as np
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices, Keys, uniform
from shardkit.base.units import whole_number
from shardkit.pixels.resample import Interpolation
from shardkit.transforms.cuts import PaddingMode
from shardkit.transforms.geometry import Fill, Geometry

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
    only_mirrors: ClassVar[bool] = False
    """Whether it is a flip or a turn."""

    @property
    def pads(self) -> bool:
        """Whether it may add padding, after which no crop or resize can be folded in."""
        return False

    def __call__(self, value: object) -> object:
        """Refuse, since a loader applies it to whole batches, with its own random numbers."""
        raise UsageError(
            f"{type(self).__name__} goes into a loader's transforms, and cannot be called; "
            "for several views of one image, see shardkit.transforms.From"
        )

    def __post_init__(self) -> None:  # noqa: B027
        """Check the arguments. Subclasses extend this."""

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
        super().__post_init__()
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
class _Resizing(Geometric):
    resizes = True
    interpolation: Interpolation = field(default="bilinear", kw_only=True)

    def __post_init__(self) -> None:
        name = getattr(self.interpolation, "value", self.interpolation)  # Of torchvision's enum.
        if name not in get_args(Interpolation):
            raise UsageError(
                f"interpolation is 'bilinear', 'bicubic' or 'nearest', not {self.interpolation!r}"
            )
        object.__setattr__(self, "interpolation", name)


@dataclass(frozen=True)
class Resize(_Sized, _Resizing):
    """Resize to (height, width), or bring the shorter side to one number and keep the shape."""

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        if np.ndim(self.size):
            geometry.resize(self._pair, self.interpolation)
        else:
            shape = geometry.shape
            geometry.resize(
                shape * self._pair[0] // shape.min(1, keepdims=True), self.interpolation
            )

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
class RandomShortestSize(_Resizing):
    """Bring the shorter side to one of `min_size`, or less if the longer would pass `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.size(self.min_size):
            raise UsageError("min_size is a number, or a list of some")
        for side in np.ravel(self.min_size).tolist():
            whole_number("min_size", side)
        if self.max_size is not None:
            whole_number("max_size", self.max_size)

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        shape, choices = geometry.shape, np.ravel(self.min_size)
        chosen = choices[(uniform(keys, 1) * len(choices)).astype(np.intp)]
        scale = chosen / shape.min(1, keepdims=True)
        if self.max_size is not None:
            scale = np.minimum(scale, self.max_size / shape.max(1, keepdims=True))
        geometry.resize(np.maximum((shape * scale).astype(np.int64), 1), self.interpolation)

    @override
    def output_size(self, size: tuple[int, int] | None) -> None:
        return None


@dataclass(frozen=True)
class ResizeAndPad(_Sized, _Resizing):
    """Resize to fit into `size`, undistorted, and pad below and to the right, or all round."""

    fill: Fill = 0
    center: bool = False

    @property
    @override
    def pads(self) -> bool:
        return True

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        scale = (self._pair / geometry.shape).min(1, keepdims=True)
        fitted = np.maximum(np.round(geometry.shape * scale), 1).astype(np.int64)
        geometry.resize(fitted, self.interpolation)
        spare = self._pair - fitted
        before = spare // 2 if self.center else np.zeros_like(spare)
        geometry.pad(before, spare - before, "constant", self.fill)


@dataclass(frozen=True)
class RandomCrop(_Sized):
    """Cut at a random place.

    `padding` is added first: one number, (sides, top and bottom), or (left, top, right, bottom).
    With `pad_if_needed`, so is whatever a smaller picture lacks.
    """

    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: PaddingMode = "constant"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.padding_mode not in get_args(PaddingMode):
            raise UsageError("padding_mode is 'constant', 'edge' or 'reflect'")
        if np.size(np.array(self.padding)) not in (1, 2, 4):
            raise UsageError(f"padding is one, two or four numbers, not {self.padding!r}")
        for margin in self._margins.ravel().tolist():
            whole_number("padding", margin, 0)
        if self.padding_mode == "reflect" and (2 * self._margins >= self._pair).any():
            raise UsageError("reflected padding must be less than half of the crop's size")
        if (self._margins >= self._pair).any():
            raise UsageError("a crop could hold nothing but padding; pad by less than its size")

    @cached_property
    def _margins(self) -> Indices:
        """The padding before and after, each as (y, x)."""
        given = 0 if self.padding is None else self.padding
        return np.resize(given, 4).reshape(2, 2)[:, ::-1]

    @property
    @override
    def pads(self) -> bool:
        return self.pad_if_needed or bool(self._margins.any())

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        shape, (before, after) = geometry.shape, self._margins
        if self.pad_if_needed:
            lacking = np.maximum(self._pair - (before + shape + after), 0)
            before, after = before + lacking, after + lacking
        places = before + shape + after - self._pair + 1
        corner = np.floor(uniform(keys, 2) * places).astype(np.int64) - before
        corner = geometry.on_grid(corner, self._pair)
        if not self.pads or (places < 1).any():  # In the second case this raises.
            geometry.crop(corner, self._pair)
            return
        start, end = np.maximum(corner, 0), np.minimum(corner + self._pair, shape)
        geometry.crop(start, end - start)
        geometry.pad(start - corner, corner + self._pair - end, self.padding_mode, self.fill)


@dataclass(frozen=True)
class RandomResizedCrop(_Sized, _Resizing):
    """Cut a random share `scale` of the area, with width over height in `ratio`, and resize it."""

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
        geometry.resize(self._pair, self.interpolation)


@dataclass(frozen=True)
class _Flip(Geometric):
    only_mirrors = True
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

    only_mirrors = True

    @override
    def apply(self, geometry: Geometry, keys: Keys) -> None:
        flips = uniform(keys, 2) < 0.5
        geometry.mirror(flips)
        geometry.transpose(flips[:, 0] ^ flips[:, 1])  # Two reflections make a turn.

    @override
    def output_size(self, size: tuple[int, int] | None) -> tuple[int, int] | None:
        return size if size and size[0] == size[1] else None
