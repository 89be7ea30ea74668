"""Making one batch: read, decode and transform its rows, in parts that threads can share."""

import copy
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardkit.base.errors import SampleError, TransformError
from shardkit.base.memory import is_samples_fault
from shardkit.core.schema import VALID, Allocate, Columns, as_list
from shardkit.core.source import Source, sample_error
from shardkit.loaders.skipping import may_be_skipped
from shardkit.order import Step
from shardkit.transforms.arrangement import Arrangement
from shardkit.transforms.finishing import Finishing
from shardkit.transforms.pipeline import Dense

Batch = dict[str, Any]

_FAILED = "__failed__"
"""The column of a draft that holds the error of each row that is to be skipped."""
_MOST_FILLERS_TRIED = 64


@dataclass(frozen=True)
class Draft:
    """A batch in the making."""

    step: Step
    columns: Columns
    """What it will deliver. The stored values that a pipeline starts from are never among them."""


class Finished(NamedTuple):
    """A batch, and the errors of the samples that it has filler for."""

    batch: Batch
    skipped: list[SampleError]


class Assembler(ABC):
    """Makes the batches of one source under one set of transforms. Threads may share it."""

    delivered: dict[str, Dense | None]
    """The shape and dtype of each column of a draft, or None for a list."""

    def __init__(self, source: Source, arrangement: Arrangement, skips: bool) -> None:
        self.source, self.arrangement, self.skips = source, arrangement, skips

    @abstractmethod
    def _fill(self, draft: Draft, rows: slice) -> None:
        """Make some rows, or raise."""

    @abstractmethod
    def _batch_of(self, columns: Columns) -> Batch:
        """The batch of a draft's filled columns, without `__valid__`."""

    @abstractmethod
    def stays_a_list(self, name: str) -> bool:
        """Whether a column is a list in every batch, even if its values share a shape."""

    def reads_little_of_each_sample(self) -> bool:
        """Whether crops leave most bytes unread, so that fetching ahead would be a waste."""
        return False

    @property
    def in_bfloat16(self) -> list[str]:
        """The columns that it makes in float32, for the loader to narrow."""
        normalizing = [
            (m.name, m.pipeline.normalize) for m in self.arrangement.members if not m.is_deferred
        ]
        return [name for name, normalize in normalizing if normalize and normalize.is_bfloat16]

    @property
    def finishings(self) -> dict[str, Finishing]:
        """The columns that it delivers as `Unfinished`, and what is left to do to each."""
        return {m.name: m.finishing for m in self.arrangement.members if m.finishing}

    def begin(self, step: Step, allocate: Allocate) -> Draft:
        """An empty draft of a step's batch, with its arrays from `allocate`."""
        count = len(step.indices)
        columns: Columns = {
            name: allocate((count, *dense[0]), dense[1]) if dense else [None] * count
            for name, dense in self.delivered.items()
        }
        if self.skips:
            columns[_FAILED] = [None] * count
        return Draft(step, columns)

    def fill(self, draft: Draft, start: int, stop: int) -> None:
        """Make some rows. After a failure they are made one by one, to name the sample."""
        try:
            self._fill(draft, slice(start, stop))
        except Exception as cause:
            if isinstance(cause, TransformError) or not is_samples_fault(cause):
                raise
            if stop - start == 1:
                self._fail(draft, start, cause)
                return
        else:
            return
        for row in range(start, stop):
            self.fill(draft, row, row + 1)

    def _fail(self, draft: Draft, row: int, cause: Exception) -> None:
        error = sample_error(self.source, int(draft.step.indices[row]), cause)
        if not (self.skips and may_be_skipped(cause)):
            raise error from cause
        draft.columns[_FAILED][row] = error

    def finish(self, draft: Draft) -> Finished:
        """The batch of a filled draft, with filler in the rows that failed."""
        columns, valid = dict(draft.columns), draft.step.valid.copy()
        errors = as_list(columns.pop(_FAILED, []))
        failed = [row for row, error in enumerate(errors) if error is not None]
        if failed:
            good = [row for row, error in enumerate(errors) if error is None]
            donor = (columns, good[0]) if good else (self._filler(draft.step, errors[0]), 0)
            _copy_row(*donor, columns, failed)
            valid[failed] = False
        return Finished({**self._batch_of(columns), VALID: valid}, [errors[row] for row in failed])

    def _filler(self, step: Step, error: SampleError) -> Columns:
        """One good sample, for a batch that has none. They are tried from all over the source."""
        count = len(self.source)
        places = np.linspace(0, count, min(count, _MOST_FILLERS_TRIED), endpoint=False, dtype=int)
        for index in (places + step.indices[0] + 1) % count:
            draft = self.begin(Step(np.array([index]), step.valid[:1], step.keys[:1], 0), np.empty)
            self.fill(draft, 0, 1)
            if draft.columns[_FAILED][0] is None:
                return draft.columns
        raise error

    def one(self, step: Step) -> Finished:
        """A whole batch, in the calling thread."""
        draft = self.begin(step, np.empty)
        self.fill(draft, 0, len(step.indices))
        return self.finish(draft)


def _copy_row(donor: Columns, donor_row: int, columns: Columns, rows: list[int]) -> None:
    for name, column in columns.items():
        for row in rows:
            column[row] = copy.deepcopy(donor[name][donor_row])


def row_bytes(dense: Dense | None) -> int:
    """The bytes of one row of a dense column, or 0 for a list."""
    return math.prod(dense[0]) * dense[1].itemsize if dense else 0


def for_each_array(function: Callable[[Any], Any], column: Any) -> Any:
    """A function of a batch's column if that is an array, or else of each array in its list."""
    if isinstance(column, list):
        return [for_each_array(function, value) for value in column]
    return function(column) if isinstance(column, np.ndarray) else column


def stack_if_alike(values: list[Any]) -> Any:
    """One array of numbers or of arrays that share a shape; otherwise the list."""
    if not all(isinstance(value, int | float) or hasattr(value, "__array__") for value in values):
        return values
    stack: Callable[[list[Any]], Any] = np.stack
    try:
        values = [np.asarray(value, order="C") for value in values]
    except TypeError:  # NumPy cannot hold every tensor: bfloat16, for one.
        stack = sys.modules["torch"].stack
    return stack(values) if len({value.shape for value in values}) == 1 else values
