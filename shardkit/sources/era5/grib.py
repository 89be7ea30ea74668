"""GRIB files, message by message through ecCodes, so that none is skipped and no index is left."""

import threading
from collections import Counter, defaultdict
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
from shardkit.sources.era5.expvers import is_era5t
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.grib_grids import Handle, as_plane, get, grid_of
from shardkit.sources.era5.grids import Grid
from shardkit.sources.era5.pieces import Piece, Unusable
from shardkit.sources.era5.records import UNKNOWN
from shardkit.sources.era5.scanning import KnownGrids
from shardkit.sources.era5.step_types import MONTHLY_AT_SIX, stated_step_type
from shardkit.storage.paths import states_of

with needs("grib"):
    import eccodes

_LEVEL_KINDS = {
    **dict.fromkeys(("isobaricInhPa", "isobaricInPa"), "pressure"),
    "hybrid": "model",
    "theta": "theta",
    "potentialVorticity": "potential vorticity",
}
_REANALYSES = ("ea", "e5", "l5", "ei")  # The classes of ERA5, ERA5-Land and ERA-Interim in MARS.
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
    is_reanalysis: bool


class _Message(NamedTuple):
    time: int
    lead: int
    period: int
    expver: str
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
            messages[series].append(_message_of(handle, series))
            if series.grid_hash not in grids and series.grid_hash not in unplaced:
                try:
                    grids[series.grid_hash] = grid_of(handle, known)
                except DataError as error:
                    unplaced[series.grid_hash] = str(error)

    levels: defaultdict[tuple[str, str], set[float]] = defaultdict(set)
    for series in messages:
        levels[series.name, series.level_type].add(series.level)

    of_one_level = Counter(name for name, kind in levels if kind not in _LEVEL_KINDS)

    pieces: list[Piece | Unusable] = []
    for series, own_messages in messages.items():
        if series.grid_hash in unplaced:
            pieces.append(Unusable(str(file), series.name, unplaced[series.grid_hash]))
            continue
        # A single height, such as 2 m, is part of what the variable is and not a level of it.
        has_several = len(levels[series.name, series.level_type]) > 1
        has_levels = has_several or series.level_type in _LEVEL_KINDS
        piece = _piece(file, series, own_messages, grids[series.grid_hash], has_levels)
        if series.level_type not in _LEVEL_KINDS and of_one_level[series.name] > 1:
            # GFS has `t` at the surface, at the tropopause and more.
            piece.name = piece.input_name = f"{series.name}_{series.level_type}"
        pieces.append(piece)
    return pieces


def _piece(
    file: InputFile, series: _Series, messages: list[_Message], grid: Grid, has_levels: bool
) -> GribPiece:
    times = np.array([message.time for message in messages])
    if series.step_type in MONTHLY_AT_SIX:
        times = times // DAY * DAY
    is_provisional = is_era5t([message.expver for message in messages]) & series.is_reanalysis
    return GribPiece(
        origin=str(file),
        name=series.name,
        input_name=series.name,
        times=times,
        leads=np.array([message.lead for message in messages]),
        periods=np.array([message.period for message in messages]),
        is_provisional=is_provisional,
        is_reanalysis=series.is_reanalysis,
        members=None if series.member is None else [series.member],
        levels=[series.level] if has_levels else None,
        level_kind=_LEVEL_KINDS.get(series.level_type, series.level_type) if has_levels else "",
        grid=grid,
        chunks=(1, 1, 1, *grid.shape),
        units=series.units,
        step_type=stated_step_type(series.name, series.step_type),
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
        is_reanalysis=get(handle, "marsClass") in _REANALYSES,
    )


def _variable_name(handle: Handle) -> str:
    for key in ("cfVarName", "shortName"):
        name = get(handle, key)
        if name not in (None, "unknown", "~"):
            return str(name)
    return f"p{get(handle, 'paramId')}"


def _time(handle: Handle, date_key: str, time_key: str) -> int:
    midnight, _ = date_span(str(get(handle, date_key)))
    hours, minutes = divmod(get(handle, time_key, int), 100)
    return int(midnight + hours * HOUR + minutes * 60)


def _period(handle: Handle, series: _Series, lead: int) -> int:
    """The seconds of a message's step range."""
    if series.step_type == "instant":
        return lead if stated_step_type(series.name, "instant") == "accum" else UNKNOWN
    if series.step_type not in ("accum", "avg", "max", "min"):
        return UNKNOWN
    first, last = get(handle, "startStep", float), get(handle, "endStep", float)
    # The unit of the steps varies, but the last of them is the lead.
    return round(lead * (last - first) / last) if last else 0


def _message_of(handle: Handle, series: _Series) -> _Message:
    time = _time(handle, "validityDate", "validityTime")
    lead = time - _time(handle, "dataDate", "dataTime")
    return _Message(
        time=time,
        lead=max(lead, UNKNOWN),
        period=_period(handle, series, lead),
        expver=str(get(handle, "experimentVersionNumber")),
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
