"""Numbering classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices

NO_LABEL = np.iinfo(np.int64).min


@dataclass
class Labelling:
    """The class number of each image, with the names of the classes if they have any."""

    labels: Indices
    """For each image; `NO_LABEL` if it has none."""
    classes: list[str] | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_names(cls, names: Sequence[str], more: Sequence[str] = ()) -> "Labelling":
        """Number the classes in sorted order, with `more` that have no images. "" is no label."""
        classes = sorted({*names, *more} - {""})
        numbers = {name: number for number, name in enumerate(classes)} | {"": NO_LABEL}
        return cls(np.array([numbers[name] for name in names], np.int64), classes or None)

    def start_at(self, first: int) -> None:
        """Shift labels that start at 0 to start at `first`. Those that start there already stay."""
        has_label = self.labels != NO_LABEL
        lowest = 0 if self.classes else int(self.labels[has_label].min(initial=first + 1))
        if not has_label.any() or lowest not in (0, first):
            raise UsageError(f"the labels do not start at 0, so they cannot be moved to {first}")
        self.labels[has_label] += first - lowest
