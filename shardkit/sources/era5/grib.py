"""GRIB files, message by message through ecCodes, so that none is skipped and no index is left."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.base.forks import PerProcess
from shardkit.base.randomness import Indices
from shardkit.series.names import short_name
from shardkit.series.times import DAY, HOUR, date_span
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.pieces import Piece, Unusable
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

_Handle = int
"""ecCodes' reference to one message."""


class _Grid(NamedTuple):
    latitude: NDArray[np.float64]
    longitude: NDArray[np.float64]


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


@dataclass(eq=False)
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
        with _lock.get():
            handle = eccodes.codes_new_from_message(message)
            try:
                eccodes.codes_set(handle, "missingValue", _MISSING)
                values = _as_plane(handle, eccodes.codes_get_values(handle))
            except eccodes.CodesInternalError as error:
                raise DataError(f"{self.file} is damaged ({error}); download it again") from None
            finally:
                eccodes.codes_release(handle)
        return np.where(values == _MISSING, np.nan, values).astype(np.float32)


def _as_plane(handle: _Handle, values: NDArray[Any]) -> NDArray[Any]:
    shape = eccodes.codes_get(handle, "Nj"), eccodes.codes_get(handle, "Ni")
    is_by_column = eccodes.codes_get(handle, "jPointsAreConsecutive")
    return values.reshape(shape, order="F" if is_by_column else "C")


def scan(file: InputFile) -> list[Piece | Unusable]:
    """A file's pieces, from the headers of its messages."""
    messages: defaultdict[_Series, list[_Message]] = defaultdict(list)
    grids: dict[str, _Grid | None] = {}
    for handle in _handles(file):
        series = _series_of(handle)
        if series.grid_hash not in grids:
            grids[series.grid_hash] = _regular_grid(handle)
        messages[series].append(_message_of(handle))

    levels: defaultdict[tuple[str, str], set[float]] = defaultdict(set)
    for series in messages:
        levels[series.name, series.level_type].add(series.level)

    pieces: list[Piece | Unusable] = []
    for series, own_messages in messages.items():
        grid = grids[series.grid_hash]
        if grid is None:
            reason = "it is not on a regular latitude-longitude grid; download it with one"
            pieces.append(Unusable(str(file), series.name, reason))
            continue
        # A single height, such as 2 m, is part of what the variable is and not a level of it.
        has_several = len(levels[series.name, series.level_type]) > 1
        has_levels = has_several or series.level_type in _LEVEL_KINDS
        pieces.append(_piece(file, series, own_messages, grid, has_levels))
    return pieces


def _piece(
    file: InputFile, series: _Series, messages: list[_Message], grid: _Grid, has_levels: bool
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
        latitude=grid.latitude,
        longitude=grid.longitude,
        chunks=(1, 1, 1, len(grid.latitude), len(grid.longitude)),
        units=series.units,
        is_accumulated=series.step_type == "accum",
        precision=max(message.packing_error for message in messages),
        file=file,
        messages=[(message.offset, message.size) for message in messages],
    )


def _get(handle: _Handle, key: str, kind: type | None = None) -> Any:
    """The value of a key, or None if the message does not define it."""
    return eccodes.codes_get(handle, key, kind) if eccodes.codes_is_defined(handle, key) else None


def _series_of(handle: _Handle) -> _Series:
    level_type, level = _get(handle, "typeOfLevel"), _get(handle, "level", float)
    return _Series(
        name=short_name(_variable_name(handle)),
        level_type=level_type,
        level=level / 100 if level_type == "isobaricInPa" else level,
        member=_get(handle, "number", int),
        grid_hash=_get(handle, "md5GridSection"),
        units=_get(handle, "units"),
        step_type=_get(handle, "stepType"),
    )


def _variable_name(handle: _Handle) -> str:
    for key in ("cfVarName", "shortName"):
        name = _get(handle, key)
        if name not in (None, "unknown", "~"):
            return str(name)
    return f"p{_get(handle, 'paramId')}"


def _message_of(handle: _Handle) -> _Message:
    midnight, _ = date_span(str(_get(handle, "validityDate")))
    hours, minutes = divmod(_get(handle, "validityTime"), 100)
    return _Message(
        time=midnight + hours * HOUR + minutes * 60,
        offset=_get(handle, "offset", int),
        size=_get(handle, "totalLength", int),
        packing_error=_get(handle, "packingError", float) or 0,
    )


def _handles(file: InputFile) -> Iterator[_Handle]:
    """Each message in turn. A handle is released when the next is asked for."""
    path, _copy = file.on_disk()
    with _lock.get(), open(path, "rb") as stream:
        try:
            while (handle := eccodes.codes_grib_new_from_file(stream)) is not None:
                try:
                    yield handle
                finally:
                    eccodes.codes_release(handle)
        except eccodes.CodesInternalError as error:
            raise DataError(
                f"{file} is damaged or cut short ({error}); download it again"
            ) from None


def _regular_grid(handle: _Handle) -> _Grid | None:
    """A message's coordinates, or None if its points do not lie in rows and columns."""
    if _get(handle, "gridType") not in ("regular_ll", "regular_gg"):
        return None
    latitudes = _as_plane(handle, eccodes.codes_get_array(handle, "latitudes"))
    longitudes = _as_plane(handle, eccodes.codes_get_array(handle, "longitudes"))
    return _Grid(latitudes[:, 0].copy(), longitudes[0].copy())
