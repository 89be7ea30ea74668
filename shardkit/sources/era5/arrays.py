"""NetCDF files and Zarr stores, which xarray opens and decodes one by one."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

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
_VALUES_AT_ONCE = 1 << 16


@dataclass(eq=False)
class ArrayPiece(Piece):
    file: InputFile
    variable: str
    dims: dict[str, str]
    """The file's dimension for each of the axes that the variable has."""
    fixed: dict[str, int]
    expvers: list[int]
    """Places along an `expver` dimension, the final data first."""
    opened: ProcessCache[OpenedFile]
    stored_dims: tuple[str, ...]
    plain_chunks: PlainChunks | None

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        chosen = {
            self.dims[axis]: s for axis, s in zip(AXES, box, strict=True) if axis in self.dims
        }
        try:
            values, *fillers = (
                self._read_box(chosen, self.fixed | expver)
                for expver in [{"expver": place} for place in self.expvers] or [{}]
            )
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise _unreadable(self.file, error) from error
        for filler in fillers:
            values = np.where(np.isnan(values), filler, values)
        return values[tuple(slice(None) if axis in self.dims else None for axis in AXES)]

    def input_state(self, times: Indices) -> object:
        if self.file.kind != "zarr":
            return states_of([self.file.path])
        axis = self.stored_dims.index(self.dims["time"]) if "time" in self.dims else None
        return chunk_states(self.file.path, self.variable, axis, times)

    def _read_box(self, chosen: dict[str, slice], fixed: dict[str, int]) -> NDArray[Any]:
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
    try:
        own = OpenedFile(file)
        with own.lock():
            if file.kind == "netcdf":
                require_whole(file)
            return list(_Scan(file, own.data, opened).pieces())
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise _unreadable(file, error) from error


class _Scan:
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
        names = [
            str(n)
            for wanted in _COORDINATES[axis]
            for n in variables
            if str(n).lower() == wanted.lower()
        ]
        fitting = [n for n in names if set(variables[n].dims) <= set(variable.dims)]
        return next(iter(sorted(fitting, key=lambda name: not variables[name].ndim)), None)

    def _read(self, name: str) -> NDArray[Any]:
        if name not in self._values:
            variable = self._data.variables[name]
            if "since" in variable.attrs.get("units", ""):
                variable = xr.coders.CFDatetimeCoder(time_unit="s").decode(variable)
            self._values[name] = variable.values
        return self._values[name]

    def _variable(self, name: str, variable: xr.Variable) -> Iterator[Piece]:
        found = {axis: c for axis in AXES if (c := self._coordinate(axis, variable))}
        along = {
            axis: [str(dim) for dim in self._data.variables[c].dims] for axis, c in found.items()
        }
        grid = [along.get(axis, []) for axis in AXES[3:]]
        if (
            any(len(dims) > 1 for dims in grid)
            or not found.keys() >= set(AXES[3:])
            or (grid[0] and grid[0] == grid[1])
        ):
            raise DataError("it is not on a latitude-longitude grid; download it with one")
        dims = {axis: names[0] for axis, names in along.items() if names}
        # Forecast times have two dimensions, as cfgrib writes them: a piece for each step.
        steps = along.get("time", [])[1:]
        fixed = {str(d): 0 for d in variable.dims if d not in (*dims.values(), *steps, "expver")}
        if long := [dim for dim in fixed if variable.sizes[dim] > 1]:
            raise DataError(
                f"it has the unknown dimension {long[0]!r}; select one entry of it first"
            )
        if any(len(along.get(axis, ())) > 1 for axis in ("member", "level")):
            raise DataError("its levels or members have more than one dimension")

        levels, kind = self._levels(found.get("level"))
        stored = dict(zip(variable.dims, self._chunks(variable, dims), strict=True))
        step_type = variable.attrs.get("GRIB_stepType")
        has_expver = "expver" in variable.dims
        for place in np.ndindex(*(variable.sizes[dim] for dim in steps)):
            yield ArrayPiece(
                origin=str(self._file),
                name=short_name(name),
                times=self._seconds(found["time"], place, step_type) if "time" in found else None,
                members=self._read(found["member"]).ravel().astype(int).tolist()
                if "member" in found
                else None,
                levels=levels,
                level_kind=kind,
                latitude=self._read(found["latitude"]).astype(np.float64).ravel(),
                longitude=self._read(found["longitude"]).astype(np.float64).ravel(),
                chunks=tuple(stored.get(dims.get(axis), 1) for axis in AXES),
                units=str(variable.attrs.get("units", "")),
                is_accumulated=step_type == "accum"
                or (not step_type and short_name(name) in ACCUMULATED),
                precision=abs(float(variable.encoding.get("scale_factor", 0))) / 2,
                file=self._file,
                variable=name,
                dims=dims,
                fixed=fixed | dict(zip(steps, place, strict=True)),
                expvers=np.argsort(self._read("expver").astype(int)).tolist() if has_expver else [],
                opened=self._opened,
                stored_dims=tuple(map(str, variable.dims)),
                plain_chunks=PlainChunks.of(self._file.path, name, variable.encoding)
                if self._file.kind == "zarr"
                else None,
            )

    @staticmethod
    def _chunks(variable: xr.Variable, dims: dict[str, str]) -> list[int]:
        if chunks := variable.encoding.get("chunks") or variable.encoding.get("chunksizes"):
            return list(chunks)
        # Uncompressed: what varies faster than the grid is read with it, and small planes in bulk.
        grid = [variable.dims.index(dims[axis]) for axis in AXES[3:] if axis in dims]
        chunks = []
        for place, size in reversed(list(enumerate(variable.shape))):
            fitting = max(1, _VALUES_AT_ONCE // math.prod(chunks))
            chunks.insert(
                0, max(1, size if place >= min(grid, default=variable.ndim) else min(size, fitting))
            )
        return chunks

    def _levels(self, name: str | None) -> tuple[list[float] | None, str]:
        if name is None:
            return None, ""
        attrs, levels = (
            self._data.variables[name].attrs,
            self._read(name).astype(np.float64).ravel(),
        )
        is_model = name in ("model_level", "hybrid") or "model_level" in attrs.get("long_name", "")
        levels = levels / 100 if attrs.get("units") == "Pa" else levels
        return np.round(levels, 4).tolist(), "model" if is_model else "pressure"

    def _seconds(self, name: str, step: tuple[int, ...], step_type: str | None) -> Indices:
        """Variables of one file share the array, which lets them share their tables later."""
        key = (name, step, step_type == "avgad")
        if key not in self._times:
            stored: Any = np.atleast_1d(self._read(name))
            values = stored[:, *step]
            if values.dtype.kind != "M":  # Monthly files count in dates such as 20200101.
                texts = [
                    re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3", str(v)) for v in values
                ]
                if not all(re.match(r"\d{4}-\d\d", text) for text in texts):
                    raise DataError(f"its {name!r} holds {values[0]}, which is not a date")
                values = np.array(texts, "datetime64[s]")
            seconds = values.astype("datetime64[s]").astype(np.int64)
            # CDS stamps monthly means of accumulations at 06:00, and the others at midnight.
            seconds = seconds // DAY * DAY if step_type == "avgad" else seconds
            # ARCO's axis runs from 1900 to 2050, and is written only between these.
            attrs = self._data.attrs
            stop = attrs.get("valid_time_stop_era5t") or attrs.get("valid_time_stop")
            self._times[key] = np.where(
                within(seconds, attrs.get("valid_time_start"), stop), seconds, NO_TIME
            )
        return self._times[key]
