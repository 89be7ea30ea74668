"""Finding tables: those that the user named, and those that lie among the files."""

import re
import shlex
from collections.abc import Collection, Iterator

from shardkit.base.errors import DataError, UsageError
from shardkit.sources.labelling.folders import Layout
from shardkit.sources.labelling.headers import LABEL_TITLE
from shardkit.sources.labelling.matching import ImageNames
from shardkit.sources.labelling.request import Found, Request
from shardkit.sources.labelling.table import Table, TableFile
from shardkit.storage import paths
from shardkit.storage.naming import is_split_name, without_suffix

_METADATA = re.compile(r"(.*/)?metadata\.(?:jsonl|csv)")
"""What Hugging Face calls the table that is about the images in its folder."""
_LIKELY_TABLE = re.compile(
    r".*\.(?:csv|tsv|jsonl)|(?:.*/)?[^/]*(?:label|annot|truth|caption|list)[^/]*\.(?:txt|json)",
    re.IGNORECASE,
)
_BETWEEN_WORDS = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])")
_MOST_TRIED = 8


def split_word(file: str) -> str | None:
    """The split that a file is named after, as LOC_val_solution.csv is after "val"."""
    stem = without_suffix(file.rpartition("/")[2])
    words = list(filter(is_split_name, _BETWEEN_WORDS.split(stem)))
    return words[0] if len(words) == 1 else None


def table_files(found: Found, request: Request) -> list[TableFile]:
    """The tables to read: those in `labels`, or if options need one, the metadata files."""
    if request.labels:
        folders = {name.partition("/")[0] for name in found.names if "/" in name}
        return [_given(path, folders) for path in _located(request.labels)]
    metadata = _metadata_files(found)
    if request.needs_table and not metadata:
        raise UsageError(
            f"{found.where} has no metadata.jsonl or metadata.csv, so a column needs a file of "
            "labels; give --labels"
        )
    return metadata if request.needs_table or request.multi_label else []


def _located(given: paths.Inputs) -> list[paths.Location]:
    return [paths.locate(path) for path in paths.listed(given)]


def _given(path: paths.Location, folders: Collection[str]) -> TableFile:
    """A named table, at home in the first-level folder that it lies in or whose split it names."""
    word = split_word(path.name)
    alike = [folder for folder in folders if word and split_word(folder) == word]
    homes = [path.parent.name] if path.parent.name in folders else alike
    return TableFile(path, path.name, f"{homes[0]}/" if len(homes) == 1 else "")


def _metadata_files(found: Found) -> list[TableFile]:
    files = []
    for name in found.others:
        if match := _METADATA.fullmatch(name):
            path = paths.locate(found.others[name])
            files.append(TableFile(path, name, match[1] or "", stays_home=True))
    return files


def tables_of_wrapped_splits(
    found: Found, layout: Layout, images: ImageNames
) -> Iterator[tuple[Table, int]]:
    """The tables beside folders such as val/images/, each with its column of the others' classes.

    Tiny ImageNet is laid out so.
    """
    known = set(layout.classes) - {""}
    labelled = {split for split, name in zip(layout.splits, layout.classes, strict=False) if name}
    for split in sorted(layout.wrapped - labelled) if known else ():
        in_split = re.compile(rf"((?:.*/)?{re.escape(split)}/)[^/]+\.(?:txt|csv|tsv|jsonl?)")
        beside = list(filter(None, map(in_split.fullmatch, found.others)))
        for match in beside[:_MOST_TRIED]:
            file = TableFile(paths.locate(found.others[match[0]]), match[0], match[1], True)
            table = _if_readable(file, images)
            columns = _columns_of_classes(table, known) if table else []
            if table and len(columns) == 1:
                yield table, columns[0]
                break


def _if_readable(file: TableFile, images: ImageNames) -> Table | None:
    """The table in a file that nobody asked for, which may well be something else."""
    try:
        table = Table(file, images)
    except DataError:
        return None
    return None if table.name_column is None else table


def _columns_of_classes(table: Table, classes: set[str]) -> list[int]:
    rows = table.rows()
    return [each for each in table.value_columns() if {row.cell(each) for row in rows} <= classes]


def unread_tables(found: Found) -> Iterator[str]:
    """Notes on those of the other files that seem to be tables with something to keep."""
    metadata = _metadata_files(found)
    table = _if_readable(metadata[0], ImageNames(found.names)) if metadata else None
    if table and table.value_columns():
        yield f"{table.name} is not read; {_options_to_keep(table)} keeps what it holds"
        return
    likely = [
        name for name in filter(_LIKELY_TABLE.fullmatch, found.others) if "submission" not in name
    ]
    if likely:
        nearest = min(likely, key=lambda name: (name.count("/"), "train" not in name.lower()))
        yield f"{nearest} is not read; if it has labels or columns to keep, give it as --labels"


def _options_to_keep(table: Table) -> str:
    columns = table.value_columns()
    labels = [column for column in columns if LABEL_TITLE.fullmatch(table.title(column))][:1]
    fields = [column for column in columns if column not in labels]
    options = [f"--label-column {shlex.quote(table.title(column))}" for column in labels]
    return " ".join([*options, table.as_option(*fields)] if fields else options)
