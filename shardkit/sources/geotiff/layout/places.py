"""From files to places: the stacks of each scene, date by date, with its split and its class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.layout.dates import parse_moment
from shardkit.sources.geotiff.layout.stacks import Stack, find_stacks, in_band_order
from shardkit.sources.geotiff.rasters import Raster
from shardkit.sources.path_pattern import Parts, PathPattern, described


@dataclass(frozen=True)
class Place:
    """The files of one scene, and what their paths say about it."""

    name: str
    stacks: Sequence[Stack]
    """One for each date, in order."""
    is_series: bool = False
    """Whether the paths give dates, be it only one."""
    times: Sequence[int] | None = None
    """Of the stacks, in seconds since 1970, if the paths give them."""
    split: str | None = None
    label: str | None = None

    def __str__(self) -> str:
        return str(self.stacks[0])


class _Key(NamedTuple):
    """What the stacks of one place share."""

    split: str | None
    label: str | None
    scene: str


def plain_places(stacks: Sequence[Stack]) -> list[Place]:
    """A place for each stack."""
    return [Place(stack.name, [stack]) for stack in stacks]


def places_by_pattern(
    rasters: Sequence[Raster],
    parts: dict[RasterFile, Parts],
    pattern: PathPattern,
    named: Sequence[str],
    stack: bool | None,
    notes: list[str],
) -> list[Place]:
    """The places that a pattern's parts state. Without `{band}`, names tell which files stack."""
    if "band" in pattern.names:
        return _places(list(_stacks_by_parts(rasters, parts, notes)), notes)
    described_stacks = []
    for found in find_stacks(rasters, named, stack, notes):
        own = parts[found.first.file]
        if "scene" not in pattern.names and "" not in found.rasters:
            own = own | {"scene": _without(found.name, own.get("date", ""))}
        described_stacks.append((found, own))
    return _places(described_stacks, notes)


def _without(name: str, date: str) -> str:
    if not date:
        return name
    return re.sub(rf"[_.-]?{re.escape(date)}", "", name).replace("//", "/").strip("/_.-") or "scene"


def _stacks_by_parts(
    rasters: Sequence[Raster], parts: dict[RasterFile, Parts], notes: list[str]
) -> Iterator[tuple[Stack, Parts]]:
    groups: defaultdict[tuple[_Key, str], dict[str, Raster]] = defaultdict(dict)
    coarser = []
    for raster in sorted(rasters, key=lambda raster: -raster.grid.width):
        own = parts[raster.file]
        kept = groups[_key(own), own.get("date", "")].setdefault(own["band"], raster)
        if kept is not raster:
            if kept.grid.width == raster.grid.width or not kept.grid.meets(raster.grid):
                raise _same_parts(kept.file, raster.file, own)
            coarser.append(raster.file)
    bands = in_band_order({band for group in groups.values() for band in group})
    used = len(rasters) - len(coarser)
    notes.append(f"Stacked {plural(used, 'band file')}, with the bands {', '.join(bands)}")
    if coarser:
        notes.append(f"Passed over {plural(len(coarser), 'coarser file')}, such as {coarser[0]}")
    for (key, _), group in groups.items():
        stack = Stack(key.scene, group, bands)
        own = parts[stack.first.file]
        yield stack, {name: text for name, text in own.items() if name != "band"}


def _key(parts: Parts) -> _Key:
    return _Key(parts.get("split"), parts.get("label"), parts["scene"])


def _same_parts(one: object, other: object, parts: Parts) -> DataError:
    return DataError(
        f"{one} and {other} are both read as {described(parts)}; leave one out, or tell them "
        "apart in the pattern with {scene}, {date} or {band}"
    )


def _places(described_stacks: Sequence[tuple[Stack, Parts]], notes: list[str]) -> list[Place]:
    """Gather the dates of each scene."""
    is_series = "date" in described_stacks[0][1]
    groups: defaultdict[_Key, dict[int, Stack]] = defaultdict(dict)
    kinds: dict[bool, str] = {}
    for stack, parts in described_stacks:
        order = 0
        if is_series:
            order, is_time = parse_moment(parts["date"], stack)
            kinds.setdefault(is_time, parts["date"])
        kept = groups[_key(parts)].setdefault(order, stack)
        if kept is not stack:
            raise _same_parts(kept, stack, parts)
    if len(kinds) > 1:
        raise DataError(
            f"{{date}} stands for the date {kinds[True]!r}, and also for {kinds[False]!r}, which "
            "cannot be put in order with it; narrow the pattern"
        )
    places = []
    for key, by_order in groups.items():
        orders = sorted(by_order)
        stacks = [by_order[order] for order in orders]
        times = orders if True in kinds else None
        places.append(Place(key.scene, stacks, is_series, times, key.split, key.label))
    places = sorted(_with_unique_names(places), key=lambda place: place.name)
    if is_series:
        notes += _series_notes(places, kinds.get(False))
    return places


def _with_unique_names(places: list[Place]) -> list[Place]:
    """If two splits or classes have a scene of one name, all names begin with split and class."""
    if len({place.name for place in places}) == len(places):
        return places
    return [
        replace(place, name="/".join(filter(None, (place.split, place.label, place.name))))
        for place in places
    ]


def _series_notes(places: Sequence[Place], ordinal: str | None) -> Iterator[str]:
    lengths = Counter(len(place.stacks) for place in places)
    scenes = plural(len(places), "scene")
    if len(lengths) == 1:
        yield f"Gathered {scenes} of {plural(min(lengths), 'date')} each"
    else:
        shortest = min(places, key=lambda place: len(place.stacks))
        yield (
            f"Gathered {scenes} of {min(lengths)} to {max(lengths)} dates, so the first axis of "
            f"image varies; {shortest.name} has the fewest"
        )
    if ordinal is not None:
        yield f"Dates such as {ordinal!r} give an order but no time, so there is no field time"
