"""A fixed numbering of the classes: from a list, from a file, or from another dataset."""

import csv
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.labelling.headers import LABEL_TITLE
from shardkit.sources.labelling.matching import PATH_TITLE, looks_like_a_file
from shardkit.storage import paths
from shardkit.storage.text import read_text
from shardkit.storage.urls import Url

_TITLE = re.compile(r"(label|class|category)(s|es)?([ _-]?(name|id|index)s?)?|names?", re.I)
_DELIMITERS = "\t;,|"
_MOST_HEADING_LINES = 6
_CLASS_NUMBER = re.compile(r"\d{1,5}", re.ASCII)


class Reading(NamedTuple):
    """Class names in the order of their numbers, with "" for a number that has none."""

    names: list[str]
    first: int = 0


@dataclass(frozen=True)
class ClassList:
    """The classes that `classes` states.

    A file may call each class in several ways, as "n01440764 tench" does. Each way is a reading,
    and the names in the data tell which is meant.
    """

    shown: str
    readings: list[Reading]

    @classmethod
    def of(cls, given: paths.PathLike | Iterable[str]) -> "ClassList":
        """The list for names in order, for a file of them, or for a dataset's folder."""
        if not isinstance(given, str | os.PathLike | Url):
            shown, readings = "--classes", [Reading([str(name) for name in given])]
        else:
            path = paths.locate(given)
            is_dataset = path.is_dir() or path.name == paths.MANIFEST_NAME
            shown, readings = path.name, [_of_dataset(path)] if is_dataset else _of_file(path)
        if not readings or not readings[0].names:
            raise UsageError(f"{shown} lists no classes; give their names, one on each line")
        return cls(shown, readings)

    def reading_for(self, names: Collection[str]) -> Reading:
        """The first reading that has as many of these names as any."""
        wanted = set(map(composed, names))
        return max(self.readings, key=lambda each: len(wanted & set(map(composed, each.names))))


def composed(name: str) -> str:
    """A name in one Unicode form, with plain spaces. Folders from macOS have accents apart."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _of_dataset(path: paths.Location) -> Reading:
    """The classes in a dataset's manifest, or in those of its splits."""
    manifests = [path / paths.MANIFEST_NAME if path.is_dir() else path]
    if not manifests[0].is_file():
        below = (child / paths.MANIFEST_NAME for child in path.iterdir() if child.is_dir())
        manifests = [manifest for manifest in below if manifest.is_file()]
    readings = []
    for manifest in manifests:
        content = _json_in(manifest, read_text(manifest))
        attrs = content.get("attrs") if isinstance(content, dict) else None
        if isinstance(attrs, dict) and isinstance(attrs.get("classes"), list):
            readings.append(Reading(list(map(str, attrs["classes"])), attrs.get("first_label", 0)))
    if not readings:
        raise UsageError(
            f"{path} is not a converted dataset with class names; give --classes one that is, "
            "or a file with a name on each line"
        )
    if any(reading != readings[0] for reading in readings):
        raise UsageError(f"the datasets in {path} differ in their classes; give one of them")
    return readings[0]


def _json_in(path: paths.Location, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}); mend it there") from None


def _of_file(path: paths.Location) -> list[Reading]:
    text = read_text(path)
    if re.match(r'\s*[\[{]\s*["\[\d]', text):
        return _of_columns(_json_rows(_json_in(path, text)))
    lines = [line.strip() for line in text.split("\n")]
    lines = [line for line in lines if line.strip(",;") and not line.startswith("# ")]
    if not lines:
        return []
    header, lines = _below_heading(lines)
    rows = _divided(lines) if lines else []
    labels = _labels_of_images(header, rows)
    if labels is not None:
        return [Reading(sorted(set(labels) - {""}))]
    columns = _of_columns(rows)
    whole_lines = Reading(lines)
    is_numbered = any(_is_count(column) for column in zip(*rows, strict=True))
    is_quoted = any(line.startswith('"') for line in lines)
    return (
        [*columns, whole_lines] if is_numbered or header or is_quoted else [whole_lines, *columns]
    )


def _below_heading(lines: list[str]) -> tuple[list[str], list[str]]:
    """The titles of the columns, if there are any, and the lines below those and any title rows."""
    for start, delimiter in itertools.product(range(_MOST_HEADING_LINES), _DELIMITERS):
        rows = _table(lines[start:], delimiter)
        if rows and _is_header(rows[0]):
            return rows[0], lines[start + 1 :]
        above = _table(lines[start - 1 : start], delimiter) if start else []
        titles = above[0] if above else []
        is_numbered = any(map(_is_count, zip(*rows, strict=True)))
        if is_numbered and not any(map(str.isdigit, titles)):
            return titles, lines[start:]
    first = _divided(lines)[0]
    return (first, lines[1:]) if _is_header(first) else ([], lines)


def _is_header(cells: Sequence[str]) -> bool:
    are_titles = [bool(_TITLE.fullmatch(cell) or PATH_TITLE.fullmatch(cell)) for cell in cells]
    return sum(are_titles) > 1 or all(map(_TITLE.fullmatch, filter(None, cells)))


def _json_rows(content: Any) -> list[list[str]]:
    """The rows of a list of names, or of an object that pairs names with numbers."""
    if isinstance(content, dict):
        content = content.get("id2label") or content.get("classes") or content
    if isinstance(content, dict):
        content = [[key, *_listed(value)] for key, value in content.items()]
    return [list(map(str, _listed(entry))) for entry in content]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _divided(lines: list[str]) -> list[list[str]]:
    """The lines as cells, by the first way that divides all alike, or else as one cell each."""
    for delimiter in _DELIMITERS:
        if rows := _table(lines, delimiter):
            return rows
    at_last_gap = [line.rsplit(maxsplit=1) for line in lines]
    at_every_gap = [line.split() for line in lines]
    at_first_gap = [line.split(maxsplit=1) for line in lines]
    if len(set(map(len, at_every_gap))) == 1:
        return at_every_gap
    if all(len(row) == 2 for row in at_first_gap):
        return at_last_gap if all(row[1].isdigit() for row in at_last_gap) else at_first_gap
    return [[line.strip('"')] for line in lines]


def _table(lines: list[str], delimiter: str) -> list[list[str]]:
    """The lines as cells if a delimiter gives each the same number, above one; or else no rows."""
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    widths = set(map(len, rows))
    is_table = len(rows) == len(lines) and len(widths) == 1 and widths != {1}
    return [[cell.strip() for cell in row] for row in rows] if is_table else []


def _labels_of_images(header: list[str], rows: list[list[str]]) -> Sequence[str] | None:
    """The labels, if the rows are images with their labels and not one for each class."""
    columns = list(zip(*rows, strict=True))
    titled = [place for place, title in enumerate(header) if LABEL_TITLE.fullmatch(title)]
    of_files = [place for place, cells in enumerate(columns) if all(map(looks_like_a_file, cells))]
    others = [place for place in range(len(columns)) if place not in of_files]
    if of_files:
        candidates = titled or others
        return columns[candidates[0]] if len(candidates) == 1 else ()
    if len(titled) != 1 or not rows or not any(map(PATH_TITLE.fullmatch, header)):
        return None
    labels = columns[titled[0]]
    has_row_for_each_class = len(set(labels)) == len(labels) and any(map(_is_count, columns))
    return None if has_row_for_each_class else labels


def _are_class_numbers(cells: Sequence[str]) -> bool:
    return all(map(_CLASS_NUMBER.fullmatch, cells)) and len(set(map(int, cells))) == len(cells)


def _is_count(cells: Sequence[str]) -> bool:
    """Whether the cells are the numbers from 0 or 1, in any order."""
    return _are_class_numbers(cells) and max(map(int, cells)) <= len(cells)


def _of_columns(rows: list[list[str]]) -> list[Reading]:
    """A reading for each column of names, numbered by a column of numbers if there is one."""
    columns = list(zip(*rows, strict=False))
    numbering = next(filter(_are_class_numbers, columns), None) if len(columns) > 1 else None
    if numbering is None:
        return [Reading(list(column)) for column in columns]
    numbers = list(map(int, numbering))
    first = 1 if min(numbers) == 1 else 0
    readings = []
    for column in columns:
        if column is not numbering:
            name_of = dict(zip(numbers, column, strict=True))
            names = [name_of.get(number, "") for number in range(first, max(numbers) + 1)]
            readings.append(Reading(names, first))
    return readings
