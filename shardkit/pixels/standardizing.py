"""`(value - mean) / std` for each channel of an array, in one pass where the kernel can do it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.acceleration import accelerated

_KERNEL_INPUTS = frozenset(map(np.dtype, ("u1", "i1", "u2", "i2", "f2", "f4")))
_KERNEL_OUTPUTS = frozenset(map(np.dtype, ("f2", "f4")))


def standardize(
    values: NDArray[Any], mean: NDArray[Any], std: NDArray[Any], out: NDArray[Any]
) -> None:
    """Write the standardised values into `out`, which may be `values` itself.

    `mean` and `std` have one shape: the channels, and a 1 for each axis of `values` after theirs.
    A half-precision result is computed in single precision.
    """
    if not _suits_kernel(values, mean, out):
        direct = None if out.dtype == np.float16 else out
        np.divide(np.subtract(values, mean, out=direct), std, out=out)
        return
    from shardkit.pixels import _kernel

    channel_axis = values.ndim - mean.ndim
    shape = (-1, len(mean), math.prod(values.shape[channel_axis + 1 :]))
    if len(mean) == 1:
        shape = (1, 1, values.size)
    numbers = np.require(values, requirements=("C", "A")).reshape(shape)
    _kernel.normalize(numbers, mean.ravel(), std.ravel(), out.reshape(shape))


def _suits_kernel(values: NDArray[Any], mean: NDArray[Any], out: NDArray[Any]) -> bool:
    return (
        values.dtype in _KERNEL_INPUTS
        and out.dtype in _KERNEL_OUTPUTS
        and mean.dtype == np.float32
        and values.size > 0
        and values.shape == out.shape
        and values.ndim >= mean.ndim
        and len(mean) in (1, values.shape[-mean.ndim])
        and out.flags.c_contiguous
        and accelerated()
    )
