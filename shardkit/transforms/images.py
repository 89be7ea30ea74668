"""Decoding and cutting images: by the C kernel, or else by libraries one image at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from shardkit.base.acceleration import accelerated
from shardkit.pixels import codec
from shardkit.pixels.rendering import AS_PIXELS, Finish, render
from shardkit.transforms.geometry import Geometry

Targets = NDArray[Any] | list[NDArray[Any]]


def cut_each(
    images: Iterable[codec.StoredImage], geometry: Geometry, fast: bool, fill: ArrayLike
) -> Iterator[codec.Pixels]:
    """The pixels of each image's cut, each made only when it is asked for if that is possible."""
    if not accelerated():
        for image, cut in zip(images, geometry.cuts(), strict=True):
            yield cut.of_image(codec.decode(image, fast), fill)
    elif geometry.is_padded or geometry.interpolation != "bilinear":
        results = empty_results(geometry.shape, AS_PIXELS, np.uint8)
        render_cuts(list(images), geometry, results, AS_PIXELS, fast, fill)
        yield from results
    else:
        yield from _rendered_one_by_one(images, geometry, fast)


def _rendered_one_by_one(
    images: Iterable[codec.StoredImage], geometry: Geometry, fast: bool
) -> Iterator[codec.Pixels]:
    for image, row, shape in zip(images, geometry.table(), geometry.shape.tolist(), strict=True):
        pixels = np.empty((*shape, 3), np.uint8)
        render([image], row[None], [pixels], fast=fast)
        yield pixels


def render_cuts(
    images: list[codec.StoredImage],
    geometry: Geometry,
    targets: Targets,
    finish: Finish,
    fast: bool,
    fill: ArrayLike,
) -> None:
    """Cut and finish each image into its target, with the kernel for all that it can do."""
    unpadded = geometry
    if geometry.interpolation != "bilinear":
        images, unpadded = _resized_by_library(images, geometry, fast)
    if not geometry.is_padded:
        render(images, unpadded.table(), targets, finish, fast)
        return
    contents = empty_results(geometry.unpadded_shape, AS_PIXELS, np.uint8)
    render(images, unpadded.table(), contents, fast=fast)
    render(_padded(contents, geometry, fill), None, targets, finish)


def _resized_by_library(
    images: list[codec.StoredImage], geometry: Geometry, fast: bool
) -> tuple[list[codec.StoredImage], Geometry]:
    """The images cropped and resized, with the flips and turns that are still to be done."""
    low, high, _, _ = geometry.regions()
    to_regions = Geometry(geometry.source_size)
    to_regions.crop(low, high - low)
    regions = _rendered_one_by_one(images, to_regions, fast)
    resized: list[codec.StoredImage] = [
        np.ascontiguousarray(cut.resized(region))
        for cut, region in zip(geometry.cuts(), regions, strict=True)
    ]
    remaining = Geometry(geometry.size)
    remaining.flip, remaining.transposed = geometry.flip, geometry.transposed
    return resized, remaining


def _padded(contents: list[codec.Pixels], geometry: Geometry, fill: ArrayLike) -> list[Any]:
    shapes = geometry.shape
    # One array for all, which a single call fills.
    pixels = np.empty((int(shapes.prod(1).sum()), 3), np.uint8)
    pixels[...] = fill if np.ptp(fill) else np.ravel(fill)[0]
    canvases, used = [], 0
    for content, (height, width), margins in zip(
        contents, shapes.tolist(), geometry.margins(), strict=True
    ):
        assert margins is not None
        canvas = pixels[used : used + height * width].reshape(height, width, 3)
        (top, bottom), (left, right) = margins
        if geometry.padding_mode == "constant":
            canvas[top : height - bottom, left : width - right] = content
        else:
            canvas[...] = np.pad(content, [*margins, [0, 0]], geometry.padding_mode)
        canvases.append(canvas)
        used += height * width
    return canvases


def require_decodable(images: list[codec.StoredImage]) -> None:
    """Raise as decoding would. To cut one pixel, the kernel steps through all of a JPEG's data."""
    one_pixel = Geometry(codec.sizes_of(images))
    one_pixel.crop((0, 0), (1, 1))
    for _ in cut_each(images, one_pixel, fast=False, fill=0):
        pass


def empty_results(sizes: NDArray[np.int64], finish: Finish, dtype: DTypeLike) -> list[NDArray[Any]]:
    """An array for a finished image of each height and width."""
    if finish.channels_first:
        return [np.empty((3, *size), dtype) for size in sizes.tolist()]
    return [np.empty((*size, 3), dtype) for size in sizes.tolist()]
