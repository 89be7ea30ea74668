"""NetCDF files and Zarr stores, which xarray opens and decodes one by one."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, cause_of
from shardkit.base.randomness import Indices
from shardkit.series.names import ACCUMULATED, short_name
from shardkit.series.times import DAY, within
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.opened import OpenedFile, require_whole
from shardkit.sources.era5.pieces import AXES, NO_TIME, Piece, Unusable
from shardkit.sources.era5.zarr_chunks import PlainChunks
from shardkit.sources.zarr_stores import chunk_states
from shardkit.storage.paths import states_of
from shardkit.storage.process_cache import ProcessCache

_COORDINATES = {
    "time": ("valid_time", "time", "date", "datetime"),
    "member": ("number", "realization", "member"),
    "level": ("pressure_level", "isobaricInhPa", "level", "plev", "lev", "model_level", "hybrid"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "long"),
}
_GRID_AXES = ("latitude", "longitude")
_VALUES_AT_ONCE = 1 << 16


@dataclass(eq=False)
class ArrayPiece(Piece):
    """One variable of a NetCDF file or a Zarr store, or one forecast step of it."""

    file: InputFile
    variable: str
    dims: dict[str, str]
    """The file's dimension for each of the axes that the variable has."""
    fixed: dict[str, int]
    """The one place that is read along each of the variable's other dimensions."""
    expvers: list[int]
    """Places along an `expver` dimension, the final data first."""
    opened: ProcessCache[OpenedFile]
    stored_dims: tuple[str, ...]
    plain_chunks: PlainChunks | None

    @override
    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        spans = dict(zip(AXES, box, strict=True))
        chosen = {self.dims[axis]: spans[axis] for axis in AXES if axis in self.dims}
        versions = [self.fixed | {"expver": place} for place in self.expvers] or [self.fixed]
        try:
            values, *fillers = (self._read_box(chosen, fixed) for fixed in versions)
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise _unreadable(self.file, error) from error
        for filler in fillers:
            values = np.where(np.isnan(values), filler, values)
        return values[tuple(slice(None) if axis in self.dims else np.newaxis for axis in AXES)]

    @override
    def input_state(self, times: Indices) -> object:
        if self.file.kind != "zarr":
            return states_of([self.file.path])
        axis = self.stored_dims.index(self.dims["time"]) if "time" in self.dims else None
        return chunk_states(self.file.path, self.variable, axis, times)

    def _read_box(self, chosen: dict[str, slice], fixed: dict[str, int]) -> NDArray[Any]:
        """The values in the `chosen` spans, with the dimensions in that order."""
        box = [chosen.get(dim) or slice(fixed[dim], fixed[dim] + 1) for dim in self.stored_dims]
        values = self.plain_chunks.read(box) if self.plain_chunks else None
        if values is None:
            opened = self.opened.get(self.file, lambda: OpenedFile(self.file))
            with opened.lock():
                values = opened.data.variables[self.variable][tuple(box)].values
        ordered = values.transpose([self.stored_dims.index(dim) for dim in (*fixed, *chosen)])
        return ordered.reshape(ordered.shape[len(fixed) :])


def _unreadable(file: InputFile, error: Exception) -> DataError:
    return DataError(f"{file} is damaged or cut short ({cause_of(error)}); download it again")


def scan(file: InputFile, opened: ProcessCache[OpenedFile]) -> list[Piece | Unusable]:
    """The pieces in a file, which will share the open files in `opened` when they are read."""
    try:
        own = OpenedFile(file)
        with own.lock():
            if file.kind == "netcdf":
                require_whole(file)
            return list(_Scan(file, own.data, opened).pieces())
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise _unreadable(file, error) from error


def _require_grid(along: dict[str, list[str]]) -> None:
    """Raise DataError unless latitude and longitude each run along a dimension of their own."""
    if all(axis in along for axis in _GRID_AXES):
        of_latitude, of_longitude = along["latitude"], along["longitude"]
        is_curvilinear = len(of_latitude) > 1 or len(of_longitude) > 1
        is_list_of_points = bool(of_latitude) and of_latitude == of_longitude
        if not (is_curvilinear or is_list_of_points):
            return
    raise DataError("it is not on a latitude-longitude grid; download it with one")


def _other_dims(variable: xr.Variable, known: Collection[str]) -> list[str]:
    """The variable's dimensions that are not `known`. Raises DataError if one is longer than 1."""
    others = [str(dim) for dim in variable.dims if dim not in known]
    for dim in others:
        if variable.sizes[dim] > 1:
            raise DataError(f"it has the unknown dimension {dim!r}; select one entry of it first")
    return others


def _chunks(variable: xr.Variable, dims: dict[str, str]) -> tuple[int, ...]:
    """Along each of the axes, how many values are best read together."""
    stored = variable.encoding.get("chunks") or variable.encoding.get("chunksizes")
    by_dim = dict(zip(variable.dims, stored or _contiguous_chunks(variable, dims), strict=True))
    return tuple(by_dim[dims[axis]] if axis in dims else 1 for axis in AXES)


def _contiguous_chunks(variable: xr.Variable, dims: dict[str, str]) -> list[int]:
    """Chunks for a variable that has none: whole planes, and several at once if they are small."""
    grid = [variable.dims.index(dims[axis]) for axis in _GRID_AXES if axis in dims]
    first_in_plane = min(grid, default=variable.ndim)
    chunks: list[int] = []
    for place in reversed(range(variable.ndim)):
        size = variable.shape[place]
        if place < first_in_plane:
            size = min(size, _VALUES_AT_ONCE // math.prod(chunks))
        chunks.insert(0, max(1, size))
    return chunks


def _as_dates(name: str, values: NDArray[Any]) -> NDArray[np.datetime64]:
    """Times from text, or from numbers such as 20200101, in which monthly files count."""
    texts = [re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3", str(value)) for value in values]
    if not all(re.match(r"\d{4}-\d\d", text) for text in texts):
        raise DataError(f"its {name!r} holds {values[0]}, which is not a date")
    return np.array(texts, "datetime64[s]")


class _Scan:
    """The search for the pieces in one open file."""

    def __init__(self, file: InputFile, data: xr.Dataset, opened: ProcessCache[OpenedFile]) -> None:
        self._file, self._data, self._opened = file, data, opened
        self._values: dict[str, NDArray[Any]] = {}
        self._times: dict[tuple[Any, ...], Indices] = {}

    def pieces(self) -> Iterator[Piece | Unusable]:
        known = {name for names in _COORDINATES.values() for name in names} | {"expver"}
        for name, variable in self._data.data_vars.variables.items():
            if name in known or re.search(r"(bnds|bounds)$", str(name)) or not variable.ndim:
                continue
            try:
                yield from list(self._variable(str(name), variable))
            except DataError as error:
                yield Unusable(str(self._file), short_name(str(name)), str(error))

    def _coordinate(self, axis: str, variable: xr.Variable) -> str | None:
        """The coordinate along one of the variable's dimensions, or else a scalar one."""
        variables = self._data.variables
        fitting = []
        for wanted in _COORDINATES[axis]:
            for name, coordinate in variables.items():
                is_wanted = str(name).lower() == wanted.lower()
                if is_wanted and set(coordinate.dims) <= set(variable.dims):
                    fitting.append(str(name))
        preferred = [name for name in fitting if variables[name].ndim] or fitting
        return preferred[0] if preferred else None

    def _read(self, name: str) -> NDArray[Any]:
        if name not in self._values:
            variable = self._data.variables[name]
            if "since" in variable.attrs.get("units", ""):
                variable = xr.coders.CFDatetimeCoder(time_unit="s").decode(variable)
            self._values[name] = variable.values
        return self._values[name]

    def _coordinates(self, variable: xr.Variable) -> dict[str, str]:
        """The name of the coordinate for each of the axes that a variable has."""
        names = {axis: self._coordinate(axis, variable) for axis in AXES}
        return {axis: name for axis, name in names.items() if name}

    def _dims_of(self, name: str) -> list[str]:
        return list(map(str, self._data.variables[name].dims))

    def _variable(self, name: str, variable: xr.Variable) -> Iterator[Piece]:
        """The pieces of one variable. Raises DataError if it cannot be a channel."""
        found = self._coordinates(variable)
        along = {axis: self._dims_of(coordinate) for axis, coordinate in found.items()}
        _require_grid(along)
        dims = {axis: names[0] for axis, names in along.items() if names}
        # Forecast times have two dimensions, as cfgrib writes them: a piece for each step.
        steps = along.get("time", [])[1:]
        fixed = dict.fromkeys(_other_dims(variable, [*dims.values(), *steps, "expver"]), 0)
        if any(len(along.get(axis, ())) > 1 for axis in ("member", "level")):
            raise DataError("its levels or members have more than one dimension")

        levels, kind = self._levels(found.get("level"))
        step_type = variable.attrs.get("GRIB_stepType")
        is_accumulated = step_type == "accum" if step_type else short_name(name) in ACCUMULATED
        for place in np.ndindex(*(variable.sizes[dim] for dim in steps)):
            yield ArrayPiece(
                origin=str(self._file),
                name=short_name(name),
                times=self._seconds(found["time"], place, step_type) if "time" in found else None,
                members=self._members(found.get("member")),
                levels=levels,
                level_kind=kind,
                latitude=self._floats(found["latitude"]),
                longitude=self._floats(found["longitude"]),
                chunks=_chunks(variable, dims),
                units=str(variable.attrs.get("units", "")),
                is_accumulated=is_accumulated,
                precision=abs(float(variable.encoding.get("scale_factor", 0))) / 2,
                file=self._file,
                variable=name,
                dims=dims,
                fixed=fixed | dict(zip(steps, place, strict=True)),
                expvers=self._expvers(variable),
                opened=self._opened,
                stored_dims=tuple(map(str, variable.dims)),
                plain_chunks=self._plain_chunks(name, variable),
            )

    def _floats(self, name: str) -> NDArray[np.float64]:
        return self._read(name).astype(np.float64).ravel()

    def _members(self, name: str | None) -> list[int] | None:
        return None if name is None else self._read(name).ravel().astype(int).tolist()

    def _expvers(self, variable: xr.Variable) -> list[int]:
        if "expver" not in variable.dims:
            return []
        places: list[int] = np.argsort(self._read("expver").astype(int)).tolist()
        return places

    def _plain_chunks(self, name: str, variable: xr.Variable) -> PlainChunks | None:
        if self._file.kind != "zarr":
            return None
        return PlainChunks.of(self._file, name, variable.encoding)

    def _levels(self, name: str | None) -> tuple[list[float] | None, str]:
        """The levels, with pressures in hPa, and their kind."""
        if name is None:
            return None, ""
        attrs, levels = self._data.variables[name].attrs, self._floats(name)
        is_model = name in ("model_level", "hybrid") or "model_level" in attrs.get("long_name", "")
        levels = levels / 100 if attrs.get("units") == "Pa" else levels
        return np.round(levels, 4).tolist(), "model" if is_model else "pressure"

    def _seconds(self, name: str, step: tuple[int, ...], step_type: str | None) -> Indices:
        """The times of one forecast step, in seconds since 1970.

        Variables of one file share the array, which lets them share their tables later.
        """
        # CDS stamps monthly means of accumulations at 06:00, and the others at midnight.
        to_midnight = step_type == "avgad"
        key = (name, step, to_midnight)
        if key not in self._times:
            self._times[key] = self._read_seconds(name, step, to_midnight)
        return self._times[key]

    def _read_seconds(self, name: str, step: tuple[int, ...], to_midnight: bool) -> Indices:
        stored: Any = np.atleast_1d(self._read(name))
        values = stored[:, *step]
        if values.dtype.kind != "M":
            values = _as_dates(name, values)
        seconds = values.astype("datetime64[s]").astype(np.int64)
        if to_midnight:
            seconds = seconds // DAY * DAY
        # ARCO's axis runs from 1900 to 2050, and is written only between these.
        attrs = self._data.attrs
        start = attrs.get("valid_time_start")
        stop = attrs.get("valid_time_stop_era5t") or attrs.get("valid_time_stop")
        return np.where(within(seconds, start, stop), seconds, NO_TIME)
