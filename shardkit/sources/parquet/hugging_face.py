"""A dataset of Hugging Face's library as a table, read as Arrow so that no image is decoded."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.private_api import PrivateApi
from shardkit.base.randomness import Indices
from shardkit.sources.parquet.arrow_types import (
    ColumnPath,
    as_plain,
    has_negative,
    values_at,
)
from shardkit.sources.parquet.table import Table

_PRIVATE = PrivateApi("datasets", "5.2.0", "tell whether a dataset has changed")
_ROWS_AT_ONCE = 256


class HuggingFaceTable(Table):
    """A `datasets.Dataset`, with the rows and the columns that were selected in it."""

    key_prefix = ""

    def __init__(self, dataset: Any, split: str) -> None:
        self.shown = f"the split {split}" if split else "the Hugging Face dataset"
        stated = dataset.format
        if stated["type"] == "custom":
            raise UsageError(
                f"{self.shown} has a transform, which would be passed over; apply it with its "
                "map(), or remove it with with_format(None)"
            )
        names = None if stated["output_all_columns"] else stated["columns"]
        dataset = dataset.with_format("arrow")
        self._dataset = dataset.select_columns(names) if names else dataset
        self.schema = self._dataset.features.arrow_schema
        self.identity = str(_PRIVATE.get(dataset, "_fingerprint"))

    @override
    def __len__(self) -> int:
        return len(self._dataset)

    @override
    def take(self, rows: Indices, names: Sequence[str]) -> pa.Table:
        is_run = (np.diff(rows) == 1).all()
        chosen = slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows.tolist()
        return as_plain(self._dataset[chosen].select(names))

    def _scan(self, path: ColumnPath) -> Iterator[pa.Array]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(self)))
            yield values_at(self.take(rows, path[:1]), path)

    def _stored(self, path: ColumnPath) -> Iterator[pa.Array]:
        """The values of all the rows that the dataset chooses among, which need no copying."""
        for chunk in self._dataset.data.column(path[0]).chunks:
            yield values_at(as_plain(pa.table({path[0]: chunk})), path)

    @override
    def count_nulls(self, path: ColumnPath) -> int:
        if not any(values.null_count for values in self._stored(path)):
            return 0
        return sum(values.null_count for values in self._scan(path))

    @override
    def has_negative(self, path: ColumnPath) -> bool:
        return any(map(has_negative, self._stored(path))) and any(
            map(has_negative, self._scan(path))
        )

    @override
    def state(self) -> object:
        return self.identity
