"""The time over which each value of an accumulated variable was added up.

GRIB's step ranges and CF's bounds state it. CDS's NetCDF does not, and there ERA5's hourly amounts
look like ERA5-Land's running totals. So the first values are read, to see which they are.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.series.names import short_name
from shardkit.series.times import DAY, HOUR, Duration, format_duration, parse_duration
from shardkit.sources.era5.pieces import Piece
from shardkit.sources.era5.placement import Placement
from shardkit.sources.era5.places import places_of
from shardkit.sources.era5.planes import PlaneReader
from shardkit.sources.era5.records import UNKNOWN, Records
from shardkit.sources.era5.tracks import Track

SINCE_MIDNIGHT, SINCE_START = "since-midnight", "since-start"

Period = int | str
"""A number of seconds, `SINCE_MIDNIGHT` or `SINCE_START`."""

_NEVER_NEGATIVE = re.compile(r"tp|cp|lspf?|[cl]?sf|smlt|s{0,2}ro|[st]sr.*|strdc?|tisr|[cf]dir|uvb")
_LONG_AGO = -(1 << 50)
_ENSEMBLE_STEP = 3 * HOUR
_LONGEST_TELLING_STEP = 3 * HOUR  # With fewer values a day, sunshine can look like a total.
_PACKING_SHARE = 1e-3  # GRIB's packing lets a running total fall by less than this.
_PLANES_READ = range(80, 1500)
_VALUES_READ = 1 << 25
_CELLS_COMPARED = 1 << 16


@dataclass(frozen=True)
class PeriodChoice:
    """The `period` argument of `ERA5`."""

    by_variable: Mapping[str, Period]
    otherwise: Period | None
    """For the accumulated variables whose files state none."""

    @classmethod
    def of(cls, given: Duration | Mapping[str, Duration] | None) -> "PeriodChoice":
        """Check the argument."""
        if isinstance(given, Mapping):
            return cls({short_name(name): _parsed(each) for name, each in given.items()}, None)
        return cls({}, None if given is None else _parsed(given))


def _parsed(given: Duration) -> Period:
    if isinstance(given, str) and given in (SINCE_MIDNIGHT, SINCE_START):
        return given
    try:
        seconds = parse_duration(given)
    except UsageError:
        seconds = 0
    if seconds <= 0:
        raise UsageError(
            f"a period is a duration such as 1h, {SINCE_MIDNIGHT!r} or {SINCE_START!r}, "
            f"not {given!r}"
        )
    return seconds


def described(period: Period) -> str:
    """A period in words that follow "accumulated"."""
    if isinstance(period, int):
        return f"over {format_duration(period)}"
    return "since midnight" if period == SINCE_MIDNIGHT else "since the start of its run"


def lengths(period: Period, records: Records) -> Indices:
    """The seconds that each record covers. A total at midnight is that of the day before."""
    if period == SINCE_MIDNIGHT:
        return (records.times - 1) % DAY + 1
    if period == SINCE_START:
        return np.where(records.leads == UNKNOWN, records.times - _LONG_AGO, records.leads)
    return np.full(len(records.times), period)


class _Behaviour(Enum):
    SEPARATE = auto()
    """Each value stands for itself."""
    RISING = auto()
    """The values of each run only grow, and no run was seen to end."""
    RESTARTING = auto()
    """They grow, and fall back when the next run or day begins."""
    UNCLEAR = auto()


def infer_period(
    variable: str, track: Track, placements: Mapping[Piece, Placement]
) -> Period | None:
    """The period that a track's values show, or None if they leave a doubt."""
    records = track.table.records
    spacing = _commonest_spacing(track.table.times)
    is_forecast = (records.leads >= 0).all() and records.leads.any()
    if not is_forecast and not 0 < spacing <= _LONGEST_TELLING_STEP:
        return None
    running = SINCE_START if is_forecast else SINCE_MIDNIGHT
    behaviour = _behaviour(variable, track, running, placements)
    if behaviour is _Behaviour.RESTARTING or (behaviour is _Behaviour.RISING and is_forecast):
        return running
    # A longer spacing may be that of a download of every sixth hour, or of the user's own sums.
    is_ensemble = any(set(piece.members or ()) - {0} for piece in track.pieces)
    is_era5s_own = spacing == (_ENSEMBLE_STEP if is_ensemble else HOUR)
    return spacing if behaviour is _Behaviour.SEPARATE and is_era5s_own else None


def contradicts_its_files(
    variable: str, track: Track, placements: Mapping[Piece, Placement]
) -> bool:
    """Whether values that are said to cover an hour run from midnight, as ERA5-Land's do."""
    records = track.table.records
    is_like_land = (records.periods == HOUR).all() and (records.starts % DAY == 0).all()
    if not is_like_land:
        return False
    return _behaviour(variable, track, SINCE_MIDNIGHT, placements) is _Behaviour.RESTARTING


def _commonest_spacing(times: Indices) -> int:
    spacings, counts = np.unique(np.diff(times), return_counts=True)
    return int(spacings[counts.argmax()]) if len(spacings) else 0


def _behaviour(
    variable: str, track: Track, running: Period, placements: Mapping[Piece, Placement]
) -> _Behaviour:
    """How the values change within the runs or days of `running`, and from one to the next."""
    rise = fall = before_ends = fall_at_ends = 0.0
    rises = ends = 0
    for (run, before, slack), (next_run, after, _) in itertools.pairwise(
        _magnitudes(track, running, placements)
    ):
        change = np.nan_to_num(after - before)
        change[np.abs(change) <= slack] = 0
        lost, gained = float(-change[change < 0].sum()), float(change[change > 0].sum())
        if run == next_run:
            if lost and _NEVER_NEGATIVE.fullmatch(variable):
                return _Behaviour.SEPARATE
            rise, fall, rises = rise + gained, fall + lost, rises + bool(gained)
        elif reached := float(np.nansum(before)):
            before_ends, fall_at_ends, ends = before_ends + reached, fall_at_ends + lost, ends + 1
            if ends > 2:
                break
    if rises > 2 and fall_at_ends > max(2 * fall, before_ends / 2):
        return _Behaviour.RESTARTING
    if ends and (fall > 2 * fall_at_ends or not (rise or fall_at_ends)):
        return _Behaviour.SEPARATE
    return _Behaviour.RISING if rises > 1 and not fall else _Behaviour.UNCLEAR


def _magnitudes(
    track: Track, running: Period, placements: Mapping[Piece, Placement]
) -> Iterator[tuple[int, NDArray[np.float32], float]]:
    """The first planes, run after run: each one's run, absolute values, and error of packing."""
    records = track.table.records
    runs = records.times - lengths(running, records)
    order = np.argsort(runs, kind="stable")
    is_copy = (np.diff(runs[order]) == 0) & (np.diff(records.times[order]) == 0)
    order = order[np.r_[True, ~is_copy]]
    placement = placements[track.pieces[0]]
    size = len(placement.rows) * len(placement.columns)
    order = order[: np.clip(_VALUES_READ // size, _PLANES_READ.start, _PLANES_READ.stop)]
    reader = PlaneReader(placements, places_of([(track, np.sort(order))]), channels=1)
    values = np.empty(reader.shape, np.float32)
    for record in order.tolist():
        plane = track.plane(record)
        reader.read(plane, values)
        magnitudes = np.abs(values.ravel()[:: size // _CELLS_COMPARED + 1])
        slack = 2 * plane.piece.precision + _PACKING_SHARE * np.nan_to_num(magnitudes).max()
        yield int(runs[record]), magnitudes, slack
