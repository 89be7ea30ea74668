"""Channels such as z_500 as the variables on levels that they came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import INPUT_NAMES
from shardkit.core.source import Source
from shardkit.series.names import OROGRAPHY, long_name, variable_and_level

LEVEL = "level"
ABSENT = -1

Naming = Literal["input", "short", "long"]


@dataclass(frozen=True)
class Variable:
    """One variable: which of the channels it is made of, and its attributes."""

    places: Indices
    """Its one channel's place; or that of its channel on each level, which may be `ABSENT`."""
    attrs: dict[str, Any]

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimension of its levels, if it has any."""
        return (LEVEL,) * self.places.ndim


@dataclass(frozen=True)
class Variables:
    """Some channels of a source, grouped. All the variables on levels share one axis of them."""

    by_name: dict[str, Variable]
    levels: NDArray[Any]

    @classmethod
    def of(cls, source: Source, channels: Sequence[str], names: Naming) -> "Variables":
        """The variables of these channels or static fields, called as `names` says."""
        if names not in ("input", "short", "long"):
            raise UsageError(f"names is 'input', 'short' or 'long', not {names!r}")
        places: dict[str, dict[float | None, int]] = {}
        for place, (name, level) in enumerate(_named(source, channels, names)):
            places.setdefault(name, {})[level] = place
        levels = sorted({each for own in places.values() for each in own if each is not None})

        by_name = {}
        for name, own in places.items():
            on_levels = [own.get(level, ABSENT) for level in levels]
            units = source.attrs.get("units", {}).get(channels[min(own.values())])
            attrs = {"units": units} if units else {}
            by_name[name] = Variable(np.array(own.get(None, on_levels)), attrs)
        are_whole = all(level.is_integer() for level in levels)
        return cls(by_name, np.array(levels, np.int64 if are_whole else np.float64))

    @property
    def coordinates(self) -> dict[str, NDArray[Any]]:
        """The levels as xarray takes them, if there are any."""
        return {LEVEL: self.levels} if len(self.levels) else {}


def _named(
    source: Source, channels: Sequence[str], names: Naming
) -> list[tuple[str, float | None]]:
    """Each channel's variable and level. No variable both has levels and has none."""
    in_input = source.attrs.get(INPUT_NAMES, {})
    named = []
    for channel in channels:
        short, level = variable_and_level(channel)
        own, level = in_input.get(channel, (short, level))
        if level is None:  # A number at the end of its name, as in "band_1", is then no level.
            short = channel
        is_orography = channel == "z" and channel in source.static
        long = OROGRAPHY if is_orography else long_name(short)
        named.append(({"input": own, "short": short, "long": long}[names], level))

    on_levels = {name for name, level in named if level is not None}
    return [
        (_at_surface(name) if level is None and name in on_levels else name, level)
        for name, level in named
    ]


def _at_surface(name: str) -> str:
    """What a plain field is called beside one of its name that has levels."""
    return OROGRAPHY if name == "z" else f"{name}_at_surface"
