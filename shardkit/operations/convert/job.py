"""What a worker does: write one whole shard, and return a small summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from shardkit.formats.base import Format, Layout, ShardWriter
from shardkit.manifest import Shard, index_path
from shardkit.randomness import Indices, make_key, permute
from shardkit.schema import Columns
from shardkit.source import Source, sample_error
from shardkit.stats import Stats, merge_all
from shardkit.storage.reading import checksum, file_checksum
from shardkit.storage.writing import Sink, atomic_file, write_atomically
from shardkit.workers import Report

OnError = Literal["fail", "skip"]


@dataclass(frozen=True)
class ShardTask:
    """A range of positions in the write order, and how many samples to read at a time."""

    number: int
    start: int
    stop: int
    batch_size: int


@dataclass(frozen=True)
class ShardResult:
    shard: Shard | None
    """None if every sample was skipped."""
    stats: Stats
    skipped: list[str]


@dataclass(frozen=True)
class Job:
    """What all the shards of a conversion share. It goes to each worker once."""

    source: Source
    format: Format
    folder: Path
    shuffle_seed: int | None
    on_error: OnError

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.source.schema, self.format.stored_names(self.source.schema))

    def indices(self, positions: Indices) -> Indices:
        """The samples at these positions of the write order."""
        if self.shuffle_seed is None:
            return positions
        return permute(positions, len(self.source), make_key("write", self.shuffle_seed))

    def read(self, indices: Indices, writer: ShardWriter) -> Columns:
        columns = self.source.read(indices)
        writer.prepare(columns)
        return columns

    def write_shard(self, task: ShardTask, report: Report) -> ShardResult:
        path = self.folder / f"shard-{task.number:06d}.{self.format.name}"
        indices = self.indices(np.arange(task.start, task.stop))
        stats: list[Stats] = []
        skipped: list[str] = []
        with atomic_file(path) as file:
            sink = Sink(file)
            writer = self.format.writer(sink, self.layout, len(indices))
            for first in range(0, len(indices), task.batch_size):
                batch, size_before = indices[first : first + task.batch_size], sink.size
                for read, columns in self._readable(batch, writer, skipped):
                    writer.write(columns)
                    stats.append(self.source.measure(read, columns))
                report(len(batch), sink.size - size_before)
            index = writer.finish()
        if not stats:
            path.unlink()
            return ShardResult(None, {}, skipped)
        if index:
            write_atomically(index_path(path), index)
        shard = Shard(
            name=path.name,
            samples=len(indices) - len(skipped),
            size=sink.size,
            checksum=sink.checksum or file_checksum(path),
            index_checksum=checksum(index) if index else None,
        )
        return ShardResult(shard, merge_all(stats), skipped)

    def _readable(
        self, indices: Indices, writer: ShardWriter, skipped: list[str]
    ) -> Iterator[tuple[Indices, Columns]]:
        """The samples in one piece, or after a failure one by one, to find which are at fault."""
        try:
            columns = self.read(indices, writer)
        except MemoryError:
            raise
        except Exception as cause:
            if len(indices) > 1:
                for one in indices[:, None]:
                    yield from self._readable(one, writer, skipped)
                return
            error = sample_error(self.source, int(indices[0]), cause)
            if self.on_error == "fail":
                hint = "Mend or remove it, or leave it out with --on-error skip."
                raise type(error)(f"{error}\n{hint}") from cause
            skipped.append(str(error))
        else:
            yield indices, columns
