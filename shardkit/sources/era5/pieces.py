"""The common form of every input: one variable in one file, with its axes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices

AXES = ("time", "member", "level", "latitude", "longitude")
NO_TIME = np.iinfo(np.int64).min
"""Stands in `times` for a step that holds no data."""


@dataclass(eq=False)
class Piece(ABC):
    """Values on the five `AXES`. An axis that the variable lacks is None, and has length one."""

    origin: str
    """The file, as messages name it."""
    name: str
    """The variable's short name."""
    times: Indices | None
    members: list[int] | None
    levels: list[float] | None
    level_kind: str
    latitude: NDArray[np.float64]
    longitude: NDArray[np.float64]
    chunks: tuple[int, ...]
    """Along each axis, how many values are compressed together."""
    units: str
    is_accumulated: bool
    precision: float
    """How far packing may have moved a value."""

    @abstractmethod
    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        """Decoded values, with NaN for missing ones, for a slice along each of the five axes."""

    @abstractmethod
    def input_state(self, times: Indices) -> object:
        """JSON that changes when the values at these places along the time axis do."""


@dataclass(frozen=True)
class Unusable:
    """A variable that cannot be a channel. It is an error only if it is asked for."""

    origin: str
    name: str
    reason: str
