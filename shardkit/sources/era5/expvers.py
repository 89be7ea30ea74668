"""Telling provisional ERA5T from the final ERA5 that replaces it about three months later."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices


def is_era5t(expvers: Any) -> NDArray[np.bool_]:
    """Whether each experiment version, as a number or as text such as "0005", is ERA5T's."""
    digits = np.char.lstrip(np.asarray(expvers).astype(str), "0")
    return np.isin(digits, ["5", "5.0"])


def after_final_data(times: Indices, version_at: Callable[[int], int | None]) -> NDArray[np.bool_]:
    """The places after the last final value, in an old download with an `expver` dimension.

    `version_at` reads a place, and gives 0 for final data, 1 for ERA5T, or None if it is empty.
    """
    order: list[int] = np.argsort(times).tolist()

    def version_from(position: int) -> int:
        found = (version_at(place) for place in order[position:])
        return next((version for version in found if version is not None), 1)

    first = bisect.bisect_left(range(len(order)), 1, key=version_from)
    return np.isin(np.arange(len(order)), order[first:])
