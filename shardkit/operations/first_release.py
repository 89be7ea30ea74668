"""Where a source now gives more or claims less than it did for a dataset of the first release.

Such a dataset is still up to date, can be verified against its source, and can be appended to.
"""

from shardkit.core.attrs import INPUT_NAMES, PROVISIONAL
from shardkit.core.origins import origin_of
from shardkit.core.schema import Schema
from shardkit.core.source import Source
from shardkit.core.views import Selection

LATER_ATTRS = frozenset({INPUT_NAMES, PROVISIONAL})
LATER_FIELDS = frozenset({"init_time", "lead"})
"""A forecast's start and lead."""
GUESSED_ATTRS = frozenset({"accumulated_hours"})
"""The first release guessed these. They now leave out what the inputs do not state."""


def without_later_fields(source: Source, stored: Schema) -> Source:
    """A source as the first release gave it, if a dataset's fields show that it was that one's."""
    if source.schema.keys() - stored.keys() != LATER_FIELDS:
        return source
    earlier = Selection(source, [name for name in source.schema if name not in LATER_FIELDS])
    earlier.origin = origin_of(source)
    return earlier
