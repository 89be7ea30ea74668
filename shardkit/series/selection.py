"""Finding the time steps of a source, and choosing them by date."""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Scalar
from shardkit.core.origins import recorded
from shardkit.core.source import Source, as_source
from shardkit.core.views import Filtered, Subset
from shardkit.series.calendars import Calendar
from shardkit.series.times import Date, date_range, describe_span, format_time, within

DATA, TIME, MEMBER = "data", "time", "member"
INIT_TIME, LEAD = "init_time", "lead"
"""The fields of a forecast's start and its lead, in seconds."""

_ROWS_AT_ONCE = 1 << 14


def data_field(source: Source) -> Array:
    """The field that holds the frames."""
    field = source.schema.get(DATA)
    if not (isinstance(field, Array) and field.channels and field.dense and not field.channel_axis):
        raise UsageError(
            f"this needs time steps: a field {DATA!r} of one shape, with named channels first; "
            f"the source has {source.schema}"
        )
    return field


def timeline(source: Source) -> tuple[Indices, Indices]:
    """Each sample's time and ensemble member, which is 0 if there are none."""
    if source.schema.get(TIME) != Scalar("int64"):
        raise UsageError(f"this needs a field {TIME!r} of int64 seconds; it has {source.schema}")
    names = [name for name in (TIME, MEMBER) if name in source.schema]
    parts = np.array_split(np.arange(len(source)), len(source) // _ROWS_AT_ONCE + 1)
    read = [source.read_columns(part, names) for part in parts]
    times, *members = (np.concatenate([part[name] for part in read]) for name in names)
    return times, members[0].astype(np.int64) if members else np.zeros_like(times)


class SampleIndex:
    """A source's samples by time and ensemble member. Raises if two have the same."""

    def __init__(self, source: Source) -> None:
        self.times, self.members = timeline(source)
        self.distinct_times, rows = np.unique(self.times, return_inverse=True)
        self.distinct_members, columns = np.unique(self.members, return_inverse=True)
        self.table = np.full((len(self.distinct_times), len(self.distinct_members)), -1)
        """The index of the sample at each distinct time and member, or -1."""
        indices = np.arange(len(self.times))
        self.table[rows, columns] = indices
        self.order: Indices = self.table[self.table >= 0]
        """The indices in order of time, and then of member."""
        if len(self.order) < len(indices):
            first = int(indices[self.table[rows, columns] != indices][0])
            second = int(self.table[rows[first], columns[first]])
            raise DataError(
                f"{format_time(self.times[first], Calendar.of(source))} comes twice "
                f"({source.describe_sample(first)}; {source.describe_sample(second)}); "
                "join datasets that do not overlap, or use between()"
            )

    def find(self, times: ArrayLike, members: ArrayLike) -> Indices:
        """The index of the sample at each time and member, or -1. The two are broadcast."""
        rows, columns = _places(self.distinct_times, times), _places(self.distinct_members, members)
        return np.where((rows >= 0) & (columns >= 0), self.table[rows, columns], -1)


def _places(ascending: Indices, values: ArrayLike) -> Indices:
    """Where each value is among some ascending ones, or -1."""
    wanted = np.asarray(values, np.int64)
    nearest = np.searchsorted(ascending, wanted).clip(max=len(ascending) - 1)
    return np.where(ascending[nearest] == wanted, nearest, -1)


def between(source: Source, start: Date | None, end: Date | None) -> Source:
    """The view that `Source.between` returns."""
    if isinstance(source, Filtered):  # Its candidates know their times without being read.
        return Filtered(between(source.parent, start, end), source.may_omit)
    times, _ = timeline(source)
    calendar = Calendar.of(source)
    chosen = within(times, start, end, calendar)
    if not chosen.any():
        have = (
            f"the times run from {describe_span(times, calendar)}" if len(times) else "it is empty"
        )
        raise DataError(
            f"no sample lies between {start or 'the start'} and {end or 'the end'}: {have}"
        )
    return Subset(source, chosen)


@recorded
def split_by_date(
    source: Source, ranges: Mapping[str, tuple[Date | None, Date | None]]
) -> dict[str, Source]:
    """Splits for `convert`, from names to (start, end). Ranges may not overlap."""
    source = as_source(source)
    spans = {name: date_range(*dates, Calendar.of(source)) for name, dates in ranges.items()}
    ordered = sorted(spans, key=spans.__getitem__)
    for earlier, later in itertools.pairwise(ordered):
        if spans[earlier][1] >= spans[later][0]:
            raise UsageError(
                f"the splits {earlier!r} and {later!r} overlap; an end includes its whole day, "
                "month or year"
            )
    return {name: source.between(*dates) for name, dates in ranges.items()}
