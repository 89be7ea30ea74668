"""Standardising each channel."""

from typing import Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.errors import UsageError
from shardkit.core.fields import Array, Field, Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Layout = Literal["CHW", "HWC"]
FloatType = Literal["float32", "float16", "bfloat16"]


class NormalizeOptions(TypedDict, total=False):
    """The arguments of `Normalize`."""

    mean: ArrayLike
    std: ArrayLike
    layout: Layout
    dtype: FloatType


class Normalize:
    """`(value - mean) / std` for each channel. It must be the last in its list.

    An Image is first scaled to [0, 1], as in torchvision, and comes out in `layout`. An Array
    is taken in its own units and keeps its axes. The defaults are for images: ImageNet's, in CHW.
    """

    def __init__(
        self,
        mean: ArrayLike = IMAGENET_MEAN,
        std: ArrayLike = IMAGENET_STD,
        layout: Layout = "CHW",
        dtype: FloatType = "float32",
    ) -> None:
        self.mean, self.std = (np.array(given, np.float64, ndmin=1) for given in (mean, std))
        name = str(dtype).removeprefix("torch.") if "torch" in type(dtype).__module__ else dtype
        self.is_bfloat16 = name == "bfloat16"
        """NumPy has no such type, so `dtype` is then float32, and the loader narrows the batch."""
        self.layout, self.dtype = layout, np.dtype("float32" if self.is_bfloat16 else name)
        self._only_for_images = mean is IMAGENET_MEAN or std is IMAGENET_STD or layout == "HWC"
        is_finite = np.isfinite(self.mean).all() and np.isfinite(self.std).all()
        if not is_finite or self.std.min() <= 0:
            raise UsageError(f"mean must be finite and std above zero, not {mean!r} and {std!r}")
        if layout not in ("CHW", "HWC") or self.dtype not in (np.float32, np.float16):
            raise UsageError(
                "layout is 'CHW' or 'HWC', and dtype is 'float32', 'float16' or 'bfloat16'"
            )

    def __repr__(self) -> str:
        return f"Normalize({self.mean.tolist()}, {self.std.tolist()})"

    def in_stored_units(self, field: Field) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Mean and std in the units of a field's values, shaped to broadcast over one of them."""
        channels, axes_after, scale = 3, 0, 255
        if isinstance(field, Array):
            if self._only_for_images:
                raise UsageError(
                    "an Array is normalised in its own units and layout: give Normalize its mean "
                    "and std, such as those in ds.stats, and no layout"
                )
            shape = field.shape or (1,)
            channels = shape[field.channel_axis] or 1  # None if the number varies.
            axes_after = max(len(field.shape) - field.channel_axis - 1, 0)
            scale = 1
        elif not isinstance(field, Image):
            raise UsageError(f"Normalize takes an Image or an Array, not {field}")
        elif max(self.mean.max(), self.std.max()) > 1:
            raise UsageError(f"{self}: images are scaled to [0, 1] first; divide these by 255")
        if {self.mean.shape, self.std.shape} - {(1,), (channels,)}:
            raise UsageError(f"{self} does not have one value for each of {channels} channels")
        mean, std = np.broadcast_arrays(scale * self.mean, scale * self.std)
        per_channel = (-1,) + (1,) * axes_after
        return (
            mean.astype(np.float32).reshape(per_channel),
            std.astype(np.float32).reshape(per_channel),
        )
