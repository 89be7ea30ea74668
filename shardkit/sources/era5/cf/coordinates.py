"""Which variables of a dataset are coordinates, and of what."""

import re
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from shardkit.base.errors import DataError

Role = Literal["time", "start", "lead", "member", "level", "latitude", "longitude", "y", "x"]
"""What a coordinate gives. `start` and `lead` are a forecast's, and `y` and `x` a projection's."""

SECONDS_IN = {
    **dict.fromkeys(("days", "day", "d"), 86400),
    **dict.fromkeys(("hours", "hour", "hr", "h"), 3600),
    **dict.fromkeys(("minutes", "minute", "min"), 60),
    **dict.fromkeys(("seconds", "second", "s"), 1),
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
}

_USUAL_NAMES: dict[Role, str] = {  # In lower case, and the preferred ones first.
    "time": "valid_time time date datetime times",
    "start": "forecast_reference_time forecast_initial_time init_time initial_time reftime",
    "lead": "step prediction_timedelta forecast_period forecast_hour lead_time leadtime lead",
    "member": "number realization member",
    "level": "pressure_level isobaricinhpa level plev lev model_level hybrid",
    "latitude": "latitude lat nav_lat",
    "longitude": "longitude lon long nav_lon",
    "y": "y rlat",
    "x": "x rlon",
}
_BY_NAME = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
_RANKS = {name: rank for rank, name in enumerate(_BY_NAME)}
_BY_STANDARD_NAME: dict[str, Role] = {
    "forecast_reference_time": "start",
    "forecast_period": "lead",
    "realization": "member",
    "latitude": "latitude",
    "longitude": "longitude",
    "grid_latitude": "y",
    "grid_longitude": "x",
    "projection_y_coordinate": "y",
    "projection_x_coordinate": "x",
}
_BY_AXIS: dict[str, Role] = {"T": "time", "E": "member", "Z": "level", "Y": "y", "X": "x"}
_HECTOPASCALS_IN = {"Pa": 0.01, "hPa": 1, "mb": 1, "mbar": 1, "millibar": 1, "millibars": 1}
_MODEL_LEVELS = re.compile(r"model_level|hybrid|sigma")
_VERTICAL_NAMES = re.compile(r"air_pressure|model_level_number|height|depth|altitude|.*_coordinate")


def stated(variable: xr.Variable, attribute: str) -> str:
    """An attribute as text, or "". Decoding moves some from `attrs` to `encoding`."""
    return str(variable.attrs.get(attribute) or variable.encoding.get(attribute) or "")


def dims_of(variable: xr.Variable) -> tuple[str, ...]:
    """The names of a variable's dimensions."""
    return tuple(map(str, variable.dims))


def _role_of(name: str, variable: xr.Variable, is_field: bool) -> Role | None:
    """Attributes decide before names do. Of a field, only a position can be a coordinate."""
    units = stated(variable, "units")
    role = _BY_STANDARD_NAME.get(stated(variable, "standard_name"))
    if name == "valid_time":
        role = "time"
    if role is None and (match := re.fullmatch(r"degrees?_?(north|N|east|E)", units)):
        role = "latitude" if match[1] in ("north", "N") else "longitude"
    role = role or _BY_NAME.get(name.lower())
    if is_field:
        return role if role in ("latitude", "longitude") else None
    is_duration = variable.dtype.kind == "m" or units in SECONDS_IN or name == "forecast_hour"
    if is_duration and (role == "time" or variable.dims == (name,)):
        return role if role == "level" else "lead"
    if role == "lead" and not is_duration:
        return None
    return role or _role_by_kind(name, variable)


def _role_by_kind(name: str, variable: xr.Variable) -> Role | None:
    units, standard_name = stated(variable, "units"), stated(variable, "standard_name")
    holds_dates = variable.dtype.kind == "M" or " since " in units or standard_name == "time"
    if holds_dates or _holds_cftime(variable):
        return "time"
    if stated(variable, "axis") in _BY_AXIS:
        return _BY_AXIS[stated(variable, "axis")]
    is_vertical = (
        units in _HECTOPASCALS_IN
        or "positive" in variable.attrs
        or _VERTICAL_NAMES.fullmatch(standard_name)
    )
    return "level" if is_vertical and variable.dims == (name,) else None


def _holds_cftime(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O" or not variable.size:
        return False
    return hasattr(variable[(0,) * variable.ndim].values.item(), "calendar")


class Coordinates:
    """The coordinates of one dataset. Each is read once."""

    def __init__(self, data: xr.Dataset) -> None:
        self.attrs = data.attrs
        self.variables = {str(name): variable for name, variable in data.variables.items()}
        self._values: dict[str, NDArray[Any]] = {}
        self._bounds = {stated(variable, "bounds") for variable in self.variables.values()}
        self._roles: dict[str, Role] = {}
        for name, variable in self.variables.items():
            is_field = name not in data.coords and variable.ndim > 1
            role = None if self._is_bounds(name) else _role_of(name, variable, is_field)
            if role:
                self._roles[name] = role

    def _is_bounds(self, name: str) -> bool:
        return name in self._bounds or name.endswith(("bnds", "bounds"))

    def describes_others(self, name: str) -> bool:
        """Whether a variable is a coordinate, its bounds or a grid mapping, and so no channel."""
        is_mapping = "grid_mapping_name" in self.variables[name].attrs
        return name in self._roles or name == "expver" or is_mapping or self._is_bounds(name)

    def named(self, role: Role) -> list[str]:
        """All the coordinates of a role."""
        return [name for name, own_role in self._roles.items() if own_role == role]

    def candidates(self, role: Role, variable: xr.Variable) -> list[str]:
        """The coordinates of a role that fit a variable, the likeliest first."""
        listed = stated(variable, "coordinates").split()

        def rank(name: str) -> tuple[bool, int, bool]:
            is_scalar = not self.variables[name].ndim
            return is_scalar, _RANKS.get(name.lower(), len(_RANKS)), name not in listed

        fitting = [name for name in self.named(role) if set(self.dims(name)) <= set(variable.dims)]
        return sorted(fitting, key=rank)

    def find(self, role: Role, variable: xr.Variable) -> str | None:
        """A variable's coordinate of a role, if it has one."""
        return next(iter(self.candidates(role, variable)), None)

    def dims(self, name: str | None) -> tuple[str, ...]:
        """The dimensions of a coordinate. None has none."""
        return () if name is None else dims_of(self.variables[name])

    def values(self, name: str) -> NDArray[Any]:
        """The values of a coordinate, as they are in the dataset."""
        if name not in self._values:
            self._values[name] = self.variables[name].values
        return self._values[name]

    def members(self, variable: xr.Variable) -> tuple[tuple[str, ...], list[int] | None]:
        """The dimension of a variable's ensemble members, if any, and their numbers."""
        name = self.find("member", variable)
        if name is None:
            dims = [dim for dim in dims_of(variable) if _BY_NAME.get(dim) == "member"]
            return tuple(dims), list(range(variable.sizes[dims[0]])) if dims else None
        try:
            return self.dims(name), self.values(name).ravel().astype(int).tolist()
        except ValueError:
            raise DataError(
                f"its members in {name!r} are not numbers; number them with xarray's "
                "assign_coords, and convert that Dataset"
            ) from None

    def levels(self, variable: xr.Variable) -> tuple[tuple[str, ...], list[float] | None, str]:
        """The dimension of a variable's levels, if any, their values, and their kind."""
        name = next(filter(self._gives_levels, self.candidates("level", variable)), None)
        if name is None:
            if "bottom_top" in variable.dims:  # WRF does not number its levels.
                return ("bottom_top",), [*range(variable.sizes["bottom_top"])], "model"
            return (), None, ""
        coordinate = self.variables[name]
        units, standard_name = stated(coordinate, "units"), stated(coordinate, "standard_name")
        levels = self.values(name).astype(np.float64).ravel() * _HECTOPASCALS_IN.get(units, 1)
        if _MODEL_LEVELS.search(f"{name} {standard_name} {stated(coordinate, 'long_name')}"):
            kind = "model"
        elif units in _HECTOPASCALS_IN or name.lower() in _BY_NAME:
            kind = "pressure"
        else:
            kind = standard_name or name
        return self.dims(name), np.round(levels, 4).tolist(), kind

    def _gives_levels(self, name: str) -> bool:
        """A single height, such as 2 m, is part of what the variable is and not a level of it."""
        coordinate = self.variables[name]
        is_pressure = stated(coordinate, "units") in _HECTOPASCALS_IN
        return name.lower() in _BY_NAME or is_pressure or coordinate.size > 1
