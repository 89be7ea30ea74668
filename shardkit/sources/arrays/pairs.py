"""Which NumPy files make one sample, by their paths."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Literal

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.pairing import pair_by_name
from shardkit.storage.naming import is_split_name, without_suffix

PairBy = Literal["folder", "suffix", "prefix", "name", "none"]
Pairs = dict[str, dict[str, str]]
"""Keys to field names to files."""

ONLY_FIELD = "data"

_MOST_FIELDS = 32


def _by_folder(name: str) -> tuple[str, str] | None:
    parts = name.split("/")
    place = 1 if len(parts) > 2 and is_split_name(parts[0]) else 0
    return ("/".join(parts[:place] + parts[place + 1 :]), parts[place]) if parts[1:] else None


def _by_pattern(pattern: str) -> Callable[[str], tuple[str, str] | None]:
    def read(name: str) -> tuple[str, str] | None:
        match = re.fullmatch(pattern, name)
        return (match["before"] + match["after"], match["field"]) if match else None

    return read


_READINGS: dict[str, Callable[[str], tuple[str, str] | None]] = {
    "suffix": _by_pattern(r"(?P<before>.*[^/])[_.-](?P<field>[^\W\d_][^\W_]*)(?P<after>)"),
    "prefix": _by_pattern(r"(?P<before>(?:.*/)?)(?P<field>[^\W\d_]+)[_.-](?P<after>[^/]+)"),
    "folder": _by_folder,
    "name": _by_pattern(r"(?P<before>.+)/(?P<field>[^/]+)(?P<after>)"),
}


def pair_files(files: Mapping[str, str], pair_by: PairBy | None) -> Pairs:
    names = {without_suffix(name): file for name, file in files.items()}
    if len(names) < len(files):
        twice = Counter(map(without_suffix, files)).most_common(1)[0][0]
        raise DataError(f"{twice} is there as both .npy and .npz; remove one")
    if pair_by not in (None, "none", *_READINGS):
        raise UsageError(f"pair_by is one of {', '.join(_READINGS)} or none, not {pair_by!r}")
    if pair_by and pair_by != "none":
        if not (pairs := _paired(names, pair_by)):
            raise DataError(
                f"files such as {min(files)} cannot be paired by {pair_by}; choose another"
            )
        return pairs
    found = [
        pairs
        for way in ([] if pair_by else _READINGS)
        if _is_plausible(pairs := _paired(names, way))
    ]
    # With two readings, as in images/a.npy, the fields are the part that has no numbers, or fewer.
    return min(found, key=_doubt, default={key: {ONLY_FIELD: file} for key, file in names.items()})


def _paired(names: Mapping[str, str], way: str) -> Pairs:
    read = {name: _READINGS[way](name) for name in names}
    if way == "suffix":  # a.npy beside a_mask.npy
        keys = {found[0] for found in read.values() if found}
        read |= {name: (name, ONLY_FIELD) for name in names if name in keys}
    by_field: dict[str, dict[str, str]] = {}
    for name, found in read.items():
        if not found:
            return {}
        by_field.setdefault(found[1], {})[found[0]] = names[name]
    pairs: Pairs = {}
    for field, files in by_field.items():
        keys_now, own = list(pairs), list(files)
        if way == "folder" and pairs and len(by_field) <= _MOST_FIELDS:  # images/a_ct, masks/a_seg
            fits = pair_by_name(own, keys_now)
            own = [keys_now[n[0]] if len(n) == 1 else key for key, n in zip(own, fits, strict=True)]
        for key, file in zip(own, files.values(), strict=True):
            if field in pairs.setdefault(key, {}):
                return {}
            pairs[key][field] = file
    return dict(sorted(pairs.items()))


def are_numbered(names: Collection[str]) -> bool:
    """Whether any two differ only in their digits."""
    return len({re.sub(r"\d+", "", name) for name in names}) < len(names)


def _fields(pairs: Pairs) -> set[str]:
    return {field for files in pairs.values() for field in files}


def _is_plausible(pairs: Pairs) -> bool:
    fields = _fields(pairs)
    paired = sum(len(files) > 1 for files in pairs.values())
    is_splits = all(map(is_split_name, fields))
    is_numbered = all(re.search(r"\d{2}|^\d|[_-]\d", field) for field in fields)
    return (
        1 < len(fields) <= _MOST_FIELDS
        and paired >= len(pairs) / 2
        and not (is_splits or is_numbered)
    )


def _doubt(pairs: Pairs) -> tuple[int, int]:
    fields = _fields(pairs)
    return sum(any(map(str.isdigit, field)) for field in fields), len(fields)
