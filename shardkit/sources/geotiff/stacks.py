"""The files of each scene: one, or one for each band as Sentinel-2 and Landsat come."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.geotiff.rasters import Band, BandName, Raster

_USUAL_BAND = r"B\d{1,2}A?"
_RESOLUTION = re.compile(r"(^|/)R\d+m(?=/)|[_-]\d+m(?![^\W_])")


@dataclass(frozen=True)
class Stack:
    name: str
    rasters: Mapping[str, Raster]
    """By band name. A file with all the bands stands alone, under the empty name."""

    def __str__(self) -> str:
        return str(next(iter(self.rasters.values())).file)

    def all_bands(self) -> list[BandName]:
        if whole := self.rasters.get(""):
            return [band.number for band in whole.bands]
        usual = [name for name in self.rasters if re.fullmatch(_USUAL_BAND, name)]
        usual.sort(key=lambda name: (int(name.strip("BA")), name))
        return [*usual]

    def band(self, name: BandName) -> tuple[Raster, Band]:
        if whole := self.rasters.get(""):
            return whole, whole.band(name)
        spellings = [name] if isinstance(name, str) else [f"B{name}", f"B{name:02}"]
        for spelling in spellings:
            if raster := self.rasters.get(spelling):
                number = int(spelling[1:]) if re.fullmatch(r"B\d+", spelling) else 0
                return raster, replace(raster.bands[0], description=spelling, known_as=number)
        raise DataError(
            f"{self} has no file for band {spellings[0]} beside it, only "
            f"{', '.join(self.rasters)}; add it, or choose other bands"
        )


def find_stacks(
    rasters: Sequence[Raster], named: Sequence[str], stack: bool | None, notes: list[str]
) -> list[Stack]:
    """`named` are the band names that the user gave. With `stack=None`, the names decide."""
    parts = {part for raster in rasters for part in raster.parts}
    if inside := [raster.file for raster in rasters if raster.file.path in parts]:
        notes.append(f"Read {plural(len(inside), 'file')} only through a VRT, such as {inside[0]}")
        rasters = [raster for raster in rasters if raster.file.path not in parts]

    groups = {} if stack is False else _by_band(rasters, named)
    if not (stack or any(len(group) > 1 for group in groups.values())):
        return [Stack(raster.file.name, {"": raster}) for raster in rasters]
    if not groups:
        raise UsageError("no single-band file has a band in its name; name them with --bands")
    used = {raster.file for group in groups.values() for raster in group.values()}
    notes.append(f"Stacked {plural(len(used), 'band file')} into {plural(len(groups), 'scene')}")
    if others := [raster.file for raster in rasters if raster.file not in used]:
        notes.append(f"Passed over {plural(len(others), 'other raster')}, such as {others[0]}")
    return [Stack(name, group) for name, group in sorted(groups.items())]


def _by_band(rasters: Sequence[Raster], named: Sequence[str]) -> dict[str, dict[str, Raster]]:
    words = "|".join([*map(re.escape, sorted(named, key=len, reverse=True)), _USUAL_BAND])
    last_band = re.compile(rf"((?:.*/)?[^/]*?)[_.-]?(?<![^\W_])({words})(?![^\W_])([^/]*)")
    groups: defaultdict[str, dict[str, Raster]] = defaultdict(dict)
    # Sentinel-2 has a band at several resolutions; the finest comes first, and stays.
    for raster in sorted(rasters, key=lambda raster: -raster.grid.width):
        if len(raster.bands) == 1 and (match := last_band.fullmatch(raster.file.name)):
            name = _RESOLUTION.sub("", match[1] + match[3]).strip("/_.-") or "scene"
            groups[name].setdefault(match[2], raster)
    return groups
