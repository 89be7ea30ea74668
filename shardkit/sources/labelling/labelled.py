"""Labels, splits and further fields for some files, from their paths and from tables."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.sources.labelling import finding
from shardkit.sources.labelling.class_list import ClassList
from shardkit.sources.labelling.classes import Labelling, Names, Numbering, are_numbers
from shardkit.sources.labelling.columns import Values
from shardkit.sources.labelling.folders import Layout, read_folders, split_folders
from shardkit.sources.labelling.matching import ImageNames
from shardkit.sources.labelling.reading import Tables
from shardkit.sources.labelling.request import Found, Request
from shardkit.sources.labelling.table import Table, TableFile
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name

_ABSENT_SHOWN = 3


@dataclass(frozen=True)
class Labelled:
    """What is known of the files that are kept."""

    places: list[int]
    """Their numbers among those that were found."""
    labelling: Labelling
    splits: list[str]
    """For each; empty if there are no splits."""
    columns: dict[str, Values]
    tables: list[str]
    """The locations of the tables that were read."""
    origin: str
    """Where the labels are from, for the summary."""
    notes: list[str]


def label_files(
    found: Found, request: Request, stated: Layout | None = None, files: Sequence[TableFile] = ()
) -> Labelled:
    """Label files by tables and by their layout: the `stated` one, or else that of their folders.

    In a split for which a table has labels, class folders count only if they were stated.
    `files` take the place of the tables that the request names.
    """
    images = ImageNames(found.names)
    files = files or finding.table_files(found, request)
    opened = [Table(file, images, request.path_column, request.row_order) for file in files]
    tables = Tables(dict.fromkeys(opened), found.names, request) if opened else None
    if stated:
        return _Labeller(found, request, stated, tables, "the pattern").labelled()
    if tables and (tables.has_labels or "label" in tables.columns):
        layout = _beside_tables(found, request, tables)
    else:
        layout = _folders(found, request)
    if not tables:
        beside = dict(finding.tables_of_wrapped_splits(found, layout, images))
        tables = Tables(beside, found.names, request) if beside else None
    return _Labeller(found, request, layout, tables, "the folders").labelled()


def _folders(found: Found, request: Request) -> Layout:
    return read_folders(
        found.where, found.names, found.empty_folders, request.split_folders, request.class_depth
    )


def _beside_tables(found: Found, request: Request, tables: Tables) -> Layout:
    """The split folders, with the class folders of those splits that the tables are not about."""
    try:
        folders = _folders(found, request)
    except DataError:  # They are no class folders, then.
        folders = Layout([], [])
    listed = {folders.splits[place] for place in tables.named} if folders.splits else set()
    pairs = zip(folders.splits, folders.classes, strict=False)
    classes = ["" if split in listed else name for split, name in pairs]
    has_numbers = bool(tables.classes) and are_numbers(tables.classes)
    are_numbers_named = has_numbers and request.classes is not None
    if not tables.classes.isdisjoint(classes) or (are_numbers_named and any(classes)):
        return dataclasses.replace(folders, classes=classes)
    splits = split_folders(found.where, found.names, request.split_folders)
    layout = Layout(splits, [""] * len(found.names))
    if has_numbers and any(classes):
        layout.notes.append(
            f"The labels in {tables.shown} are numbers, so class folders such as {max(classes)} "
            "are not used; to convert those too, say which class each number is with --classes FILE"
        )
    return layout


class _Labeller:
    """Puts together what a layout and some tables say. Where both label a file, tables count."""

    def __init__(
        self, found: Found, request: Request, layout: Layout, tables: Tables | None, origin: str
    ) -> None:
        self._found, self._request, self._layout, self._tables = found, request, layout, tables
        self._notes = list(layout.notes)
        origins = [origin] if any(layout.classes) else []
        if tables and tables.has_labels:
            origins.append(tables.shown)
        self._origin = " and ".join(origins)

    def labelled(self) -> Labelled:
        tables, places = self._tables, self._kept()
        self._notes += tables.notes if tables else []
        names = self._class_names()
        numbering = self._numbering({name for place in places for name in names[place] or ()})
        kept = [names[place] for place in places]
        labelling = Labelling.of(kept, numbering, bool(self._request.multi_label))
        self._notes += _on_absent_classes(labelling.absent())
        columns = tables.columns if tables else {}
        return Labelled(
            places,
            labelling,
            self._splits(places),
            {name: values.at(places) for name, values in columns.items()},
            [paths.absolute(table.path) for table in tables.tables] if tables else [],
            self._origin,
            self._notes,
        )

    def _class_names(self) -> list[Names | None]:
        names: list[Names | None] = [(name,) if name else None for name in self._layout.classes]
        for place, given in self._tables.names_of.items() if self._tables else ():
            names[place] = given
        return names

    def _kept(self) -> list[int]:
        """The files that tables name, or where they only add to the layout's labels, more."""
        tables, layout, files = self._tables, self._layout, self._found.names
        if not tables:
            return list(range(len(files)))
        kept = set(tables.named)
        if tables.has_labels and any(layout.classes):
            splits = layout.splits or [""] * len(files)
            listed = {splits[place] for place in tables.named}
            paired = enumerate(zip(splits, layout.classes, strict=True))
            kept.update(place for place, (split, name) in paired if name or split not in listed)
        without = [name for place, name in enumerate(files) if place not in kept]
        if without:
            lack = "label" if tables.has_labels else "row"
            self._notes.append(
                f"Left out {plural(len(without), 'image')} with no {lack} in {tables.shown}, "
                f"such as {without[0]}"
            )
        return sorted(kept)

    def _splits(self, places: Sequence[int]) -> list[str]:
        by_table = self._tables.splits() if self._tables else {}
        by_path = dict(enumerate(self._layout.splits))
        splits = by_path | by_table
        lacking = [place for place in places if place not in splits]
        if splits and lacking:
            raise DataError(
                f"{self._found.names[lacking[0]]} has no split, as the images in the tables have; "
                "give it a row, or leave it out with --pattern"
            )
        return [splits[place] for place in places] if splits else []

    def _numbering(self, names: set[str]) -> Numbering:
        request, tables, first = self._request, self._tables, self._request.first_label
        in_tables = tables.classes if tables else set()
        names = names | in_tables
        if not names and (request.classes is not None or request.multi_label or first):
            raise UsageError(
                f"{self._found.where}: no image has a label, so there are no classes to number; "
                "give --labels, or a --pattern with {label}"
            )
        if request.classes is not None:
            stated = ClassList.of(request.classes)
            self._notes.append(f"The classes are numbered as in {stated.shown}")
            return Numbering.fixed(names, stated, first)
        if in_tables and are_numbers(names):
            return Numbering.as_written(names, first)
        if in_tables and are_numbers(in_tables):
            raise DataError(
                f"{self._found.where}: the labels in the tables are numbers, and those in the "
                "paths are names; say which name each number has with --classes FILE"
            )
        if tables and in_tables and not self._layout.vacant and not any(self._layout.classes):
            tables.require_classes_of_training(names)
        numbering = Numbering.sorted(names.union(self._layout.vacant), first)
        self._notes += _on_numbers_as_names(numbering)
        self._notes += self._on_other_classes() if names else []
        return numbering

    def _on_other_classes(self) -> list[str]:
        """A note if these seem to be part of a dataset, whose rest may have further classes."""
        tables = self._tables
        words = [finding.split_word(table.name) or "" for table in tables.tables] if tables else []
        folder = paths.without_query(self._found.where).rstrip("/").rpartition("/")[2]
        splits = list(filter(is_split_name, [*words, folder, *set(self._layout.splits)]))
        absent = tables.class_of_absent_file() if tables else None
        if absent:
            cause = f"Classes such as {absent!r} are only in rows with no image, and get no number"
        elif splits and not any("train" in split.lower() for split in splits):
            cause = f"The classes of {splits[0]} are numbered on their own"
        else:
            return []
        return [f"{cause}; to number them as the training set does, add --classes with its shards"]


def _on_absent_classes(absent: Sequence[str]) -> list[str]:
    if len(absent) > _ABSENT_SHOWN:
        return [f"{len(absent):,} classes have no images, such as {absent[0]}"]
    return [f"Class {name} has no images" for name in absent]


def _on_numbers_as_names(numbering: Numbering) -> list[str]:
    """A note if the classes are called by numbers other than their labels."""
    if not all(name.isascii() and name.isdigit() for name in numbering.numbers):
        return []
    moved = [name for name, number in numbering.numbers.items() if int(name) != number]
    if not moved:
        return []
    return [
        f"The classes are sorted as text, so the one called {moved[0]} has the label "
        f"{numbering.numbers[moved[0]]}; to make each label the number in its name, "
        f"add --classes 0..{max(map(int, numbering.numbers))}"
    ]
