"""The JSON of a manifest: strict, with a spelling for NaN and infinity."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit.base.errors import UsageError


def to_plain_json(value: Any) -> Any:
    """A value as strict JSON. NaN and infinity, which JSON lacks, become `{"$float": "nan"}`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise UsageError(
        f"{value!r:.80} cannot go into a manifest; attrs may hold numbers, strings, lists, "
        "and dicts with string keys"
    )


def restore_float(value: dict[str, Any]) -> Any:
    return float(value["$float"]) if value.keys() == {"$float"} else value


def depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [
            item for each in level for item in (each.values() if isinstance(each, dict) else each)
        ]
    return depth
