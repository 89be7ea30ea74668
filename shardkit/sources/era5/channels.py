"""From pieces to channels: which variables and levels there are, and which were asked for."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.series.calendars import Calendar
from shardkit.series.names import INVARIANT, channel_name, short_name
from shardkit.sources.era5.pieces import Piece, Unusable
from shardkit.sources.era5.step_types import StepType, step_type_by_name


@dataclass(frozen=True, eq=False)
class Channel:
    """One variable at one level, and the pieces that hold it."""

    variable: str
    level: float | None
    pieces: list[Piece]
    """The finest packing first, so that it is the one kept of a repeated time."""

    @property
    def name(self) -> str:
        """What the schema calls it, such as "t2m" or "z_500"."""
        return channel_name(self.variable, self.level)

    @property
    def step_type(self) -> StepType:
        """What its files say, or else its name."""
        stated = (piece.step_type for piece in self.pieces if piece.step_type)
        return next(stated, None) or step_type_by_name(self.variable)


def choose_channels(
    found: Sequence[Piece | Unusable],
    names: Sequence[str] | None,
    levels: Sequence[float] | None,
    step_type: StepType | None,
) -> list[Channel]:
    """The channels asked for: variables in the order of `names`, or else sorted; levels ascend."""
    present = _by_variable([each for each in found if isinstance(each, Piece)])
    unusable = {each.name: each for each in found if isinstance(each, Unusable)}
    if names is None:
        names = sorted(present)
    chosen: list[Channel] = []
    for name in names:
        bad = unusable.get(short_name(name))
        if bad:
            raise DataError(f"{bad.name} in {bad.origin} cannot be used: {bad.reason}")
        chosen += _named(name, present, levels)
    if not chosen:
        where = found[0].origin if found else "the input"
        bad = next(iter(unusable.values()), None)
        why = f"; {bad.name}: {bad.reason}" if bad else ""
        raise DataError(f"{where} has no variable to convert{why}")
    if levels and all(channel.level is None for channel in chosen):
        raise UsageError("levels were given, but none of the chosen variables has levels")
    for channel in chosen:
        require_alike_pieces(channel)
    return [_of_one_step_type(channel, step_type) for channel in dict.fromkeys(chosen)]


def require_alike_pieces(channel: Channel) -> None:
    """Raise if a channel's pieces mean different things."""
    _require_alike(channel, "units", _plain_units)
    _require_alike(channel, "kinds of level", lambda piece: piece.level_kind)


def _of_one_step_type(channel: Channel, wanted: StepType | None) -> Channel:
    """A channel with only the wanted pieces, if it comes both as an instant and a mean, say."""
    origins = {piece.step_type: piece.origin for piece in channel.pieces if piece.step_type}
    if len(origins) < 2 or channel.variable in INVARIANT:
        return channel
    if wanted not in origins:
        where = " and ".join(f"{kind!r} in {origins[kind]}" for kind in sorted(origins))
        raise DataError(
            f"{channel.name} comes with different step types: {where}; choose one with --step-type"
        )
    pieces = [piece for piece in channel.pieces if piece.step_type == wanted]
    return Channel(channel.variable, channel.level, pieces)


def calendar_of(channels: Sequence[Channel]) -> Calendar:
    """The calendar of the channels' times. Raises if they have several."""
    origins = {piece.calendar: piece.origin for channel in channels for piece in channel.pieces}
    if len(origins) > 1:
        where = " and ".join(f"{each.name} in {origin}" for each, origin in origins.items())
        raise DataError(
            f"the calendars differ: {where}; convert them separately, or bring them to one with "
            "xarray's convert_calendar"
        )
    return next(iter(origins))


def _by_variable(pieces: Sequence[Piece]) -> dict[str, list[Channel]]:
    """Each variable's channels: the one with no level first, and then by ascending level."""
    grouped: dict[str, defaultdict[float | None, list[Piece]]] = {}
    for piece in pieces:
        by_level = grouped.setdefault(piece.name, defaultdict(list))
        levels: Sequence[float | None] = piece.levels or [None]
        for level in levels:
            by_level[level].append(piece)
    channels = {}
    for variable, by_level in grouped.items():
        ascending = sorted(by_level, key=lambda level: -np.inf if level is None else level)
        channels[variable] = [
            Channel(variable, level, sorted(by_level[level], key=lambda piece: piece.precision))
            for level in ascending
        ]
    return channels


def _named(
    name: str, present: Mapping[str, list[Channel]], levels: Sequence[float] | None
) -> list[Channel]:
    """A variable's channels at `levels`, or the one channel that a name such as "z_500" means."""
    short = short_name(name)
    if short in present:
        return _at_levels(present[short], levels)
    matching = [channel for channel in itertools.chain(*present.values()) if channel.name == short]
    if not matching:
        raise UsageError(
            f"there is no variable {name!r}; the inputs have {', '.join(sorted(present))}"
        )
    return matching


def _at_levels(channels: list[Channel], levels: Sequence[float] | None) -> list[Channel]:
    have = [channel.level for channel in channels if channel.level is not None]
    if levels is None or not have:
        return channels
    wanted = np.round(np.array(levels, np.float64), 4).tolist()
    missing = [level for level in wanted if level not in have]
    if missing:
        raise UsageError(
            f"{channels[0].variable} has no level {missing[0]:g}; "
            f"it has {', '.join(f'{level:g}' for level in have)}"
        )
    return [channel for channel in channels if channel.level is None or channel.level in wanted]


def _plain_units(piece: Piece) -> str:
    """The units in one spelling, since files have "m**2 s**-2", "m2 s-2" or "m^2 s^-2"."""
    return "".join(character for character in piece.units.lower() if character not in "*^ ")


def _require_alike(channel: Channel, what: str, value_of: Callable[[Piece], str]) -> None:
    """Raise if the channel's pieces differ in a property. Those that do not state it agree."""
    kinds = {value_of(piece): piece for piece in channel.pieces if value_of(piece)}
    if len(kinds) > 1:
        where = " and ".join(f"{kind!r} in {piece.origin}" for kind, piece in kinds.items())
        raise DataError(f"{channel.name} has different {what}: {where}; convert them separately")
