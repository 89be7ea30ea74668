"""Checking the statistics in a manifest before anything computes with them."""

import re
from collections.abc import Mapping

from shardkit.base.units import plural
from shardkit.core.fields import Array, Field
from shardkit.core.percentiles import LEVELS
from shardkit.datasets.manifest_types import (
    INTEGER,
    NUMBER,
    Damage,
    JsonType,
    list_of,
    object_of,
    require_types,
)

_MOMENTS = ("count", "mean", "std")
_DIFFERENCE_MOMENTS = ("diff_count", "diff_mean", "diff_std")
_IMAGE_SIZES = ("min_size", "max_size")
_PER_CHANNEL = (*_MOMENTS, *_DIFFERENCE_MOMENTS, "min", "max", "nan_count", "all_nan_samples")
_TOTALS = ("images", "jpegs", "new_jpegs", "ignored")

_CLASS_CODE = re.compile(r"-?\d{1,40}")
_COUNTS = object_of(INTEGER, "integers")


def _is_histogram(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return _COUNTS.matches(value) and all(map(_CLASS_CODE.fullmatch, value))


def _types_of_statistics(channels: int) -> dict[str, JsonType]:
    per_channel = list_of(NUMBER, f"{plural(channels, 'number')}, one for each channel", channels)
    percentiles = list_of(NUMBER, "numbers", len(LEVELS))
    return {
        "percentiles": list_of(percentiles, f"{len(LEVELS)} numbers for each channel", channels),
        **dict.fromkeys(_PER_CHANNEL, per_channel),
        **dict.fromkeys(_IMAGE_SIZES, list_of(INTEGER, "2 integers", 2)),
        **dict.fromkeys(_TOTALS, INTEGER),
        "reencoded": _COUNTS,
        "histogram": JsonType("an object of counts by class number", _is_histogram),
    }


STATISTICS = frozenset(_types_of_statistics(channels=0))
"""The names of all the statistics that this release understands."""


def require_well_formed(name: str, field: Field, stats: Mapping[str, object]) -> None:
    """Raise Damage unless a field's statistics can be merged and shown.

    Those that shardkit does not compute, such as a source's own or a later release's, may
    hold anything.
    """
    owner = f"the statistics of {name!r}"
    # An array with no named channels, such as a regression's target, is measured as one.
    channels = len(field.channels or [name]) if isinstance(field, Array) else 0
    require_types(stats, _types_of_statistics(channels), owner)
    for group in (_MOMENTS, _DIFFERENCE_MOMENTS, _IMAGE_SIZES):
        present = [key for key in group if key in stats]
        missing = [key for key in group if key not in stats]
        if present and missing:
            raise Damage(f"{owner} have {present[0]!r} but not {missing[0]!r}")
