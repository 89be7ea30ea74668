"""From pieces to channels: which variables and levels there are, and where each time of them is."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.series.names import channel_name, short_name
from shardkit.series.times import format_time
from shardkit.sources.era5.pieces import NO_TIME, Piece, Unusable
from shardkit.sources.era5.planes import Plane

ReadPlane = Callable[[Plane], NDArray[np.float32]]


@dataclass(frozen=True)
class Table:
    """For each distinct time, ascending: which of some pieces holds it, and where."""

    times: Indices
    pieces: Indices
    places: Indices
    repeats: list[tuple[int, int, int]]
    """Row of the table, piece and place, for each further copy of a time."""

    @classmethod
    def of(cls, pieces: Sequence[Piece], first: int, last: int) -> "Table":
        stamps = [np.array([NO_TIME]) if piece.times is None else piece.times for piece in pieces]
        places = [np.flatnonzero((each >= first) & (each <= last)) for each in stamps]
        times = np.concatenate([each[kept] for each, kept in zip(stamps, places, strict=True)])
        order = np.argsort(times, kind="stable")
        numbers = np.repeat(np.arange(len(pieces)), list(map(len, places)))
        times, numbers, at = times[order], numbers[order], np.concatenate(places)[order]
        new = np.diff(times, prepend=first - 1) != 0
        repeats = zip(
            *(each[~new].tolist() for each in (new.cumsum() - 1, numbers, at)), strict=True
        )
        return cls(times[new], numbers[new], at[new], list(repeats))

    def places_by_piece(self, times: Indices) -> dict[int, Indices]:
        """Where some of the times are, ascending within each piece that holds any."""
        rows = np.searchsorted(self.times, times)
        rows = rows[np.lexsort((self.places[rows], self.pieces[rows]))]
        numbers, starts = np.unique(self.pieces[rows], return_index=True)
        return dict(zip(numbers.tolist(), np.split(self.places[rows], starts[1:]), strict=True))


@dataclass(frozen=True, eq=False)
class Track:
    """One channel of one member."""

    pieces: list[Piece]
    member: int | None
    level: float | None
    table: Table

    def plane(self, number: int, place: int) -> Plane:
        piece = self.pieces[number]
        member = (
            piece.members.index(self.member) if piece.members and self.member is not None else 0
        )
        level = piece.levels.index(self.level) if piece.levels and self.level is not None else 0
        return Plane(piece, place, member, level)

    def at(self, time: int) -> Plane:
        row = np.searchsorted(self.table.times, time)
        return self.plane(int(self.table.pieces[row]), int(self.table.places[row]))


@dataclass(frozen=True, eq=False)
class Channel:
    variable: str
    level: float | None
    pieces: list[Piece]
    """The finest packing first, so that it is the one kept of a repeated time."""

    @property
    def name(self) -> str:
        return channel_name(self.variable, self.level)

    def track(
        self, member: int | None, first: int, last: int, tables: dict[tuple[int, ...], Table]
    ) -> Track:
        pieces = [p for p in self.pieces if member is None or not p.members or member in p.members]
        if not pieces:
            raise DataError(
                f"{self.name} lacks member {member}; choose members that all variables have"
            )
        if (key := tuple(id(piece.times) for piece in pieces)) not in tables:
            tables[key] = Table.of(pieces, first, last)
        return Track(pieces, member, self.level, tables[key])


def choose_channels(
    found: Sequence[Piece | Unusable], names: Sequence[str] | None, levels: Sequence[float] | None
) -> list[Channel]:
    """Variables in the order asked for, or else by name; levels ascend."""
    by_variable: defaultdict[str, defaultdict[float | None, list[Piece]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for piece in (each for each in found if isinstance(each, Piece)):
        for level in piece.levels or [None]:  # type: ignore[list-item]
            by_variable[piece.name][level].append(piece)
    present = [
        Channel(variable, level, sorted(by_level[level], key=lambda piece: piece.precision))
        for variable, by_level in by_variable.items()
        for level in sorted(by_level, key=lambda level: -np.inf if level is None else level)
    ]
    unusable = {each.name: each for each in found if isinstance(each, Unusable)}
    chosen: list[Channel] = []
    for name in sorted(by_variable) if names is None else names:
        short = short_name(name)
        if bad := unusable.get(short):
            raise DataError(f"{bad.name} in {bad.origin} cannot be used: {bad.reason}")
        of_variable = [channel for channel in present if channel.variable == short]
        if of_variable:
            chosen += _at_levels(of_variable, levels)
        elif one := [channel for channel in present if channel.name == short]:
            chosen += one
        else:
            raise UsageError(
                f"there is no variable {name!r}; the inputs have {', '.join(sorted(by_variable))}"
            )
    if not chosen:
        why = "".join(
            f"; {bad.name}: {bad.reason}" for bad in itertools.islice(unusable.values(), 1)
        )
        raise DataError(
            f"{found[0].origin if found else 'the input'} has no variable to convert{why}"
        )
    if levels and all(channel.level is None for channel in chosen):
        raise UsageError("levels were given, but none of the chosen variables has levels")
    for channel in chosen:
        _require_alike(channel)
    return list(dict.fromkeys(chosen))


def _at_levels(channels: list[Channel], levels: Sequence[float] | None) -> list[Channel]:
    have = [channel.level for channel in channels if channel.level is not None]
    if levels is None or not have:
        return channels
    wanted = np.round(np.array(levels, np.float64), 4).tolist()
    if missing := [level for level in wanted if level not in have]:
        raise UsageError(
            f"{channels[0].variable} has no level {missing[0]:g}; "
            f"it has {', '.join(f'{level:g}' for level in have)}"
        )
    return [channel for channel in channels if channel.level is None or channel.level in wanted]


def _plain_units(piece: Piece) -> str:
    """Files spell the same units as "m**2 s**-2", "m2 s-2" or "m^2 s^-2"."""
    return "".join(character for character in piece.units.lower() if character not in "*^ ")


def _require_alike(channel: Channel) -> None:
    for what, value in (
        ("units", _plain_units),
        ("kinds of level", lambda piece: piece.level_kind),
    ):
        kinds = {value(piece): piece for piece in channel.pieces if value(piece)}
        if len(kinds) > 1:
            where = " and ".join(f"{kind!r} in {piece.origin}" for kind, piece in kinds.items())
            raise DataError(
                f"{channel.name} has different {what}: {where}; convert them separately"
            )


def same_values(a: Plane, b: Plane, read: ReadPlane) -> bool:
    """Equal, but for what their packings and single precision can explain."""
    slack = 1.01 * (a.piece.precision + b.piece.precision)
    return bool(np.allclose(read(a), read(b), rtol=3e-7, atol=slack, equal_nan=True))


def check_repeats(name: str, track: Track, times: Indices, read: ReadPlane) -> set[int]:
    """Those of `times` that come more than once. Raises if their copies differ."""
    repeated = set()
    rows = np.array([row for row, _, _ in track.table.repeats], np.int64)
    for row, number, place in itertools.compress(
        track.table.repeats, np.isin(track.table.times[rows], times)
    ):
        time = int(track.table.times[row])
        kept, other = track.at(time), track.plane(number, place)
        if not same_values(kept, other, read):
            raise DataError(
                f"{name} at {format_time(time)} differs between {kept.piece.origin} and "
                f"{other.piece.origin}; remove one of them, or leave that time out"
            )
        repeated.add(time)
    return repeated
