"""GRIB files, message by message through ecCodes, so that none is skipped and no index is left."""

import threading
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.extras import needs
from shardkit.base.forks import PerProcess
from shardkit.base.randomness import Indices
from shardkit.series.names import short_name
from shardkit.series.times import DAY, HOUR, date_span
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.grib_grids import Handle, as_plane, get, grid_of
from shardkit.sources.era5.grids import Grid
from shardkit.sources.era5.pieces import Piece, Unusable
from shardkit.sources.era5.scanning import KnownGrids
from shardkit.storage.paths import states_of

with needs("grib"):
    import eccodes

_LEVEL_KINDS = {
    **dict.fromkeys(("isobaricInhPa", "isobaricInPa"), "pressure"),
    "hybrid": "model",
    "theta": "theta",
    "potentialVorticity": "potential vorticity",
}
_MISSING = 3.0e38  # ecCodes' own marker, 9999, is a value that fields can have.
_lock = PerProcess(threading.Lock)


class _Series(NamedTuple):
    """What the messages of one piece have in common."""

    name: str
    level_type: str
    level: float
    member: int | None
    grid_hash: str
    units: str
    step_type: str


class _Message(NamedTuple):
    time: int
    offset: int
    size: int
    packing_error: float


@dataclass(eq=False, kw_only=True)
class GribPiece(Piece):
    """One level of one member, with a message for each time."""

    file: InputFile
    messages: list[tuple[int, int]]
    """The offset and size of each in the file."""

    @override
    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        times, _members, _levels, rows, columns = box
        # A remote file is read by range, but a member of a ZIP has to be unpacked.
        path, _copy = self.file.on_disk() if self.file.member else (self.file.path, None)
        file = self.file.snapshot.open(path)
        planes = [
            self._decode(file.read(offset, size))[rows, columns]
            for offset, size in self.messages[times]
        ]
        return np.stack(planes)[:, None, None]

    @override
    def input_state(self, times: Indices) -> object:
        return states_of([self.file.path])

    def _decode(self, message: bytes) -> NDArray[np.float32]:
        with _lock.get(), _naming_faults(self.file):
            handle = eccodes.codes_new_from_message(message)
            try:
                eccodes.codes_set(handle, "missingValue", _MISSING)
                values = as_plane(handle, eccodes.codes_get_values(handle))
            finally:
                eccodes.codes_release(handle)
        return np.where(values == _MISSING, np.nan, values).astype(np.float32)


@contextmanager
def _naming_faults(file: InputFile) -> Iterator[None]:
    """Turn whatever ecCodes raises into an error that names the file."""
    try:
        yield
    except (eccodes.CodesInternalError, DataError, UsageError) as error:
        raise DataError(f"{file} is damaged or cut short ({error}); download it again") from None


def scan(file: InputFile, known: KnownGrids) -> list[Piece | Unusable]:
    """A file's pieces, from the headers of its messages."""
    messages: defaultdict[_Series, list[_Message]] = defaultdict(list)
    grids, unplaced = known.of_grib, {}
    path, _copy = file.on_disk()
    with _lock.get(), _naming_faults(file), closing(_handles(path)) as handles:
        for handle in handles:
            series = _series_of(handle)
            messages[series].append(_message_of(handle))
            if series.grid_hash not in grids and series.grid_hash not in unplaced:
                try:
                    grids[series.grid_hash] = grid_of(handle, known)
                except DataError as error:
                    unplaced[series.grid_hash] = str(error)

    levels: defaultdict[tuple[str, str], set[float]] = defaultdict(set)
    for series in messages:
        levels[series.name, series.level_type].add(series.level)

    pieces: list[Piece | Unusable] = []
    for series, own_messages in messages.items():
        if series.grid_hash in unplaced:
            pieces.append(Unusable(str(file), series.name, unplaced[series.grid_hash]))
            continue
        # A single height, such as 2 m, is part of what the variable is and not a level of it.
        has_several = len(levels[series.name, series.level_type]) > 1
        has_levels = has_several or series.level_type in _LEVEL_KINDS
        pieces.append(_piece(file, series, own_messages, grids[series.grid_hash], has_levels))
    return pieces


def _piece(
    file: InputFile, series: _Series, messages: list[_Message], grid: Grid, has_levels: bool
) -> GribPiece:
    times = np.array([message.time for message in messages])
    if series.step_type == "avgad":  # CDS stamps monthly means of accumulations at 06:00.
        times = times // DAY * DAY
    return GribPiece(
        origin=str(file),
        name=series.name,
        times=times,
        members=None if series.member is None else [series.member],
        levels=[series.level] if has_levels else None,
        level_kind=_LEVEL_KINDS.get(series.level_type, series.level_type) if has_levels else "",
        grid=grid,
        chunks=(1, 1, 1, *grid.shape),
        units=series.units,
        is_accumulated=series.step_type == "accum",
        precision=max(message.packing_error for message in messages),
        file=file,
        messages=[(message.offset, message.size) for message in messages],
    )


def _series_of(handle: Handle) -> _Series:
    level_type, level = get(handle, "typeOfLevel"), get(handle, "level", float)
    return _Series(
        name=short_name(_variable_name(handle)),
        level_type=level_type,
        level=level / 100 if level_type == "isobaricInPa" else level,
        member=get(handle, "number", int),
        grid_hash=get(handle, "md5GridSection"),
        units=get(handle, "units"),
        step_type=get(handle, "stepType"),
    )


def _variable_name(handle: Handle) -> str:
    for key in ("cfVarName", "shortName"):
        name = get(handle, key)
        if name not in (None, "unknown", "~"):
            return str(name)
    return f"p{get(handle, 'paramId')}"


def _message_of(handle: Handle) -> _Message:
    midnight, _ = date_span(str(get(handle, "validityDate")))
    hours, minutes = divmod(get(handle, "validityTime"), 100)
    return _Message(
        time=midnight + hours * HOUR + minutes * 60,
        offset=get(handle, "offset", int),
        size=get(handle, "totalLength", int),
        packing_error=get(handle, "packingError", float) or 0,
    )


def _handles(path: str) -> Generator[Handle, None, None]:
    """Each message in turn. A handle is released when the next is asked for."""
    with open(path, "rb") as stream:
        while (handle := eccodes.codes_grib_new_from_file(stream)) is not None:
            try:
                yield handle
            finally:
                eccodes.codes_release(handle)
