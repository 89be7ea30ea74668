"""From a label raster's codes to classes."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.geotiff.layers import Patch
from shardkit.sources.geotiff.notation import expand_names
from shardkit.sources.geotiff.rasters import BandName

MISSING = "missing"

_ENTRY = re.compile(r"\s*([^=,()]+)=\s*(?:band\s*([^=,()]+)\(([^()]*)\)\s*|([^=,()]+))(?:,|$)")


class ByBand(NamedTuple):
    """In a class map: let another band of the same raster decide, by a map of its own."""

    band: BandName
    classes: Mapping[Any, Any]


class _Refinement(NamedTuple):
    """A parsed `ByBand`."""

    band: BandName
    inner: "ClassMap"


_Target = int | _Refinement


class ClassMap:
    """A checked map from a label raster's codes to classes.

    Where the label is missing, the class is `ignore`, unless the map has an entry for "missing".

    Attributes:
        codes: The codes that it has entries for, ascending.
    """

    def __init__(self, given: str | Mapping[Any, Any], ignore: int) -> None:
        entries = _entries(given, ignore)
        self._entries, self._ignore = entries, ignore
        self.codes = np.array(sorted(code for code in entries if code != MISSING))
        # Both of these go by a code's place in `codes`, with one more place for "missing".
        self._refined: dict[int, _Refinement] = {}
        classes = []
        targets = [entries[code] for code in self.codes.tolist()]
        targets.append(entries.get(MISSING, ignore))
        for place, target in enumerate(targets):
            if isinstance(target, _Refinement):
                self._refined[place] = target
                classes.append(ignore)
            else:
                classes.append(target)
        self._classes = np.array(classes)

    def __str__(self) -> str:
        """The map as the command line takes it, in the same order however it was given."""
        codes = sorted(self._entries, key=lambda code: str(code).zfill(20))
        return ",".join(f"{code}={self._text_of(self._entries[code])}" for code in codes)

    def _text_of(self, target: _Target) -> str:
        if isinstance(target, _Refinement):
            return f"band {target.band}({target.inner})"
        return "ignore" if target == self._ignore else str(target)

    @property
    def classes(self) -> list[int]:
        """All the classes that it can give, ascending, with the ignore value among them."""
        classes = {self._ignore, *self._classes.tolist()}
        for refinement in self._refined.values():
            classes.update(refinement.inner.classes)
        return sorted(classes)

    @property
    def bands(self) -> list[BandName]:
        """The further bands that it consults."""
        bands = []
        for band, inner in self._refined.values():
            bands += [band, *inner.bands]
        return bands

    def apply(
        self,
        read: Callable[[BandName], tuple[Patch, str]],
        band: BandName,
        wanted: NDArray[np.bool_],
    ) -> NDArray[np.int64]:
        """The classes of a band's pixels, which are right only where `wanted`.

        `read` gives a band's pixels, and its name for messages. A wanted pixel whose code has no
        entry is an error.
        """
        patch, origin = read(band)
        codes, missing = patch.values[0], patch.missing[0]
        places = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        unknown = (self.codes[places] != codes) & wanted & ~missing
        if unknown.any():
            listed = ", ".join(f"{code:.10g}" for code in np.unique(codes[unknown])[:8].tolist())
            raise DataError(
                f"{origin} has the code {listed}, which the class map lacks; "
                "map it to a class, or to ignore"
            )
        places[missing] = len(self.codes)
        classes: NDArray[np.int64] = self._classes[places]
        for place, (other_band, inner) in self._refined.items():
            chosen = (places == place) & wanted
            if chosen.any():
                np.copyto(classes, inner.apply(read, other_band, chosen), where=chosen)
        classes[patch.outside] = self._ignore
        return classes


def _entries(given: str | Mapping[Any, Any], ignore: int) -> dict[int | str, _Target]:
    """The target of each code, and perhaps of "missing", with runs and lists expanded."""
    pairs = _parse(given) if isinstance(given, str) else given.items()
    entries: dict[int | str, _Target] = {}
    for codes, target in pairs:
        for code in expand_names(codes):
            if code in entries or (isinstance(code, str) and code != MISSING):
                raise UsageError(
                    f"the class map has {code!r}; give each whole number, and 'missing', once"
                )
            entries[code] = _target(target, ignore)
    if not entries.keys() - {MISSING}:
        raise UsageError("the class map has no codes; write it like 1=0,2=1,9=ignore")
    return entries


def _parse(text: str) -> Iterator[tuple[str, str | tuple[str, str]]]:
    """The codes and the target of each entry. That of "1=band 2(...)" is the band and its map."""
    position, text = 0, text.strip()
    while position < len(text):
        entry = _ENTRY.match(text, position)
        if not entry:
            raise UsageError(
                f"the class map is not understood at {text[position:]!r}; "
                "write it like 1=0,2..5=1,9=ignore"
            )
        codes, band, inner, plain = entry.groups()
        target = (band, inner) if band else plain
        yield codes, target
        position = entry.end()


def _target(given: object, ignore: int) -> _Target:
    if isinstance(given, tuple | list):  # A ByBand, or a manifest's record of one.
        return _Refinement(expand_names(given[0])[0], ClassMap(given[1], ignore))
    text = str(given).strip()
    if text == "ignore":
        return ignore
    if not re.fullmatch(r"-?\d+", text):
        raise UsageError(f"the class map gives {given!r}; a class is a whole number, or 'ignore'")
    return int(text)
