"""Labels from a list, CSV or JSON Lines file."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.labelling.classes import SingleLabels
from shardkit.sources.labelling.matching import ImageNames, looks_like_a_file
from shardkit.sources.labelling.rows import Row, read_rows
from shardkit.storage.paths import Location

_LABEL_HEADER = re.compile(r"(label|class|category|target)(s|es)?([ _-]?(name|id|idx|index))?")
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,18})(?:[.,]0{1,2})?", re.ASCII)
_NUMBERS = re.compile(r"[-+]?\d[\d.,eE+\- \t;|]*|\[.*\]|\{.*\}", re.ASCII)
_NO_VALUE = {
    "na",
    "n/a",
    "#n/a",
    "nan",
    "inf",
    "infinity",
    "null",
    "none",
    "?",
    "-",
    "#value!",
    "#ref!",
}
_ROWS_TRIED = 300


class _Entry(NamedTuple):
    """An image's label as text, and the row that gave it."""

    row: Row
    label: str


class LabelList:
    """A file of labels, matched with the images. Its columns are told by their contents.

    Attributes:
        places: The numbers of the images that have a label, ascending.
        labelling: The labels of those images, and the notes on the file.
        splits: The split of each of those images, if the file has a column called "split".
    """

    def __init__(self, path: Location, names: Sequence[str], column: str | int | None) -> None:
        self._path, self._images = path, ImageNames(names)
        rows = read_rows(path, self._images).rows
        self._name_column = self._find_name_column(rows)
        self._header, rows = self._without_heading(rows)
        found, strays = self._by_image(rows, self._find_label_column(rows, column))
        self.places = sorted(found)
        entries = [found[place] for place in self.places]
        self.labelling = self._numbered(entries)
        self.splits = self._splits_of(entries)
        self.labelling.notes += self._unmatched_notes(found, strays)

    def _fault(self, row: Row, cause: str) -> DataError:
        return DataError(f"{self._path}, line {row.line}: {cause}")

    def _find_name_column(self, rows: Sequence[Row]) -> int:
        """The column that names the most images, preferring names with an image's suffix."""
        tried = rows[:: max(1, len(rows) // _ROWS_TRIED)]
        width = max((len(row.cells) for row in tried), default=0)
        scores = {}
        for column in range(width):
            cells = {row.cell(column) for row in tried}
            names = [cell for cell in cells if self._images.find(cell)]
            with_suffix = [name for name in names if looks_like_a_file(name)]
            if names:
                scores[column] = len(with_suffix), len(names)
        if not scores:
            example = f"its last row is {rows[-1].cells}" if rows else "it is empty"
            raise DataError(
                f"no row of {self._path} names one of the images, such as "
                f"{self._images.names[0]}: {example}; give each row a path and a label"
            )
        # Of two columns of bare numbers, the first is the id.
        return max(scores, key=lambda column: scores[column])

    def _without_heading(self, rows: list[Row]) -> tuple[list[str], list[Row]]:
        """The titles of the columns in lower case, if there are any, and the rows below them.

        Titles and comments may come first. The header is the last of those rows that has a title
        such as "label", or else the last with several cells.
        """

        def is_heading(row: Row) -> bool:
            name = row.cell(self._name_column)
            return not (self._images.find(name) or looks_like_a_file(name) or name.isdigit())

        heading = list(itertools.takewhile(is_heading, rows))
        candidates = []
        for row in heading:
            filled = [cell for cell in row.cells if cell]
            if len(filled) > 1:
                candidates.append([cell.lower().lstrip("# ") for cell in row.cells])
        with_label = [titles for titles in candidates if any(map(_LABEL_HEADER.fullmatch, titles))]
        candidates = with_label or candidates
        header = candidates[-1] if candidates else []
        return header, rows[len(heading) :]

    def _find_label_column(self, rows: Sequence[Row], given: str | int | None) -> int:
        named = [row for row in rows if self._images.find(row.cell(self._name_column))]
        columns = self._label_candidates(named, given)
        if len(columns) != 1:
            listed = ", ".join(self._header or named[0].cells)
            raise DataError(
                f"{self._path} has the columns {listed}, and it is unclear which holds the "
                "labels; give its name, or its number from 1, with --label-column"
            )
        if self._header:
            for row in named:
                if any(row.cells[len(self._header) :]):
                    cause = "it has more cells than the header; put the label in quotes"
                    raise self._fault(row, cause)
        return columns[0]

    def _label_candidates(self, rows: Sequence[Row], given: str | int | None) -> list[int]:
        """The columns that may hold the labels, by what was given or else by their titles."""
        if str(given).lower() in self._header:
            return [self._header.index(str(given).lower())]
        filled = {column for row in rows for column, cell in enumerate(row.cells) if cell}
        columns = sorted(filled - {self._name_column})
        if given is not None:
            return [column for column in columns if str(column + 1) == str(given)]
        header = Row(0, self._header)
        titled = [column for column in columns if _LABEL_HEADER.fullmatch(header.cell(column))]
        return titled or columns

    def _by_image(self, rows: Sequence[Row], column: int) -> tuple[dict[int, _Entry], list[Row]]:
        """The entry of each image that has a label, and the rows that name no image."""
        found: dict[int, _Entry] = {}
        strays = []
        for row in rows:
            name = row.cell(self._name_column)
            label = " ".join(unicodedata.normalize("NFC", row.cell(column)).split())
            fitting = self._images.find(name)
            if not fitting:
                strays.append(row)
            elif len(fitting) > 1:
                both = " and ".join(self._images.names[number] for number in fitting[:2])
                raise self._fault(row, f"{name!r} fits both {both}; write its whole path")
            elif label:
                first = found.setdefault(fitting[0], _Entry(row, label))
                if first.label != label:
                    raise self._fault(
                        row,
                        f"{name!r} has the label {label!r}, and on line {first.row.line} the same "
                        f"image has {first.label!r}; keep one",
                    )
        if not found:
            raise DataError(f"{self._path} gives none of the images a label; check its columns")
        return found, strays

    def _numbered(self, entries: Sequence[_Entry]) -> SingleLabels:
        """The labels as they are if all are whole numbers, and otherwise as class names."""
        labels = [entry.label for entry in entries]
        first_rows = {entry.label: entry.row for entry in reversed(entries)}
        numbers = {}
        for label in first_rows:
            if match := _WHOLE_NUMBER.fullmatch(label):
                numbers[label] = int(match[1])
        names = sorted(first_rows.keys() - numbers.keys())
        if not names:
            return SingleLabels(np.array([numbers[label] for label in labels], np.int64))
        self._refuse_broken_numbers(names, labels, first_rows)
        self._refuse_near_duplicates(names, first_rows)
        labelling = SingleLabels.of_names(labels)
        if numbers:
            labelling.notes.append(
                f"{self._path.name} has numbers and also names such as {names[0]!r}, "
                "so all are taken as class names"
            )
        return labelling

    def _refuse_broken_numbers(
        self, names: Sequence[str], labels: Sequence[str], rows: Mapping[str, Row]
    ) -> None:
        """Raise for a name, such as "2.5" or "n/a", that stands where a class number should."""
        uses = Counter(labels)
        name_count = sum(uses[name] for name in names)
        is_numeric = name_count < len(labels) or all(map(_NUMBERS.fullmatch, names))
        is_mostly_numbers = name_count <= len(labels) / 2
        for name in names:
            is_other_number = is_numeric and _NUMBERS.fullmatch(name)
            is_placeholder = is_mostly_numbers and name.lower() in _NO_VALUE
            if is_other_number or is_placeholder:
                raise self._fault(
                    rows[name], f"the label {name!r} is not one class number; mend or empty it"
                )

    def _refuse_near_duplicates(self, names: Sequence[str], rows: Mapping[str, Row]) -> None:
        """Raise for names such as "Cat" and "cat". Single letters may differ only in case."""
        spellings: dict[str, str] = {}
        for name in names:
            if len(name) == 1:
                continue
            other = spellings.setdefault(_folded(name), name)
            if other != name:
                raise self._fault(
                    rows[name],
                    f"{name!r} and {other!r} (line {rows[other].line}) may be one class or two; "
                    "spell them alike, or rename one",
                )

    def _splits_of(self, entries: Sequence[_Entry]) -> list[str] | None:
        if "split" not in self._header:
            return None
        column = self._header.index("split")
        splits = [entry.row.cell(column) for entry in entries]
        if "" in splits:
            raise self._fault(entries[splits.index("")].row, "it has no split")
        return splits

    def _unmatched_notes(self, labelled: Collection[int], strays: Sequence[Row]) -> Iterator[str]:
        file = self._path.name
        without = [name for number, name in enumerate(self._images.names) if number not in labelled]
        if without:
            count = plural(len(without), "image")
            yield f"Left out {count} with no label in {file}, such as {without[0]}"
        if strays:
            example = f"line {strays[0].line}: {strays[0].cell(self._name_column)}"
            yield f"No image for {plural(len(strays), 'row')} of {file}, such as {example}"


def _folded(name: str) -> str:
    """A name without case, invisible characters and final dots, in which people most often slip."""
    visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name)))
    return visible.casefold().rstrip(".")
