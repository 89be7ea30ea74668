"""Whether a variable holds at an instant, or is a total, mean, maximum or minimum over a period."""

import re
from typing import Literal

from shardkit.series.names import ACCUMULATED
from shardkit.series.times import HOUR

StepType = Literal["instant", "accum", "avg", "max", "min"]
"""GRIB's words for them."""

MONTHLY_AT_SIX = ("avgad", "avgid")
"""The monthly means that CDS stamps at 06:00. It stamps the others at midnight."""

_OF_GRIB: dict[str, StepType] = {"instant": "instant", "accum": "accum", "max": "max", "min": "min"}
_OF_CF: dict[str, StepType] = {"sum": "accum", "mean": "avg", "maximum": "max", "minimum": "min"}
_BY_NAME: dict[StepType, re.Pattern[str]] = {
    "max": re.compile(r"mx2t|mxtpr|fg10|p?10fg|(.*_)?max(imum)?(_.*)?|10m_wind_gust_since.*"),
    "min": re.compile(r"mn2t|mntpr|(.*_)?min(imum)?(_.*)?"),
    "avg": re.compile(
        r"avg_.*|mean_.*_(rate|flux|stress)(_.*)?|m(t|c|ls)pr|m(c|ls)?sr|mer|ms[sl]hf"
        r"|m[st](dw|n)[sl]wrf(cs)?|.*_mean_\d+hr?"
    ),
}
_WITH_PERIOD = re.compile(r".*_(\d+)hr?")  # WeatherBench2's own sums.


def stated_step_type(variable: str, grib: str, cell_method: str = "") -> StepType | None:
    """What GRIB's `stepType` or CF's cell method for time says, if either does."""
    stated = _OF_CF.get(cell_method) or ("avg" if grib.startswith("avg") else _OF_GRIB.get(grib))
    # ECMWF's older forecasts call their running totals instantaneous.
    return "accum" if stated == "instant" and variable in ACCUMULATED else stated


def step_type_by_name(variable: str) -> StepType:
    """What a variable is, by ERA5's and WeatherBench2's names."""
    for step_type, pattern in _BY_NAME.items():
        if pattern.fullmatch(variable):
            return step_type
    return "accum" if variable in ACCUMULATED or period_in_name(variable) else "instant"


def period_in_name(variable: str) -> int | None:
    """The seconds that a name such as "total_precipitation_6hr" states."""
    match = _WITH_PERIOD.fullmatch(variable)
    return int(match[1]) * HOUR if match else None
