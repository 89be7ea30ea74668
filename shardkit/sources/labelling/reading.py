"""What some tables say about the files: which they name, their splits, labels and columns."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.labelling import devkit, label_column
from shardkit.sources.labelling.class_list import ClassList
from shardkit.sources.labelling.classes import Names, are_numbers
from shardkit.sources.labelling.columns import Values, Wanted, read_column
from shardkit.sources.labelling.finding import split_word
from shardkit.sources.labelling.label_column import TableLabels
from shardkit.sources.labelling.request import Request
from shardkit.sources.labelling.spelling import Spelling
from shardkit.sources.labelling.table import Table
from shardkit.storage.naming import is_split_name

ALL_COLUMNS = "*"


class Tables:
    """Some tables, read as a request says.

    Args:
        tables: Each with its label column from 0, where that is known already.

    Attributes:
        named: The numbers of the files that the tables have something for.
        names_of: The class names of those that get a label.
        columns: The fields, with a value for every file.
    """

    def __init__(
        self, tables: Mapping[Table, int | None], files: Sequence[str], request: Request
    ) -> None:
        self.tables, self._files, self._request = list(tables), files, request
        self.notes = [note for table in tables for note in table.notes]
        self._labels: dict[Table, TableLabels] = {}
        self._wanted = [Wanted.parse(each) for each in request.columns if each != ALL_COLUMNS]
        self._refuse_overlaps()
        for table, column in tables.items():
            self._read_labels(table, request.label_column if column is None else column + 1)
        self.notes += Spelling(self._labels).check()
        self.names_of: dict[int, Names] = {}
        self.named: set[int] = set()
        for table in tables:
            labels = self._labels.get(table)
            self.names_of |= labels.names_of if labels else {}
            self.named.update(labels.names_of if labels and not self._wanted else table.rows_of)
        if not self.named:
            raise DataError(f"{self.tables[0].path} gives none of the images a label; check it")
        self.columns: dict[str, Values] = {}
        for wanted in dict.fromkeys(self._wanted):
            if wanted.field in self.columns:
                raise UsageError(f"--columns names the field {wanted.field!r} twice; keep one")
            self.columns[wanted.field] = read_column(wanted, self.tables, len(files), self.notes)
        self.notes += [note for table in tables for note in self._on_columns(table)]

    @property
    def has_labels(self) -> bool:
        """Whether any has a label column."""
        return bool(self._labels)

    @property
    def classes(self) -> set[str]:
        """All the class names, with those of columns in which no file is marked."""
        return {name for labels in self._labels.values() for name in labels.first_rows}

    @property
    def shown(self) -> str:
        """The tables' names, for a message."""
        names = [table.name for table in self.tables]
        return " and ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"

    def _refuse_overlaps(self) -> None:
        owners: dict[int, Table] = {}
        for table in self.tables:
            for place, rows in table.rows_of.items():
                owner = owners.setdefault(place, table)
                if owner is not table:
                    cause = f"{self._files[place]} is in {owner.path} too; keep it in one of them"
                    raise table.fault(rows[0], cause)

    def _taken(self, table: Table) -> set[int]:
        columns = (table.find_column(wanted.column) for wanted in self._wanted)
        return {column for column in columns if column is not None}

    def _read_labels(self, table: Table, given: str | int | None) -> None:
        multi_label, wants_all = self._request.multi_label, ALL_COLUMNS in self._request.columns
        if not table.value_columns() and len(self.tables) > 1:
            return  # A list of the test images, beside that of the training ones.
        has_fields = bool(self._request.columns)
        columns = label_column.find_label_columns(
            table, given, self._taken(table), has_fields, multi_label
        )
        is_guess = given is None and len(columns) == 1 and not multi_label
        if is_guess and label_column.holds_measurements(table, columns[0]):
            self._wanted.append(Wanted.parse(table.as_entry(columns.pop())))
        if columns:
            labels = label_column.read_labels(table, columns, multi_label, given is not None)
            self._labels[table] = labels = devkit.with_synsets(table, labels, self._request)
            self.notes += labels.notes
        if wants_all:
            self._wanted += [Wanted.parse(table.as_entry(column)) for column in self._unused(table)]

    def _label_columns(self, table: Table) -> list[int]:
        return self._labels[table].columns if table in self._labels else []

    def _unused(self, table: Table) -> list[int]:
        used = {*self._taken(table), *self._label_columns(table)}
        return [column for column in table.value_columns() if column not in used]

    def _on_columns(self, table: Table) -> Iterator[str]:
        """Notes on which columns were used for what, and which were not."""
        uses: dict[str, Sequence[int | None]] = {
            "names": [table.name_column],
            "labels": self._label_columns(table),
            "splits": [table.split_column],
            "fields": sorted(self._taken(table)),
        }
        said = []
        for use, found in uses.items():
            columns = [column for column in found if column is not None]
            if columns:
                said.append(f"{use} from {_listed(table, columns)}")
        yield f"{table.name}: {'; '.join(said)}"
        unused = self._unused(table)
        if unused:
            yield f"{table.name} has more columns; {table.as_option(*unused)} keeps them"

    def splits(self) -> dict[int, str]:
        """The split of each named file, by a column or by the tables' names; or none at all."""
        by_name = [_split_of(table) for table in self.tables]
        names_tell = None not in by_name and len(set(by_name)) > 1
        if not (names_tell or any(table.split_column is not None for table in self.tables)):
            return {}
        splits = {}
        for table, own in zip(self.tables, by_name, strict=True):
            column = table.split_column
            for place in self.named.intersection(table.rows_of):
                row = table.rows_of[place][0]
                split = own if column is None else row.cell(column)
                if not split:
                    raise table.fault(row, "it has no split")
                splits[place] = split
        return splits

    def class_of_absent_file(self) -> str | None:
        """A class that occurs only in rows that name none of the files."""
        for table, labels in self._labels.items():
            column = labels.columns[0]
            seen = {row.cell(column) for row in table.rows()}
            if seen - {""} <= labels.first_rows.keys():  # Each cell is one name.
                unseen = {row.cell(column) for row in table.strays} - self.classes - {""}
                if unseen:
                    return min(unseen)
        return None

    def require_classes_of_training(self, classes: Collection[str]) -> None:
        """Raise if val.csv would number its classes otherwise than the train.csv beside it."""
        path = self.tables[0].path
        word = split_word(path.name)
        if len(self.tables) > 1 or not word or "train" in word.lower() or are_numbers(classes):
            return
        training = path.with_name(path.name.replace(word, "train"))
        try:
            theirs = ClassList.of(training).reading_for(classes).names
        except (UsageError, DataError, OSError):  # There is none, or it is no list of labels.
            return
        if set(classes) < set(theirs):
            raise DataError(
                f"{path} lacks the class {min(set(theirs) - set(classes))!r}, which "
                f"{training.name} has, so the two would number their classes differently; "
                f"add --classes {training}"
            )


def _listed(table: Table, columns: Sequence[int]) -> str:
    if len(columns) == 1:
        return table.shown(columns[0])
    titles = [repr(table.title(column) or column + 1) for column in columns]
    return f"columns {', '.join(titles[:6])}{', ...' if len(titles) > 6 else ''}"


def _split_of(table: Table) -> str | None:
    """The split that a table, or the folder of a metadata file, is named after."""
    folders = re.findall(r"([^/]+)/", table.name)
    return split_word(table.name) or next(filter(is_split_name, folders), None)
