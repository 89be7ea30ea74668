"""A label file as rows of cells. The images themselves tell how its lines are divided."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardkit.base.errors import DataError
from shardkit.sources.images.matching import ImageNames, looks_like_a_file
from shardkit.storage.paths import Location
from shardkit.storage.text import read_text

_DELIMITERS = "\t,;|"
_LINES_TRIED = 300
_GAP = re.compile(r"\s+")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Location, images: ImageNames) -> list[Row]:
    """The rows that are not blank. JSON gets a header row of its names."""
    text = read_text(path)
    if re.match(r'\s*(\{\s*["}]|\[\s*[\[{])', text):
        return _json_rows(path, text)
    lines = text.split("\n")
    tried = "\n".join(lines[:: max(1, len(lines) // _LINES_TRIED)])

    def score(delimiter: str) -> int:
        try:
            rows = [row for row in _divided(tried, delimiter, images) if len(row.cells) > 1]
        except csv.Error:
            return 0
        return sum(any(map(images.find, row.cells)) for row in rows)

    try:
        return list(_divided(text, max([*_DELIMITERS, " "], key=score), images, strict=True))
    except csv.Error as error:
        raise DataError(f"{path} has a stray or missing quote ({error}); mend it") from None


def _divided(text: str, delimiter: str, images: ImageNames, strict: bool = False) -> Iterator[Row]:
    if delimiter == " ":
        rows = (
            Row(n, _at_a_gap(line.strip(), images)) for n, line in enumerate(text.split("\n"), 1)
        )
    else:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = (Row(reader.line_num, cells) for cells in reader)
    for line, cells in rows:
        if strict and cells and cells[-1].count("\n") > 1 and cells[-1].endswith("\n"):
            raise csv.Error(f"one is still open at line {line}")
        if any(cells := [_unquoted(cell) for cell in cells]):
            yield Row(line, cells)


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if match := re.fullmatch(r"""=?"(.*)"|'(.*)'|“(.*)”""", cell):
        return match[match.lastindex or 0].strip()
    return cell


def _at_a_gap(line: str, images: ImageNames) -> list[str]:
    """Paths and class names may both hold spaces, so the cut goes where a known path ends."""
    cuts = [[line[: gap.start()], line[gap.end() :]] for gap in _GAP.finditer(line)]
    for fits in (images.find, looks_like_a_file):
        for side, ordered in ((0, cuts[::-1]), (1, cuts)):
            if found := next((cut for cut in ordered if fits(_unquoted(cut[side]))), None):
                return [line] if side and images.find(line) else found
    return cuts[-1] if cuts else [line]


def _json_rows(path: Location, text: str) -> list[Row]:
    values = list(_json_values(path, text))
    if len(values) == 1:  # A list of rows, or one object from paths to labels.
        line, whole = values[0]
        if isinstance(whole, list) and all(isinstance(each, dict | list) for each in whole):
            values = [(line, each) for each in whole]
        elif isinstance(whole, dict) and any(map(looks_like_a_file, whole)):
            values = [(line, list(pair)) for pair in whole.items()]
    if all(isinstance(value, list) for _, value in values):
        return [Row(line, list(map(_cell, value))) for line, value in values]
    if odd := [line for line, value in values if not isinstance(value, dict)]:
        raise DataError(f"{path}, line {odd[0]}: this is not a JSON object; mend or remove it")
    header = list(dict.fromkeys(name for _, value in values for name in value))
    rows = [Row(line, [_cell(value.get(name)) for name in header]) for line, value in values]
    return [Row(0, header), *rows]


def _json_values(path: Location, text: str) -> Iterator[tuple[int, Any]]:
    decoder, position, line, counted = json.JSONDecoder(), 0, 1, 0
    start = re.compile(r"[^\s,]")
    while found := start.search(text, position):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not valid JSON ({error}); mend it there") from None
        yield line, value


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
