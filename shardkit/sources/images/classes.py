"""Splits and classes from the folders that images lie in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices, make_key, permute
from shardkit.base.units import plural
from shardkit.storage.naming import is_split_name

NO_LABEL = np.iinfo(np.int64).min


@dataclass
class Labelling:
    labels: Indices
    """For each image; `NO_LABEL` if it has none."""
    classes: list[str] | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_names(cls, names: Sequence[str], more: Sequence[str] = ()) -> "Labelling":
        """The empty name is no label."""
        classes = sorted({*names, *more} - {""})
        numbers = {name: number for number, name in enumerate(classes)} | {"": NO_LABEL}
        return cls(np.array([numbers[name] for name in names], np.int64), classes or None)

    def start_at(self, first: int) -> None:
        has_label = self.labels != NO_LABEL
        lowest = 0 if self.classes else int(self.labels[has_label].min(initial=first + 1))
        if not has_label.any() or lowest not in (0, first):
            raise UsageError(f"the labels do not start at 0, so they cannot be moved to {first}")
        self.labels[has_label] += first - lowest


def has_split_folders(where: str, names: Sequence[str], given: bool | None) -> bool:
    tops = {name[: name.find("/") + 1] for name in names}
    if given and "" in tops:
        raise DataError(f"{where} has images beside its split folders; move them into one")
    if given is not None:
        return given
    splits = sorted(top for top in tops if is_split_name(top[:-1]))
    if len(splits) > 1 and (others := tops.difference(splits)):
        raise DataError(
            f"{where} holds {' and '.join(splits)}, which look like splits, and also "
            f"{min(others) or 'loose images'}; say which with --split-folders or --no-split-folders"
        )
    return len(splits) == len(tops)


def from_folders(
    names: Sequence[str], files: Sequence[str], empty: Sequence[str], skip: int, depth: int
) -> Labelling:
    """A class is `depth` levels of folders, below the `skip` levels that are splits."""
    folders = [name.rpartition("/")[0] for name in names]
    parts = {folder: folder.split("/") if folder else [] for folder in dict.fromkeys(folders)}
    class_of = {folder: "/".join(each[skip : skip + depth]) for folder, each in parts.items()}
    labelled = {tuple(parts[folder][:skip]) for folder, name in class_of.items() if name}
    for folder, name in class_of.items():
        if not name and tuple(parts[folder][:skip]) in labelled:
            raise DataError(
                f"{files[folders.index(folder)]} lies beside the class folders, so it has no "
                "label; move it into one, or out of the input"
            )
    # A class with no images keeps its number, as it has one in other copies of the layout.
    vacant = {"/".join(each[skip:]) for e in empty if len(each := e.split("/")) == skip + depth}
    vacant = vacant - set(class_of.values()) if labelled else set()
    labelling = Labelling.of_names([class_of[folder] for folder in folders], sorted(vacant))
    labelling.notes += [f"Class {name} has no images" for name in sorted(vacant)]
    if deeper := [folder for folder, each in parts.items() if len(each) > skip + depth]:
        labelling.notes.append(
            f"Folders such as {deeper[0]} count as part of their class; "
            f"--class-depth {depth + 1} makes them classes"
        )
    return labelling


def stratified(labels: Indices, fractions: Mapping[str, float], seed: int) -> dict[str, Indices]:
    """Places in `labels` for each split. Each class is shared as the fractions say, within one."""
    try:
        shares = np.array(list(fractions.values()), np.float64).reshape(len(fractions))
    except ValueError:
        shares = np.zeros(1)
    if not len(shares) or shares.min() <= 0 or abs(shares.sum() - 1) > 0.011:
        raise UsageError(f"splits take fractions above 0 that add up to 1, not {dict(fractions)}")
    shares /= shares.sum()
    line = permute(np.arange(len(labels)), len(labels), make_key("split", seed))
    line = line[np.argsort(labels[line], kind="stable")]
    dealt, owed = np.empty(len(labels), np.int64), np.zeros(len(shares))
    for members in np.split(line, np.flatnonzero(np.diff(labels[line])) + 1):
        wanted = shares * len(members)
        counts = np.floor(wanted + 1e-9).astype(np.int64)
        owed += wanted - counts  # What rounding takes in one class, a later one gives back.
        claims = np.where(wanted - counts > 1e-9, owed, -np.inf)
        if not counts[largest := shares.argmax()]:
            claims[largest] = np.inf  # Training must see every class.
        lucky = np.argsort(-claims, kind="stable")[: len(members) - counts.sum()]
        counts[lucky] += 1
        owed[lucky] -= 1
        dealt[members] = np.repeat(np.arange(len(shares)), counts)
    splits = {name: np.flatnonzero(dealt == number) for number, name in enumerate(fractions)}
    if starved := [name for name, places in splits.items() if not len(places)]:
        raise DataError(
            f"the split {starved[0]!r} gets none of {plural(len(labels), 'image')}; "
            "give it a larger fraction"
        )
    return splits
