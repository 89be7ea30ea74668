"""Numbering classes, and describing the result."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.fields import Array, Field, Nullable, Scalar
from shardkit.core.schema import Column, scatter
from shardkit.sources.labelling.class_list import ClassList, composed

NO_LABEL = np.iinfo(np.int64).min
WHOLE_NUMBER = re.compile(r"([-+]?\d{1,18})(?:[.,]0{1,2})?", re.ASCII)

Names = tuple[str, ...]
"""The names of one file's classes."""

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Numbering:
    """The number of each name in the data, and the names of the classes if they have any."""

    numbers: dict[str, int]
    classes: list[str] | None = None
    first: int = 0

    @classmethod
    def sorted(cls, names: Collection[str], first: int) -> "Numbering":
        """Names in sorted order."""
        classes = sorted(names)
        return cls({name: number for number, name in enumerate(classes, first)}, classes, first)

    @classmethod
    def as_written(cls, names: Collection[str], first: int) -> "Numbering":
        """Whole numbers that stay as they are, or move from 0 to start at `first`."""
        numbers = {name: _value(name) for name in names}
        lowest = min(numbers.values(), default=None)
        if first and lowest not in (0, first):
            raise UsageError(f"the labels do not start at 0, so they cannot be moved to {first}")
        shift = first if lowest == 0 else 0
        return cls({name: number + shift for name, number in numbers.items()}, None, first)

    @classmethod
    def fixed(cls, names: Collection[str], stated: ClassList, first: int) -> "Numbering":
        """Names by their places in a list. If the list has no numbers, numbers are such places."""
        reading = stated.reading_for(names)
        start = first or reading.first
        listed = list(map(composed, reading.names))
        places, uses = {name: n for n, name in enumerate(listed, start)}, Counter(listed)
        spelled = {name: _as_listed(name, places) for name in names}
        numbers = {name: places[each] for name, each in spelled.items() if each in places}
        for name in numbers:
            if uses[spelled[name]] > 1:
                raise DataError(f"{stated.shown} lists the class {name!r} twice; keep one")
        unknown = sorted(set(names) - numbers.keys())
        if are_numbers(unknown) and not are_numbers(set(listed) - {""}):
            numbers |= _places_in_list(unknown, range(start, start + len(listed)), stated, first)
        elif unknown:
            raise DataError(
                f"the class {unknown[0]!r} is not among those of {stated.shown} "
                f"({first_few(reading.names)}); add it at the end of the list, "
                "spell it alike, or leave its images out"
            )
        return cls(numbers, reading.names, start)

    @property
    def attrs(self) -> dict[str, Any]:
        """What a source's `attrs` say of the classes."""
        attrs: dict[str, Any] = {"classes": self.classes} if self.classes else {}
        return attrs | {"first_label": self.first} if self.first else attrs

    def name(self, label: int) -> str:
        """A class's name, or its number if it has none."""
        return self._names.get(label) or str(label)

    def identity(self, label: int) -> str | int:
        """What tells a class from the others, however they are numbered: if possible, its name."""
        name = self._names.get(label)
        return name if name and self._uses[name] == 1 else label

    @cached_property
    def _names(self) -> dict[int, str]:
        return dict(enumerate(self.classes or (), self.first))

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(self.classes or ())


def are_numbers(names: Collection[str]) -> bool:
    """Whether all the names are whole numbers."""
    return all(map(WHOLE_NUMBER.fullmatch, names))


def _value(name: str) -> int:
    return int(re.split("[.,]", name)[0])


def _as_listed(name: str, listed: Collection[str]) -> str:
    """A name as a list would have it, in which "007" and "7.0" may be "7"."""
    if name not in listed and WHOLE_NUMBER.fullmatch(name):
        return str(_value(name))
    return composed(name)


def _places_in_list(
    names: Sequence[str], valid: range, stated: ClassList, first: int
) -> dict[str, int]:
    numbers = {name: _value(name) for name in names}
    if first and 0 in numbers.values():
        numbers = {name: number + first for name, number in numbers.items()}
    outside = [name for name, number in numbers.items() if number not in valid]
    if outside:
        counts_from_one = valid.start == 0 and all(n - 1 in valid for n in numbers.values())
        raise DataError(
            f"there is a label {outside[0]}, and {stated.shown} has the classes {valid.start} to "
            f"{valid.stop - 1}; "
            + ("if they count from 1, add --first-label 1" if counts_from_one else "check both")
        )
    return numbers


@dataclass(frozen=True)
class Labelling:
    """The class number, or numbers, of each file."""

    labels: NDArray[Any]
    """Integers with `NO_LABEL` for none; or, for several labels, objects: lists or None."""
    numbering: Numbering

    @classmethod
    def of(cls, names: Sequence[Names | None], numbering: Numbering, multi: bool) -> "Labelling":
        """The labelling of files with these class names."""
        numbers = numbering.numbers
        if not multi:
            single = [numbers[each[0]] if each else NO_LABEL for each in names]
            return cls(np.array(single, np.int64), numbering)
        lists = (None if each is None else sorted({numbers[n] for n in each}) for each in names)
        return cls(np.fromiter(lists, object, len(names)), numbering)

    def at(self, places: Indices) -> "Labelling":
        """The labels of some of the files."""
        return dataclasses.replace(self, labels=self.labels[places])

    @property
    def _is_multi(self) -> bool:
        return self.labels.dtype == object

    def _has_label(self) -> NDArray[np.bool_]:
        has_label: NDArray[np.bool_] = self.labels != (None if self._is_multi else NO_LABEL)
        return has_label

    @property
    def field(self) -> Field | None:
        """The field for these labels; None if there are none."""
        has_label = self._has_label()
        if not has_label.any():
            return None
        field = Array("int64", (None,)) if self._is_multi else Scalar("int64")
        return field if has_label.all() else Nullable(field)

    def fill(self, column: Column, indices: Indices, slots: Indices) -> None:
        """Put the labels of some files into rows of the field's column."""
        labels: Any = self.labels[indices]
        if self._is_multi:
            labels = [None if each is None else np.array(each, np.int64) for each in labels]
        elif isinstance(column, list):  # The field is nullable.
            labels = [None if each == NO_LABEL else each for each in labels]
        scatter(column, slots, labels)

    def state(self, indices: Indices) -> list[Any]:
        """The classes of some files as JSON, which stays the same when further classes come."""
        labels, identity = self.labels[indices].tolist(), self.numbering.identity
        if not self._is_multi:
            identities = {label: identity(label) for label in set(labels)}
            return [identities[label] for label in labels]
        return [None if each is None else sorted(map(identity, each), key=str) for each in labels]

    def counts(self) -> Counter[int]:
        """How many files each class has."""
        labels = self.labels[self._has_label()].tolist()
        return (
            Counter(label for each in labels for label in each)
            if self._is_multi
            else Counter(labels)
        )

    def strata(self) -> Indices:
        """One class for each file to stratify by. Of several, it is the rarest."""
        if not self._is_multi:
            return self.labels
        counts = self.counts()
        rarest = [min(each or (), key=counts.__getitem__, default=NO_LABEL) for each in self.labels]
        return np.array(rarest, np.int64)

    def absent(self) -> list[str]:
        """The classes that none of the files has."""
        counts, numbering = self.counts(), self.numbering
        numbered = enumerate(numbering.classes or (), numbering.first)
        return [name for number, name in numbered if name and number not in counts]

    def describe(self, files: Sequence[str], origin: str) -> Iterator[str]:
        """Lines for the summary: the classes, and one file with its label."""
        counts, name = self.counts(), self.numbering.name
        if not counts:
            return
        numbers = sorted(counts)
        count = len(self.numbering.classes or numbers)
        if self.numbering.classes:
            listed = first_few(self.numbering.classes)
        else:
            listed = f"the numbers {numbers[0]} to {numbers[-1]}"
        smallest, largest = min(numbers, key=counts.__getitem__), counts.most_common(1)[0][0]
        sizes = (
            f"the smallest is {name(smallest)} with {counts[smallest]:,}, "
            f"and the largest {name(largest)} with {counts[largest]:,}"
        )
        if counts[smallest] == counts[largest]:
            sizes = f"the smallest and the largest have {counts[largest]:,}"
        yield f"{count:,} {'class' if count == 1 else 'classes'} from {origin}: {listed}; {sizes}"
        labelled = np.flatnonzero(self._has_label())
        middle = labelled[len(labelled) // 2]
        yield f"For example, {files[middle]} has the label {self._shown(self.labels[middle])}"

    def _shown(self, label: Any) -> str:
        names = ", ".join(map(self.numbering.name, label if self._is_multi else [label]))
        return f"{label} ({names})" if self.numbering.classes and names else str(label)


def first_few(names: Sequence[str]) -> str:
    """The first few names, with a mark if there are more."""
    shown = [f"{name:.40}" for name in names if name]
    return ", ".join(shown[:_NAMES_SHOWN]) + (", ..." if len(shown) > _NAMES_SHOWN else "")
