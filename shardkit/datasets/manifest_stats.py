"""Checking the statistics in a manifest before anything computes with them."""

from collections.abc import Mapping
from typing import Any

from shardkit.core.fields import Field
from shardkit.core.stats import _COMBINE, _MOMENTS, DIFFERENCE_MOMENTS


def require_well_formed(field: Field, stats: Mapping[str, Any]) -> None:
    """For statistics from a manifest. Raises ValueError, TypeError or AttributeError."""
    channels = (len(getattr(field, "channels", None) or ()),)
    shapes = dict.fromkeys(
        (*_MOMENTS, *DIFFERENCE_MOMENTS, "min", "max", "nan_count", "all_nan_samples"), channels
    )
    for key, value in stats.items():
        if key in ("histogram", "reencoded"):
            numbers = [*value.values(), *map(int, value if key == "histogram" else ())]
        elif key in shapes or key in _COMBINE:
            numbers = value if key in shapes or key.endswith("_size") else [value]
            if (len(numbers),) != shapes.get(key, (2,) if key.endswith("_size") else (1,)):
                raise ValueError(f"its statistic {key!r} has the wrong length")
        else:
            continue
        if not all(
            type(number) in ((int, float) if key in shapes else (int,)) for number in numbers
        ):
            raise ValueError(f"its statistic {key!r} is not made of numbers")
    for group in (_MOMENTS, DIFFERENCE_MOMENTS, ("min_size", "max_size")):
        if 0 < len(stats.keys() & group) < len(group):
            raise ValueError(f"its statistics lack one of {group}")
