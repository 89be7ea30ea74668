"""The sources of tables, and their arguments. The code that needs pyarrow is imported on use."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.extras import needs
from shardkit.core.adapting import obeying_subclass
from shardkit.core.origins import Origin, recorded
from shardkit.core.source import Source
from shardkit.core.views import Filtered
from shardkit.pixels.preparing import Encoding, Preparation
from shardkit.sources.images.files import AnnotatedOn
from shardkit.sources.parquet.layout import Layout
from shardkit.storage import paths


class Parquet(Filtered):
    """The rows of Parquet files, with a field for each column. It needs the extra "parquet".

    Hugging Face's image datasets keep their class names, as `attrs["classes"]`, and their JPEG
    bytes. Files or folders that are named like train and test become `splits`.

    Args:
        inputs: Files, folders, URLs, globs or brace patterns.
        columns: The columns to take; by default all. "image=img" gives a field another name, and
            "photo:image", ":mask", ":bytes" or ":text" states what a column holds.
        key_column: The column with each sample's key. By default that is `__key__` if there is
            one, and otherwise, or with "", the file's name and the row's number make the key.
        ignore_splits: Take all the files as one dataset, whatever their names.
        annotated_on, max_side, encoding, quality, decode_all, restart_markers: See `ImageFolder`.
    """

    @recorded
    def __init__(
        self,
        inputs: paths.Inputs,
        *,
        columns: Sequence[str] | None = None,
        key_column: str | None = None,
        ignore_splits: bool = False,
        annotated_on: AnnotatedOn = "file",
        max_side: int | None = None,
        encoding: Encoding = "auto",
        quality: int = 95,
        decode_all: bool = False,
        restart_markers: bool | None = None,
    ) -> None:
        with needs("parquet"):
            from shardkit.sources.parquet.row_groups import RowGroups, open_files
        preparation = Preparation(max_side, encoding, quality, decode_all, restart_markers)
        layout = Layout(inputs)
        members = {"": layout.files} if ignore_splits else layout.splits()
        files, faults = open_files(layout)
        tables = {name: [files[f] for f in own if f in files] for name, own in members.items()}
        notes = [*layout.notes]
        notes += [f"Left out the split {name}, with no rows" for name in tables if not tables[name]]
        by_split = {name: own for name, own in tables.items() if own}
        rows = RowGroups(by_split, columns, key_column, preparation, annotated_on, notes)
        rows.faults = list(faults.values())
        for name, split in rows.splits.items():  # Those of a split that is left out go to all.
            others = {file for other in by_split if other != name for file in members[other]}
            split.faults = [fault for file, fault in faults.items() if file not in others]
        super().__init__(rows, may_omit=False)

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return obeying_subclass(self, super()._derive_splits())


def is_hugging_face(value: object) -> bool:
    """Whether it is a `datasets.Dataset` or a `DatasetDict`. That library is not imported."""
    library = sys.modules.get("datasets")
    kinds = (getattr(library, name, None) for name in ("Dataset", "DatasetDict"))
    # Many projects have a module of that name themselves.
    is_library = hasattr(library, "load_from_disk")
    return is_library and any(isinstance(kind, type) and isinstance(value, kind) for kind in kinds)


def from_hugging_face(
    dataset: Any, *, columns: Sequence[str] | None = None, key_column: str | None = None
) -> Source:
    """A `datasets.Dataset` as a source, with the fields that `Parquet` would give for it.

    Class names are kept, and JPEG bytes pass through. The entries of a `DatasetDict` become
    `splits`. A sample's key is the number of its row, unless a column gives it.

    Args:
        dataset: A `Dataset` or a `DatasetDict`.
        columns, key_column: See `Parquet`.
    """
    if not is_hugging_face(dataset):
        raise UsageError(
            f"expected a Dataset or a DatasetDict of Hugging Face, not a {type(dataset).__name__}; "
            "load it without streaming=True"
        )
    from shardkit.sources.parquet.hugging_face import HuggingFaceTable
    from shardkit.sources.parquet.rows import Rows

    given = dataset if isinstance(dataset, Mapping) else {"": dataset}
    tables = {str(n): HuggingFaceTable(each, str(n)) for n, each in given.items() if len(each)}
    if not tables:
        raise DataError("the Hugging Face dataset has no rows; check its selection")
    notes = [f"Left out the split {name}, with no rows" for name in given if not len(given[name])]
    by_split = {name: [table] for name, table in tables.items()}
    rows = Rows(by_split, columns, key_column, Preparation(), "file", notes)
    # The datasets' own fingerprints stand for them, so that their rows need not be hashed.
    arguments = {"dataset": [table.identity for table in tables.values()]}
    options = {"columns": columns and list(columns), "key_column": key_column}
    stated = {name: value for name, value in options.items() if value is not None}
    rows.origin = Origin("from_hugging_face", arguments | stated)
    return rows
