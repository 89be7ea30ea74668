"""Turning a range of samples into the bytes of one shard."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np

from shardkit.base.memory import explaining_memory, is_samples_fault
from shardkit.base.on_error import OnError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.schema import Columns
from shardkit.core.source import Omitted, Source, digest, probe, sample_error
from shardkit.core.stats import Stats, merge_all
from shardkit.datasets.manifest import Shard
from shardkit.execution.workers import Report
from shardkit.formats.base import Format, Layout, ShardWriter
from shardkit.formats.stored import StoredForm
from shardkit.operations.convert.options import LESS_MEMORY
from shardkit.storage.checksums import checksum
from shardkit.storage.writing import Sink

GUESS = "guess:"
"""Starts the state of a shard whose source cannot tell whether its inputs have changed."""


class ShardPlan(NamedTuple):
    """A range of the source's samples, and how many to read at a time."""

    number: int
    start: int
    stop: int
    batch_size: int


@dataclass
class ShardResult:
    """What came of one `ShardPlan`. As JSON it is the shard's receipt."""

    shard: Shard | None = None
    """None if no sample was left to write."""
    stats: Stats = field(default_factory=dict)
    differences: Stats = field(default_factory=dict)
    """The source's `ExtraStatistics` of neighbouring samples."""
    skipped: list[str] = field(default_factory=list)
    omitted: Counter[str] = field(default_factory=Counter)
    state: str = ""
    """A hash of all that its bytes depend on."""
    is_kept: bool = False
    """Whether an earlier run wrote it."""


@dataclass(frozen=True)
class Job:
    """What all the shards of a conversion share. It goes to each worker once."""

    source: Source
    """The candidates, in the order they are written."""
    format: Format
    compressed: dict[str, str]
    on_error: OnError
    of_neighbours: ExtraStatistics | None
    """What to measure between neighbouring samples, if anything."""
    identity: str
    """A hash of the options, and of how the source was made."""
    has_own_code: bool
    """Whether a user's code gives the samples, of which the identity may not see all."""

    @cached_property
    def form(self) -> StoredForm:
        """How the fields are stored."""
        return StoredForm(self.source.schema, self.compressed)

    @cached_property
    def layout(self) -> Layout:
        """The stored fields, with their names in the shards."""
        schema = self.form.schema
        return Layout(schema, self.format.stored_names(schema), dict(self.source.attrs))

    def name(self, plan: ShardPlan) -> str:
        """The name of a shard's file."""
        return f"shard-{plan.number:06d}.{self.format.name}"

    def state(self, plan: ShardPlan) -> str:
        """A hash of all that a shard's bytes depend on, as far as can be told without making it."""
        inputs = self.source.input_state(np.arange(plan.start, plan.stop))
        is_guess = None in inputs
        if not (is_guess or self.has_own_code):
            return digest(self.identity, plan, inputs)
        first_and_last = probe(self.source, np.unique([plan.start, plan.stop - 1]))
        state = digest(self.identity, plan, inputs, first_and_last)
        return GUESS + state if is_guess else state

    def prepared(self, columns: Columns, writer: ShardWriter) -> Columns:
        """Columns in the form that a writer takes. Raises for a sample that it cannot hold."""
        stored = self.form.pack(columns)
        writer.prepare(stored)
        return stored

    def write(
        self, plan: ShardPlan, file: IO[bytes], report: Report
    ) -> tuple[ShardResult, bytes | None]:
        """Write one shard. Returns its result, and its index if the format has one."""
        result, sink = ShardResult(), Sink(file)
        stats: list[Stats] = []
        differences: list[Stats] = []
        measurer = self.of_neighbours.measurer(self.source) if self.of_neighbours else None
        writer = self.format.writer(sink, self.layout, plan.stop - plan.start)
        if self.source.remote_sample_bytes:
            self.source.will_read(np.arange(plan.start, plan.stop))
        for first in range(plan.start, plan.stop, plan.batch_size):
            batch = np.arange(first, min(first + plan.batch_size, plan.stop))
            size_before = sink.size
            doing = f"writing {plural(len(batch), 'sample')} to {self.name(plan)}"
            with explaining_memory(doing, LESS_MEMORY):
                for columns, stored, measured in self._readable(batch, writer, result):
                    writer.write(stored)
                    stats.append(measured)
                    if measurer:
                        differences += measurer(columns)
            report(len(batch), sink.size - size_before)
        if not stats:
            return result, None
        index = writer.finish()
        checksums = sink.checksums()
        result.stats = merge_all(stats)
        if self.of_neighbours and differences:
            result.differences = self.of_neighbours.merge(differences)
        result.shard = Shard(
            name=self.name(plan),
            samples=plan.stop - plan.start - len(result.skipped) - result.omitted.total(),
            size=sink.size,
            checksum=checksums.whole,
            index_checksum=checksum(index) if index else None,
            blocks=checksums.blocks,
        )
        return result, index

    def _readable(
        self, indices: Indices, writer: ShardWriter, result: ShardResult
    ) -> Iterator[tuple[Columns, Columns, Stats]]:
        """The samples in one piece, or after a failure one by one, to find which are at fault."""
        try:
            columns, stats = self.source.read_measured(indices)
            stored = self.prepared(columns, writer)
        except Exception as cause:
            if not is_samples_fault(cause):
                raise
            if len(indices) == 1:
                self._leave_out(int(indices[0]), cause, result)
                return
            for one in indices[:, None]:
                yield from self._readable(one, writer, result)
        else:
            yield columns, stored, stats

    def _leave_out(self, index: int, cause: Exception, result: ShardResult) -> None:
        """Count a sample that could not be read, or raise if none may be skipped."""
        if isinstance(cause, Omitted):
            result.omitted[str(cause)] += 1
            return
        error = sample_error(self.source, index, cause)
        if self.on_error == "fail":
            raise type(error)(
                f"{error}\nMend it and run the same command again, or pass --on-error skip to "
                "leave such samples out. Finished shards are kept."
            ) from cause
        result.skipped.append(str(error))
