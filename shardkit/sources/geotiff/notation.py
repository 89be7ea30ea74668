"""Bands, codes and ranges, as they are typed on a command line or given in Python."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardkit.base.errors import UsageError
from shardkit.sources.geotiff.rasters import BandName

Range = tuple[float, float]
Ranges = str | Range | Mapping[Any, Range]
"""One range for all bands, or ranges by band: `{range(1, 7): (0, 1e4)}`, or "1..6=0:10000"."""
RangesByBand = dict[BandName | None, Range]
"""Parsed ranges. None stands for the bands that are not named."""
ByField = str | Mapping[str, str]
"""One choice for all fields, or choices by field: `{"dem": "cubic"}`, or "dem=cubic"."""

_NUMBERS = re.compile(r"(-?\d+)(?:\s*(?:\.\.|-)\s*(-?\d+))?")
_LONGEST_RUN = 1 << 16


def expand_names(given: object) -> list[BandName]:
    """Numbers and names from one of them, a run such as "1..6", a list, or text with commas."""
    if isinstance(given, numbers.Integral):
        return [int(given)]
    if isinstance(given, str):
        if "," not in given:
            return _expand_word(given)
        given = [part for part in given.split(",") if part.strip()]
    if not isinstance(given, Iterable):
        raise UsageError(f"{given!r} is not a whole number, a name, or a list of them")
    return [name for part in given for name in expand_names(part)]


def _expand_word(word: str) -> list[BandName]:
    match = _NUMBERS.fullmatch(word.strip())
    if not match:
        return [word.strip()]
    first, last = int(match[1]), int(match[2] or match[1])
    run = range(first, last + 1)
    if not 0 < len(run) <= _LONGEST_RUN:
        raise UsageError(f"{word!r} must run upwards, over at most {_LONGEST_RUN:,} numbers")
    return list(run)


def parse_ranges(option: str, given: Ranges | None) -> RangesByBand:
    """Check and expand the value of `clip` or `scale`. `option` is its name, for the error."""
    ranges: RangesByBand = {}
    for bands, limits in _entries(given):
        names = [None] if bands is None else expand_names(bands)
        parsed = _range(limits)
        if parsed is None or any(name in ranges for name in names):
            raise UsageError(
                f"{option} takes LOW:HIGH with LOW below HIGH, for all bands or once for each, "
                f"as in 1..6=0:10000,7=-1.5:200; got {given!r}"
            )
        ranges |= dict.fromkeys(names, parsed)
    return ranges


def _entries(given: Ranges | None) -> Iterable[tuple[object, Iterable[float | str]]]:
    """Pairs of some bands, or None for all, and their limits; both still unchecked."""
    if given is None:
        return []
    if isinstance(given, str):
        parts = (part.rpartition("=") for part in given.split(","))
        return [(bands or None, limits.split(":")) for bands, _, limits in parts]
    if isinstance(given, Mapping):
        return given.items()
    return [(None, given)]


def _range(limits: Iterable[float | str]) -> Range | None:
    """The limits, or None unless they are two numbers in ascending order."""
    try:
        low, high = map(float, limits)
    except (TypeError, ValueError):
        return None
    return (low, high) if low < high else None


def parse_by_field(
    option: str, given: ByField | None, choices: Sequence[str], fields: Sequence[str]
) -> dict[str, str]:
    """The choice for each of the fields that has one. `option` is its name, for the error."""
    if isinstance(given, str):
        entries = (entry.rpartition("=") for entry in given.split(","))
        given = {name.strip(): choice.strip() for name, _, choice in entries}
    chosen = dict(given or {})
    for name, choice in chosen.items():
        if choice not in choices:
            raise UsageError(f"{option} is one of {', '.join(choices)}; not {choice!r}")
        if not fields or name not in ("", *fields):
            known = ", ".join(fields) or "--labels and --layer"
            raise UsageError(f"{option} can be chosen only for {known}; got {given}")
    for_all = dict.fromkeys(fields, chosen.pop("")) if "" in chosen else {}
    return for_all | chosen
