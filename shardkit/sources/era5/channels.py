"""From pieces to channels: which variables and levels there are, and which were asked for."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.series.names import channel_name, short_name
from shardkit.sources.era5.pieces import Piece, Unusable


@dataclass(frozen=True, eq=False)
class Channel:
    variable: str
    level: float | None
    pieces: list[Piece]
    """The finest packing first, so that it is the one kept of a repeated time."""

    @property
    def name(self) -> str:
        return channel_name(self.variable, self.level)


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
