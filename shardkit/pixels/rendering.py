"""Stored images into their places in a batch, through the C kernel.

Call this only while `accelerated()` is true.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.pixels import codec


class Finish(NamedTuple):
    """How pixels become floats. It has no effect on targets of uint8."""

    mean: Sequence[float] = (0, 0, 0)
    std: Sequence[float] = (1, 1, 1)
    channels_first: bool = False


AS_PIXELS = Finish()


def render(
    images: list[codec.StoredImage],
    cuts: NDArray[np.float64] | None,
    targets: NDArray[Any] | list[NDArray[Any]],
    finish: Finish = AS_PIXELS,
    fast: bool = False,
) -> None:
    """Decode, cut and finish each image into its target, in one call that releases the GIL.

    `cuts` is a `Geometry.table()`, or None for whole images. A file that the kernel declines is
    decoded by a library, which raises if it is damaged, and then takes the kernel's later stages.
    """
    from shardkit.pixels import _kernel

    for row in _kernel.render(images, cuts, targets, *finish, fast):
        pixels = np.ascontiguousarray(codec.decode_with_library(images[row], fast))
        cut = None if cuts is None else cuts[row : row + 1]
        if _kernel.render([pixels], cut, [targets[row]], *finish, fast):
            raise DataError(
                f"the image has shape {pixels.shape}, and no result of shape {targets[row].shape} "
                "could be made of it; run `shardkit verify --deep`, or free some memory"
            )
