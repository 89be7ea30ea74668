"""The sun's energy on a horizontal surface at the top of the atmosphere.

The sun's place comes from the low-precision formulae of the Astronomical Almanac. The cosine of the
zenith angle is integrated in closed form, so sunrise and sunset need no small steps.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.series.calendars import Calendar
from shardkit.series.times import DAY, HOUR

SOLAR_CONSTANT = 1361.0
"""In W m**-2, at one astronomical unit."""

_J2000 = 946_728_000  # Noon on 1 January 2000.
_TROPICAL_YEAR_DAYS = 365.2422
_NEW_YEAR_2002_DAYS = 730.5  # Since J2000. That year lies in the middle of a leap-year cycle.
_LONGEST_PIECE = 3 * HOUR  # For so long, the sun counts as still among the stars.


class _Sun(NamedTuple):
    """Where the sun is. Angles are in radians."""

    declination: float
    equation_of_time: float
    """How far its hour angle is ahead of the mean sun's."""
    irradiance: float


def sunlight(
    latitude: NDArray[Any], longitude: NDArray[Any], end: int, period: int, calendar: Calendar
) -> NDArray[np.float32]:
    """The J m**-2 that arrive in the `period` seconds up to `end`. Degrees are broadcast."""
    piece_count = math.ceil(period / _LONGEST_PIECE)
    length = period / piece_count
    north, east = np.radians(latitude), np.radians(longitude)
    energy = np.zeros(np.broadcast_shapes(north.shape, east.shape), np.float32)
    for piece in range(piece_count):
        start = end - period + piece * length
        sun = _sun_at(round(start + length / 2), calendar)
        hour_angle = 2 * np.pi * (start % DAY / DAY - 0.5) + sun.equation_of_time + east
        energy += _energy(sun, north, hour_angle, 2 * np.pi * length / DAY)
    return np.maximum(energy, 0, out=energy)


def _sun_at(time: int, calendar: Calendar) -> _Sun:
    days = (time - _J2000) / DAY
    if not calendar.is_standard:  # A model's year, however long, is one orbit.
        days = _NEW_YEAR_2002_DAYS + float(calendar.year_fractions(time)) * _TROPICAL_YEAR_DAYS
    anomaly = math.radians(357.529 + 0.98560028 * days)
    mean_longitude = math.radians(280.459 + 0.98564736 * days)
    lead = math.radians(1.915 * math.sin(anomaly) + 0.020 * math.sin(2 * anomaly))
    longitude = mean_longitude + lead
    obliquity = math.radians(23.439 - 3.6e-7 * days)
    ascension = math.atan2(math.cos(obliquity) * math.sin(longitude), math.cos(longitude))
    distance = 1.00014 - 0.01671 * math.cos(anomaly) - 0.00014 * math.cos(2 * anomaly)
    return _Sun(
        declination=math.asin(math.sin(obliquity) * math.sin(longitude)),
        equation_of_time=math.remainder(mean_longitude - ascension, math.tau),
        irradiance=SOLAR_CONSTANT / distance**2,
    )


def _energy(
    sun: _Sun, latitude: NDArray[Any], hour_angle: NDArray[Any], turn: float
) -> NDArray[np.float32]:
    """What arrives while the Earth turns on from an hour angle, by less than half a turn."""
    # At hour angle h, the sun gives `steady + swing * cos(h)` for each radian, or else nothing.
    per_radian = sun.irradiance * DAY / math.tau
    steady = per_radian * math.sin(sun.declination) * np.sin(latitude)
    swing = per_radian * math.cos(sun.declination) * np.cos(latitude)
    sunset = np.arccos(np.clip(-steady / swing, -1, 1))
    first = (hour_angle + np.pi) % math.tau - np.pi
    steady, swing, sunset, first = (
        each.astype(np.float32) for each in (steady, swing, sunset, first)
    )

    def in_daylight(start: NDArray[Any]) -> NDArray[np.float32]:
        low, high = (np.clip(angle, -sunset, sunset) for angle in (start, start + turn))
        arrived: NDArray[np.float32] = steady * (high - low) + swing * (np.sin(high) - np.sin(low))
        return arrived

    # A span that crosses midnight reaches into the next day's light too.
    return in_daylight(first) + in_daylight(first - math.tau)
