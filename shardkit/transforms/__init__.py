"""What loaders do to a field: `Loader(..., transforms={"image": [RandomResizedCrop(224)]})`.

A list may also hold plain functions of one value. Crops, resizes, flips and turns that follow
one another are folded into one resampling. Random ones draw from the seed, the epoch and the
sample. A tuple of names, such as `("image", "mask", "boxes")`, moves those fields together.
"""

from shardkit.transforms.arrangement import CropOf, From
from shardkit.transforms.geometric import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
    RandomShortestSize,
    RandomVerticalFlip,
    Resize,
    ResizeAndPad,
)
from shardkit.transforms.normalize import Normalize
from shardkit.transforms.presets import eval_transforms, train_transforms
from shardkit.transforms.steps import Seeded
from shardkit.transforms.torchvision import Torchvision

__all__ = [
    "CenterCrop",
    "CropOf",
    "From",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomQuarterTurn",
    "RandomResizedCrop",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "Resize",
    "ResizeAndPad",
    "Seeded",
    "Torchvision",
    "eval_transforms",
    "train_transforms",
]
