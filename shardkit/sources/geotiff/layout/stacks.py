"""The files of a scene at one date: one, or one for each band as Sentinel-2 and Landsat come."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.geotiff.products.table import recognise
from shardkit.sources.geotiff.rasters import BandName, FileBand, Raster

POLARISATIONS = ("VV", "VH", "HH", "HV", "vv", "vh", "hh", "hv")

_NUMBER = re.compile(r"(\d+)")
_USUAL_BAND = r"B\d{1,2}A?"
_NUMBERED_BAND = re.compile(r"(?:S[RT]_)?[Bb]?(\d+)")
_RESOLUTION = re.compile(r"(^|/)R\d+m(?=/)|[_-]\d+m(?![^\W_])")


@dataclass(frozen=True)
class Stack:
    """The rasters that hold the bands of one scene."""

    name: str
    rasters: Mapping[str, Raster]
    """By band name. A file with all the bands stands alone, under the empty name."""
    default: Sequence[str] | None = None
    """The band files that are taken unless others are chosen; if None, those named like B04."""

    def __str__(self) -> str:
        return str(self.first.file)

    @property
    def first(self) -> Raster:
        """One of its files, to stand for all."""
        return next(iter(self.rasters.values()))

    @property
    def finest(self) -> Raster:
        """Its file with the smallest pixels."""
        return max(self.rasters.values(), key=lambda raster: raster.grid.width)

    def all_bands(self) -> list[FileBand]:
        """The bands that are taken by default."""
        if "" in self.rasters:
            return self.first.all_bands()
        names = self.default or _optical(self.rasters) or in_band_order(self.rasters)
        return [each for name in names for each in self.bands(name)]

    def band(self, name: BandName) -> FileBand:
        """One band by its name or number."""
        first, *others = self.bands(name)
        if others:
            raise UsageError(f"{first.raster.file} has several bands, and {name!r} must be one")
        return first

    def bands(self, name: BandName) -> list[FileBand]:
        """A band, or all those of a band file. Among band files, 4 means B4 or B04.

        Landsat's SR_B4 and ST_B10 also go by the names that they have at Level 1.
        """
        if "" in self.rasters:
            return [self.first.band(name)]
        spellings = [name] if isinstance(name, str) else [f"B{name}", f"B{name:02}", str(name)]
        for spelling, prefix in itertools.product(spellings, ("", "SR_", "ST_")):
            if prefix + spelling in self.rasters:
                return _named(self.rasters[prefix + spelling], spelling)
        raise DataError(
            f"{self} has no file for band {spellings[0]} beside it, only "
            f"{', '.join(self.rasters)}; add it, or choose other bands"
        )


def _named(raster: Raster, name: str) -> list[FileBand]:
    """The bands of a band file, called after it."""
    found = raster.all_bands()
    match = _NUMBERED_BAND.fullmatch(name)
    if len(found) == 1:
        number = int(match[1]) if match else 0
        return [FileBand(raster, replace(found[0].band, description=name, known_as=number))]
    return [
        FileBand(page, replace(band, description=f"{name}_{place}", known_as=0))
        for place, (page, band) in enumerate(found, 1)
    ]


def _optical(names: Iterable[str]) -> list[str]:
    plain = (name.removeprefix("SR_") for name in names)
    return in_band_order(name for name in plain if re.fullmatch(_USUAL_BAND, name))


def in_band_order(names: Iterable[str]) -> list[str]:
    """Band names as their sensors list them: B8 before B8A, B9 and B10, and VV before VH."""

    def place(name: str) -> tuple[int, list[str]]:
        polarisation = POLARISATIONS.index(name) if name in POLARISATIONS else -1
        return polarisation, [
            part.zfill(9) if part.isdecimal() else part for part in _NUMBER.split(name)
        ]

    return sorted(names, key=place)


def without_parts_of_vrts(rasters: Sequence[Raster], notes: list[str]) -> Sequence[Raster]:
    """The rasters that no VRT among them reads."""
    parts = {part for raster in rasters for part in raster.parts}
    inside = [raster.file for raster in rasters if raster.file.path in parts]
    if not inside:
        return rasters
    notes.append(f"Read {plural(len(inside), 'file')} only through a VRT, such as {inside[0]}")
    return [raster for raster in rasters if raster.file.path not in parts]


def find_stacks(
    rasters: Sequence[Raster], named: Sequence[str], stack: bool | None, notes: list[str]
) -> list[Stack]:
    """Group rasters into scenes. With `stack=None`, their names tell whether they are band files.

    `named` are the band names that the user gave, which are recognised beside those like B04.
    """
    groups = {} if stack is False else _by_band(rasters, named)
    if not (stack or any(len(group) > 1 for group in groups.values())):
        return [Stack(raster.file.name, {"": raster}) for raster in rasters]
    if not groups:
        raise UsageError("no single-band file has a band in its name; name them with --bands")
    used = {raster.file for group in groups.values() for raster in group.values()}
    notes.append(f"Stacked {plural(len(used), 'band file')} into {plural(len(groups), 'scene')}")
    others = [raster.file for raster in rasters if raster.file not in used]
    if others:
        notes.append(f"Passed over {plural(len(others), 'other raster')}, such as {others[0]}")
    return [Stack(name, group) for name, group in sorted(groups.items())]


def _by_band(rasters: Sequence[Raster], named: Sequence[str]) -> dict[str, dict[str, Raster]]:
    """The band files of products, and the single-band rasters that have a band in their name.

    They come by scene and then by band.
    """
    usual = _name_with(
        "|".join([*map(re.escape, sorted(named, key=len, reverse=True)), _USUAL_BAND])
    )
    groups: defaultdict[str, dict[str, Raster]] = defaultdict(dict)
    # Sentinel-2 has a band at several resolutions; the finest comes first, and stays.
    for raster in sorted(rasters, key=lambda raster: -raster.grid.width):
        known = recognise(raster.file)
        if not known and len(raster.bands) != 1:
            continue
        pattern = _name_with(re.escape(known.band)) if known else usual
        if match := pattern.fullmatch(raster.file.name):
            name = _RESOLUTION.sub("", match["before"] + match["after"]).strip("/_.-") or "scene"
            groups[name].setdefault(match["band"], raster)
    return {_scene_name(name, group, named): group for name, group in groups.items()}


def _scene_name(name: str, bands: Iterable[str], named: Sequence[str]) -> str:
    """A scene's name, with the _SR that Landsat's stored keys have unless the user's bands do."""
    has_reflectance = any(band.startswith("SR_B") for band in bands)
    is_in_band_names = any(band.startswith("SR_B") for band in named)
    return f"{name}_SR" if has_reflectance and not is_in_band_names else name


def _name_with(bands: str) -> re.Pattern[str]:
    """The pattern of a file's name that has one of some bands as a whole word."""
    whole_word = rf"(?<![^\W_])(?P<band>{bands})(?![^\W_])"
    return re.compile(rf"(?P<before>(?:.*/)?[^/]*?)[_.-]?{whole_word}(?P<after>[^/]*)")
