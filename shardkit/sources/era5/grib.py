"""GRIB files, message by message through ecCodes, so that none is skipped and no index is left."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.base.randomness import Indices
from shardkit.series.names import short_name
from shardkit.series.times import DAY, HOUR, date_span
from shardkit.sources.era5.files import InputFile
from shardkit.sources.era5.pieces import Piece, Unusable
from shardkit.storage.paths import states_of
from shardkit.storage.reading import open_file

with needs("grib"):
    import eccodes

_LEVEL_KINDS = {
    **dict.fromkeys(("isobaricInhPa", "isobaricInPa"), "pressure"),
    "hybrid": "model",
    "theta": "theta",
    "potentialVorticity": "potential vorticity",
}
_MISSING = 3.0e38  # ecCodes' own marker, 9999, is a value that fields can have.
_lock = threading.Lock()

_Grid = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(eq=False)
class GribPiece(Piece):
    """One level of one member, with a message for each time."""

    file: InputFile
    messages: list[tuple[int, int]]

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        path, _copy = self.file.on_disk() if self.file.member else (self.file.path, None)
        file = open_file(path)
        planes = [self._decode(file.read(*message))[box[3:]] for message in self.messages[box[0]]]
        return np.stack(planes)[:, None, None]

    def input_state(self, times: Indices) -> object:
        return states_of([self.file.path])

    def _decode(self, message: bytes) -> NDArray[np.float32]:
        with _lock:
            handle = eccodes.codes_new_from_message(message)
            try:
                eccodes.codes_set(handle, "missingValue", _MISSING)
                values = _as_plane(handle, eccodes.codes_get_values(handle))
            except eccodes.CodesInternalError as error:
                raise DataError(f"{self.file} is damaged ({error}); download it again") from None
            finally:
                eccodes.codes_release(handle)
        return np.where(values == _MISSING, np.nan, values).astype(np.float32)


def _as_plane(handle: Any, values: NDArray[Any]) -> NDArray[Any]:
    shape = eccodes.codes_get(handle, "Nj"), eccodes.codes_get(handle, "Ni")
    return values.reshape(
        shape, order="F" if eccodes.codes_get(handle, "jPointsAreConsecutive") else "C"
    )


def scan(file: InputFile) -> list[Piece | Unusable]:
    series: defaultdict[tuple[Any, ...], list[tuple[int, int, int, float]]] = defaultdict(list)
    grids: dict[str, _Grid | None] = {}
    for handle in _messages(file):

        def get(key: str, kind: Any = None, handle: Any = handle) -> Any:
            return (
                eccodes.codes_get(handle, key, kind)
                if eccodes.codes_is_defined(handle, key)
                else None
            )

        if (grid := get("md5GridSection")) not in grids:
            grids[grid] = _grid(handle) if get("gridType") in ("regular_ll", "regular_gg") else None
        name = next(
            (n for n in (get("cfVarName"), get("shortName")) if n not in (None, "unknown", "~")),
            f"p{get('paramId')}",
        )
        level = get("level", float) / (100 if get("typeOfLevel") == "isobaricInPa" else 1)
        hours, minutes = divmod(get("validityTime"), 100)
        time = date_span(str(get("validityDate")))[0] + hours * HOUR + minutes * 60
        key = (
            short_name(name),
            get("typeOfLevel"),
            level,
            get("number", int),
            grid,
            get("units"),
            get("stepType"),
        )
        error = get("packingError", float) or 0
        series[key].append((time, get("offset", int), get("totalLength", int), error))

    pieces: list[Piece | Unusable] = []
    for (name, surface, level, member, grid, units, step_type), messages in series.items():
        if not (axes := grids[grid]):
            reason = "it is not on a regular latitude-longitude grid; download it with one"
            pieces.append(Unusable(str(file), name, reason))
            continue
        has_levels = (
            surface in _LEVEL_KINDS or len({k[2] for k in series if k[:2] == (name, surface)}) > 1
        )
        times = np.array([message[0] for message in messages])
        piece = GribPiece(
            origin=str(file),
            name=name,
            times=times // DAY * DAY if step_type == "avgad" else times,
            members=None if member is None else [member],
            levels=[level] if has_levels else None,
            level_kind=_LEVEL_KINDS.get(surface, surface) if has_levels else "",
            latitude=axes[0],
            longitude=axes[1],
            chunks=(1, 1, 1, len(axes[0]), len(axes[1])),
            units=units,
            is_accumulated=step_type == "accum",
            precision=max(message[3] for message in messages),
            file=file,
            messages=[(offset, size) for _, offset, size, _ in messages],
        )
        pieces.append(piece)
    return pieces


def _messages(file: InputFile) -> Iterator[Any]:
    path, _copy = file.on_disk()
    with _lock, open(path, "rb") as stream:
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


def _grid(handle: Any) -> _Grid:
    latitudes, longitudes = (
        _as_plane(handle, eccodes.codes_get_array(handle, key))
        for key in ("latitudes", "longitudes")
    )
    return latitudes[:, 0].copy(), longitudes[0].copy()
