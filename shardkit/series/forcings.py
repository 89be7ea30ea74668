"""The forcings that are computed from a time and a place, and their names."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.core.source import Source
from shardkit.series.calendars import Calendar
from shardkit.series.coordinates import LATITUDE, LONGITUDE, Plane
from shardkit.series.encodings import TIME_FEATURES, time_features
from shardkit.series.names import short_name
from shardkit.series.normalization import Normalization
from shardkit.series.sunlight import SOLAR_CONSTANT, sunlight
from shardkit.series.times import DAY, HOUR, format_duration

Region = tuple[slice, ...]
"""A part of a plane. With no slices it is the whole."""

_LOCAL_TIME = {"local_day_sin": np.sin, "local_day_cos": np.cos}
_SUNLIGHT = re.compile(r"(?:tisr|toa_incident_solar_radiation)(?:_([1-9]\d{0,2})hr?)?")
COMPUTED_NAMES = ", ".join(["tisr", "tisr_6h", "time_features", *TIME_FEATURES, *_LOCAL_TIME])


class Computed(ABC):
    """A plane that follows from a time."""

    usual_figures = (0.0, 1.0)
    """The mean and std that normalise it, unless the normalisation has some for its name."""
    note: str | None = None
    """What the user should know of it."""

    @abstractmethod
    def at(self, time: int, region: Region) -> Any:
        """Its values in a region, or what broadcasts to them."""


@dataclass(frozen=True)
class _TimeFeature(Computed):
    """One of `time_features`, which is the same everywhere."""

    name: str
    calendar: Calendar

    @override
    def at(self, time: int, region: Region) -> Any:
        return time_features(time, self.calendar.name)[TIME_FEATURES.index(self.name)]


class _LocalTime(Computed):
    """The sine or the cosine of the mean solar time of day."""

    def __init__(self, name: str, plane: Plane) -> None:
        self._wave, self._longitude = _LOCAL_TIME[name], plane.degrees(LONGITUDE)

    @override
    def at(self, time: int, region: Region) -> Any:
        return self._wave(2 * np.pi * (time % DAY / DAY + _part(self._longitude, region) / 360))


class _Sunlight(Computed):
    """ERA5's `tisr`, accumulated over some seconds."""

    def __init__(self, period: int, plane: Plane, calendar: Calendar) -> None:
        self._period, self._calendar = period, calendar
        self._latitude, self._longitude = plane.degrees(LATITUDE), plane.degrees(LONGITUDE)
        global_mean = SOLAR_CONSTANT / 4 * period
        self.usual_figures = global_mean, global_mean
        self.note = f"J m**-2 in the {format_duration(period)} up to each time"

    @override
    def at(self, time: int, region: Region) -> Any:
        latitude, longitude = _part(self._latitude, region), _part(self._longitude, region)
        return sunlight(latitude, longitude, time, self._period, self._calendar)


def _part(degrees: NDArray[Any], region: Region) -> NDArray[Any]:
    """Coordinates in a region. An axis of one entry stays, to be broadcast."""
    cuts = zip(region, degrees.shape, strict=False)
    return degrees[tuple(cut if size > 1 else slice(None) for cut, size in cuts)]


def computed_forcings(
    source: Source, wanted: Sequence[str], stored: Sequence[str]
) -> tuple[list[str], dict[str, Computed]]:
    """The wanted names, with "time_features" spelt out, and those of them that are computed.

    What the source has stored under a name comes first.
    """
    names: list[str] = []
    for name in wanted:
        names += TIME_FEATURES if name == "time_features" else [name]
    computed = {}
    for place, name in enumerate(names):
        is_stored = name in stored or short_name(name) in stored
        forcing = None if is_stored else _computed(name, source)
        if forcing:
            names[place] = short_name(name)
            computed[short_name(name)] = forcing
    return names, computed


def _computed(name: str, source: Source) -> Computed | None:
    if name in TIME_FEATURES:
        return _TimeFeature(name, Calendar.of(source))
    if name in _LOCAL_TIME:
        return _LocalTime(name, Plane.of(source))
    if match := _SUNLIGHT.fullmatch(name):
        return _Sunlight(int(match[1] or 1) * HOUR, Plane.of(source), Calendar.of(source))
    return None


def refuse_hourly_sunlight(computed: dict[str, Computed]) -> None:
    """Raise if one hour's sunlight would stand for a month's."""
    if "tisr" in computed:
        raise UsageError(
            "a computed 'tisr' is the sunlight of one hour, which says little of a month; name "
            "the period up to each time, as in 'tisr_24h' or 'tisr_720h'"
        )


def with_usual_figures(given: Normalization, computed: dict[str, Computed]) -> Normalization:
    """A normalisation that has a mean and a std for the computed forcings too."""
    if computed.keys() <= given.mean.keys():
        return given
    means = {name: forcing.usual_figures[0] for name, forcing in computed.items()}
    stds = {name: forcing.usual_figures[1] for name, forcing in computed.items()}
    return Normalization({**means, **given.mean}, {**stds, **given.std}, given.diff_std)
