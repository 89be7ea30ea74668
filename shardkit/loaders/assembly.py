"""Making one batch: read, decode and transform its rows, in parts that threads can share."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardkit.base.errors import StorageError, UsageError
from shardkit.core.fields import Array, Field, Image, Nullable, Text
from shardkit.core.schema import KEY, VALID, Allocate, Columns, as_array, as_list
from shardkit.core.source import Source, sample_error
from shardkit.loaders.buffers import BufferPool
from shardkit.order import Step
from shardkit.transforms.pipeline import Dense, FieldPipeline, NullablePipeline
from shardkit.transforms.steps import Transform

Batch = dict[str, Any]
Transforms = Mapping[str, Sequence[Transform] | Transform]

_BYTES_AT_ONCE = 4 << 20  # Arrays are transformed while they are still in the CPU's cache.
_BYTES_OF_VARYING_FRAME = _BYTES_AT_ONCE // 8  # A guess, since only reading tells.
_SMALLEST_CROPPED_PLANE = 1 << 14
_MOST_SCRATCH_BUFFERS = 64


@dataclass(frozen=True)
class Draft:
    """A batch in the making."""

    step: Step
    columns: Columns
    """What it will deliver. The stored values that a pipeline starts from are never among them."""


class Assembler:
    """Makes the batches of one source under one set of transforms. Threads may share it."""

    def __init__(self, source: Source, transforms: Transforms | None, fast: bool) -> None:
        transforms = {} if transforms is None else transforms
        if not isinstance(transforms, Mapping):
            raise UsageError("transforms maps field names to lists, as in {'image': [...]}")
        source.schema.require(transforms)
        self.source = source
        self.pipelines: dict[str, FieldPipeline] = {}
        for name, field in source.schema.items():
            given = transforms.get(name) or ()
            steps = given if isinstance(given, Sequence) else [given]
            if isinstance(field, Nullable):
                self.pipelines[name] = NullablePipeline(field.field, steps, fast)
            elif given or isinstance(field, Image):
                size = source.fixed_image_size(name) if isinstance(field, Image) else None
                self.pipelines[name] = FieldPipeline(field, steps, size, fast)
        self._scratch = BufferPool(_MOST_SCRATCH_BUFFERS)

    @cached_property
    def varying(self) -> set[str]:
        """The fields that are lists in every batch."""
        may_stack = {name for name, pipeline in self.pipelines.items() if pipeline.has_functions}
        return {name for name in self.source.schema if not self.delivered[name]} - may_stack

    @cached_property
    def _croppable(self) -> list[str]:
        """The array fields of which a source may be asked for only the part that is needed."""
        return [
            name
            for name, pipeline in self.pipelines.items()
            if pipeline.starts_with_geometry and _has_large_planes(self.source.schema[name])
        ]

    def reads_little_of_each_sample(self) -> bool:
        """Whether crops leave most bytes unread, so that fetching ahead would be a waste."""
        stored = needed = 0.0
        for name, field in self.source.schema.items():
            if not field.dense and field != Text():
                return False  # Its size is unknown, and may be most of the sample.
            size = row_bytes(field.dense)
            is_cropped = name in self._croppable and self.source.read_lazily(name, np.arange(1))
            stored += size
            needed += size * self.pipelines[name].share_of_rows_read() if is_cropped else size
        return needed < stored / 2

    @cached_property
    def delivered(self) -> dict[str, Dense | None]:
        """The shape and dtype of each column of a batch, or None for a list."""
        delivered: dict[str, Dense | None] = {KEY: None}
        for name, field in self.source.schema.items():
            delivered[name] = self.pipelines[name].dense if name in self.pipelines else field.dense
        return delivered

    def begin(self, step: Step, allocate: Allocate) -> Draft:
        """An empty draft of a step's batch, with its arrays from `allocate`."""
        count = len(step.indices)
        columns = {
            name: allocate((count, *dense[0]), dense[1]) if dense else [None] * count
            for name, dense in self.delivered.items()
        }
        return Draft(step, columns)

    def fill(self, draft: Draft, start: int, stop: int) -> None:
        """Make some rows. After a failure they are made one by one, to name the sample."""
        try:
            self._fill(draft, slice(start, stop))
        except Exception as error:
            if stop - start == 1 or isinstance(error, StorageError):
                raise sample_error(self.source, int(draft.step.indices[start]), error) from error
            for row in range(start, stop):
                self.fill(draft, row, row + 1)

    def _fill(self, draft: Draft, rows: slice) -> None:
        to_read = list(self.pipelines)
        for name in self._croppable:
            arrays = self.source.read_lazily(name, draft.step.indices[rows])
            if arrays:
                self._transform(name, arrays, draft, rows)
                to_read.remove(name)
        at_once = self._rows_at_once(to_read) or (rows.stop - rows.start)
        for start in range(rows.start, rows.stop, at_once):
            piece = slice(start, min(start + at_once, rows.stop))
            for name, stored in self._read(to_read, draft, piece).items():
                self._transform(name, stored, draft, piece)

    def _rows_at_once(self, names: list[str]) -> int | None:
        """How many samples' arrays to hold while they wait for their pipelines, if that matters."""
        size = sum(self._held_bytes[name] for name in names)
        return max(1, _BYTES_AT_ONCE // size) if size else None

    @cached_property
    def _held_bytes(self) -> dict[str, int]:
        """For each pipeline, the bytes of one sample's array that waits for it; 0 for no array."""
        sizes = dict.fromkeys(self.pipelines, 0)
        for name, pipeline in self.pipelines.items():
            if isinstance(pipeline.field, Array):
                guess = _BYTES_OF_VARYING_FRAME if pipeline.starts_with_geometry else 0
                sizes[name] = pipeline.field.nbytes or guess
        return sizes

    def _read(self, for_pipelines: list[str], draft: Draft, rows: slice) -> Columns:
        """Read the fields that have no pipeline into the draft, and return those named."""
        count = rows.stop - rows.start
        direct = {n: column[rows] for n, column in draft.columns.items() if n not in self.pipelines}
        waiting = self.source.schema.columns(count, for_pipelines, self._scratch.allocate)
        self.source.read_into(draft.step.indices[rows], direct | waiting, np.arange(count))
        for name, column in direct.items():
            if isinstance(column, list):  # A slice of a list is a copy.
                draft.columns[name][rows] = column
        return waiting

    def _transform(self, name: str, stored: Any, draft: Draft, rows: slice) -> None:
        pipeline, keys, results = self.pipelines[name], draft.step.keys[rows], draft.columns[name]
        if pipeline.dense:
            pipeline.run(stored, keys, as_array(results[rows]))
        else:
            results[rows] = pipeline.run(stored, keys, None)

    def finish(self, draft: Draft) -> Batch:
        """The batch of a filled draft. It adds `__valid__`, and stacks functions' results."""
        batch = {**draft.columns, VALID: draft.step.valid.copy()}
        for name, pipeline in self.pipelines.items():
            if pipeline.has_functions:
                batch[name] = stack_if_alike(as_list(batch[name]))
        return batch

    def one(self, step: Step) -> Batch:
        """A whole batch, in the calling thread."""
        draft = self.begin(step, np.empty)
        self.fill(draft, 0, len(step.indices))
        return self.finish(draft)


def row_bytes(dense: Dense | None) -> int:
    """The bytes of one row of a dense column, or 0 for a list."""
    return math.prod(dense[0]) * dense[1].itemsize if dense else 0


def _has_large_planes(field: Field) -> bool:
    """Whether reading an array plane by plane is worth a system call for each."""
    if not isinstance(field, Array):
        return False
    if not field.dense:
        return True
    shape, dtype = field.dense
    axes = 3 if field.channel_axis == len(shape) - 1 else 2
    return math.prod(shape[-axes:]) * dtype.itemsize >= _SMALLEST_CROPPED_PLANE


def stack_if_alike(values: list[Any]) -> Any:
    """One array of numbers or of arrays that share a shape; otherwise the list."""
    if all(isinstance(value, int | float) or hasattr(value, "__array__") for value in values):
        with suppress(TypeError):  # NumPy cannot hold every tensor: bfloat16, for one.
            values = [np.asarray(value, order="C") for value in values]
            if len({value.shape for value in values}) == 1:
                return np.stack(values)
    return values
