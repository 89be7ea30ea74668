"""The times of a variable: on one dimension, or for a forecast on its starts and its leads."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import cftime
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.base.randomness import Indices
from shardkit.base.silence import silenced
from shardkit.series.calendars import STANDARD, Calendar
from shardkit.series.times import DAY, HOUR, date_span, within
from shardkit.sources.era5.cf.coordinates import SECONDS_IN, Coordinates, stated
from shardkit.sources.era5.expvers import is_era5t
from shardkit.sources.era5.pieces import NO_TIME

_SYNONYMS = {"365_day": "noleap", "366_day": "all_leap"}


@dataclass(frozen=True)
class TimeDims:
    """The dimensions that time runs along, as one axis.

    Several are flattened chunk by chunk, so that a stored chunk is one run of places, as it is on
    a single dimension. Places in the chunks at the edges may then lie outside the array.
    """

    names: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    chunks: tuple[int, ...] = ()

    @property
    def _chunk_counts(self) -> list[int]:
        return [math.ceil(n / chunk) for n, chunk in zip(self.sizes, self.chunks, strict=True)]

    def indices(self, places: Indices) -> list[Indices]:
        """The index of each place along each dimension. Those outside the array are moved in."""
        return [
            np.minimum(along, size - 1)
            for along, size in zip(self._unbounded(places), self.sizes, strict=True)
        ]

    def _unbounded(self, places: Indices) -> list[Indices]:
        if len(self.names) < 2:
            return [places] * len(self.names)
        parts = np.unravel_index(places, (*self._chunk_counts, *self.chunks))
        numbers, inside = parts[: len(self.names)], parts[len(self.names) :]
        return [n * chunk + i for n, chunk, i in zip(numbers, self.chunks, inside, strict=True)]

    def flattened(self, values: xr.Variable, outside: int) -> NDArray[Any]:
        """A value for each place, from values on some of the dimensions."""
        spread: NDArray[Any] = values.set_dims(
            dict(zip(self.names, self.sizes, strict=True))
        ).values
        if len(self.names) < 2:
            return spread.reshape(-1)
        places = np.arange(math.prod(self._chunk_counts) * math.prod(self.chunks))
        is_inside = (np.transpose(self._unbounded(places)) < self.sizes).all(axis=1)
        return np.where(is_inside, spread[*self.indices(places)], outside)


class TimeNames(NamedTuple):
    """The coordinates that give a variable's valid time, and a forecast's start and lead."""

    valid: str | None
    start: str | None
    lead: str | None

    @classmethod
    def of(cls, coordinates: Coordinates, variable: xr.Variable) -> "TimeNames":
        """Find them. Forecasts often call their start "time"."""
        times = coordinates.candidates("time", variable)
        valid = times[0] if times else None
        start, lead = coordinates.find("start", variable), coordinates.find("lead", variable)
        if not start and valid == "valid_time" and "time" in times:
            start = "time"
        elif not start and valid and lead and _is_start(coordinates, valid, lead):
            valid, start = None, valid
        return cls(valid, start, lead if valid or start else None)

    def dims(self, coordinates: Coordinates) -> set[str]:
        """The dimensions that any of them runs along."""
        return {dim for name in self for dim in coordinates.dims(name)}


def _is_start(coordinates: Coordinates, time: str, lead: str) -> bool:
    """Whether the only time beside a lead is that of the forecast's start."""
    if coordinates.dims(lead):
        return not set(coordinates.dims(lead)) <= set(coordinates.dims(time))
    if lead == "prediction_timedelta":  # WeatherBench2's layout.
        return time != "valid_time"
    is_valid = stated(coordinates.variables[time], "standard_name") == "time"
    return not (is_valid or time == "valid_time")


def cell_method(variable: xr.Variable, names: TimeNames) -> str:
    """What a variable's `cell_methods` do along time, such as "sum"; the last, if several."""
    found = re.findall(r"((?:\w+: +)+)(\w+)", stated(variable, "cell_methods"))
    of_time = [word for dims, word in found if {"time", *names} & set(re.findall(r"\w+", dims))]
    return of_time[-1] if of_time else ""


class TimeAxis(NamedTuple):
    """What is known of each place along a piece's time axis."""

    times: Indices | None = None
    calendar: Calendar = STANDARD
    leads: Indices | None = None
    periods: Indices | None = None
    """The seconds between the bounds of each time."""
    is_provisional: NDArray[np.bool_] | None = None


class Times:
    """The time axes of one dataset. Variables share them, which lets them share tables later."""

    def __init__(self, coordinates: Coordinates) -> None:
        self._coordinates = coordinates
        self._axes: dict[tuple[Any, ...], TimeAxis] = {}

    def axis(self, names: TimeNames, dims: TimeDims, to_midnight: bool) -> TimeAxis:
        """The time axis that some coordinates make."""
        key = names, dims if len(dims.names) > 1 else None, to_midnight
        if key not in self._axes:
            self._axes[key] = self._read_axis(names, dims, to_midnight)
        return self._axes[key]

    def _read_axis(self, names: TimeNames, dims: TimeDims, to_midnight: bool) -> TimeAxis:
        main = names.valid or names.start
        if main is None:
            return TimeAxis()
        seconds, calendar = self._seconds(main)
        times = dims.flattened(seconds, NO_TIME)
        is_known = times != NO_TIME
        leads = self._leads(names, dims, times)
        if leads is not None and not names.valid:
            times = times + leads
        if to_midnight:
            times = times // DAY * DAY
        # ARCO's axis runs from 1900 to 2050, and is written only between these.
        attrs = self._coordinates.attrs
        stop = attrs.get("valid_time_stop_era5t") or attrs.get("valid_time_stop")
        is_known &= within(times, attrs.get("valid_time_start"), stop, calendar)
        is_provisional = self._is_era5t(dims, len(times))
        if attrs.get("valid_time_stop_era5t") and attrs.get("valid_time_stop"):
            is_provisional |= ~within(times, None, attrs["valid_time_stop"], calendar)
        return TimeAxis(
            times=np.where(is_known, times, NO_TIME),
            calendar=calendar,
            leads=leads,
            periods=self._periods(names, dims),
            is_provisional=is_provisional if is_provisional.any() else None,
        )

    def _leads(self, names: TimeNames, dims: TimeDims, times: Indices) -> Indices | None:
        if names.lead:
            return dims.flattened(self._durations(names.lead), 0)
        if not (names.valid and names.start):
            return None
        starts = dims.flattened(self._seconds(names.start)[0], NO_TIME)
        return np.where((starts != NO_TIME) & (starts <= times), times - starts, -1)

    def _periods(self, names: TimeNames, dims: TimeDims) -> Indices | None:
        """From the bounds of the valid time, or else of the lead."""
        variables = self._coordinates.variables
        for name in filter(None, (names.valid, names.lead)):
            bounds = stated(variables[name], "bounds")
            if bounds not in variables or variables[bounds].shape != (*variables[name].shape, 2):
                continue
            if name == names.lead:
                edges = self._durations(bounds, stated(variables[name], "units")).values
            else:
                attrs = variables[name].attrs | variables[bounds].attrs
                edges, _ = decode_dates(bounds, self._coordinates.values(bounds), attrs)
            return dims.flattened(xr.Variable(variables[name].dims, np.ptp(edges, axis=-1)), -1)
        return None

    def _is_era5t(self, dims: TimeDims, count: int) -> NDArray[np.bool_]:
        """By an `expver` that has one value for each time, or one in all."""
        expver = self._coordinates.variables.get("expver")
        if expver is None or not (expver.size == 1 or set(expver.dims) <= set(dims.names)):
            return np.zeros(count, bool)
        flags = is_era5t(self._coordinates.values("expver"))
        if expver.size == 1:
            return np.full(count, flags.item())
        return dims.flattened(xr.Variable(expver.dims, flags), False).copy()

    def _seconds(self, name: str) -> tuple[xr.Variable, Calendar]:
        variable = self._coordinates.variables[name]
        seconds, calendar = decode_dates(name, self._coordinates.values(name), variable.attrs)
        return xr.Variable(variable.dims, seconds), calendar

    def _durations(self, name: str, units: str = "") -> xr.Variable:
        variable, values = self._coordinates.variables[name], self._coordinates.values(name)
        if values.dtype.kind == "m":
            seconds = values / np.timedelta64(1, "s")
        else:
            seconds = values.astype(np.float64) * SECONDS_IN.get(
                stated(variable, "units") or units, HOUR
            )
        if not np.isfinite(seconds).all():
            raise DataError(f"some of its leads in {name!r} are missing")
        return xr.Variable(variable.dims, np.round(seconds).astype(np.int64))


def decode_dates(
    name: str, values: NDArray[Any], attrs: dict[Any, Any]
) -> tuple[Indices, Calendar]:
    """Seconds since 1970 and their calendar, from CF's numbers, from dates, or from text."""
    flat = values.reshape(-1)
    if " since " in str(attrs.get("units")) and flat.dtype.kind in "iuf":
        flat = _decoded(name, flat, attrs)
    if flat.dtype.kind == "M":
        seconds, calendar = _rounded(flat), STANDARD
    elif flat.size and isinstance(flat[0], cftime.datetime):
        seconds, calendar = _from_cftime(flat)
    else:
        seconds, calendar = _from_text(name, flat), STANDARD
    return seconds.reshape(values.shape), calendar


def _decoded(name: str, numbers: NDArray[Any], attrs: dict[Any, Any]) -> NDArray[Any]:
    encoding = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    wide = numbers.astype(np.float64) if numbers.dtype.kind == "f" else numbers
    try:
        with silenced():  # xarray warns when it needs a finer unit, or cftime.
            coder = xr.coders.CFDatetimeCoder(time_unit="s")
            return coder.decode(xr.Variable("time", wide, encoding)).values
    except (ValueError, OverflowError) as error:
        raise DataError(
            f"its {name!r} is in {attrs['units']!r}, which gives no dates ({cause_of(error):.80}); "
            "assign the dates in xarray, and convert that Dataset"
        ) from None


def _rounded(dates: NDArray[np.datetime64]) -> Indices:
    """To the nearest second, since days in floating point rarely give whole hours."""
    seconds = dates.astype("datetime64[s]")
    rounds_up = dates - seconds >= np.timedelta64(500, "ms")
    return np.asarray(seconds.astype(np.int64) + rounds_up)


def _from_cftime(dates: NDArray[Any]) -> tuple[Indices, Calendar]:
    name = dates[0].calendar
    seconds = cftime.date2num(dates, "seconds since 1970-01-01", name)
    calendar = Calendar(_SYNONYMS.get(name, name))
    return np.round(seconds).astype(np.int64), STANDARD if calendar.is_standard else calendar


def _from_text(name: str, values: NDArray[Any]) -> Indices:
    """From text as WRF writes it, or from numbers such as 20200101, as monthly files count."""
    seconds = []
    for value in values.tolist():
        text = value.decode("ascii", "replace") if isinstance(value, bytes) else str(value)
        text = re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3", text).replace("_", "T")
        try:
            seconds.append(date_span(text if "-" in text else "")[0])
        except UsageError:
            raise DataError(f"its {name!r} holds {text}, which is not a date") from None
    return np.array(seconds, np.int64)
