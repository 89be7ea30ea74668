"""The batch loader."""

import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Self, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import MissingExtraError, SampleError
from shardkit.base.memory import explaining_memory
from shardkit.base.on_error import OnError
from shardkit.base.units import whole_number
from shardkit.core.schema import Allocate
from shardkit.core.source import Source, as_source
from shardkit.loaders.assembly import Assembler, Batch, Draft, for_each_array
from shardkit.loaders.buffers import BufferPool, SharedBufferPool
from shardkit.loaders.faults import past_faults
from shardkit.loaders.grouping import group_size, in_groups
from shardkit.loaders.node import default_threads
from shardkit.loaders.prefetch import Fill, cancellable, prefetched, read_ahead
from shardkit.loaders.processes import Workers
from shardkit.loaders.recipe import Recipe
from shardkit.loaders.sample_assembly import SampleTransform
from shardkit.loaders.schedule import OrderOptions, Schedule, suited_to
from shardkit.loaders.skipping import DEFAULT_MAX_ERRORS, SkippedSamples
from shardkit.order import Order, Step
from shardkit.storage.downloads import Downloads
from shardkit.transforms.arrangement import Transforms

T = TypeVar("T")


class LoaderOptions(OrderOptions, total=False):
    """The keyword arguments of `Loader`, which its subclasses pass on."""

    transforms: Transforms | None
    threads: int | None
    processes: bool
    prefetch: int
    fast: bool
    sample_transform: SampleTransform | None
    on_error: OnError
    max_errors: int | None


class Works(NamedTuple):
    """What makes the batches under one set of transforms. An epoch keeps those it began with."""

    assembler: Assembler
    buffers: BufferPool
    fill: Fill


class Loader(Schedule):
    """Batches of NumPy arrays from any source, each sample once an epoch.

    A batch is a dict. Fields of one size are arrays, others are lists, `__key__` is a list of
    str, and `__valid__` is a boolean array. A batch that is still held is never overwritten.
    Each loop is one epoch, and the next loop is the next epoch unless `set_epoch` is called.

    Args:
        source: `shardkit.open(path)`, a view of it, or any other source.
        batch_size: Samples in one rank's batch.
        transforms: Field names to lists from `shardkit.transforms`, or plain functions. A tuple of
            names moves those fields together.
        sample_transform: `function(sample, rng)`, which gets each decoded sample before
            `transforms` and returns one.
        on_error: "fail" raises `SampleError` at a bad sample. "skip" makes it filler, with
            `__valid__` false, and lists it in `skipped`. Storage failures always raise.
            A source with `faults` is refused by "fail", and "skip" lists those in `skipped` too.
        max_errors: The most samples to skip before raising; None for any number.
        threads: Threads that read and decode; by default this rank's share of the cores, up to 16.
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
        process_group: A torch process group or 1-D device mesh that gives both of those, as the
            data-parallel group does under tensor parallelism.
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
        sample_transform: SampleTransform | None = None,
        on_error: OnError = "fail",
        max_errors: int | None = DEFAULT_MAX_ERRORS,
        **order: Unpack[OrderOptions],
    ) -> None:
        self.source, faults = past_faults(as_source(source), on_error)
        super().__init__(self.source.shard_counts, batch_size, **suited_to(self.source, order))
        self.threads = whole_number("threads", default_threads() if threads is None else threads)
        self.prefetch = whole_number("prefetch", prefetch)
        self.processes = bool(processes)
        self._skipped = SkippedSamples(max_errors, faults)
        self._recipe = Recipe(transforms, sample_transform, fast, on_error)
        self._works = self._works_for(self._recipe)

    def _works_for(self, recipe: Recipe) -> Works:
        assembler = self._assembler_for(recipe)
        spare = (self.prefetch + 2) * len(assembler.delivered)
        if not self.processes:
            return Works(assembler, BufferPool(spare), assembler.fill)
        shared = SharedBufferPool(spare)
        return Works(assembler, shared, cancellable(Workers(assembler, shared).fill))

    def _assembler_for(self, recipe: Recipe) -> Assembler:
        assembler = recipe.assembler(self.source)
        if assembler.in_bfloat16:
            self._as_bfloat16(np.zeros(1, np.float32))  # Raises if that cannot be done.
        return assembler

    def set_transforms(self, transforms: Transforms | None) -> None:
        """Use other transforms from the next loop on, as in progressive resizing."""
        recipe = dataclasses.replace(self._recipe, transforms=transforms)
        self._works, self._recipe = self._works_for(recipe), recipe

    @property
    def transforms(self) -> Transforms | None:
        """The transforms, read-only. Assigning to this is `set_transforms`."""
        return self._recipe.shown_transforms

    @transforms.setter
    def transforms(self, transforms: Transforms | None) -> None:
        self.set_transforms(transforms)

    @property
    def skipped(self) -> list[SampleError]:
        """With `on_error="skip"`, an error for each input that this rank has skipped."""
        return self._skipped.listed()

    def __iter__(self) -> Iterator[Batch]:
        return _Epoch(self)

    def _pass_over_step(self) -> None:
        """Go on as if the next batch had been handed out."""
        step = next(self.dealer.steps(self._current_order(), self._position), None)
        if step is not None:
            self._go_to(self._epoch, step.position, self._lanes)

    def _fingerprint(self) -> str:
        return self.source.fingerprint()

    def _allocator(self, works: Works) -> Allocate:
        return works.buffers.allocate

    def _as_bfloat16(self, array: NDArray[np.float32]) -> Any:
        try:
            import ml_dtypes
        except ModuleNotFoundError:
            raise MissingExtraError(
                "NumPy has no bfloat16; use TorchLoader, or run pip install ml_dtypes"
            ) from None
        return array.astype(ml_dtypes.bfloat16)

    def _produce(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, Batch]]:
        return self._assembled(self._works, order, steps, lambda batch: batch)

    def _assembled(
        self, works: Works, order: Order, steps: Iterator[Step], convert: Callable[[Batch], T]
    ) -> Generator[tuple[Step, T], None, None]:
        """Prefetch, running `convert` on each batch in the loader's threads."""
        narrowed = works.assembler.in_bfloat16

        def finish(draft: Draft) -> tuple[T, list[SampleError]]:
            batch, skipped = works.assembler.finish(draft)
            for name in narrowed:
                batch[name] = for_each_array(self._as_bfloat16, batch[name])
            return convert(batch), skipped

        doing = f"making batches of {self.batch_size:,}"
        with (
            explaining_memory(doing, "lower batch_size, prefetch or threads"),
            closing(self._made_ahead(works, order, steps, finish)) as made,
        ):
            for step, (converted, skipped) in made:
                self._skipped.add(skipped)
                yield step, converted

    def _made_ahead(
        self, works: Works, order: Order, steps: Iterator[Step], finish: Callable[[Draft], T]
    ) -> Generator[tuple[Step, T], None, None]:
        with ExitStack() as stack:
            downloads = stack.enter_context(closing(Downloads()))
            reads_in_runs = order.shuffle == "block" or self.source.remote_sample_bytes
            if reads_in_runs and not works.assembler.reads_little_of_each_sample():
                window = math.ceil(order.window_size / self.batch_size)
                announced = read_ahead(self.source, steps, window, downloads)
                steps = stack.enter_context(closing(announced))
            make_batches = functools.partial(self._prefetched, works, downloads)
            size = group_size(works.assembler, self.batch_size)
            if size > 1:
                yield from in_groups(make_batches, steps, finish, size)
            else:
                yield from make_batches(steps, finish)

    def _prefetched(
        self,
        works: Works,
        downloads: Downloads,
        steps: Iterator[Step],
        finish: Callable[[Draft], T],
    ) -> Generator[tuple[Step, T], None, None]:
        allocate = self._allocator(works)
        drafts = (works.assembler.begin(step, allocate) for step in steps)
        return prefetched(drafts, works.fill, finish, self.threads, self.prefetch, downloads)


class _Epoch(Iterator[Batch]):
    """One loop over a loader. If a `SampleError` is caught, it goes on with the next batch."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._has_failed = loader, False
        self._batches = loader._run_epoch(loader._produce)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        if self._has_failed:
            self._has_failed = False
            self._loader._pass_over_step()
            self._batches = self._loader._run_epoch(self._loader._produce)
        try:
            return next(self._batches)
        except SampleError:
            self._has_failed = True
            raise

    def close(self) -> None:
        """End the loop and its threads."""
        self._has_failed = False
        cast(Generator[Batch, None, None], self._batches).close()
