"""What a worker does: write whole shards, and return a small summary of each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from shardkit.compression import compress_columns, stored_schema
from shardkit.formats.base import Format, Layout, ShardWriter
from shardkit.manifest import Shard, index_path
from shardkit.randomness import Indices
from shardkit.schema import Columns
from shardkit.series.differences import Differences
from shardkit.source import Omitted, Source, sample_error
from shardkit.stats import Stats, merge_all
from shardkit.storage.reading import checksum, file_checksum
from shardkit.storage.writing import Sink, atomic_file, write_atomically
from shardkit.workers import Report

OnError = Literal["fail", "skip"]


@dataclass(frozen=True)
class ShardPlan:
    """A range of the source's samples, and how many to read at a time."""

    number: int
    start: int
    stop: int
    batch_size: int


@dataclass
class ShardResult:
    shard: Shard | None = None
    """None if no sample was left to write."""
    stats: Stats = field(default_factory=dict)
    differences: Stats = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    omitted: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Job:
    """What all the shards of a conversion share. It goes to each worker once."""

    source: Source
    """The candidates, in the order they are written."""
    format: Format
    folder: Path
    compressed: dict[str, str]
    on_error: OnError
    measures_steps: bool

    @cached_property
    def layout(self) -> Layout:
        schema = stored_schema(self.source.schema, self.compressed)
        return Layout(schema, self.format.stored_names(schema))

    def prepared(self, columns: Columns, writer: ShardWriter) -> Columns:
        stored = compress_columns(columns, self.compressed)
        writer.prepare(stored)
        return stored

    def write_shards(self, plans: Sequence[ShardPlan], report: Report) -> list[ShardResult]:
        return [self._write_shard(plan, report) for plan in plans]

    def _write_shard(self, plan: ShardPlan, report: Report) -> ShardResult:
        path = self.folder / f"shard-{plan.number:06d}.{self.format.name}"
        result, stats, changes = ShardResult(), [], []
        differences = Differences(self.source) if self.measures_steps else None
        with atomic_file(path) as file:
            sink = Sink(file)
            writer = self.format.writer(sink, self.layout, plan.stop - plan.start)
            for first in range(plan.start, plan.stop, plan.batch_size):
                batch = np.arange(first, min(first + plan.batch_size, plan.stop))
                size_before = sink.size
                for columns, stored, measured in self._readable(batch, writer, result):
                    writer.write(stored)
                    stats.append(measured)
                    changes += differences.add(columns) if differences else []
                report(len(batch), sink.size - size_before)
            index = writer.finish()
        if not stats:
            path.unlink()
            return result
        if index:
            write_atomically(index_path(path), index)
        result.stats, result.differences = merge_all(stats), merge_all(changes)
        result.shard = Shard(
            name=path.name,
            samples=plan.stop - plan.start - len(result.skipped) - result.omitted.total(),
            size=sink.size,
            checksum=sink.checksum or file_checksum(path),
            index_checksum=checksum(index) if index else None,
        )
        return result

    def _readable(
        self, indices: Indices, writer: ShardWriter, result: ShardResult
    ) -> Iterator[tuple[Columns, Columns, Stats]]:
        """The samples in one piece, or after a failure one by one, to find which are at fault."""
        try:
            columns, stats = self.source.read_measured(indices)
            stored = self.prepared(columns, writer)
        except MemoryError:
            raise
        except Exception as cause:
            if len(indices) > 1:
                for one in indices[:, None]:
                    yield from self._readable(one, writer, result)
            elif isinstance(cause, Omitted):
                result.omitted[str(cause)] += 1
            elif self.on_error == "skip":
                result.skipped.append(str(sample_error(self.source, int(indices[0]), cause)))
            else:
                error = sample_error(self.source, int(indices[0]), cause)
                hint = "To leave such samples out and go on, pass --on-error skip."
                raise type(error)(f"{error}\n{hint}") from cause
        else:
            yield columns, stored, stats
