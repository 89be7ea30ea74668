"""A list, CSV or JSON Lines file, with its rows matched to the files that they are about."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.schema import KEY
from shardkit.sources.labelling import headers
from shardkit.sources.labelling.matching import ImageNames, looks_like_a_file
from shardkit.sources.labelling.rows import Row, Sheet, read_rows
from shardkit.storage.naming import is_split_name
from shardkit.storage.paths import Location

RowOrder = Literal["text", "numeric"]

_DIGITS = re.compile(r"(\d+)")
_TITLES_SHOWN = 12


class TableFile(NamedTuple):
    """Where a table is, and which files it is about."""

    path: Location
    name: str
    """What the summary calls it."""
    home: str = ""
    """A folder, with its slash, that settles which of two files of one name is meant."""
    stays_home: bool = False
    """Whether it is never about the files outside `home`."""
    sheet: Sheet | None = None
    """Its rows, if they were gathered from several files."""


class Table:
    """A table whose rows name files, or follow them one by one. Contents tell its columns.

    Attributes:
        header: The titles of the columns, if it has any.
        name_column: The column with the files' names; None if the rows follow the files' order.
        rows_of: The rows about each file, by the file's number.
        strays: The rows that name none of the files.
        notes: How the rows were matched, and which were not.
    """

    def __init__(
        self,
        file: TableFile,
        images: ImageNames,
        path_column: str | int | None = None,
        row_order: RowOrder | None = None,
    ) -> None:
        self.path, self.name, self._images = file.path, file.name, images
        self.header: list[str] = []
        self.strays: list[Row] = []
        self.notes: list[str] = []
        self.name_column: int | None = None
        rows, self.delimiter = file.sheet or read_rows(file.path, images)
        if path_column is None and self._is_bare_list(rows):
            self.rows_of = self._in_order(rows, row_order)
            return
        self.name_column = self._find_name_column(rows, path_column)
        self.header, rows = headers.split_header(rows, self.name_column, images)
        self.rows_of = self._by_name(rows, self.name_column, file)
        for row in self.rows() if self.header else ():
            if any(row.cells[len(self.header) :]):
                raise self.fault(row, "it has more cells than the header; put the label in quotes")

    def fault(self, row: Row, cause: str) -> DataError:
        """The error for one row."""
        return DataError(f"{self.path}, line {row.line}: {cause}")

    def rows(self) -> list[Row]:
        """The rows that are about one of the files."""
        return [row for rows in self.rows_of.values() for row in rows]

    def title(self, column: int) -> str:
        """A column's title, which is empty if it has none."""
        return Row(0, self.header).cell(column)

    def shown(self, column: int) -> str:
        """A column as a message calls it."""
        return f"column {self.title(column)!r}" if self.title(column) else f"column {column + 1}"

    def as_option(self, *columns: int) -> str:
        """The `--columns` that keeps these columns."""
        return f"--columns {shlex.quote(','.join(map(self.as_entry, columns)))}"

    def as_entry(self, column: int) -> str:
        """The entry of `columns` that keeps a column: its title, if a field can be called so."""
        title = self.title(column)
        is_usable = re.fullmatch(r"[^,=:]+", title) and title not in ("image", "mask", KEY)
        return title if is_usable else f"column{column + 1}={column + 1}"

    def listed_columns(self) -> str:
        """The titles, or for want of those the first row, for a message."""
        cells = self.header or self.rows()[0].cells
        more = ", ..." if len(cells) > _TITLES_SHOWN else ""
        return f"{', '.join(cells[:_TITLES_SHOWN]):.300}{more}"

    def find_column(self, given: str | int) -> int | None:
        """The column of this title, or of this number from 1."""
        text = str(given)
        if text in self.header:
            return self.header.index(text)
        titles = [title.lower() for title in self.header]
        if text.lower() in titles:
            return titles.index(text.lower())
        if text.isdecimal() and 0 < int(text) <= max(len(row.cells) for row in self.rows()):
            return int(text) - 1
        return None

    @property
    def split_column(self) -> int | None:
        """The column called "split", if there is one."""
        return self.find_column("split")

    def value_columns(self) -> list[int]:
        """The columns with anything in them, but for the names, the splits and the row numbers."""
        filled = {column for row in self.rows() for column, cell in enumerate(row.cells) if cell}
        may_number_rows = self.header and headers.ROW_NUMBER_TITLE.fullmatch(self.header[0])
        if may_number_rows and all(row.cell(0).isdigit() for row in self.rows()):
            filled.discard(0)
        return sorted(filled - {self.name_column, self.split_column})

    def _find_name_column(self, rows: list[Row], given: str | int | None) -> int:
        if given is None or not rows:
            return headers.find_name_column(self.path, rows, self._images)
        if str(given).isdecimal() and int(given) > 0:
            return int(given) - 1
        for row in rows:
            titles = [title.lower() for title in headers.titles_in(row)]
            if str(given).lower() in titles:
                return titles.index(str(given).lower())
        raise UsageError(
            f"{self.path} has no column {given!r}, and begins with {rows[0].cells!r:.200}; "
            "give --path-column a title, or a number from 1"
        )

    def _by_name(self, rows: list[Row], column: int, file: TableFile) -> dict[int, list[Row]]:
        names = self._images.names
        fits = [self._images.find(row.cell(column)) for row in rows]
        if file.home and (file.stays_home or any(len(fitting) > 1 for fitting in fits)):
            fits = [self._at_home(row.cell(column), file.home) for row in rows]
        rows_of, strays = defaultdict(list), self.strays
        for row, fitting in zip(rows, fits, strict=True):
            if len(fitting) > 1:
                both = " and ".join(names[number] for number in fitting[:2])
                way_out = "write its whole path, or give only one of the folders as the input"
                raise self.fault(row, f"{row.cell(column)!r} fits both {both}; {way_out}")
            if fitting:
                rows_of[fitting[0]].append(row)
            else:
                strays.append(row)
        if not rows_of:
            raise headers.no_names(self.path, rows, self._images)
        if strays:
            count, first = plural(len(strays), "row"), strays[0]
            self.notes.append(
                f"No image for {count} of {self.name}, "
                f"such as line {first.line}: {first.cell(column)}"
            )
        return dict(rows_of)

    def _at_home(self, written: str, home: str) -> list[int]:
        """The files in one folder that a name fits, read as a path from there if it can be."""
        for name in (home + written, written):
            fitting = self._images.find(name)
            inside = [number for number in fitting if self._images.names[number].startswith(home)]
            if inside:
                return inside
        return []

    def _is_bare_list(self, rows: Sequence[Row]) -> bool:
        """Whether it has one column, of labels and not of names."""
        if not rows or any(any(row.cells[1:]) for row in rows):
            return False
        cells = [row.cells[0] for row in rows]
        if all(map(str.isdigit, cells[1:])) and len(set(cells)) < len(cells):
            return True  # Numbers that repeat are labels, even if there are files like 7.jpg.
        return not any(looks_like_a_file(cell) or self._images.find(cell) for cell in cells)

    def _in_order(self, rows: list[Row], order: RowOrder | None) -> dict[int, list[Row]]:
        """One row for each file: of all the files, or of the one folder that has as many."""
        if headers.LABEL_TITLE.fullmatch(rows[0].cells[0]):
            self.header, rows = rows[0].cells, rows[1:]
        names = self._images.names
        by_folder = defaultdict(list)
        for number, name in enumerate(names):
            by_folder[name.rpartition("/")[0]].append(number)
        folders = [folder for folder, numbers in by_folder.items() if len(numbers) == len(rows)]
        of_splits = [folder for folder in folders if is_split_name(folder.rpartition("/")[2])]
        fitting = [by_folder[folder] for folder in of_splits or folders]
        if len(rows) == len(names):
            fitting = [list(range(len(names)))]
        if len(fitting) != 1:
            raise DataError(
                f"no row of {self.path} names one of the images, such as {names[0]}, and its "
                f"{plural(len(rows), 'row')} cannot be one for each of the "
                f"{plural(len(names), 'image')}; give each row a path and a label, "
                "or convert just the images that it is about"
            )
        ordered = self._sorted(fitting[0], order)
        self.notes.append(
            f"{self.name} has no names, so its rows are taken in the order of the files, "
            f"from {names[ordered[0]]} to {names[ordered[-1]]}"
        )
        return {number: [row] for number, row in zip(ordered, rows, strict=True)}

    def _sorted(self, numbers: list[int], order: RowOrder | None) -> list[int]:
        names = self._images.names
        as_text = sorted(numbers, key=lambda number: names[number])
        as_numbers = sorted(numbers, key=lambda number: _numeric_key(names[number]))
        if order is None and as_text != as_numbers:
            one, other = next((a, b) for a, b in zip(as_text, as_numbers, strict=True) if a != b)
            raise DataError(
                f"{self.path} has no names, and the order of the files is in doubt; add "
                f"--row-order numeric if {names[other]} comes before {names[one]}, "
                "or --row-order text if it comes after"
            )
        return as_text if order == "text" else as_numbers


def _numeric_key(name: str) -> list[str | int]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(_DIGITS.split(name))]
