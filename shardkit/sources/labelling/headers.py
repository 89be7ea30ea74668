"""Finding a table's header, and the column that names the files."""

import itertools
import re
from collections.abc import Sequence

from shardkit.base.errors import DataError
from shardkit.sources.labelling.matching import PATH_TITLE, ImageNames, looks_like_a_file
from shardkit.sources.labelling.rows import JSON_HEADER_LINE, Row

LABEL_TITLE = re.compile(
    r"(label|class|category|target)(s|es)?([ _-]?(name|id|idx|index))?", re.IGNORECASE
)
ROW_NUMBER_TITLE = re.compile(r"|unnamed: \d+|index|\.\.\.1", re.IGNORECASE)
"""What pandas and R call the column in which they number the rows."""

_ROWS_TRIED = 300


def titles_in(row: Row) -> list[str]:
    """The cells of a header, without the mark that makes it a comment."""
    return [cell.lstrip("# ") for cell in row.cells]


def split_header(rows: list[Row], column: int, images: ImageNames) -> tuple[list[str], list[Row]]:
    """The titles of the columns, if there are any, and the rows below them.

    Titles and comments may come first, and rows of absent images may follow. The header is the last
    row before the first image that has a title such as "label", or else several cells.
    """
    if rows[0].line == JSON_HEADER_LINE or _is_header_of_numbers(rows):
        return rows[0].cells, rows[1:]

    def names_no_image(row: Row) -> bool:
        name = row.cell(column)
        return not (images.find(name) or looks_like_a_file(name) or name.isdigit())

    above = list(itertools.takewhile(names_no_image, rows))
    first_name = rows[len(above)].cell(column) if len(above) < len(rows) else ""
    heading = list(itertools.takewhile(lambda row: not _alike(row.cell(column), first_name), above))
    wide = [place for place, row in enumerate(heading) if sum(map(bool, row.cells)) > 1]
    titled = [place for place in wide if _has_known_title(heading[place], column)]
    if not wide:
        return [], rows[len(heading) :]
    place = (titled or wide)[-1]
    return titles_in(rows[place]), rows[place + 1 :]


def _has_known_title(row: Row, column: int) -> bool:
    titles = Row(row.line, titles_in(row))
    return any(map(LABEL_TITLE.fullmatch, titles.cells)) or bool(
        PATH_TITLE.fullmatch(titles.cell(column))
    )


def _alike(cell: str, name: str) -> bool:
    """Whether a cell looks like another name of the same series."""
    is_same_but_for_digits = re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", name)
    return bool(re.search(r"\d", cell)) and (is_same_but_for_digits or len(cell) == len(name))


def _is_header_of_numbers(rows: Sequence[Row]) -> bool:
    """Whether the first row is ",0,1", as pandas writes it for columns without names."""
    first, *others = rows[0].cells
    return not first and len(others) > 1 and others == [str(n) for n in range(len(others))]


def find_name_column(path: object, rows: list[Row], images: ImageNames) -> int:
    """The column that names the most images. Among bare numbers, titles must settle it."""
    sample = rows[:: max(1, len(rows) // _ROWS_TRIED)]
    for tried in (sample, rows):
        named = _names_by_column(tried, images)
        best = max(named, key=lambda column: _score(named[column]), default=None)
        if best is not None and not all(map(str.isdigit, named[best])):
            return best
    if best is None:
        raise no_names(path, rows, images)
    return _among_numbers(path, rows, list(named), split_header(rows, best, images)[0])


def no_names(path: object, rows: Sequence[Row], images: ImageNames) -> DataError:
    """The error for a table, or a column, in which no image is named."""
    example = f"its last row is {rows[-1].cells!r:.200}" if rows else "it is empty"
    return DataError(
        f"no row of {path} names one of the images, such as {images.names[0]}: {example}; "
        "give each row a path and a label"
    )


def _names_by_column(rows: Sequence[Row], images: ImageNames) -> dict[int, list[str]]:
    width = max((len(row.cells) for row in rows), default=0)
    cells = {column: {row.cell(column) for row in rows} for column in range(width)}
    named = {column: list(filter(images.find, each)) for column, each in cells.items()}
    return {column: names for column, names in named.items() if names}


def _score(names: Sequence[str]) -> tuple[int, int]:
    return sum(map(looks_like_a_file, names)), len(names)


def _among_numbers(path: object, rows: list[Row], columns: list[int], header: list[str]) -> int:
    """The column of names, where row numbers and labels would also pass for files like 7.jpg."""
    title = Row(0, header).cell
    if header:
        titled = [column for column in columns if PATH_TITLE.fullmatch(title(column))]
        unlabelled = [column for column in columns if not LABEL_TITLE.fullmatch(title(column))]
        own = [column for column in unlabelled if not ROW_NUMBER_TITLE.fullmatch(title(column))]
        if not titled and any(map(PATH_TITLE.fullmatch, header)):
            promising = next(filter(PATH_TITLE.fullmatch, header))
            raise DataError(
                f"{path}: the column {promising!r} names none of the images, though the numbers in "
                f"column {columns[0] + 1} would; check the input, or if those are the names, "
                f"add --path-column {columns[0] + 1}"
            )
        columns = titled or own or unlabelled or columns
    # Labels repeat, and names do not.
    data = [row for row in rows if row.cell(columns[0]).isdigit()]
    distinct = {column: len({row.cell(column) for row in data}) for column in columns}
    columns = [column for column in columns if distinct[column] == max(distinct.values())]
    is_id_and_label = not header and len(rows[-1].cells) == 2
    differ = any(row.cell(columns[0]) != row.cell(other) for row in data for other in columns[1:])
    if differ and not is_id_and_label:
        flags = " or ".join(f"--path-column {column + 1}" for column in columns[:2])
        raise DataError(
            f"{path}: the numbers in columns {columns[0] + 1} and {columns[1] + 1} could both be "
            f"the names of the images; say which with {flags}"
        )
    return columns[0]
