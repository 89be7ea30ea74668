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


class ClassMap:
    """Codes to classes. Where the label is missing, the class is `ignore` unless it is mapped."""

    def __init__(self, given: str | Mapping[Any, Any], ignore: int) -> None:
        entries: dict[BandName, Any] = {}
        for codes, target in _parse(given) if isinstance(given, str) else given.items():
            for code in expand_names(codes):
                if code in entries or (isinstance(code, str) and code != MISSING):
                    raise UsageError(
                        f"the class map has {code!r}; give each whole number, and 'missing', once"
                    )
                entries[code] = _target(target, ignore)
        if not entries.keys() - {MISSING}:
            raise UsageError("the class map has no codes; write it like 1=0,2=1,9=ignore")
        self._entries, self._ignore = entries, ignore
        self.codes = np.array(sorted(code for code in entries if code != MISSING))
        targets = [*(entries[code] for code in self.codes.tolist()), entries.get(MISSING, ignore)]
        self._classes = np.array([ignore if isinstance(t, tuple) else t for t in targets])
        self._refined = {place: t for place, t in enumerate(targets) if isinstance(t, tuple)}

    def __str__(self) -> str:
        words = {self._ignore: "ignore"}
        return ",".join(
            f"{code}=band {t[0]}({t[1]})" if isinstance(t, tuple) else f"{code}={words.get(t, t)}"
            for code, t in sorted(self._entries.items(), key=lambda entry: str(entry[0]).zfill(20))
        )

    @property
    def classes(self) -> list[int]:
        """All that it can give, the ignore value included."""
        nested = (each for _, inner in self._refined.values() for each in inner.classes)
        return sorted({self._ignore, *self._classes.tolist(), *nested})

    @property
    def bands(self) -> list[BandName]:
        """The further bands that it consults."""
        return [each for band, inner in self._refined.values() for each in (band, *inner.bands)]

    def apply(
        self,
        read: Callable[[BandName], tuple[Patch, str]],
        band: BandName,
        wanted: NDArray[np.bool_],
    ) -> NDArray[np.int64]:
        """Classes where `wanted`. `read` gives a band's pixels, and its name for messages."""
        patch, origin = read(band)
        codes, missing = patch.values[0], patch.missing[0]
        places = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        if (unknown := (self.codes[places] != codes) & wanted & ~missing).any():
            listed = ", ".join(f"{code:.10g}" for code in np.unique(codes[unknown])[:8].tolist())
            raise DataError(
                f"{origin} has the code {listed}, which the class map lacks; "
                "map it to a class, or to ignore"
            )
        places[missing] = len(self.codes)
        classes: NDArray[np.int64] = self._classes[places]
        for place, (other, inner) in self._refined.items():
            if (chosen := (places == place) & wanted).any():
                np.copyto(classes, inner.apply(read, other, chosen), where=chosen)
        classes[patch.outside] = self._ignore
        return classes


def _parse(text: str) -> Iterator[tuple[str, Any]]:
    position, text = 0, text.strip()
    while position < len(text):
        if not (entry := _ENTRY.match(text, position)):
            raise UsageError(
                f"the class map is not understood at {text[position:]!r}; "
                "write it like 1=0,2..5=1,9=ignore"
            )
        codes, band, inner, target = entry.groups()
        yield codes, (band, inner) if band else target
        position = entry.end()


def _target(given: Any, ignore: int) -> int | tuple[BandName, ClassMap]:
    if isinstance(given, tuple | list):  # A ByBand, or a manifest's record of one.
        return expand_names(given[0])[0], ClassMap(given[1], ignore)
    if (text := str(given).strip()) == "ignore":
        return ignore
    if not re.fullmatch(r"-?\d+", text):
        raise UsageError(f"the class map gives {given!r}; a class is a whole number, or 'ignore'")
    return int(text)
