"""A field's list of transforms: what it may hold, its random streams, and which steps fold."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.base.randomness import Keys, make_key
from shardkit.transforms.geometric import Geometric
from shardkit.transforms.normalize import Normalize


@dataclass(frozen=True)
class Seeded:
    """Your own random transform, `function(value, rng)`, made repeatable like the built-in ones."""

    function: Callable[[Any, np.random.Generator], Any]


Transform = Geometric | Normalize | Seeded | Callable[[Any], Any]
Salted = tuple[Any, Keys]
"""A step, and the salt that gives it a random stream of its own."""


def with_salts(steps: Sequence[Transform]) -> list[Salted]:
    """Give each step its own random stream, which is the same in every field's list.

    The salt is the name of the step's class and its number among its kind. Seeded runs rely on it.
    """
    seen: Counter[str] = Counter()
    salted = []
    for step in steps:
        kind = type(step).__name__
        seen[kind] += 1
        salted.append((step, make_key(kind, seen[kind])))
    return salted


def foldable_runs(steps: Sequence[Salted]) -> list[list[Salted]]:
    """Group the steps: each function alone, and consecutive geometric steps together."""
    runs: list[list[Salted]] = []
    for salted in steps:
        if runs and _can_fold([*runs[-1], salted]):
            runs[-1].append(salted)
        else:
            runs.append([salted])
    return runs


def _can_fold(run: Sequence[Salted]) -> bool:
    """Whether a run that can be applied as one still can with its last step."""
    if not all(isinstance(step, Geometric) for step, _ in run):
        return False
    *earlier, last = (step for step, _ in run)
    if any(step.pads for step in earlier):
        return bool(last.only_mirrors)
    # Of two resizes, the first loses detail.
    return not (last.resizes and any(step.resizes for step in earlier))
