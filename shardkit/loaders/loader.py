"""The batch loader."""

import functools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from shardkit.base.units import whole_number
from shardkit.core.source import Source, as_source
from shardkit.execution.workers import usable_cores
from shardkit.loaders.assembly import Assembler, Batch, Draft, Transforms
from shardkit.loaders.buffers import BufferPool, SharedBufferPool
from shardkit.loaders.grouping import group_size, in_groups
from shardkit.loaders.prefetch import prefetched, read_ahead
from shardkit.loaders.processes import Workers
from shardkit.loaders.schedule import OrderOptions, Schedule, suited_to
from shardkit.order import Order, Step
from shardkit.storage.downloads import Downloads

T = TypeVar("T")

_MOST_THREADS_BY_DEFAULT = 16


class LoaderOptions(OrderOptions, total=False):
    """The keyword arguments of `Loader`, which its subclasses pass on."""

    transforms: Transforms | None
    threads: int | None
    processes: bool
    prefetch: int
    fast: bool


class Loader(Schedule):
    """Batches of NumPy arrays from any source, each sample once an epoch.

    A batch is a dict. Fields of one size are arrays, others are lists, `__key__` is a list of
    str, and `__valid__` is a boolean array. A batch that is still held is never overwritten.
    Each loop is one epoch, and the next loop is the next epoch unless `set_epoch` is called.

    Args:
        source: `shardkit.open(path)`, a view of it, or any other source.
        batch_size: Samples in one rank's batch.
        transforms: Field names to lists from `shardkit.transforms`, or plain functions.
        threads: Threads that read and decode; by default the usable cores, up to 16.
        processes: Give each thread a worker process, for work that holds the GIL, such as
            Python transforms. The batches are the same.
        prefetch: Batches made ahead of the caller. Batches of thumbnails that together take a few
            megabytes are made as one, and count as one.
        fast: Trade exact pixels for speed: JPEGs that shrink by two or more are scaled as they are
            decoded, and those that the kernel does not take get the fast DCT.
        shuffle: True (the default) for a global shuffle, False for none, or "block" for data
            larger than memory: shuffled shards, read in long runs and mixed within windows. For
            remote data True means "block", and "global" insists.
        seed: Fixes the order and the random transforms. It must be the same on all ranks.
        rank: This process's number, from 0.
        world_size: The number of processes that share each epoch.
        last_batch: "pad" (the default) gives all ranks equal steps of full batches, with
            `__valid__` false on filler rows. "drop" gives equal steps with no filler. "partial"
            gives short batches, and ranks may differ by a step.
        shuffle_window: Samples that a block shuffle mixes at once; by default two shards' worth.
        weights: One for each sample: how often it is drawn, relative to the others.
        epoch_size: With `weights`, the draws in an epoch; by default the number of samples.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        transforms: Transforms | None = None,
        threads: int | None = None,
        processes: bool = False,
        prefetch: int = 4,
        fast: bool = False,
        **order: Unpack[OrderOptions],
    ) -> None:
        self.source = as_source(source)
        super().__init__(self.source.shard_counts, batch_size, **suited_to(self.source, order))
        default_threads = min(usable_cores(), _MOST_THREADS_BY_DEFAULT)
        self.threads = whole_number("threads", default_threads if threads is None else threads)
        self.prefetch = whole_number("prefetch", prefetch)
        self._assembler = Assembler(self.source, transforms, fast)
        spare = (self.prefetch + 2) * len(self.source.schema)
        self._buffers, self._fill = BufferPool(spare), self._assembler.fill
        if processes:
            self._buffers = SharedBufferPool(spare)
            self._fill = Workers(self._assembler, self._buffers).fill
        self.processes = bool(processes)

    def __iter__(self) -> Iterator[Batch]:
        return self._run_epoch(self._produce)

    def _fingerprint(self) -> str:
        return self.source.fingerprint()

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return self._buffers.allocate(shape, dtype)

    def _produce(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, Batch]]:
        return self._assembled(order, steps, self._assembler.finish)

    def _assembled(
        self, order: Order, steps: Iterator[Step], finish: Callable[[Draft], T]
    ) -> Generator[tuple[Step, T], None, None]:
        """Prefetch, running `finish` on each batch in the loader's threads."""
        with ExitStack() as stack:
            downloads = stack.enter_context(closing(Downloads()))
            reads_in_runs = order.shuffle == "block" or self.source.remote_sample_bytes
            if reads_in_runs and not self._assembler.reads_little_of_each_sample():
                window = math.ceil(order.window_size / self.batch_size)
                announced = read_ahead(self.source, steps, window, downloads)
                steps = stack.enter_context(closing(announced))
            make_batches = functools.partial(self._prefetched, downloads)
            size = group_size(self._assembler, self.batch_size)
            if size > 1:
                yield from in_groups(make_batches, steps, finish, size)
            else:
                yield from make_batches(steps, finish)

    def _prefetched(
        self, downloads: Downloads, steps: Iterator[Step], finish: Callable[[Draft], T]
    ) -> Generator[tuple[Step, T], None, None]:
        drafts = (self._assembler.begin(step, self._allocate) for step in steps)
        return prefetched(drafts, self._fill, finish, self.threads, self.prefetch, downloads)
