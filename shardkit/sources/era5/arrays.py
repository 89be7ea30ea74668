"""The pieces of NetCDF files and Zarr stores, which xarray opens and decodes one by one."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.series.names import short_name
from shardkit.sources.era5.cf.coordinates import Coordinates, dims_of, stated
from shardkit.sources.era5.cf.grids import Grids
from shardkit.sources.era5.cf.times import TimeDims, TimeNames, Times, cell_method
from shardkit.sources.era5.expvers import after_final_data
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.opened import OpenedFile, require_whole
from shardkit.sources.era5.pieces import AXES, Piece, Unusable, Unwritten
from shardkit.sources.era5.scanning import KnownGrids
from shardkit.sources.era5.step_types import MONTHLY_AT_SIX, stated_step_type
from shardkit.sources.era5.stored_arrays import READ_ERRORS, FileArray, StoredArray, unreadable
from shardkit.sources.era5.unwritten import ChunkFiles
from shardkit.sources.era5.zarr_chunks import PlainChunks
from shardkit.storage.process_cache import ProcessCache

_VALUES_AT_ONCE = 1 << 16

MakeArray = Callable[[str, xr.Variable], StoredArray]


@dataclass(eq=False, kw_only=True)
class ArrayPiece(Piece):
    """One variable that is stored as an array with named dimensions."""

    array: StoredArray
    stored_dims: tuple[str, ...]
    time_dims: TimeDims
    dims: dict[str, str]
    """The array's dimension for each of the other axes that the variable has."""
    fixed: dict[str, int]
    """The one place that is read along each of the remaining dimensions."""
    expvers: list[int]
    """Places along an `expver` dimension, the final data first."""

    @override
    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        versions = [self.fixed | {"expver": place} for place in self.expvers] or [self.fixed]
        values, *fillers = (self._read_version(box, fixed) for fixed in versions)
        for filler in fillers:
            values = np.where(np.isnan(values), filler, values)
        return values

    @override
    def input_state(self, times: Indices) -> object:
        if not self.time_dims.names:
            return self.array.state(None, times)
        axis = self.stored_dims.index(self.time_dims.names[0])
        return self.array.state(axis, self.time_dims.indices(times)[0])

    @override
    def unwritten(self, box: Sequence[Indices]) -> Unwritten | None:
        if not (self.array.chunk_files and self.array.chunks):
            return None
        times = box[0]
        wanted = {dim: np.array([place]) for dim, place in self.fixed.items()}
        wanted |= {self.dims[axis]: box[AXES.index(axis)] for axis in self.dims}
        wanted |= dict(zip(self.time_dims.names, self.time_dims.indices(times), strict=True))
        wanted["expver"] = np.array(self.expvers)
        sizes = zip(self.stored_dims, self.array.chunks, strict=True)
        chunks = {dim: np.unique(wanted[dim] // size, return_inverse=True) for dim, size in sizes}
        try:
            is_absent, fill_value = self.array.chunk_files.unwritten(
                [n for n, _ in chunks.values()]
            )
        except READ_ERRORS as error:
            raise unreadable(self.array.chunk_files.store, error) from error
        if self.expvers:  # Each version is empty where the other has data.
            is_absent = np.asarray(is_absent.all(self.stored_dims.index("expver"), keepdims=True))
        if not is_absent.any():
            return None
        axes = [self.stored_dims.index(dim) for dim in self.time_dims.names]
        is_lost = is_absent & ~is_absent.all(axis=tuple(axes), keepdims=True)
        by_time = np.asarray(is_lost.any(axis=tuple(set(range(is_lost.ndim)) - set(axes))))
        at_times = by_time[*(chunks[dim][1] for dim in self.time_dims.names)]
        return Unwritten(int(is_absent.sum()), fill_value, times[at_times] if axes else times[:0])

    def provisional_times(self) -> NDArray[np.bool_] | None:
        """Which times only ERA5T fills, if the variable has an `expver` dimension with both."""
        if len(self.expvers) < 2 or self.times is None:
            return None

        @functools.cache
        def version_at(place: int) -> int | None:
            sizes = (1, 1, *self.grid.shape)
            box = slice(place, place + 1), *(slice(0, size) for size in sizes)
            planes = (self._read_version(box, self.fixed | {"expver": n}) for n in self.expvers)
            return next((n for n, plane in enumerate(planes) if not np.isnan(plane).all()), None)

        return after_final_data(self.times, version_at)

    def _read_version(self, box: tuple[slice, ...], fixed: dict[str, int]) -> NDArray[Any]:
        spans = dict(zip(AXES, box, strict=True))
        others = {self.dims[axis]: spans[axis] for axis in AXES if axis in self.dims}
        time_dims = self.time_dims.names
        if len(time_dims) < 2:
            values = self._read_box(dict.fromkeys(time_dims, spans["time"]) | others, fixed)
        else:
            indices = self.time_dims.indices(np.arange(spans["time"].start, spans["time"].stop))
            around = [slice(int(along.min()), int(along.max()) + 1) for along in indices]
            values = self._read_box(dict(zip(time_dims, around, strict=True)) | others, fixed)
            values = values[*(along - along.min() for along in indices)]
        return values.reshape([span.stop - span.start for span in box])

    def _read_box(self, chosen: dict[str, slice], fixed: dict[str, int]) -> NDArray[Any]:
        """The values in the `chosen` spans, with the dimensions in that order."""
        box = [chosen.get(dim) or slice(fixed[dim], fixed[dim] + 1) for dim in self.stored_dims]
        order = [self.stored_dims.index(dim) for dim in (*fixed, *chosen)]
        ordered = self.array.read(box).transpose(order)
        return ordered.reshape(ordered.shape[len(fixed) :])


def scan(
    file: InputFile, opened: ProcessCache[OpenedFile], known: KnownGrids
) -> list[Piece | Unusable]:
    """The pieces in a file, which will share the open files in `opened` when they are read."""

    def make_array(name: str, variable: xr.Variable) -> StoredArray:
        encoding = variable.encoding
        chunks = encoding.get("chunks") or encoding.get("chunksizes")
        if file.kind != "zarr":
            return FileArray(file, name, chunks, opened, None)
        plain_chunks, note = PlainChunks.of(file, name, encoding), own.notes.get(name, "")
        return FileArray(file, name, chunks, opened, plain_chunks, ChunkFiles(file, name), note)

    try:
        own = OpenedFile(file)
        with own.lock():
            if file.kind == "netcdf":
                require_whole(file)
            return list(Scan(str(file), own.with_text(), make_array, known).pieces())
    except READ_ERRORS as error:
        raise unreadable(file, error) from error


def _other_dims(variable: xr.Variable, known: Collection[str]) -> list[str]:
    """The variable's dimensions that are not `known`. Raises DataError if one is longer than 1."""
    others = [dim for dim in dims_of(variable) if dim not in known]
    for dim in others:
        if variable.sizes[dim] > 1:
            raise DataError(
                f"it has the unknown dimension {dim!r}; select one entry of it in xarray, "
                "and convert that Dataset"
            )
    return others


def _contiguous_chunks(variable: xr.Variable, grid_dims: Collection[str]) -> list[int]:
    """Chunks for a variable that has none: whole planes, and several at once if they are small."""
    first_in_plane = min(map(variable.dims.index, grid_dims), default=variable.ndim)
    chunks: list[int] = []
    for place in reversed(range(variable.ndim)):
        size = variable.shape[place]
        if place < first_in_plane:
            size = min(size, _VALUES_AT_ONCE // math.prod(chunks))
        chunks.insert(0, max(1, size))
    return chunks


class Scan:
    """The search for the pieces in one open dataset."""

    def __init__(
        self, origin: str, data: xr.Dataset, make_array: MakeArray, known: KnownGrids
    ) -> None:
        self._origin, self._data, self._make_array = origin, data, make_array
        self._coordinates = Coordinates(data)
        self._times, self._grids = Times(self._coordinates), Grids(self._coordinates, known)

    def pieces(self) -> Iterator[Piece | Unusable]:
        """A piece for each variable, or the reason that it cannot be a channel."""
        for name, variable in self._data.data_vars.variables.items():
            if self._coordinates.describes_others(str(name)) or not variable.ndim:
                continue
            try:
                yield self._piece(str(name), variable)
            except DataError as error:
                yield Unusable(self._origin, short_name(str(name)), str(error))

    def _piece(self, name: str, variable: xr.Variable) -> Piece:
        if variable.dtype.kind not in "biuf":
            raise DataError(f"it holds {variable.dtype} and not real numbers")
        time_names = TimeNames.of(self._coordinates, variable)
        of_time = [dim for dim in dims_of(variable) if dim in time_names.dims(self._coordinates)]
        of_members, members = self._coordinates.members(variable)
        of_levels, levels, level_kind = self._coordinates.levels(variable)
        taken = [*of_time, *of_members, *of_levels]
        if len(of_members) > 1 or len(of_levels) > 1 or len(set(taken)) < len(taken):
            raise DataError("its levels or members do not have one dimension of their own")
        grid, grid_dims = self._grids.of(variable, [*taken, "expver"])
        dims = dict(zip(["member"], of_members, strict=False))
        dims |= dict(zip(["level"], of_levels, strict=False)) | grid_dims
        fixed = dict.fromkeys(_other_dims(variable, [*of_time, *dims.values(), "expver"]), 0)

        array = self._make_array(name, variable)
        stored_chunks = array.chunks or _contiguous_chunks(variable, grid_dims.values())
        chunks = dict(zip(dims_of(variable), stored_chunks, strict=True))
        time_dims = TimeDims(
            tuple(of_time),
            tuple(variable.sizes[dim] for dim in of_time),
            tuple(chunks[dim] for dim in of_time),
        )
        other_chunks = [chunks[dims[axis]] if axis in dims else 1 for axis in AXES[1:]]
        in_grib, method = stated(variable, "GRIB_stepType"), cell_method(variable, time_names)
        time_axis = self._times.axis(time_names, time_dims, to_midnight=in_grib in MONTHLY_AT_SIX)
        step_type = stated_step_type(short_name(name), in_grib, method)
        # Bounds belong to the time axis, and so say nothing of a variable that holds at a point.
        has_periods = step_type != "instant" and method != "point"
        piece = ArrayPiece(
            origin=self._origin,
            name=short_name(name),
            input_name=name,
            times=time_axis.times,
            leads=time_axis.leads,
            periods=time_axis.periods if has_periods else None,
            is_provisional=time_axis.is_provisional,
            calendar=time_axis.calendar,
            members=members,
            levels=levels,
            level_kind=level_kind,
            grid=grid,
            chunks=(math.prod(time_dims.chunks), *other_chunks),
            units=str(variable.attrs.get("units", "")),
            step_type=step_type,
            precision=abs(float(variable.encoding.get("scale_factor", 0))) / 2,
            may_lack_chunks=array.chunk_files is not None,
            note=array.note,
            array=array,
            stored_dims=dims_of(variable),
            time_dims=time_dims,
            dims=dims,
            fixed=fixed,
            expvers=self._expvers(variable),
        )
        if piece.is_provisional is None:
            piece.is_provisional = piece.provisional_times()
        return piece

    def _expvers(self, variable: xr.Variable) -> list[int]:
        if "expver" not in variable.dims:
            return []
        places: list[int] = np.argsort(self._coordinates.values("expver").astype(int)).tolist()
        return places
