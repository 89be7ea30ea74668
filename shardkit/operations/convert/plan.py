"""Deciding which samples go into which shard. The number of workers plays no part."""

import itertools
import math
import os
from contextlib import suppress

import numpy as np

from shardkit.operations.convert.job import Job, ShardTask
from shardkit.storage.writing import Sink

_PROBE_SAMPLES, _PROBE_BYTES = 64, 32 << 20
_BATCH_SAMPLES, _BATCH_BYTES = 1024, 4 << 20


def plan_shards(job: Job, shard_size: int | None, shard_samples: int | None) -> list[ShardTask]:
    """Shards of `shard_samples` and a remainder, or of equal counts that fit `shard_size`."""
    count, sample_size = len(job.source), estimate_sample_size(job)
    if shard_size:
        shards = math.ceil(count / max(1, int(shard_size / sample_size)))
        bounds = [count * number // shards for number in range(shards + 1)]
    else:
        bounds = [*range(0, count, shard_samples or count), count]
    batch_size = min(math.ceil(_BATCH_BYTES / sample_size), _BATCH_SAMPLES)
    return [
        ShardTask(number, start, stop, batch_size)
        for number, (start, stop) in enumerate(itertools.pairwise(bounds))
    ]


def estimate_sample_size(job: Job) -> float:
    """Mean stored bytes of a few samples, found by writing them to nowhere."""
    count = len(job.source)
    if job.source.schema.is_dense:
        positions = np.arange(min(count, _PROBE_SAMPLES))  # Neighbours are the cheapest to read.
    else:
        positions = np.unique(np.linspace(0, count - 1, _PROBE_SAMPLES, dtype=np.int64))
    with open(os.devnull, "wb") as nowhere:
        sink = Sink(nowhere)
        writer = job.format.writer(sink, job.layout, len(positions))
        empty, written = sink.size, 0
        for one in job.indices(positions)[:, None]:
            with suppress(Exception):  # The worker that meets this sample reports it.
                writer.write(job.read(one, writer))
                written += 1
            if sink.size > _PROBE_BYTES:
                break
    return (sink.size - empty) / written if written else _BATCH_BYTES
