"""The factors in a Landsat Collection 2 product's MTL.txt.

A Level-2 file also repeats the factors of Level 1 under the same keys, so groups are kept apart.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from shardkit.sources.geotiff.products.factors import Factors

_FILL = 0
_MULTIPLIER = re.compile(r"(?:REFLECTANCE|TEMPERATURE)_MULT_BAND_(?P<band>\w+)")

_Groups = defaultdict[str, dict[str, str]]


def read_level_2(text: str) -> dict[str, Factors]:
    """The factors that give surface reflectance, and surface temperature in kelvin."""
    groups = _groups(text)
    reflective = _factors_in(groups, "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS")
    factors = {f"SR_B{number}": each for number, each in reflective}
    return factors | dict(_factors_in(groups, "LEVEL2_SURFACE_TEMPERATURE_PARAMETERS"))


def read_level_1(text: str) -> dict[str, Factors]:
    """The factors that give reflectance at the top of the atmosphere, for the sun's elevation."""
    groups = _groups(text)
    sine = math.sin(math.radians(float(groups["IMAGE_ATTRIBUTES"].get("SUN_ELEVATION", "nan"))))
    if not sine > 0:
        raise ValueError("it has no SUN_ELEVATION above the horizon")
    return {
        f"B{number}": Factors(each.scale / sine, each.offset / sine, _FILL)
        for number, each in _factors_in(groups, "LEVEL1_RADIOMETRIC_RESCALING")
    }


def _groups(text: str) -> _Groups:
    """The entries of each innermost group."""
    if "END_GROUP = LANDSAT_METADATA_FILE" not in text:
        raise ValueError("it is cut short, or not of Collection 2")
    groups: _Groups = defaultdict(dict)
    group = ""
    for line in text.splitlines():
        key, _, value = (part.strip() for part in line.partition("="))
        if key == "GROUP":
            group = value
        else:
            groups[group][key] = value.strip('"')
    return groups


def _factors_in(groups: _Groups, name: str) -> Iterator[tuple[str, Factors]]:
    entries = groups[name]
    for key, scale in entries.items():
        if match := _MULTIPLIER.fullmatch(key):
            offset_key = key.replace("_MULT_", "_ADD_")
            if offset_key not in entries:
                raise ValueError(f"it has no {offset_key}")
            yield match["band"], Factors(float(scale), float(entries[offset_key]), _FILL)
