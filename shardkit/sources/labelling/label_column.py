"""The column of a table that holds the labels, and the classes that each of its cells names."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from shardkit.base.errors import DataError
from shardkit.sources.labelling.cells import NO_VALUE, as_list, is_number
from shardkit.sources.labelling.class_list import composed
from shardkit.sources.labelling.classes import WHOLE_NUMBER, Names
from shardkit.sources.labelling.headers import LABEL_TITLE
from shardkit.sources.labelling.rows import Row
from shardkit.sources.labelling.table import Table

_BOX = r"(\S+)(?: -?\d+(?:\.\d+)?){4}"
_BOXES = re.compile(rf"{_BOX}(?: {_BOX})*")
_TAGS_TITLE = re.compile(r"(.*[ _-])?(tags|labels|classes|categories|genres)", re.IGNORECASE)
_TEXT_TITLE = re.compile(r"(.*[ _-])?(caption|text|prompt|description|sentence)s?", re.IGNORECASE)
_SEPARATORS = "|;,"
_FLAGS = {"0": False, "-1": False, "false": False, "": False, "1": True, "true": True}
_WORDS_IN_A_SENTENCE = 4
_TOO_MANY_TO_ALL_DIFFER = 20


@dataclass
class TableLabels:
    """The class names that a table gives."""

    columns: list[int]
    names_of: dict[int, Names] = field(default_factory=dict)
    """By the file's number, for those files that get a label."""
    first_rows: dict[str, Row] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def find_label_columns(
    table: Table,
    given: str | int | None,
    taken: Collection[int],
    has_fields: bool,
    multi_label: bool | None,
) -> list[int]:
    """The column with the labels, or none, or with `multi_label` one of 0 and 1 for each class.

    The columns `taken` as fields are not it. Where the user asks for any fields, only a title
    makes a column the label.
    """
    if given is not None:
        return _given_columns(table, given, multi_label)
    columns = [column for column in table.value_columns() if column not in taken]
    titled = [column for column in columns if LABEL_TITLE.fullmatch(table.title(column))]
    if multi_label and not titled:
        titled = [column for column in columns if _TAGS_TITLE.fullmatch(table.title(column))]
    if len(titled) == 1 or (has_fields and not titled and not multi_label):
        return titled
    if len(columns) <= 1:
        return columns
    flags = [column for column in columns if _holds_flags(table, column)]
    if flags == columns and multi_label:
        return columns
    if flags == columns:
        raise _unclear(table, ", or add --multi-label to make each column a class")
    if len(flags) > 1:
        titles = shlex.quote(",".join(map(table.title, flags)))
        way_out = f"--multi-label --label-column {titles}"
        raise _unclear(table, f", or make each column of 0 and 1 a class with {way_out}")
    raise _unclear(table, f", or keep them as fields with {table.as_option(*columns[:8])}")


def _given_columns(table: Table, given: str | int, multi_label: bool | None) -> list[int]:
    column = table.find_column(given)
    if column is not None:
        return [column]
    found = [table.find_column(title.strip()) for title in str(given).split(",")]
    columns = [column for column in found if column is not None and _holds_flags(table, column)]
    if not multi_label or len(columns) < len(found):
        raise _unclear(table)
    return columns


def _unclear(table: Table, other_way: str = "") -> DataError:
    return DataError(
        f"{table.path} has the columns {table.listed_columns()}, and it is unclear which holds "
        f"the labels; give its name, or its number from 1, with --label-column{other_way}"
    )


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(cell.lower().removesuffix(".0").removesuffix(",0"))


def _holds_flags(table: Table, column: int) -> bool:
    cells = {row.cell(column) for row in table.rows()}
    return bool(table.title(column)) and None not in map(_flag, cells)


def holds_measurements(table: Table, column: int) -> bool:
    """Whether a column has numbers with fractions, under a title that promises no classes."""
    title = table.title(column)
    cells = {row.cell(column).lower() for row in table.rows()} - NO_VALUE - {""}
    has_fractions = not all(WHOLE_NUMBER.fullmatch(cell) or cell == "nan" for cell in cells)
    is_titled = bool(title) and not LABEL_TITLE.fullmatch(title)
    return is_titled and has_fractions and all(map(is_number, cells))


def read_labels(
    table: Table, columns: list[int], multi_label: bool | None, is_chosen: bool
) -> TableLabels:
    """The class names in the label columns. `is_chosen` if the user named those."""
    if len(columns) > 1:
        return _from_flags(table, columns)
    labels, (column,) = TableLabels(columns), columns
    cells = {row.cell(column): row for row in reversed(table.rows())}
    texts = {cell: composed(cell) for cell in cells}
    names_in = _read_cells(table, column, set(texts.values()) - {""}, multi_label, labels.notes)
    if multi_label and _are_multi_hot(names_in.values()):
        names_in = {cell: _marked_places(flags) for cell, flags in names_in.items()}
        labels.notes.append(f"Read {table.shown(column)} of {table.name} as a flag for each class")
    if multi_label is None and not labels.notes:
        _refuse_other_readings(table, column, names_in.keys(), is_chosen)
    for cell, row in cells.items():
        labels.first_rows |= dict.fromkeys(names_in.get(texts[cell], ()), row)
    for place, rows in table.rows_of.items():
        given = [(name, row) for row in rows for name in names_in.get(texts[row.cell(column)], ())]
        row_of = dict(given)
        if len(row_of) > 1 and not multi_label:
            (first, first_row), (second, row), *_ = row_of.items()
            raise table.fault(
                row,
                f"an image has the label {second!r}, and on line {first_row.line} the same image "
                f"has {first!r}; keep one, or add --multi-label to keep all",
            )
        if row_of or multi_label:
            labels.names_of[place] = tuple(row_of)
    return labels


def _from_flags(table: Table, columns: list[int]) -> TableLabels:
    labels = TableLabels(columns)
    labels.first_rows = dict.fromkeys(map(table.title, columns), table.rows()[0])
    for place, rows in table.rows_of.items():
        marked = [column for column in columns if any(_flag(row.cell(column)) for row in rows)]
        labels.names_of[place] = tuple(map(table.title, marked))
    return labels


def _read_cells(
    table: Table, column: int, cells: set[str], multi_label: bool | None, notes: list[str]
) -> dict[str, Names]:
    """The names in each cell. A reading that is not one name for each cell gets a note."""
    where = f"{table.shown(column)} of {table.name}"
    if cells and multi_label is not False and all(map(_holds_boxes, cells)):
        notes.append(f"Took the class of each box in {where}, and not its four numbers")
        return {cell: tuple(cell.split()[::5]) for cell in cells}
    if not multi_label:
        return {cell: (cell,) for cell in cells}
    lists = {cell: as_list(cell) for cell in cells}
    if None not in lists.values():
        return {cell: _cleaned(map(str, items or ())) for cell, items in lists.items()}
    separator = _separator(cells)
    has_row_for_each_label = any(len(rows) > 1 for rows in table.rows_of.values())
    if not separator or (separator == " " and has_row_for_each_label):
        return {cell: (cell,) for cell in cells}
    notes.append(f"Divided {where} at each {'space' if separator == ' ' else repr(separator)}")
    return {cell: _cleaned(cell.split(separator)) for cell in cells}


def _are_multi_hot(lists: Collection[Names]) -> bool:
    """Whether all are vectors such as [0, 1, 0], which would pass for the classes 0 and 1."""
    lengths = set(map(len, lists))
    are_flags = all(_flag(item) is not None for items in lists for item in items)
    return len(lengths) == 1 and min(lengths) > 1 and are_flags


def _marked_places(flags: Names) -> Names:
    return tuple(str(place) for place, item in enumerate(flags) if _flag(item))


def _holds_boxes(cell: str) -> bool:
    """Whether a cell is a class and four numbers, once or more, as Kaggle lists boxes."""
    return bool(_BOXES.fullmatch(cell)) and not is_number(cell.split()[0])


def _cleaned(names: Iterable[str]) -> Names:
    return tuple(filter(None, map(composed, names)))


def _separator(cells: Collection[str]) -> str | None:
    used = (mark for mark in f"{_SEPARATORS} " if any(mark in cell for cell in cells))
    return next(used, None)


def _refuse_other_readings(
    table: Table, column: int, cells: Collection[str], is_chosen: bool
) -> None:
    """Raise if cells look like lists of tags or like captions, which would each become a class."""
    title = table.title(column)
    if not is_chosen and _numbers_the_rows(table, column):
        raise DataError(
            f"{table.path}: {table.shown(column)} only counts the rows; give --labels a file with "
            f"the classes, or add --label-column {column + 1} if each image is a class of its own"
        )
    if all(map(is_number, cells)):
        return
    if _are_tags(cells, title):
        kind = "lists of tags"
    elif not is_chosen and _are_free_text(cells, title, len(table.rows())):
        kind = "free text"
    else:
        return
    raise DataError(
        f"{table.path}: {table.shown(column)} looks like {kind}, such as "
        f"{max(sorted(cells), key=len)!r:.80}; add --multi-label if each cell lists classes, "
        f"{table.as_option(column)} to keep it as it is, "
        "or --no-multi-label if each cell is the name of one class"
    )


def _numbers_the_rows(table: Table, column: int) -> bool:
    """Whether a first column with no title goes up by one with each line."""
    rows = table.rows()
    if column or table.title(column) or len(rows) < _TOO_MANY_TO_ALL_DIFFER:
        return False
    are_numbers = all(row.cell(column).isdecimal() for row in rows)
    return are_numbers and len({int(row.cell(column)) - row.line for row in rows}) == 1


def _are_tags(cells: Collection[str], title: str) -> bool:
    """Whether the cells are combinations of a few names. "red fox" and "grey fox" are not."""
    if all(as_list(cell) is not None for cell in cells):
        return True
    separator = _separator(cells)
    if not separator:
        return False
    lists: Sequence[frozenset[str]] = [frozenset(_cleaned(cell.split(separator))) for cell in cells]
    tags = frozenset[str]().union(*lists)
    is_any_shared = len(tags) < sum(map(len, lists))
    if title.lower() == "tags" or (is_any_shared and _TAGS_TITLE.fullmatch(title)):
        return True
    if separator in "|;" or all(map(str.isdigit, tags)):
        return is_any_shared or all(map(str.isdigit, tags))
    alone = {tag for each in lists if len(each) == 1 for tag in each}
    made_of_others = sum(len(each) > 1 and each <= alone for each in lists)
    is_any_reordered = len(set(lists)) < len(lists)
    vary_in_length = len(set(map(len, lists))) > 1
    # Among many classes, an "orange juice" beside "orange" and "juice" is chance.
    return (
        is_any_reordered
        or made_of_others > len(lists) / 20
        or (vary_in_length and len(lists) > len(tags))
    )


def _are_free_text(cells: Collection[str], title: str, rows: int) -> bool:
    """Whether nearly every row has words of its own, as with captions or ids."""
    mostly_differ = len(cells) > rows / 2
    words = sum(len(cell.split()) for cell in cells) / len(cells)
    if LABEL_TITLE.fullmatch(title):
        return len(cells) > 0.9 * rows > 1 and words > _WORDS_IN_A_SENTENCE
    all_differ = len(cells) == rows >= _TOO_MANY_TO_ALL_DIFFER
    are_sentences = words >= _WORDS_IN_A_SENTENCE and mostly_differ
    is_titled = bool(_TEXT_TITLE.fullmatch(title)) and (mostly_differ or words > 2)
    return all_differ or are_sentences or is_titled
