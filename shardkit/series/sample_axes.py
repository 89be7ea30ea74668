"""Samples laid out by time and ensemble member, as xarray holds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.base.randomness import Indices
from shardkit.core.source import Source
from shardkit.series.calendars import Calendar
from shardkit.series.selection import MEMBER, TIME, SampleIndex
from shardkit.series.variables import ABSENT

NUMBER = "number"
"""What ECMWF and WeatherBench2 call the dimension of an ensemble's members."""


@dataclass(frozen=True)
class SampleAxes:
    """The ascending times of a source, and its members if it is an ensemble."""

    samples: Indices
    """The source's index at each place on the axes, or `ABSENT`."""
    coordinates: dict[str, NDArray[Any]]

    @classmethod
    def of(cls, source: Source) -> "SampleAxes":
        """The axes of all of a source's samples."""
        index = SampleIndex(source)
        coordinates = {TIME: Calendar.of(source).for_xarray(index.distinct_times)}
        if MEMBER not in source.schema:
            return cls(index.table.ravel(), coordinates)
        return cls(index.table, coordinates | {NUMBER: index.distinct_members})

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the axes."""
        return tuple(self.coordinates)

    def of_samples(self, indices: ArrayLike) -> "SampleAxes":
        """The axes of some of the samples, without the times that have none of them."""
        is_kept = np.isin(self.samples, indices)
        has_any = is_kept.reshape(len(is_kept), -1).any(axis=1)
        coordinates = self.coordinates | {TIME: self.coordinates[TIME][has_any]}
        return SampleAxes(np.where(is_kept, self.samples, ABSENT)[has_any], coordinates)

    def places(self) -> dict[int, tuple[int, ...]]:
        """For each sample, its index on each axis."""
        found = np.ndenumerate(self.samples)
        return {int(sample): place for place, sample in found if sample != ABSENT}
