"""The common form of every input: one variable in one file, with its axes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.randomness import Indices
from shardkit.series.calendars import STANDARD, Calendar
from shardkit.sources.era5.grids import Grid
from shardkit.sources.era5.step_types import StepType

AXES = ("time", "member", "level", "row", "column")
NO_TIME = np.iinfo(np.int64).min
"""Stands in `times` for a step that holds no data."""


class Unwritten(NamedTuple):
    """The chunks that a piece lacks, of those that are read."""

    chunks: int
    fill_value: object
    times: Indices
    """The places along the time axis that lack a chunk which other times have."""


@dataclass(eq=False, kw_only=True)
class Piece(ABC):
    """One variable in one file, as an array on the five `AXES`.

    An axis that the variable lacks has None for its coordinates, and a length of one. An index
    along an axis is called a place, and pieces compare and hash by identity.
    """

    origin: str
    """The file, as messages name it."""
    name: str
    """The variable's short name."""
    input_name: str
    """What the file calls it."""
    times: Indices | None
    """The valid times, in seconds since 1970."""
    leads: Indices | None = None
    """For a forecast, the seconds from its start to each time."""
    periods: Indices | None = None
    """The seconds before each time that its value covers, if the file states them."""
    is_provisional: NDArray[np.bool_] | None = None
    """Whether each time is ERA5T, if any is."""
    is_reanalysis: bool = False
    """Whether the file says so. Its short forecasts then only fill the hours between analyses."""
    calendar: Calendar = STANDARD
    members: list[int] | None
    levels: list[float] | None
    level_kind: str
    grid: Grid
    chunks: tuple[int, ...]
    """Along each axis, how many values are compressed together."""
    units: str
    step_type: StepType | None
    """None if the file does not say."""
    precision: float
    """How far packing may have moved a value."""
    is_neighbour: bool = False
    """Whether it only completes the samples that other pieces give."""
    may_lack_chunks: bool = False
    """Whether it is in a Zarr store, where an absent chunk is no error."""
    note: str = ""
    """What was decided in decoding it, with {} for its name."""

    def member_place(self, member: int | None) -> int:
        """Where a member is along the member axis; 0 if there is no member or no such axis."""
        return self.members.index(member) if self.members and member is not None else 0

    def level_place(self, level: float | None) -> int:
        """Where a level is along the level axis; 0 if there is no level or no such axis."""
        return self.levels.index(level) if self.levels and level is not None else 0

    def unwritten(self, box: Sequence[Indices]) -> Unwritten | None:
        """The chunks that were never written, if any are, at some places on each of the axes."""
        return None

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
