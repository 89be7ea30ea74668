"""From the codes in the labels' files to classes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.sources.geotiff.labels import colours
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
    """A checked map to classes from whole numbers, from colours, or with `of_names` from text.

    Where the label is missing, the class is `ignore`, unless the map has an entry for "missing".

    Attributes:
        codes: The codes that it has entries for, ascending.
        is_of_colours: Whether those stand for colours.
    """

    def __init__(self, given: str | Mapping[Any, Any], ignore: int, of_names: bool = False) -> None:
        pairs = list(_parse(given) if isinstance(given, str) else given.items())
        self.is_of_colours = not of_names and any(colours.parsed(c) is not None for c, _ in pairs)
        codes_in = _names if of_names else _colours if self.is_of_colours else _numbers
        entries = _entries(pairs, codes_in, ignore)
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
        return ",".join(f"{self._spelled(c)}={self._text_of(self._entries[c])}" for c in codes)

    def _spelled(self, code: float | str) -> str:
        if isinstance(code, str):
            return code
        if self.is_of_colours:
            return colours.spelled(int(code))
        return f"{code:.10g}" if isinstance(code, float) else str(code)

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

    @property
    def of_missing(self) -> int:
        """The class where the label is missing."""
        return int(self._classes[-1])

    def classes_of(self, codes: NDArray[Any], origin: str) -> NDArray[np.int64]:
        """The classes of some codes, by a map that consults no band. `origin` is for messages."""
        return self._classes[self._places(codes, np.ones(codes.shape, bool), origin)]

    def _places(self, codes: NDArray[Any], wanted: NDArray[np.bool_], origin: str) -> Indices:
        """Where some codes are in `codes`. Raises if a wanted one has no entry."""
        places: Indices = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        unknown = (self.codes[places] != codes) & wanted
        if unknown.any():
            listed = ", ".join(map(self._spelled, np.unique(codes[unknown])[:8].tolist()))
            raise DataError(
                f"{origin} has the {'colour' if self.is_of_colours else 'code'} {listed}, which "
                "the class map lacks; map it to a class, or to ignore"
            )
        return places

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
        missing = patch.missing[0]
        places = self._places(patch.values[0], wanted & ~missing, origin)
        places[missing] = len(self.codes)
        classes: NDArray[np.int64] = self._classes[places]
        for place, (other_band, inner) in self._refined.items():
            chosen = (places == place) & wanted
            if chosen.any():
                np.copyto(classes, inner.apply(read, other_band, chosen), where=chosen)
        classes[patch.outside] = self._ignore
        return classes


def _numbers(given: object) -> Sequence[int | str]:
    codes = expand_names(given)
    for code in codes:
        if isinstance(code, str) and code != MISSING:
            raise UsageError(
                f"the class map has {code!r}; give each whole number, and 'missing', once"
            )
    return codes


def _names(given: object) -> list[str]:
    return [str(name).strip() for name in (given if isinstance(given, tuple | list) else [given])]


def _colours(given: object) -> Iterator[int | str]:
    for name in _names(given):
        code = name if name == MISSING else colours.parsed(name)
        if code is None:
            raise UsageError(
                f"the class map has colours and {name!r}; write each like #00ffff or 0/255/255"
            )
        yield code


def _entries(
    pairs: Sequence[tuple[object, object]],
    codes_in: Callable[[object], Iterable[int | str]],
    ignore: int,
) -> dict[int | str, _Target]:
    """The target of each code, and perhaps of "missing", with runs and lists expanded."""
    entries: dict[int | str, _Target] = {}
    for codes, target in pairs:
        for code in codes_in(codes):
            if code in entries:
                raise UsageError(f"the class map has {codes!r} twice; give each code once")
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
