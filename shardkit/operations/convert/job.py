"""Turning a range of samples into the bytes of one shard."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np

from shardkit.base.memory import explaining_memory, is_samples_fault
from shardkit.base.on_error import OnError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.key_hashes import KeyHashes, hashes_at, hashes_of, packed
from shardkit.core.schema import KEY, Columns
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


class ShardState(NamedTuple):
    """Two hashes: of all that a shard depends on, and of its inputs if those can be told."""

    whole: str
    inputs: str


@dataclass
class ShardResult:
    """What came of one `ShardPlan`. As JSON it is the shard's receipt."""

    shard: Shard | None = None
    """None if no sample was left to write."""
    stats: Stats = field(default_factory=dict)
    differences: Stats = field(default_factory=dict)
    """The source's `ExtraStatistics` of neighbouring samples."""
    skipped: list[str] = field(default_factory=list)
    state: str = ""
    """A hash of all that its bytes depend on."""
    is_kept: bool = False
    """Whether an earlier run wrote it."""
    inputs: str = ""
    """The part of the state that is its inputs' alone."""
    keys: str = ""
    """The packed hashes of the keys of all its candidates."""
    skipped_at: list[int] = field(default_factory=list)
    omitted_at: dict[str, list[int]] = field(default_factory=dict)
    """The rows of the candidates that were omitted, by reason."""

    @property
    def omitted(self) -> Counter[str]:
        """How many candidates were omitted, by reason."""
        return Counter({reason: len(rows) for reason, rows in self.omitted_at.items()})

    @property
    def left_out(self) -> list[int]:
        """The rows of the candidates that the shard lacks."""
        return sorted(itertools.chain(self.skipped_at, *self.omitted_at.values()))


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
    stored_names: Mapping[str, str] | None = None
    """What the fields are called inside the shards, if other shards have fixed that."""
    is_resumable: bool = True
    """Whether the same call would keep the shards that this one has finished."""

    @cached_property
    def form(self) -> StoredForm:
        """How the fields are stored."""
        return StoredForm(self.source.schema, self.compressed)

    @cached_property
    def layout(self) -> Layout:
        """The stored fields, with their names in the shards."""
        schema = self.form.schema
        names = self.stored_names or self.format.stored_names(schema)
        return Layout(schema, dict(names), dict(self.source.attrs))

    def name(self, plan: ShardPlan) -> str:
        """The name of a shard's file."""
        return f"shard-{plan.number:06d}.{self.format.name}"

    def state(self, plan: ShardPlan) -> ShardState:
        """What a shard's bytes depend on, as far as can be told without making it."""
        inputs = self.source.input_state(np.arange(plan.start, plan.stop))
        is_guess = None in inputs
        if not (is_guess or self.has_own_code):
            return ShardState(digest(self.identity, plan, inputs), digest(inputs))
        first_and_last = probe(self.source, np.unique([plan.start, plan.stop - 1]))
        state = digest(self.identity, plan, inputs, first_and_last)
        return ShardState(GUESS + state if is_guess else state, inputs="")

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
        keys: list[KeyHashes] = []
        measurer = self.of_neighbours.measurer(self.source) if self.of_neighbours else None
        writer = self.format.writer(sink, self.layout, plan.stop - plan.start)
        if self.source.remote_sample_bytes:
            self.source.will_read(np.arange(plan.start, plan.stop))
        for first in range(plan.start, plan.stop, plan.batch_size):
            batch = np.arange(first, min(first + plan.batch_size, plan.stop))
            size_before = sink.size
            doing = f"writing {plural(len(batch), 'sample')} to {self.name(plan)}"
            with explaining_memory(doing, LESS_MEMORY):
                for columns, stored, measured in self._readable(plan, batch, writer, result):
                    writer.write(stored)
                    keys.append(hashes_of(columns[KEY]))
                    stats.append(measured)
                    if measurer:
                        differences += measurer(columns)
            report(len(batch), sink.size - size_before)
        result.keys = self._packed_keys(plan, keys, result.left_out)
        if not stats:
            return result, None
        index = writer.finish()
        checksums = sink.checksums()
        result.stats = merge_all(stats)
        if self.of_neighbours and differences:
            result.differences = self.of_neighbours.merge(differences)
        result.shard = Shard(
            name=self.name(plan),
            samples=plan.stop - plan.start - len(result.left_out),
            size=sink.size,
            checksum=checksums.whole,
            index_checksum=checksum(index) if index else None,
            blocks=checksums.blocks,
        )
        return result, index

    def _packed_keys(self, plan: ShardPlan, written: list[KeyHashes], left_out: list[int]) -> str:
        keys = np.empty(plan.stop - plan.start, np.uint64)
        keys[left_out] = hashes_at(self.source, plan.start + np.array(left_out, np.int64))
        if written:
            keys[np.delete(np.arange(len(keys)), left_out)] = np.concatenate(written)
        return packed(keys)

    def _readable(
        self, plan: ShardPlan, indices: Indices, writer: ShardWriter, result: ShardResult
    ) -> Iterator[tuple[Columns, Columns, Stats]]:
        """The samples in one piece, or after a failure one by one, to find which are at fault."""
        try:
            columns, stats = self.source.read_measured(indices)
            stored = self.prepared(columns, writer)
        except Exception as cause:
            if not is_samples_fault(cause):
                raise
            if len(indices) == 1:
                self._leave_out(plan, int(indices[0]), cause, result)
                return
            for one in indices[:, None]:
                yield from self._readable(plan, one, writer, result)
        else:
            yield columns, stored, stats

    def _leave_out(
        self, plan: ShardPlan, index: int, cause: Exception, result: ShardResult
    ) -> None:
        """Count a sample that could not be read, or raise if none may be skipped."""
        if isinstance(cause, Omitted):
            result.omitted_at.setdefault(str(cause), []).append(index - plan.start)
            return
        error = sample_error(self.source, index, cause)
        if self.on_error == "fail":
            kept = " Finished shards are kept." if self.is_resumable else ""
            raise type(error)(
                f"{error}\nMend it and run the same command again, or pass --on-error skip to "
                f"leave such samples out.{kept}"
            ) from cause
        result.skipped.append(str(error))
        result.skipped_at.append(index - plan.start)
