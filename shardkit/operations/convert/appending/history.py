"""The sources that a grown dataset was made from, as its manifest's `source` records them."""

from collections.abc import Mapping
from typing import Any

from shardkit.core.origins import CALL
from shardkit.datasets.manifest import to_plain_json

Step = dict[str, Any]
"""The recorded call of one conversion. Where its splits were dealt anew, a call for each."""

_APPEND = "append"


def is_grown(recorded: Mapping[str, Any]) -> bool:
    """Whether a manifest's `source` is a history."""
    return recorded.get(CALL) == _APPEND and isinstance(recorded.get("arguments"), dict)


def steps_of(recorded: Step) -> list[Step]:
    """The steps in a manifest's `source`, oldest first. A plain conversion has one."""
    return list(recorded["arguments"].get("sources", ())) if is_grown(recorded) else [recorded]


def calls_in(step: Step, split: str) -> dict[str, Step]:
    """The recorded calls of one step in a split's history, by the split that each gave."""
    return {split: step} if CALL in step or not step else step


def with_step(recorded: Step | None, calls: Mapping[str, Step], split: str) -> Step:
    """A history with one more step. With no earlier one, that step gives all the samples."""
    step = to_plain_json(calls[split] if list(calls) == [split] else dict(calls))
    earlier = [] if recorded is None else [each for each in steps_of(recorded) if each != step]
    return as_history([*earlier, step])


def as_history(steps: list[Step]) -> Step:
    """The `source` of a manifest that these steps made."""
    return {CALL: _APPEND, "arguments": {"sources": steps}}
