"""Making one batch: read, decode and transform its rows, in parts that threads can share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardkit.errors import StorageError, UsageError
from shardkit.fields import Image, Nullable
from shardkit.order import Step
from shardkit.schema import VALID, Allocate, Columns
from shardkit.source import Source, sample_error
from shardkit.transforms.pipeline import FieldPipeline, NullablePipeline, Transform

Batch = dict[str, Any]
Transforms = Mapping[str, Sequence[Transform] | Transform]


@dataclass(frozen=True)
class Draft:
    """A batch in the making."""

    step: Step
    stored: Columns
    results: Columns
    """For the fields that have a pipeline; the others are their stored columns."""


class Assembler:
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

    @cached_property
    def varying(self) -> set[str]:
        """The fields that are lists in every batch."""
        makers: dict[str, Any] = {**self.source.schema, **self.pipelines}
        return {
            n for n, m in makers.items() if not m.dense and not getattr(m, "has_functions", False)
        }

    def begin(self, step: Step, allocate: Allocate) -> Draft:
        count = len(step.indices)
        results: Columns = {
            name: allocate((count, *p.dense[0]), p.dense[1]) if p.dense else [None] * count
            for name, p in self.pipelines.items()
        }
        return Draft(step, self.source.schema.columns(count, allocate=allocate), results)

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
        step = draft.step
        self.source.read_into(step.indices[rows], draft.stored, np.arange(rows.start, rows.stop))
        for name, pipeline in self.pipelines.items():
            stored, results = draft.stored[name][rows], draft.results[name]
            if pipeline.dense:
                pipeline.run(stored, step.keys[rows], results[rows])
            else:
                results[rows] = pipeline.run(stored, step.keys[rows], None)

    def finish(self, draft: Draft) -> Batch:
        batch = {**draft.stored, **draft.results, VALID: draft.step.valid.copy()}
        for name, pipeline in self.pipelines.items():
            if pipeline.has_functions:
                batch[name] = stack_if_alike(batch[name])
        return batch

    def one(self, step: Step) -> Batch:
        """A whole batch, in the calling thread."""
        draft = self.begin(step, np.empty)
        self.fill(draft, 0, len(step.indices))
        return self.finish(draft)


def stack_if_alike(values: list[Any]) -> Any:
    """One array of numbers or of arrays that share a shape; otherwise the list."""
    if all(isinstance(value, int | float) or hasattr(value, "__array__") for value in values):
        with suppress(TypeError):  # NumPy cannot hold every tensor: bfloat16, for one.
            values = [np.asarray(value, order="C") for value in values]
            if len({value.shape for value in values}) == 1:
                return np.stack(values)
    return values
