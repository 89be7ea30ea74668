"""COCO's segmentations: checking them, and drawing them as pycocotools does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.extras import needs

Segmentation = list[list[float]] | dict[str, Any]
"""Polygons as x, y, x, y and so on, or the lengths of runs down the columns."""

_FARTHEST = 100_000  # Drawing takes memory for each pixel along an edge.


def require_library() -> Any:
    """The module that draws polygons. Raises if it is not installed."""
    with needs("coco"):
        from pycocotools import mask
    return mask


def checked(segmentation: Any) -> Segmentation:
    """A segmentation without its polygons of no area. Raises ValueError for a bad one."""
    if not segmentation:
        raise ValueError("it has no segmentation; for the boxes alone, leave out --masks")
    if isinstance(segmentation, dict):
        height, width = map(int, segmentation["size"])
        return {"size": [height, width], "counts": segmentation["counts"]}
    polygons = [np.array(polygon, np.float64) for polygon in segmentation]
    for polygon in polygons:
        if polygon.ndim != 1 or len(polygon) % 2 or not (np.abs(polygon) < _FARTHEST).all():
            raise ValueError("its segmentation is not a list of polygons, each as x, y, x, y, ...")
    return [polygon.tolist() for polygon in polygons if len(polygon) >= 6]


def draw(segmentation: Segmentation, height: int, width: int) -> NDArray[np.uint8]:
    """A mask of 0 and 1."""
    if not segmentation:
        return np.zeros((height, width), np.uint8)
    if isinstance(segmentation, dict):
        encoded = segmentation
    else:
        library = require_library()
        encoded = library.merge(library.frPyObjects(segmentation, height, width))
    if list(encoded["size"]) != [height, width]:
        own_height, own_width = encoded["size"]
        raise DataError(
            f"a mask is for {own_width}x{own_height} pixels, and the image has {width}x{height}; "
            "use the images that were annotated"
        )
    # The library's decoder leaves memory unwritten if the runs fall short.
    runs = _run_lengths(encoded["counts"])
    if any(not isinstance(run, int) or run < 0 for run in runs) or sum(runs) != height * width:
        raise DataError(f"the runs of a mask do not make {width}x{height} pixels; mend them")
    values = np.arange(len(runs)) % 2
    return np.repeat(values.astype(np.uint8), runs).reshape(width, height).T


def _run_lengths(counts: list[int] | str | bytes) -> list[int]:
    """Runs from COCO's text: five bits a character, and from the fourth run on as differences."""
    if not isinstance(counts, str | bytes):
        return counts
    runs: list[int] = []
    run = shift = 0
    for character in counts.encode() if isinstance(counts, str) else counts:
        bits = character - ord("0")
        run |= (bits & 0x1F) << shift
        shift += 5
        if bits & 0x20:  # More characters follow.
            continue
        if bits & 0x10:  # It is negative.
            run -= 1 << shift
        runs.append(run + runs[-2] if len(runs) > 2 else run)
        run = shift = 0
    return runs
