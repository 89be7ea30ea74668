"""Decoding and cutting images: by the C kernel, or else by libraries one image at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit.base.acceleration import accelerated
from shardkit.pixels import codec
from shardkit.pixels.rendering import Finish, render
from shardkit.transforms.geometry import Geometry


def cut_each(
    images: Iterable[codec.StoredImage], geometry: Geometry, fast: bool
) -> Iterator[codec.Pixels]:
    """The pixels of each image's cut, each made only when it is asked for."""
    if not accelerated():
        for image, cut in zip(images, geometry.cuts(), strict=True):
            yield cut.of_image(codec.decode(image, fast))
        return
    for image, row, shape in zip(images, geometry.table(), geometry.shape.tolist(), strict=True):
        pixels = np.empty((*shape, 3), np.uint8)
        render([image], row[None], [pixels], fast=fast)
        yield pixels


def empty_results(sizes: NDArray[np.int64], finish: Finish, dtype: DTypeLike) -> list[NDArray[Any]]:
    """An array for a finished image of each height and width."""
    if finish.channels_first:
        return [np.empty((3, *size), dtype) for size in sizes.tolist()]
    return [np.empty((*size, 3), dtype) for size in sizes.tolist()]
