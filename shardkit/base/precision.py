"""Storing numbers in a narrower dtype, without losing any unnoticed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHARE_THAT_MAY_VANISH = 1e-4  # Wind passes through zero, so a rare value vanishes by chance.
_PACKING_NOISE = 1e-17  # Packing leaves values such as 1e-19 in place of 0.


def loss_in(dtype: np.dtype[Any], values: NDArray[Any], normalised: bool = False) -> str | None:
    """What a cast would destroy, worded to follow the name of the values; None if nothing.

    Floats may be rounded, and `normalised` ones to zero. Whole numbers must stay as they are.
    """
    if values.dtype == dtype or not values.size:
        return None
    if dtype.kind == "f" and values.dtype.kind == "f":
        return _loss_between_floats(dtype, values, normalised)
    with np.errstate(invalid="ignore", over="ignore"):
        changed = values.astype(dtype) != values
    if changed.any():
        return f"has {values[changed].flat[0]}, which {dtype} cannot hold"
    return None


def _loss_between_floats(
    dtype: np.dtype[Any], values: NDArray[Any], normalised: bool
) -> str | None:
    if dtype.itemsize > values.dtype.itemsize:
        return None
    limits, sizes = np.finfo(dtype), np.abs(values)
    peak = float(np.max(sizes, where=np.isfinite(values), initial=0))
    if peak > float(limits.max):
        return f"reaches {peak:g}, which overflows {dtype}"
    if normalised or float(limits.tiny) < _PACKING_NOISE:
        return None
    to_zero = (sizes > _PACKING_NOISE) & (sizes <= float(limits.smallest_subnormal) / 2)
    too_many = np.count_nonzero(to_zero) > _SHARE_THAT_MAY_VANISH * sizes.size
    if too_many or _PACKING_NOISE < peak < float(limits.tiny):
        return f"has values too small for {dtype}, where they would vanish"
    return None
