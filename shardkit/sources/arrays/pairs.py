"""Which NumPy files make one sample, by their paths."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Literal, NamedTuple

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.pairing import pair_by_name
from shardkit.storage.naming import is_split_name, without_suffix

PairBy = Literal["folder", "suffix", "prefix", "name", "none"]
Pairs = dict[str, dict[str, str]]
"""For each sample's key, its files by field name."""

ONLY_FIELD = "data"
"""The field of a file whose name gives none."""

_MOST_FIELDS = 32


class _Reading(NamedTuple):
    """A file's name, taken apart into its sample's key and its field."""

    key: str
    field: str


def _by_folder(name: str) -> _Reading | None:
    """The field is the first folder, or the second if the first is a split."""
    parts = name.split("/")
    if len(parts) == 1:
        return None
    has_split = len(parts) > 2 and is_split_name(parts[0])
    field = parts.pop(1 if has_split else 0)
    return _Reading("/".join(parts), field)


def _by_pattern(pattern: str, name: str) -> _Reading | None:
    if match := re.fullmatch(pattern, name):
        return _Reading(match["before"] + match["after"], match["field"])
    return None


_SUFFIX = r"(?P<before>.*[^/])[_.-](?P<field>[^\W\d_][^\W_]*)(?P<after>)"  # a_image
_PREFIX = r"(?P<before>(?:.*/)?)(?P<field>[^\W\d_]+)[_.-](?P<after>[^/]+)"  # image_a
_NAME = r"(?P<before>.+)/(?P<field>[^/]+)(?P<after>)"  # a/image

_WAYS: dict[str, Callable[[str], _Reading | None]] = {
    "suffix": partial(_by_pattern, _SUFFIX),
    "prefix": partial(_by_pattern, _PREFIX),
    "folder": _by_folder,
    "name": partial(_by_pattern, _NAME),
}


def pair_files(files: Mapping[str, str], pair_by: PairBy | None) -> Pairs:
    """Group files, given by their relative names, into samples.

    Without `pair_by`, the most plausible way is taken. If none is, each file is a sample.
    """
    names = {without_suffix(name): file for name, file in files.items()}
    if len(names) < len(files):
        twice, _ = Counter(map(without_suffix, files)).most_common(1)[0]
        raise DataError(f"{twice} is there as both .npy and .npz; remove one")
    if pair_by not in (None, "none", *_WAYS):
        raise UsageError(f"pair_by is one of {', '.join(_WAYS)} or none, not {pair_by!r}")
    unpaired = {key: {ONLY_FIELD: file} for key, file in names.items()}
    if pair_by == "none":
        return unpaired
    if pair_by is None:
        candidates = [_paired(names, way) for way in _WAYS]
        return min(filter(_is_plausible, candidates), key=_doubt, default=unpaired)
    pairs = _paired(names, pair_by)
    if not pairs:
        raise DataError(f"files such as {min(files)} cannot be paired by {pair_by}; choose another")
    return pairs


def _paired(names: Mapping[str, str], way: str) -> Pairs:
    """The samples by one way of reading the names; empty if that way does not fit them all."""
    by_field = _by_field(names, way)
    matches_loosely = way == "folder" and len(by_field) <= _MOST_FIELDS
    pairs: Pairs = {}
    for field, files in by_field.items():
        keys = list(files)
        if matches_loosely and pairs:
            keys = _as_known(keys, list(pairs))
        for key, file in zip(keys, files.values(), strict=True):
            sample = pairs.setdefault(key, {})
            if field in sample:
                return {}
            sample[field] = file
    return dict(sorted(pairs.items()))


def _by_field(names: Mapping[str, str], way: str) -> dict[str, dict[str, str]]:
    """For each field, its files by key; empty if some name cannot be read this way."""
    readings = {name: _WAYS[way](name) for name in names}
    if way == "suffix":  # Beside a_mask.npy, a.npy needs no suffix.
        keys = {reading.key for reading in readings.values() if reading}
        readings |= {name: _Reading(name, ONLY_FIELD) for name in names if name in keys}
    by_field: dict[str, dict[str, str]] = {}
    for name, reading in readings.items():
        if reading is None:
            return {}
        by_field.setdefault(reading.field, {})[reading.key] = names[name]
    return by_field


def _as_known(keys: list[str], known: list[str]) -> list[str]:
    """Replace each key by the one known key that it fits, as a_seg fits a_ct, if there is one."""
    fits = pair_by_name(keys, known)
    return [
        known[fitting[0]] if len(fitting) == 1 else key
        for key, fitting in zip(keys, fits, strict=True)
    ]


def are_numbered(names: Collection[str]) -> bool:
    """Whether any two differ only in their digits."""
    return len({re.sub(r"\d+", "", name) for name in names}) < len(names)


def _fields(pairs: Pairs) -> set[str]:
    return {field for files in pairs.values() for field in files}


def _is_plausible(pairs: Pairs) -> bool:
    """Whether half the samples have several files, and the fields are few and named like fields."""
    fields = _fields(pairs)
    paired = [files for files in pairs.values() if len(files) > 1]
    if not 1 < len(fields) <= _MOST_FIELDS or len(paired) < len(pairs) / 2:
        return False
    are_splits = all(map(is_split_name, fields))
    are_serial_numbers = all(re.search(r"\d{2}|^\d|[_-]\d", field) for field in fields)
    return not (are_splits or are_serial_numbers)


def _doubt(pairs: Pairs) -> tuple[int, int]:
    """Ranks two readings, as of images/a.npy: fields seldom have digits, and are the fewer."""
    fields = _fields(pairs)
    with_digits = [field for field in fields if any(map(str.isdigit, field))]
    return len(with_digits), len(fields)
