"""WeatherBench2's layout for the forecasts of some windows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from shardkit.series.calendars import Calendar
from shardkit.series.coordinates import Plane
from shardkit.series.forecast_files import Blank
from shardkit.series.sample_axes import SampleAxes
from shardkit.series.selection import TIME
from shardkit.series.variables import ABSENT, Naming, Variables
from shardkit.series.windows import Windows

LEAD, VALID_TIME = "prediction_timedelta", "valid_time"


@dataclass(frozen=True)
class ForecastLayout:
    """A variable for each target, by start time, member, lead, level and place."""

    pairs: Windows
    axes: SampleAxes
    variables: Variables
    plane: Plane

    @classmethod
    def of(cls, pairs: Windows, names: Naming) -> "ForecastLayout":
        """The layout that has a place for each of the windows."""
        pairs.leads.require_distinct("lead")
        variables = Variables.of(pairs.parent, pairs.channels("targets"), names)
        return cls(pairs, SampleAxes.of(pairs), variables, Plane.of(pairs.parent))

    @property
    def _lead_order(self) -> NDArray[np.intp]:
        return np.argsort(self.pairs.leads.counts)

    def coordinates(self) -> xr.Dataset:
        """All the coordinates, with the time that each forecast is valid at."""
        counts = np.sort(self.pairs.leads.counts)
        if self.pairs.leads.in_months:  # xarray has no durations in months.
            leads = xr.Variable(LEAD, counts, {"units": "months"})
        else:
            leads = xr.Variable(LEAD, counts.astype("timedelta64[s]").astype("timedelta64[ns]"))
        a_window_at_each_time = self.axes.samples.reshape(len(self.axes.samples), -1).max(axis=1)
        valid_times = self.pairs.target_times[a_window_at_each_time][:, self._lead_order]
        coordinates = {
            **self.axes.coordinates,
            LEAD: leads,
            VALID_TIME: ((TIME, LEAD), Calendar.of(self.pairs).for_xarray(valid_times)),
            **self.variables.coordinates,
            **self.plane.coordinates,
        }
        return xr.Dataset(coords=coordinates)

    def blanks(self) -> dict[str, Blank]:
        """The variables. A chunk holds one start and lead, so that each is written once."""
        outer = dict(zip(self.axes.dims, self.axes.samples.shape, strict=True))
        outer[LEAD] = len(self.pairs.leads.counts)
        blanks = {}
        auxiliary = [VALID_TIME, *(self.plane.coordinates.keys() - self.plane.dims)]
        attrs = self.plane.attrs | {"coordinates": " ".join(sorted(auxiliary))}
        for name, variable in self.variables.by_name.items():
            dims = (*variable.dims, *self.plane.dims)
            shape = (*variable.places.shape, *self.plane.shape)
            sizes = outer | dict(zip(dims, shape, strict=True))
            chunks = (*[1] * len(outer), *shape)
            blanks[name] = Blank(sizes, chunks, variable.attrs | attrs)
        return blanks

    def arranged(self, forecast: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
        """Each variable's values, from one forecast of shape (lead, channel, ...)."""
        for name, variable in self.variables.by_name.items():
            values = forecast.take(variable.places, axis=1)[self._lead_order]
            if variable.dims:
                values[:, variable.places == ABSENT] = np.nan
            yield name, values
