"""The ceiling that no loader can beat: a dataset's bytes read in order, and nothing else."""

import functools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from shardkit.datasets.dataset import Dataset
from shardkit.operations.bench.workload import Epoch, Workload
from shardkit.storage.reading import File

_CHUNK_BYTES = 1 << 22
_CHUNKS_PER_THREAD = 4
_MOST_OPEN_FILES = 64


class _Chunk(NamedTuple):
    shard: int
    offset: int
    size: int


class _ThreadBuffer(threading.local):
    def __init__(self) -> None:
        self.array = np.empty(_CHUNK_BYTES, np.uint8)


def start_reading(data: Dataset, work: Workload) -> Epoch:
    """Epochs in which a batch is a few chunks, counted as the samples that their bytes hold."""
    chunks = list(_chunks(data))
    chunks_per_batch = _CHUNKS_PER_THREAD * work.threads
    pool = ThreadPoolExecutor(work.threads)
    buffer = _ThreadBuffer()
    fraction = 0.0  # Of a sample: read, and still to be counted.

    @functools.lru_cache(_MOST_OPEN_FILES)
    def opened(shard: int) -> File:
        return data.shards[shard].open()

    def read(chunk: _Chunk) -> int:
        opened(chunk.shard).read_into(chunk.offset, buffer.array[: chunk.size])
        return chunk.size

    def epoch() -> Iterator[Sequence[None]]:
        nonlocal fraction
        for first in range(0, len(chunks), chunks_per_batch):
            size = sum(pool.map(read, chunks[first : first + chunks_per_batch]))
            samples, fraction = divmod(fraction + size * len(data) / data.size, 1)
            yield [None] * int(samples)

    return epoch


def _chunks(data: Dataset) -> Iterator[_Chunk]:
    for number, shard in enumerate(data.shards):
        for offset in range(0, shard.entry.size, _CHUNK_BYTES):
            yield _Chunk(number, offset, min(_CHUNK_BYTES, shard.entry.size - offset))
