"""anemoi's Zarr datasets, which hold all variables in one array: (time, variable, member, cell)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.base.silence import silenced
from shardkit.series.names import short_name
from shardkit.sources.era5.arrays import ArrayPiece
from shardkit.sources.era5.cell_areas import ring_areas
from shardkit.sources.era5.cf.times import TimeDims, decode_dates
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.grids import IrregularGrid
from shardkit.sources.era5.pieces import NO_TIME, Piece, Unusable
from shardkit.sources.era5.scanning import KnownGrids
from shardkit.sources.era5.stored_arrays import READ_ERRORS, StoredArray, unreadable
from shardkit.sources.era5.unwritten import ChunkFiles
from shardkit.sources.zarr_stores import chunk_states, is_zarr, store_at
from shardkit.storage.paths import locate
from shardkit.storage.process_cache import ProcessCache

_DIMS = ("time", "variable", "ensemble", "cell")
_CACHE_BYTES = 256 << 20


def is_anemoi(file: InputFile) -> bool:
    """Whether an input is a store with anemoi's arrays."""
    names = ("latitudes", "dates", "data")
    return file.kind == "zarr" and all(is_zarr(locate(file.path) / name) for name in names)


def _open(file: InputFile) -> Any:
    with silenced():
        return zarr.open_group(store_at(file.path, file.snapshot), mode="r")


class _AllVariables(StoredArray):
    """The array `data`. The variables of a chunk are read together, and kept for each other."""

    def __init__(self, file: InputFile, chunks: Sequence[int]) -> None:
        self._file, self.chunks, self._variables_in_chunk = file, chunks, chunks[1]
        self.chunk_files = ChunkFiles(file, "data")
        self._opened: ProcessCache[Any] = ProcessCache(1)
        self._blocks: ProcessCache[NDArray[Any]] = ProcessCache(_CACHE_BYTES)

    @override
    def read(self, box: Sequence[slice]) -> NDArray[Any]:
        times, variables, members, cells = box
        place = variables.start % self._variables_in_chunk
        first = variables.start - place
        wider = times, slice(first, first + self._variables_in_chunk), members, cells
        size = 4 * math.prod(span.stop - span.start for span in wider)
        block = self._blocks.get(repr(wider), lambda: self._read_block(wider), size)
        return block[:, place : place + 1]

    def _read_block(self, box: tuple[slice, ...]) -> NDArray[Any]:
        try:
            return np.asarray(self._opened.get(None, lambda: _open(self._file)["data"])[box])
        except READ_ERRORS as error:
            raise unreadable(self._file, error) from error

    @override
    def state(self, axis: int | None, places: Indices) -> object:
        return chunk_states(self._file.path, "data", axis, places)


def scan(file: InputFile, known: KnownGrids) -> list[Piece | Unusable]:
    """A piece for each of a store's variables."""
    try:
        group = _open(file)
        data, attrs = group["data"], dict(group.attrs)
        times, _ = decode_dates("dates", group["dates"][...], dict(group["dates"].attrs))
        points = [group[name][...].astype(np.float64)[None] for name in ("latitudes", "longitudes")]
    except READ_ERRORS as error:
        raise unreadable(file, error) from error
    numbers = attrs.get("name_to_index", {})
    names = attrs.get("variables") or sorted(numbers, key=numbers.get)
    if data.ndim != len(_DIMS) or data.shape[1::2] != (len(names), points[0].size):
        raise DataError(
            f"{file} looks like an anemoi dataset, but its data of shape {data.shape} does not fit "
            f"its {len(names)} variables and {points[0].size:,} cells; it may be unfinished"
        )
    missing, _ = decode_dates("missing_dates", np.array(attrs.get("missing_dates", [])), {})
    times = np.where(np.isin(times, missing), NO_TIME, times)
    grid = known.shared(IrregularGrid(points[0], points[1], ("cell",), area=ring_areas(*points)))
    array, member_count = _AllVariables(file, data.chunks), data.shape[2]

    pieces: list[Piece | Unusable] = []
    for number, name in enumerate(names):
        metadata = attrs.get("variables_metadata", {}).get(name, {})
        variable, level = _variable_and_level(name, metadata)
        piece = ArrayPiece(
            origin=str(file),
            name=variable,
            input_name=name if level is None else name.rpartition("_")[0],
            times=times,
            members=list(range(member_count)) if member_count > 1 else None,
            levels=None if level is None else [level],
            level_kind="",
            grid=grid,
            chunks=(data.chunks[0], data.chunks[2], 1, 1, data.chunks[3]),
            units=str(metadata.get("units", "")),
            step_type=None,
            precision=0,
            may_lack_chunks=True,
            array=array,
            stored_dims=_DIMS,
            time_dims=TimeDims(("time",), data.shape[:1], data.chunks[:1]),
            dims={"member": "ensemble", "column": "cell"},
            fixed={"variable": number},
            expvers=[],
        )
        pieces.append(piece)
    return pieces


def _variable_and_level(name: str, metadata: Mapping[str, Any]) -> tuple[str, float | None]:
    """anemoi names a variable on a level as a channel is named, such as "t_850"."""
    variable, _, level = name.rpartition("_")
    is_at_surface = metadata.get("mars", {}).get("levtype") == "sfc"
    if variable and level.isdecimal() and not is_at_surface:
        return short_name(variable), float(level)
    return short_name(name), None
