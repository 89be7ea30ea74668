"""Making a source again from the call that a manifest records.

A manifest may come from anyone. So only shardkit's own readers are called, only with arguments that
describe samples, and with none that would take memory or time out of proportion to the dataset.
"""

import functools
import inspect
import math
import re
from collections.abc import Callable
from typing import Any

from shardkit import sources
from shardkit.base.errors import DataError, UsageError
from shardkit.core.joins import concat
from shardkit.core.key_lists import without_listed
from shardkit.core.merging import merge
from shardkit.core.origins import (
    CALL,
    LONGEST_LIST,
    NAMED_PATH_ARGUMENTS,
    NO_EFFECT_ON_SAMPLES,
    OPAQUE,
    PAIRS,
    names_paths,
)
from shardkit.core.schema import Schema
from shardkit.core.source import Source, as_source
from shardkit.datasets import opening
from shardkit.series import Normalization, split_by_date, stored_as
from shardkit.series.times import DAY, parse_duration

_READERS = ("open", *sources.__all__)
"""The calls that take paths."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    # With `streaming`, no index is written beside another tool's shards.
    "open": functools.partial(opening.open, streaming=True, on_error="skip"),
    "concat": concat,
    "merge": merge,
    "without_listed": without_listed,
    "split_by_date": split_by_date,
    "stored_as": stored_as,
    "Normalization": Normalization,
    "Schema": Schema.from_json,
    "slice": lambda bounds: slice(*bounds),
    "range": lambda bounds: range(*bounds),
}
_METHODS = (
    "select",
    "rename",
    "crop",
    "subset",
    "without",
    "between",
    "windows",
    "split",
    "splits",
)

_SIZES = ("tile", "stride", "block_size", "max_side", "class_depth", "first_label")
_LARGEST_SIZE = 1 << 24
_LONGEST_STEP = 366 * DAY
_LONGEST_RANGE = 1 << 20
_MOST_PATHS = 1 << 20
_NUMBER_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_LETTER_RANGE = re.compile(r"\{[A-Za-z]\.\.[A-Za-z]")
_LETTERS = 52


class NotRecorded(UsageError):
    """The manifest does not hold all that made the source, so the user must pass it."""

    def __init__(self, why: str) -> None:
        super().__init__(f"{why}, so pass it: shardkit.verify(path, against_source=source)")


class RefusedCall(DataError):
    """The manifest records a call that `convert` would not have recorded."""

    def __init__(self, why: str) -> None:
        super().__init__(f"its source is not made again, since {why}")


def replay(recorded: dict[str, Any], samples: int) -> Source:
    """The source that a manifest's `source` describes. `samples` is how many the dataset has."""
    if CALL not in recorded:
        raise NotRecorded("the manifest does not say how its source was made")
    return as_source(_Replay(samples).value(recorded))


class _Replay:
    """Turns recorded JSON into values, and keeps count of the paths that those stand for."""

    def __init__(self, samples: int) -> None:
        self._longest_range = max(samples, _LONGEST_RANGE)
        self._paths_left = max(samples, _MOST_PATHS)

    def value(self, recorded: Any) -> Any:
        if isinstance(recorded, list):
            return [self.value(item) for item in recorded]
        if not isinstance(recorded, dict):
            return recorded
        if OPAQUE in recorded:
            raise _not_recorded(recorded[OPAQUE])
        if CALL in recorded:
            made = self._call(recorded[CALL], dict(recorded["arguments"]))
            return made[recorded["part"]] if "part" in recorded else made
        if PAIRS in recorded:
            return {_hashable(key): item for key, item in self.value(recorded[PAIRS])}
        return {key: self.value(item) for key, item in recorded.items()}

    def _call(self, call: object, recorded: dict[str, Any]) -> Any:
        if not isinstance(call, str) or call not in (*_READERS, *_FUNCTIONS, *_METHODS):
            raise NotRecorded("the source was made by your own code")
        arguments = {name: self._argument(call, name, value) for name, value in recorded.items()}
        if call in _METHODS:
            return _call_method(call, arguments)
        function = _FUNCTIONS.get(call) or getattr(sources, call)
        _require_parameters(call, function, arguments)
        made = function(**arguments)
        if isinstance(made, range) and len(made) > self._longest_range:
            raise RefusedCall(f"a range of {len(made):,} numbers is out of all proportion")
        return made

    def _argument(self, call: str, name: str, recorded: Any) -> Any:
        if call in _READERS and names_paths(name, recorded):
            return self._paths(name, recorded)
        if call in _READERS and name in NAMED_PATH_ARGUMENTS and isinstance(recorded, dict):
            return {key: self._paths(name, each) for key, each in recorded.items()}
        if isinstance(recorded, list) and len(recorded) > LONGEST_LIST:
            raise RefusedCall(f"{name!r:.40} has {len(recorded):,} entries")
        value = self.value(recorded)
        is_vast_size = name in _SIZES and value is not None and abs(value) > _LARGEST_SIZE
        is_vast_step = name == "step" and value and parse_duration(value) > _LONGEST_STEP
        if is_vast_size or is_vast_step:
            raise RefusedCall(f"{name}={value!r:.40} is beyond any real use")
        return value

    def _paths(self, name: str, recorded: Any) -> str | list[str]:
        if not (isinstance(recorded, list) and all(isinstance(each, str) for each in recorded)):
            raise RefusedCall(f"its {name} are not a list of paths")
        for pattern in recorded:
            self._paths_left -= _most_expansions(pattern)
            if self._paths_left < 0:
                raise RefusedCall(f"its {name} stand for too many paths, with {pattern!r:.80}")
        # One path is recorded as a list too, and some arguments take no more than one.
        return recorded[0] if len(recorded) == 1 else recorded


def _not_recorded(type_name: object) -> NotRecorded:
    """The error for an argument of which the manifest holds only the type's name."""
    if type_name in ("ndarray", "list", "tuple", "range", "slice"):
        return NotRecorded(f"the manifest does not hold the {type_name} that made the source")
    return NotRecorded("the source was made by your own code")


def _call_method(call: str, arguments: dict[str, Any]) -> Any:
    subject = arguments.pop("self", None)
    if not (isinstance(subject, Source) and hasattr(type(subject), call)):
        raise RefusedCall(f"it calls {call} on a {type(subject).__name__}")
    if call == "splits":
        return subject.splits
    method = getattr(subject, call)
    _require_parameters(call, method, arguments)
    return method(*arguments["names"]) if call == "select" else method(**arguments)


def _require_parameters(call: str, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
    allowed = inspect.signature(function).parameters.keys() - NO_EFFECT_ON_SAMPLES
    refused = sorted(arguments.keys() - allowed)
    if refused:
        raise RefusedCall(f"{refused[0]!r:.40} is not an argument of {call} that describes samples")


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _most_expansions(pattern: str) -> int:
    """An upper bound on the paths that a brace pattern stands for, found without listing them."""
    numbers = [abs(int(last) - int(first)) + 1 for first, last in _NUMBER_RANGE.findall(pattern)]
    letters = [_LETTERS for _ in _LETTER_RANGE.findall(pattern)]
    return math.prod([*numbers, *letters, *_alternatives(pattern)])


def _alternatives(pattern: str) -> list[int]:
    """For each pair of braces, how many parts its commas make."""
    closed, still_open = [], []
    for character in pattern:
        if character == "{":
            still_open.append(1)
        elif character == "," and still_open:
            still_open[-1] += 1
        elif character == "}" and still_open:
            closed.append(still_open.pop())
    return closed + still_open
