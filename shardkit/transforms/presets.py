"""The usual lists for image classification."""

from typing import Unpack

from shardkit.pixels.resample import Interpolation
from shardkit.transforms.geometric import (
    CenterCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from shardkit.transforms.normalize import Normalize, NormalizeOptions
from shardkit.transforms.steps import Transform


def train_transforms(
    size: int = 224,
    *,
    interpolation: Interpolation = "bilinear",
    **normalize: Unpack[NormalizeOptions],
) -> list[Transform]:
    """Random resized crop, flip, and `Normalize(**normalize)`, by default ImageNet's in CHW."""
    crop = RandomResizedCrop(size, interpolation=interpolation)
    return [crop, RandomHorizontalFlip(), Normalize(**normalize)]


def eval_transforms(
    size: int = 224,
    resize: int | None = None,
    *,
    interpolation: Interpolation = "bilinear",
    **normalize: Unpack[NormalizeOptions],
) -> list[Transform]:
    """Shorter side to `resize` (256 for 224), centre crop, and `Normalize(**normalize)`."""
    resizing = Resize(resize or round(size * 256 / 224), interpolation=interpolation)
    return [resizing, CenterCrop(size), Normalize(**normalize)]
