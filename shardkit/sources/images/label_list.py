"""Labels from a list, CSV or JSON Lines file."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from shardkit.base.errors import DataError
from shardkit.base.units import plural
from shardkit.sources.images.classes import Labelling
from shardkit.sources.images.label_rows import Row, read_rows
from shardkit.sources.images.matching import ImageNames, looks_like_a_file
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


class LabelList:
    """`places` are the images that have a label, and `labelling` and `splits` go with them."""

    def __init__(self, path: Location, names: Sequence[str], column: str | int | None) -> None:
        self._path, self._images = path, ImageNames(names)
        rows = read_rows(path, self._images)
        self._name_column = self._find_name_column(rows)
        self._header, rows = self._without_heading(rows)
        found, strays = self._by_image(rows, self._find_label_column(rows, column))
        self.places = sorted(found)
        self.labelling = self._numbered([found[place] for place in self.places])
        self.splits: list[str] | None = None
        if "split" in self._header:
            self.splits = [_at(found[n][0], self._header.index("split")) for n in self.places]
            if not all(self.splits):
                raise self._fault(found[self.places[self.splits.index("")]][0], "it has no split")
        notes = self.labelling.notes
        if without := [name for number, name in enumerate(names) if number not in found]:
            count = plural(len(without), "image")
            notes.append(f"Left out {count} with no label in {path.name}, such as {without[0]}")
        if strays:
            example = f"line {strays[0].line}: {_at(strays[0], self._name_column)}"
            notes.append(
                f"No image for {plural(len(strays), 'row')} of {path.name}, such as {example}"
            )

    def _fault(self, row: Row, cause: str) -> DataError:
        return DataError(f"{self._path}, line {row.line}: {cause}")

    def _find_name_column(self, rows: Sequence[Row]) -> int:
        tried = rows[:: max(1, len(rows) // _ROWS_TRIED)]
        width = max((len(row.cells) for row in tried), default=0)
        scores = []
        for column in range(width):
            cells = {cell for row in tried if self._images.find(cell := _at(row, column))}
            scores.append((sum(map(looks_like_a_file, cells)), len(cells)))
        if not scores or not max(scores)[1]:
            example = f"its last row is {rows[-1].cells}" if rows else "it is empty"
            raise DataError(
                f"no row of {self._path} names one of the images, such as "
                f"{self._images.names[0]}: {example}; give each row a path and a label"
            )
        return scores.index(max(scores))  # Of two columns of bare numbers, the first is the id.

    def _without_heading(self, rows: list[Row]) -> tuple[list[str], list[Row]]:
        def is_heading(row: Row) -> bool:
            name = _at(row, self._name_column)
            return not (self._images.find(name) or looks_like_a_file(name) or name.isdigit())

        heading = list(itertools.takewhile(is_heading, rows))
        full = [row.cells for row in heading if sum(map(bool, row.cells)) > 1]
        lower = [[cell.lower().lstrip("# ") for cell in cells] for cells in full]
        named = [cells for cells in lower if any(map(_LABEL_HEADER.fullmatch, cells))]
        return next(reversed(named or lower), []), rows[len(heading) :]

    def _find_label_column(self, rows: Sequence[Row], given: str | int | None) -> int:
        named = [row for row in rows if self._images.find(_at(row, self._name_column))]
        filled = {n for row in named for n, cell in enumerate(row.cells) if cell}
        others = sorted(filled - {self._name_column})
        if str(given).lower() in self._header:
            others = [self._header.index(str(given).lower())]
        elif given is not None:
            others = [n for n in others if str(n + 1) == str(given)]
        elif len(others) > 1:
            titled = [n for n in others if _LABEL_HEADER.fullmatch(_at(Row(0, self._header), n))]
            others = titled or others
        if len(others) != 1:
            columns = ", ".join(self._header or named[0].cells)
            raise DataError(
                f"{self._path} has the columns {columns}, and it is unclear which holds the "
                "labels; give its name, or its number from 1, with --label-column"
            )
        if self._header and (wide := [r for r in named if any(r.cells[len(self._header) :])]):
            raise self._fault(wide[0], "it has more cells than the header; put the label in quotes")
        return others[0]

    def _by_image(
        self, rows: Sequence[Row], column: int
    ) -> tuple[dict[int, tuple[Row, str]], list[Row]]:
        found: dict[int, tuple[Row, str]] = {}
        strays = []
        for row in rows:
            name, label = _at(row, self._name_column), _at(row, column)
            label = " ".join(unicodedata.normalize("NFC", label).split())
            if not (fitting := self._images.find(name)):
                strays.append(row)
            elif len(fitting) > 1:
                both = " and ".join(self._images.names[number] for number in fitting[:2])
                raise self._fault(row, f"{name!r} fits both {both}; write its whole path")
            elif label and (first := found.setdefault(fitting[0], (row, label)))[1] != label:
                raise self._fault(
                    row,
                    f"{name!r} has the label {label!r}, and on line {first[0].line} the same "
                    f"image has {first[1]!r}; keep one",
                )
        if not found:
            raise DataError(f"{self._path} gives none of the images a label; check its columns")
        return found, strays

    def _numbered(self, labelled: Sequence[tuple[Row, str]]) -> Labelling:
        rows = {label: row for row, label in reversed(labelled)}
        numbers = {label: int(m[1]) for label in rows if (m := _WHOLE_NUMBER.fullmatch(label))}
        if len(numbers) == len(rows):
            return Labelling(np.array([numbers[label] for _, label in labelled], np.int64))
        names = rows.keys() - numbers.keys()
        uses = Counter(label for _, label in labelled)
        among_numbers = sum(uses[name] for name in names) <= len(labelled) / 2 and numbers
        for name in sorted(names):
            is_odd = _NUMBERS.fullmatch(name) and (numbers or all(map(_NUMBERS.fullmatch, names)))
            if is_odd or (among_numbers and name.lower() in _NO_VALUE):
                raise self._fault(
                    rows[name], f"the label {name!r} is not one class number; mend or empty it"
                )
        spellings: dict[str, str] = {}
        for name in sorted(names):
            if len(name) > 1 and (other := spellings.setdefault(_folded(name), name)) != name:
                raise self._fault(
                    rows[name],
                    f"{name!r} and {other!r} (line {rows[other].line}) may be one class or two; "
                    "spell them alike, or rename one",
                )
        labelling = Labelling.of_names([label for _, label in labelled])
        if numbers:
            labelling.notes.append(
                f"{self._path.name} has numbers and also names such as {min(names)!r}, "
                "so all are taken as class names"
            )
        return labelling


def _folded(name: str) -> str:
    """Without the differences that are most likely slips."""
    visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name)))
    return visible.casefold().rstrip(".")


def _at(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""
