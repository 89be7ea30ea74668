"""Bands, codes and ranges, as they are typed on a command line or given in Python."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.sources.geotiff.rasters import BandName

Range = tuple[float, float]
Ranges = str | Range | Mapping[Any, Range]
"""One range for all bands, or ranges by band: `{range(1, 7): (0, 1e4)}`, or "1..6=0:10000"."""

_NUMBERS = re.compile(r"(-?\d+)(?:\s*(?:\.\.|-)\s*(-?\d+))?")
_LONGEST_RUN = 1 << 16


def expand_names(given: Any) -> list[BandName]:
    """Numbers and names from one of them, a run such as "1..6", a list, or text with commas."""
    if isinstance(given, numbers.Integral):
        return [int(given)]
    if isinstance(given, str) and "," in given:
        given = [part for part in given.split(",") if part.strip()]
    if not isinstance(given, str):
        if not isinstance(given, Iterable):
            raise UsageError(f"{given!r} is not a whole number, a name, or a list of them")
        return [name for part in given for name in expand_names(part)]
    if not (match := _NUMBERS.fullmatch(given.strip())):
        return [given.strip()]
    run = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not 0 < len(run) <= _LONGEST_RUN:
        raise UsageError(f"{given!r} must run upwards, over at most {_LONGEST_RUN:,} numbers")
    return list(run)


def parse_ranges(option: str, given: Ranges | None) -> dict[BandName | None, Range]:
    """Ranges by band; None stands for the bands that are not named."""
    pairs: Any
    if isinstance(given, str):
        entries = (part.rpartition("=") for part in given.split(","))
        pairs = [(bands or None, limits.split(":")) for bands, _, limits in entries]
    elif isinstance(given, Mapping):
        pairs = given.items()
    else:
        pairs = [] if given is None else [(None, given)]
    ranges: dict[BandName | None, Range] = {}
    for bands, limits in pairs:
        try:
            low, high = map(float, limits)
        except (TypeError, ValueError):
            low = high = 0
        names = [None] if bands is None else expand_names(bands)
        if not low < high or any(name in ranges for name in names):
            raise UsageError(
                f"{option} takes LOW:HIGH with LOW below HIGH, for all bands or once for each, "
                f"as in 1..6=0:10000,7=-1.5:200; got {given!r}"
            )
        ranges |= dict.fromkeys(names, (low, high))
    return ranges
