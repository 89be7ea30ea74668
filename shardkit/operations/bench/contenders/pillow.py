"""Decoding and cropping with Pillow, for the peers that have no decoder of their own."""

import io
import math
import random
from typing import Any

import numpy as np
import PIL.Image

from shardkit.operations.bench.workload import CROP, CROP_AREAS

_WIDEST_RATIO = 4 / 3
_CROP_ATTEMPTS = 10


def pillow_decode(images: list[str], cropped: list[str], sample: dict[str, Any]) -> dict[str, Any]:
    """Decode a sample's images, and give those in `cropped` a random resized crop."""
    for name in images:
        image = PIL.Image.open(io.BytesIO(sample[name])).convert("RGB")
        if name in cropped:
            box = _random_box(*image.size)
            image = image.resize((CROP, CROP), PIL.Image.Resampling.BILINEAR, box)
        sample[name] = np.asarray(image)
    return sample


def _random_box(width: int, height: int) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of a crop, or of the whole image if no attempt fits."""
    for _ in range(_CROP_ATTEMPTS):
        area = width * height * random.uniform(*CROP_AREAS)
        ratio = _WIDEST_RATIO ** random.uniform(-1, 1)
        box_width, box_height = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if box_width <= width and box_height <= height:
            left = random.uniform(0, width - box_width)
            top = random.uniform(0, height - box_height)
            return left, top, left + box_width, top + box_height
    return 0, 0, width, height
