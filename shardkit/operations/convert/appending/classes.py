"""Class numbers that never change: a dataset's classes come first, and new ones after them."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.messages import quoted
from shardkit.base.randomness import Indices
from shardkit.core.attrs import Attrs, label_fields
from shardkit.core.schema import Schema

CLASSES, CATEGORY_IDS, IGNORE = "classes", "category_ids", "ignore"
CLASSES_SHOWN = 5

_UNUSED = ""  # The name of a number that no class has, as between COCO's category ids.


def extended_classes(stored: Mapping[str, Any], offered: Mapping[str, Any]) -> Attrs:
    """The attrs that name a dataset's classes, once a source's have joined them."""
    ours, theirs = list(stored[CLASSES]), list(offered.get(CLASSES, ()))
    if _are_numbered_alike(ours, theirs):
        pairs = itertools.zip_longest(ours, theirs, fillvalue=_UNUSED)
        names = [new if old == _UNUSED else old for old, new in pairs]
    else:
        known = {*ours, _UNUSED}
        names = [*ours, *(name for name in theirs if name not in known)]
    if CATEGORY_IDS not in stored:
        return {CLASSES: names}
    ids = dict(zip(theirs, offered.get(CATEGORY_IDS, ()), strict=False))
    added = [ids.get(name) for name in names[len(ours) :]]
    return {CLASSES: names, CATEGORY_IDS: [*stored[CATEGORY_IDS], *added]}


def require_names_of_one_kind(
    stored: Mapping[str, Any], offered: Mapping[str, Any], folder: object
) -> None:
    """Raise if only one side names its classes, so that the other's numbers may stand for those."""
    ours, theirs = (
        {str(name).isdigit() for name in attrs.get(CLASSES, ()) if name != _UNUSED}
        for attrs in (stored, offered)
    )
    if (ours, theirs) == ({False}, {True}):
        raise DataError(
            f"the input's classes are only numbers, and {folder} names its classes; if they are "
            f"its numbers, pass --classes {folder}, and if not, list all the classes in --classes"
        )
    if (ours, theirs) == ({True}, {False}):
        raise DataError(
            f"the input names its classes, and {folder} has only numbers, which may stand for "
            "them; convert all the inputs with --overwrite, and their names in --classes"
        )


def require_known_classes(name: str, labels: NDArray[Any], stored: Mapping[str, Any]) -> None:
    """Raise for a label past a dataset's last class, whose number the next new class would take."""
    last = stored.get("first_label", 0) + len(stored[CLASSES]) - 1
    unknown = labels[(labels > last) & (labels != stored.get(IGNORE))]
    if unknown.size:
        raise DataError(
            f"its {name!r} is {unknown[0]}, and the dataset's last class is {last}; name all the "
            'classes, with --classes or a Writer\'s attrs={"classes": ...}'
        )


def shared_ignore(stored: Mapping[str, Any], offered: Mapping[str, Any]) -> Attrs:
    """The attr for "no label" that only one side has needed so far, if it can be no class."""
    values = [attrs[IGNORE] for attrs in (stored, offered) if IGNORE in attrs]
    is_free = (
        CLASSES in stored and len(values) == 1 and isinstance(values[0], int) and values[0] < 0
    )
    return {IGNORE: values[0]} if is_free else {}


def _are_numbered_alike(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """Whether no number has two names, and no name that both have has two numbers."""
    known = set(ours) - {_UNUSED}
    return all(
        b in (a, _UNUSED) or (a == _UNUSED and b not in known)
        for a, b in itertools.zip_longest(ours, theirs, fillvalue=_UNUSED)
    )


@dataclass(frozen=True)
class Renumbering:
    """The dataset's number for each of a source's classes."""

    first: int
    """The number of the first class. Numbers of no class, such as -1 for no label, stay."""
    numbers: Indices

    def apply(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        """Labels of any shape, in the dataset's numbering."""
        wide = np.asarray(labels, np.int64)
        is_class = (wide >= self.first) & (wide < self.first + len(self.numbers))
        return np.where(is_class, self.numbers.take(wide - self.first, mode="clip"), wide)

    def of_histogram(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Counts by label, in the dataset's numbering."""
        numbers = self.apply(np.array([int(label) for label in counts])).tolist()
        return {str(n): count for n, count in sorted(zip(numbers, counts.values(), strict=True))}


def renumbered_fields(
    schema: Schema, offered: Mapping[str, Any], stored: Mapping[str, Any]
) -> dict[str, Renumbering]:
    """The field of a source whose labels must be brought to a dataset's numbering, if any."""
    theirs, ours = list(offered.get(CLASSES, ())), list(stored.get(CLASSES, ()))
    if not ours or _are_numbered_alike(ours, theirs):
        return {}
    counts = Counter(ours) | Counter(theirs)
    repeated = [name for name, count in counts.items() if count > 1 and name != _UNUSED]
    if repeated:
        raise _numbered_otherwise(f"two classes are called {quoted(str(repeated[0]))}")
    fields = sorted(label_fields(schema))
    if len(fields) > 1:
        raise _numbered_otherwise(f"it is not known which of {', '.join(fields)} holds them")
    place = {name: number for number, name in enumerate(ours) if name != _UNUSED}
    first = int(stored.get("first_label", 0))
    numbers = [place.get(name, number) for number, name in enumerate(theirs)]
    return dict.fromkeys(fields, Renumbering(first, first + np.array(numbers, np.int64)))


def renumbering_notes(
    schema: Schema, offered: Mapping[str, Any], stored: Mapping[str, Any]
) -> list[str]:
    """A line to follow a source's own notes, which give its labels as they were before."""
    for renumbering in renumbered_fields(schema, offered, stored).values():
        numbered = enumerate(
            zip(offered[CLASSES], renumbering.numbers, strict=True), renumbering.first
        )
        moved = [f"{name} from {old} to {new}" for old, (name, new) in numbered if old != new]
        if moved:
            more = ", ..." if len(moved) > CLASSES_SHOWN else ""
            listed = ", ".join(moved[:CLASSES_SHOWN])
            return [f"Changed the input's labels to the dataset's numbers: {listed}{more}"]
    return []


def _numbered_otherwise(obstacle: str) -> DataError:
    return DataError(
        f"the input numbers its classes otherwise than the dataset, and {obstacle}; "
        "number them as the dataset does, as with --classes DATASET"
    )
