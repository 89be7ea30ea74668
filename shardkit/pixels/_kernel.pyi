from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORM: str
"""The routines that this processor gets: "AVX2" or "plain C"."""

def render(
    images: list[Any],
    cuts: NDArray[np.float64] | None,
    targets: NDArray[Any] | list[NDArray[Any]],
    mean: Sequence[float],
    std: Sequence[float],
    channels_first: bool,
    may_reduce: bool,
    use_vectors: bool = True,
    /,
) -> list[int]:
    """Write each JPEG or (H, W, 3) uint8 array into its target, and return the rows declined.

    `cuts` is a `Geometry.table()`, or None for whole images. Float targets are normalised. A row
    is declined if its file is of another kind or damaged, or does not fit its cut or target.
    """

def inspect(images: list[Any], /) -> bytearray:
    """Three int64 for each image: height, width, and whether it is surely a plain JPEG.

    All are 0 for a file that the kernel does not decode.
    """

def normalize(
    values: NDArray[Any],
    mean: NDArray[np.float32],
    std: NDArray[np.float32],
    out: NDArray[Any],
    use_vectors: bool = True,
    /,
) -> None:
    """Write `(values - mean) / std` into `out`. Both have three axes, with channels second."""
