"""Finding the time steps of a source, and choosing them by date."""

import itertools
from collections.abc import Mapping

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Scalar
from shardkit.core.origins import recorded
from shardkit.core.source import Source, as_source
from shardkit.core.views import Filtered, Subset
from shardkit.series.times import Date, date_range, describe_span, within

DATA, TIME, MEMBER = "data", "time", "member"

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


def between(source: Source, start: Date | None, end: Date | None) -> Source:
    """The view that `Source.between` returns."""
    if isinstance(source, Filtered):  # Its candidates know their times without being read.
        return Filtered(between(source.parent, start, end), source.may_omit)
    times, _ = timeline(source)
    chosen = within(times, start, end)
    if not chosen.any():
        have = f"the times run from {describe_span(times)}" if len(times) else "it is empty"
        raise DataError(
            f"no sample lies between {start or 'the start'} and {end or 'the end'}: {have}"
        )
    return Subset(source, chosen)


@recorded
def split_by_date(
    source: Source, ranges: Mapping[str, tuple[Date | None, Date | None]]
) -> dict[str, Source]:
    """Splits for `convert`, from names to (start, end). Ranges may not overlap."""
    ordered = sorted(ranges, key=lambda name: date_range(*ranges[name]))
    for earlier, later in itertools.pairwise(ordered):
        if date_range(*ranges[earlier])[1] >= date_range(*ranges[later])[0]:
            raise UsageError(
                f"the splits {earlier!r} and {later!r} overlap; an end includes its whole day, "
                "month or year"
            )
    return {name: as_source(source).between(*dates) for name, dates in ranges.items()}
