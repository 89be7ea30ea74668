"""The JSON of a manifest: strict, with a spelling for NaN and infinity."""

import json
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


def load_json(text: bytes) -> Any:
    """Parse JSON, and restore the NaNs and infinities that `to_plain_json` spelt out."""
    return json.loads(text, object_hook=_restore_float)


def _restore_float(value: dict[str, Any]) -> dict[str, Any] | float:
    return float(value["$float"]) if value.keys() == {"$float"} else value


def depth(value: object) -> int:
    """How many lists and dicts deep a value goes. It does not recurse, so any depth is safe."""
    levels = 0
    containers = _containers_among([value])
    while containers:
        levels += 1
        items: list[object] = []
        for container in containers:
            items += container.values() if isinstance(container, dict) else container
        containers = _containers_among(items)
    return levels


def _containers_among(values: list[object]) -> list[dict[str, object] | list[object]]:
    return [value for value in values if isinstance(value, dict | list)]
