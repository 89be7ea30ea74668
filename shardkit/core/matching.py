"""Finding the samples of several sources that belong together, by key or by another field."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.attrs import CALENDAR
from shardkit.core.fields import Scalar, Text
from shardkit.core.key_hashes import ABSENT
from shardkit.core.keys import examples, keys_in_whole, values_of
from shardkit.core.schema import KEY
from shardkit.core.scopes import COORDINATES
from shardkit.core.source import Source, splits_of, stored_sample

TIME, MEMBER = COORDINATES

_SHOWN = 4
_REAL_CALENDARS = (None, "standard", "gregorian", "proleptic_gregorian")


@dataclass(frozen=True)
class Side:
    """One of the sources of a merge, with its name for messages."""

    source: Source
    name: str
    on: Sequence[str]
    """The columns that identify a sample."""

    def examples(self, rows: Sequence[int] | Indices) -> str:
        """What identifies the first few of some samples."""
        return examples([self._shown(int(row)) for row in rows[:_SHOWN]])

    def _shown(self, row: int) -> str:
        sample = stored_sample(self.source, row, dict.fromkeys([KEY, *self.on]))
        first = sample[self.on[0]]
        if isinstance(first, str):
            return quoted(first)
        if self.on[0] != TIME or _calendar(self.source) != "standard":
            return f"{first} (key {quoted(sample[KEY])})"
        member = f" of member {sample[MEMBER]}" if MEMBER in self.on else ""
        return f"{np.datetime64(int(first), 's')}{member}"

    @property
    def noun(self) -> str:
        """What identifies a sample, as a word."""
        return "key" if self.on[0] == KEY else self.on[0]


def sides_of(sources: Sequence[Source], on: str) -> list[Side]:
    """The sources with their names. Raises unless they can all be matched on that column."""
    has_members = on == TIME and all(MEMBER in source.schema for source in sources)
    columns = [TIME, MEMBER] if has_members else [on]
    sides = [
        Side(source, f"source {number} ({', '.join(source.schema)})", columns)
        for number, source in enumerate(sources, 1)
    ]
    for side in sides:
        field = Text() if on == KEY else side.source.schema.get(on)
        is_integer = isinstance(field, Scalar) and field.dtype.kind in "iu"
        if not (is_integer or field == Text()):
            found = f"it is {field}" if field else "there is no such field"
            raise UsageError(
                f"merge matches on {KEY!r}, or on a field of text or integers such as 'time'; "
                f"on={on!r} is neither in {side.name}, where {found}"
            )
    timed = [side for side in sides if TIME in side.source.schema]
    for a, b in itertools.pairwise(timed):
        if _calendar(a.source) != _calendar(b.source):
            raise DataError(
                f"{a.name} has the {_calendar(a.source)} calendar and {b.name} the "
                f"{_calendar(b.source)} one, so equal times would be different dates; "
                "bring them to one calendar first, as with xarray's convert_calendar"
            )
    return sides


def _calendar(source: Source) -> str:
    calendar = source.attrs.get(CALENDAR)
    return "standard" if calendar in _REAL_CALENDARS else str(calendar)


def matched_rows(sides: Sequence[Side], allows_unmatched: bool) -> list[Indices]:
    """For each side, its index of every merged sample. The order is that of the first side."""
    first, *others = sides
    identities = values_of(first.source, first.on)
    row_of = _rows_by_identity(first, identities)
    rows = [np.arange(len(identities))]
    for other in others:
        theirs = values_of(other.source, other.on)
        if theirs == identities:
            rows.append(rows[0])
            continue
        in_first = _looked_up(theirs, row_of)
        in_other = _inverse(in_first, len(identities))
        is_unmatched = in_first == ABSENT
        if np.count_nonzero(in_other != ABSENT) < len(theirs):  # One is unmatched or repeated.
            _rows_by_identity(other, theirs)
        if not allows_unmatched and (is_unmatched.any() or (in_other == ABSENT).any()):
            raise _unmatched(first, np.flatnonzero(in_other == ABSENT), other, is_unmatched)
        rows.append(in_other)
    is_in_all = np.all([each != ABSENT for each in rows], axis=0)
    if not is_in_all.any():
        have = [f"{side.name} has {_some_of(side)}" for side in sides]
        raise DataError(f"no {first.noun} is in all the sources: {'; '.join(have)}")
    return [each[is_in_all] for each in rows]


def _some_of(side: Side) -> str:
    count = len(side.source)
    return f"{plural(count, side.noun)}, {side.examples(range(count))}" if count else "no samples"


def _rows_by_identity(side: Side, identities: Sequence[Any]) -> dict[Any, int]:
    """Raises if two samples have the same identity."""
    row_of = dict(zip(identities, range(len(identities)), strict=True))
    if len(row_of) == len(identities):
        return row_of
    repeated = [row_of[each] for each, count in Counter(identities).items() if count > 1]
    remedy = "keep one sample of each with subset(), or merge on a field that tells them apart"
    if side.on == [TIME] and MEMBER in side.source.schema:
        remedy = "it is an ensemble and another source is not, so filter() one member"
    raise DataError(
        f"{side.name} repeats {plural(len(repeated), side.noun)}, {side.examples(repeated)}, "
        f"so it is not known which samples belong together; {remedy}"
    )


def _looked_up(identities: Sequence[Any], row_of: dict[Any, int]) -> Indices:
    rows = map(row_of.get, identities, itertools.repeat(ABSENT))
    return np.fromiter(rows, np.int64, len(identities))


def _inverse(rows: Indices, count: int) -> Indices:
    """For each of `count` rows, its place among `rows`, or `ABSENT`."""
    places = np.full(count, ABSENT)
    present = np.flatnonzero(rows != ABSENT)
    places[rows[present]] = present
    return places


def _unmatched(first: Side, only_first: Indices, other: Side, is_only_other: Any) -> DataError:
    lone = [(first, only_first, other), (other, np.flatnonzero(is_only_other), first)]
    causes = [
        f"{side.name} has {plural(len(rows), side.noun)} that {lacking.name} lacks, "
        f"{side.examples(rows)}"
        for side, rows, lacking in lone
        if len(rows)
    ]
    return DataError(f"{'; and '.join(causes)}; pass how='inner' to keep the samples that all have")


def rows_in_splits(side: Side) -> dict[str, tuple[Source, Indices]]:
    """Each split of a side, with its index of each of the side's samples, or `ABSENT`."""
    splits = splits_of(side.source)
    if not splits:
        return {}
    identities = values_of(side.source, side.on)
    if side.on == [KEY]:
        by_split: dict[str, Any] = keys_in_whole(identities, splits)
    else:
        by_split = {name: values_of(split, side.on) for name, split in splits.items()}
    row_of = _rows_by_identity(side, identities)
    found = {}
    for name, split in splits.items():
        in_whole = _looked_up(by_split[name], row_of)
        if (in_whole == ABSENT).any():
            raise UsageError(
                f"the split {name!r} of {side.name} has {side.noun}s that the whole of it lacks; "
                "merge each of source.splits instead"
            )
        found[name] = split, _inverse(in_whole, len(identities))
    return found


def require_same_coordinates(sides: Sequence[Side], rows: Sequence[Indices]) -> None:
    """Raise if matched samples have different times or members, since only one is kept."""
    for name in COORDINATES:
        having = [n for n, side in enumerate(sides) if name in side.source.schema]
        if name in sides[0].on or len(having) < 2:
            continue
        if not all(isinstance(sides[n].source.schema[name], Scalar) for n in having):
            continue  # They clash like any other fields.
        values = {n: np.array(values_of(sides[n].source, [name]))[rows[n]] for n in having}
        for a, b in itertools.pairwise(having):
            differing = rows[a][values[a] != values[b]]
            if len(differing):
                raise DataError(
                    f"{sides[a].name} and {sides[b].name} differ in {name!r} for "
                    f"{plural(len(differing), sides[a].noun)}, {sides[a].examples(differing)}; "
                    f"to keep both, rename() it in one"
                )
