"""Deciding which samples go into which shard. The number of workers plays no part."""

import bisect
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from shardkit.base.memory import is_samples_fault
from shardkit.base.randomness import Indices
from shardkit.core.fields import Text
from shardkit.core.schema import Columns
from shardkit.core.source import Source
from shardkit.operations.convert.job import Job, ShardPlan
from shardkit.storage.writing import Sink

_PROBE_SAMPLES, _PROBE_BYTES = 64, 32 << 20
_BATCH_SAMPLES, _BATCH_BYTES = 1024, 4 << 20
_STEPS_TO_DOUBLE = 8
_UNITS_FOR_EACH_CUT = 8  # A unit that two tasks share is decoded twice; this keeps that rare.


def plan_tasks(
    source: Source, sample_size: float, shard_size: int | None, shard_samples: int | None
) -> list[list[ShardPlan]]:
    """The shards, in runs that one worker writes because they share compressed input."""
    # In steps, so that mending one input seldom moves the bounds of the finished shards.
    sample_size = 2 ** (math.ceil(math.log2(sample_size) * _STEPS_TO_DOUBLE) / _STEPS_TO_DOUBLE)
    count, unit_ends = len(source), list(itertools.accumulate(source.read_units or ()))
    if shard_size:
        bounds = _sized_bounds(unit_ends or [count], max(1, int(shard_size / sample_size)))
    else:
        bounds = [*range(0, count, shard_samples or count), count]
    batch_size = batch_size_for(sample_size)

    tasks: list[list[ShardPlan]] = []
    for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
        if not tasks or _may_cut(unit_ends, tasks[-1][0].start, start):
            tasks.append([])
        tasks[-1].append(ShardPlan(number, start, stop, batch_size))
    return tasks


def batch_size_for(sample_size: float) -> int:
    """How many samples to read and write at a time."""
    return min(math.ceil(_BATCH_BYTES / sample_size), _BATCH_SAMPLES)


def _sized_bounds(unit_ends: list[int], most: int) -> list[int]:
    """Shards of at most `most` samples that end where units do. A longer unit is cut evenly."""
    bounds = [0]
    while bounds[-1] < unit_ends[-1]:
        start = bounds[-1]
        fitting = bisect.bisect_right(unit_ends, start + most)
        end = unit_ends[fitting - 1] if fitting else 0
        if fitting == len(unit_ends) or end - start >= most / 2:
            bounds.append(end)
        else:
            length = unit_ends[fitting] - start
            shards = math.ceil(length / most)
            bounds += [start + length * number // shards for number in range(1, shards + 1)]
    return bounds


def _may_cut(unit_ends: list[int], task_start: int, position: int) -> bool:
    """Whether a new task may start here: between two units, or after enough whole ones."""
    done = bisect.bisect_right(unit_ends, position)
    if not unit_ends or (done and unit_ends[done - 1] == position):
        return True
    return done - bisect.bisect_right(unit_ends, task_start) >= _UNITS_FOR_EACH_CUT


def estimate_sample_size(job: Job) -> float:
    """Mean stored bytes of a few samples, found by writing them to nowhere."""
    with open(os.devnull, "wb") as nowhere:
        sink = Sink(nowhere)
        writer = job.format.writer(sink, job.layout, _PROBE_SAMPLES)
        empty, written = sink.size, 0
        for columns in _probes(job):
            with suppress(Exception):  # The worker that meets this sample reports it.
                writer.write(job.prepared(columns, writer))
                written += 1
            if sink.size > _PROBE_BYTES:
                break
    return (sink.size - empty) / written if written else _BATCH_BYTES


def _probes(job: Job) -> Iterator[Columns]:
    """The samples to estimate the size from, one at a time."""
    source, schema = job.source, job.source.schema
    # Reading would decode whole units, and the schema tells nearly as much.
    stored = job.layout.schema.values()
    if source.read_units and not job.form.changed and all(f.dense or f == Text() for f in stored):
        blank = schema.columns(1, allocate=np.zeros)
        yield {name: [" "] if isinstance(each, list) else each for name, each in blank.items()}
        return
    last = min(len(source), _PROBE_SAMPLES) if source.read_units else len(source)
    chosen = np.array(
        sorted(set(np.linspace(0, last - 1, _PROBE_SAMPLES, dtype=np.int64).tolist()))
    )
    # In runs that double, so that small samples take few reads and large ones are not all read.
    for run in np.split(chosen, 2 ** np.arange(len(chosen).bit_length())):
        yield from _readable(source, run)


def _readable(source: Source, indices: Indices) -> Iterator[Columns]:
    """The columns of each of these samples that can be read."""
    try:
        columns = source.read_columns(indices) if len(indices) else {}
    except Exception as error:
        if not is_samples_fault(error):
            raise
        if len(indices) > 1:
            for one in indices[:, None]:
                yield from _readable(source, one)
        return
    for row in range(len(indices)):
        yield {name: column[row : row + 1] for name, column in columns.items()}
