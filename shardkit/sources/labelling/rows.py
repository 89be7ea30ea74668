"""A label file as rows of cells. The images themselves tell how its lines are divided."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from shardkit.base.errors import DataError
from shardkit.base.extras import needs
from shardkit.sources.labelling.cells import is_number
from shardkit.sources.labelling.matching import PATH_TITLE, ImageNames, looks_like_a_file
from shardkit.storage.paths import Location
from shardkit.storage.reading import open_file
from shardkit.storage.text import read_text

JSON_HEADER_LINE = 0
"""The line of the header that is made up from the names in JSON objects."""

_DELIMITERS = "\t,;| "
_LINES_TRIED = 300
_GAP = re.compile(r"\s+")
_FINAL_SPACES = re.compile(r"(?<! ) +$", re.MULTILINE)
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{])')
_VALUE_START = re.compile(r"[^\s,]")
_QUOTED = re.compile(r"""=?"(.*)"|'(.*)'|“(.*)”""")


class Row(NamedTuple):
    """One row of a label file, and the number of the line that messages should point to."""

    line: int
    cells: list[str]
    """Each cell as text, without the spaces and quotes around it."""
    written: Sequence[Any] = ()
    """Each cell as the file has it, which in JSON is a value of any type."""

    def cell(self, column: int) -> str:
        """The text in a column, which is empty if the row ends before it."""
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    """The rows of a file, and what divides their cells, which for JSON is None."""

    rows: list[Row]
    delimiter: str | None


def read_rows(path: Location, images: ImageNames) -> Sheet:
    """The rows that are not blank. JSON objects get a header row of their names."""
    if path.suffix.lower() == ".parquet":
        return Sheet(object_rows(path, list(enumerate(_parquet_records(path), 1))), None)
    text = read_text(path)
    if _JSON_START.match(text):
        return Sheet(_json_rows(path, text), None)
    delimiter = _find_delimiter(text.split("\n"), images)
    if delimiter in (" ", None) and (rows := _columns_at_spaces(text, images)):
        return Sheet(rows, " ")
    delimiter = delimiter or _DELIMITERS[0]
    try:
        return Sheet(list(_divided(text, delimiter, images, strict=True)), delimiter)
    except csv.Error as error:
        raise DataError(f"{path} has a stray or missing quote ({error}); mend it") from None


def _parquet_records(path: Location) -> list[dict[str, Any]]:
    with needs("parquet"):
        import pyarrow
        import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(open_file(path).stream()).read(use_threads=False)
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is damaged or no Parquet file ({error}); copy it again") from None
    return list(table.to_pylist())


def _find_delimiter(lines: list[str], images: ImageNames) -> str | None:
    """The delimiter that sets the most names apart, in a sample of the lines if that has any."""
    sample = lines[:: max(1, len(lines) // _LINES_TRIED)]
    for tried in (sample, filter(images.may_be_named_in, lines)):
        text = "\n".join(tried)
        counts = {each: _rows_naming_images(text, each, images) for each in _DELIMITERS}
        if any(counts.values()):
            return max(counts, key=lambda each: counts[each])
    return None


def _rows_naming_images(text: str, delimiter: str, images: ImageNames) -> int:
    """How many rows a delimiter divides into several cells, of which one names an image."""
    try:
        rows = [row for row in _divided(text, delimiter, images) if len(row.cells) > 1]
    except csv.Error:
        return 0
    return sum(1 for row in rows if any(map(images.find, row.cells)))


def _divided(text: str, delimiter: str, images: ImageNames, strict: bool = False) -> Iterator[Row]:
    """The rows that are not blank. With `strict`, a quote that is never closed is an error."""
    if delimiter != " ":
        return _divided_by(delimiter, text, strict)
    lines = enumerate(text.split("\n"), 1)
    return _filled((number, _at_a_gap(line.strip(), images)) for number, line in lines)


def _divided_by(delimiter: str, text: str, strict: bool = False) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in _filled((reader.line_num, cells) for cells in reader):
        if strict and _has_swallowed_lines(row.written[-1]):
            raise csv.Error(f"one is still open at line {row.line}")
        yield row


def _filled(lines: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    rows = (Row(line, list(map(_unquoted, written)), written) for line, written in lines)
    return (row for row in rows if any(row.cells))


def _columns_at_spaces(text: str, images: ImageNames) -> list[Row]:
    """The rows of a table with titles and several columns between spaces, or else no rows.

    R and CelebA give the first column no title. Some cell must be a number or be in quotes, since
    the columns could otherwise be the words of a class's name.
    """
    try:
        rows = list(_divided_by(" ", _FINAL_SPACES.sub("", text)))
    except csv.Error:
        return []
    first = next((n for n, row in enumerate(rows) if any(map(images.find, row.cells))), 0)
    width = len(rows[first].cells) if first else 0
    headers = [n for n in range(first) if _may_be_titles(rows[n].cells, rows[first].cells)]
    if width < 3 or not headers:
        return []
    header, *body = rows[headers[-1] :]
    if any(len(row.cells) != width for row in body):
        return []
    has_numbers = any(all(is_number(row.cells[n]) for row in body) for n in range(width))
    titles = Row(header.line, [""] * (width - len(header.cells)) + header.cells)
    return [titles, *body] if has_numbers or '"' in text else []


def _may_be_titles(cells: Sequence[str], data: Sequence[str]) -> bool:
    """Whether some cells could head a row of data, perhaps with no title for its first cell."""
    if cells[0].startswith("#") or any(is_number(c) or looks_like_a_file(c) for c in cells):
        return False
    is_first_titled = PATH_TITLE.fullmatch(cells[0]) and not any(map(looks_like_a_file, data[1:2]))
    return len(cells) == len(data) or (len(cells) == len(data) - 1 and not is_first_titled)


def _has_swallowed_lines(cell: str) -> bool:
    """Whether a cell looks like the rest of the file, which is what an open quote takes in."""
    return cell.count("\n") > 1 and cell.endswith("\n")


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if match := _QUOTED.fullmatch(cell):
        return match[match.lastindex or 0].strip()
    return cell


def _at_a_gap(line: str, images: ImageNames) -> list[str]:
    """Cut a line in two at white space.

    Paths and class names may both hold spaces, so the cut goes where the longest path ends, or
    else where it begins. A path is one of the images, or failing that has an image's suffix.
    """
    cuts = [(line[: gap.start()], line[gap.end() :]) for gap in _GAP.finditer(line)]
    for is_path in (images.find, looks_like_a_file):
        for before, after in reversed(cuts):
            if is_path(_unquoted(before)):
                return [before, after]
        for before, after in cuts:
            if is_path(_unquoted(after)):
                # The whole line may be one path with a space in it, and no label.
                return [line] if images.find(line) else [before, after]
    return list(cuts[-1]) if cuts else [line]


def _json_rows(path: Location, text: str) -> list[Row]:
    values = list(_json_values(path, text))
    if len(values) == 1:  # A list of rows, or one object from paths to labels.
        line, whole = values[0]
        if isinstance(whole, list) and all(isinstance(each, dict | list) for each in whole):
            values = [(line, each) for each in whole]
        elif isinstance(whole, dict) and any(map(looks_like_a_file, whole)):
            values = [(line, list(pair)) for pair in whole.items()]
    if all(isinstance(value, list) for _, value in values):
        return [Row(line, list(map(_cell, value)), value) for line, value in values]
    return object_rows(path, values)


def object_rows(path: Location, values: list[tuple[int, Any]]) -> list[Row]:
    """A header of all the names that the objects have, and then a row for each object."""
    for line, value in values:
        if not isinstance(value, dict):
            raise DataError(f"{path}, line {line}: this is not a JSON object; mend or remove it")
    header = list(dict.fromkeys(name for _, value in values for name in value))
    rows = [Row(JSON_HEADER_LINE, header)]
    for line, value in values:
        written = [value.get(name) for name in header]
        rows.append(Row(line, list(map(_cell, written)), written))
    return rows


def _json_values(path: Location, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line on which it starts. Commas between them are allowed."""
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while match := _VALUE_START.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not valid JSON ({error}); mend it there") from None
        yield line, value


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    return json.dumps(value, ensure_ascii=False, default=str)
