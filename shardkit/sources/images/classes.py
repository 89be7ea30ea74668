"""Splits and classes from the folders that images lie in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices, make_key, permute
from shardkit.base.units import plural
from shardkit.storage.naming import is_split_name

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


def has_split_folders(where: str, names: Sequence[str], given: bool | None) -> bool:
    """Whether the first-level folders are splits: as `given`, or else by their names."""
    tops = {name[: name.find("/") + 1] for name in names}  # With the slash; "" for a loose image.
    if given and "" in tops:
        raise DataError(f"{where} has images beside its split folders; move them into one")
    if given is not None:
        return given
    splits = sorted(top for top in tops if is_split_name(top.removesuffix("/")))
    others = tops.difference(splits)
    if len(splits) > 1 and others:
        raise DataError(
            f"{where} holds {' and '.join(splits)}, which look like splits, and also "
            f"{min(others) or 'loose images'}; say which with --split-folders or --no-split-folders"
        )
    return not others


def from_folders(
    names: Sequence[str], files: Sequence[str], empty: Sequence[str], skip: int, depth: int
) -> Labelling:
    """Label images by their folders: a class is `depth` levels, below `skip` levels of splits."""
    folders = [name.rpartition("/")[0] for name in names]
    levels = {folder: folder.split("/") for folder in dict.fromkeys(folders)}
    split_of = {folder: "/".join(parts[:skip]) for folder, parts in levels.items()}
    class_of = {folder: "/".join(parts[skip : skip + depth]) for folder, parts in levels.items()}
    labelled_splits = {split_of[folder] for folder, name in class_of.items() if name}
    for folder, name in class_of.items():
        if not name and split_of[folder] in labelled_splits:
            raise DataError(
                f"{files[folders.index(folder)]} lies beside the class folders, so it has no "
                "label; move it into one, or out of the input"
            )
    # A class with no images keeps its number, as it has one in other copies of the layout.
    vacant = []
    if labelled_splits:
        vacant = sorted(_classes_among(empty, skip, depth).difference(class_of.values()))
    labelling = Labelling.of_names([class_of[folder] for folder in folders], vacant)
    labelling.notes += [f"Class {name} has no images" for name in vacant]
    deeper = [folder for folder, parts in levels.items() if len(parts) > skip + depth]
    if deeper:
        labelling.notes.append(
            f"Folders such as {deeper[0]} count as part of their class; "
            f"--class-depth {depth + 1} makes them classes"
        )
    return labelling


def _classes_among(folders: Sequence[str], skip: int, depth: int) -> set[str]:
    """The class names of those folders that lie just as deep as a class does."""
    levels = [folder.split("/") for folder in folders]
    return {"/".join(parts[skip:]) for parts in levels if len(parts) == skip + depth}


def stratified(labels: Indices, fractions: Mapping[str, float], seed: int) -> dict[str, Indices]:
    """The places in `labels` that go to each split, drawn at random.

    Every class is divided as the fractions say, to within one image.
    """
    shares = _shares(fractions)
    shuffled = permute(np.arange(len(labels)), len(labels), make_key("split", seed))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    class_starts = np.flatnonzero(np.diff(labels[by_class])) + 1
    split_of, owed = np.empty(len(labels), np.int64), np.zeros(len(shares))
    for members in np.split(by_class, class_starts):
        counts = _apportion(len(members), shares, owed)
        split_of[members] = np.repeat(np.arange(len(shares)), counts)
    splits = {name: np.flatnonzero(split_of == number) for number, name in enumerate(fractions)}
    for name, places in splits.items():
        if not len(places):
            raise DataError(
                f"the split {name!r} gets none of {plural(len(labels), 'image')}; "
                "give it a larger fraction"
            )
    return splits


def _shares(fractions: Mapping[str, float]) -> NDArray[np.float64]:
    """The fractions, checked, and scaled to add up to exactly 1."""
    try:
        shares = np.array(list(fractions.values()), np.float64).reshape(len(fractions))
    except ValueError:
        shares = np.empty(0)
    if not len(shares) or shares.min() <= 0 or abs(shares.sum() - 1) > 0.011:
        raise UsageError(f"splits take fractions above 0 that add up to 1, not {dict(fractions)}")
    shares /= shares.sum()
    return shares


def _apportion(total: int, shares: NDArray[np.float64], owed: NDArray[np.float64]) -> Indices:
    """How many of one class's images each split gets.

    `owed` is what rounding has taken from each split in the classes so far, and is updated. The
    images left over after rounding down go to the splits that are owed the most.
    """
    exact = shares * total
    counts = np.floor(exact + 1e-9).astype(np.int64)
    remainders = exact - counts
    owed += remainders
    claims = np.where(remainders > 1e-9, owed, -np.inf)
    largest = shares.argmax()
    if not counts[largest]:
        claims[largest] = np.inf  # Training must see every class.
    rounded_up = np.argsort(-claims, kind="stable")[: total - counts.sum()]
    counts[rounded_up] += 1
    owed[rounded_up] -= 1
    return counts
