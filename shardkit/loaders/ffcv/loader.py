"""The loader that runs FFCV over many betons, in exact epochs."""

import copy
import dataclasses
import itertools
import queue
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, Unpack

import ffcv
import numpy as np
import torch
from ffcv.loader.epoch_iterator import EpochIterator

from shardkit.base.errors import SampleError, UsageError, cause_of
from shardkit.base.on_error import require_on_error
from shardkit.base.randomness import Indices, make_key, permute
from shardkit.base.units import whole_number
from shardkit.core.partition import Partition
from shardkit.core.schema import KEY, VALID
from shardkit.execution.workers import usable_cores
from shardkit.formats.base import Layout
from shardkit.formats.beton.reader import parse_json
from shardkit.formats.beton.slots import KEY_SLOT, shape_slots, value_slots
from shardkit.loaders import native
from shardkit.loaders.assembly import Batch
from shardkit.loaders.ffcv.chunks import JoinedChunks, find_chunks
from shardkit.loaders.ffcv.outputs import Output, as_half, default_output, own_copy
from shardkit.loaders.node import own_cores, own_gpu
from shardkit.loaders.schedule import OrderOptions
from shardkit.loaders.torch.ranks import RanksFromTorch
from shardkit.order import Order, Step


class ChunkedLoader(RanksFromTorch):
    """Many betons as one epoch through one `ffcv.Loader`, with `Loader`'s exact epochs.

    Batches are dicts of tensors, with `__key__` and `__valid__`. In betons that FFCV wrote, the
    key is `FILE:ROW`. The default order is the block shuffle, which reads a few chunks at a time.
    FFCV's random transforms use its own generator, so they are not repeatable.

    Args:
        data: A beton dataset, or any betons as a folder, a glob or a list.
        batch_size: Samples in one rank's batch.
        pipelines: Field names to FFCV pipelines, or to None to leave a field out. Other fields
            come as from `TorchLoader`. In `ToDevice`, plain "cuda" is this rank's GPU.
        threads: FFCV's `num_workers`; by default this rank's share of the cores.
        prefetch: FFCV's `batches_ahead`.
        rotate: Make each epoch one chunk, so that every chunk comes once in as many epochs.
        on_error: With "skip", a damaged chunk is logged, listed in `skipped` and left out.
        order: As for `Loader`.
    """

    takes_paths = True

    def __init__(
        self,
        data: native.Shards,
        batch_size: int,
        *,
        pipelines: Mapping[str, Sequence[Any] | None] | None = None,
        threads: int | None = None,
        prefetch: int = 3,
        rotate: bool = False,
        on_error: Literal["fail", "skip"] = "fail",
        **order: Unpack[OrderOptions],
    ) -> None:
        require_on_error(on_error)
        has_weights = order.get("weights") is not None
        if rotate and has_weights:
            raise UsageError("weights draw from all the chunks, so they do not go with rotate")
        chunks, layout, self.skipped = find_chunks(data, skip_bad=on_error == "skip")
        self._chunks = JoinedChunks(chunks)
        self._has_keys = layout is not None
        self._partition = Partition(self._chunks.counts)
        self._rotate = rotate
        self._outputs = _outputs(self._chunks, layout, pipelines or {})
        wanted_threads = own_cores() if threads is None else whole_number("threads", threads)
        self.threads = min(wanted_threads, usable_cores())  # numba refuses more.
        self.prefetch = whole_number("prefetch", prefetch)
        order.setdefault("shuffle", True if has_weights else "block")
        super().__init__(self._chunks.counts, batch_size, **order)

    def _fingerprint(self) -> str:
        return self._chunks.fingerprint + (" in rotation" if self._rotate else "")

    def _chunk_of(self, epoch: int) -> int:
        """The chunk that an epoch reads under `rotate`."""
        count = len(self._chunks.counts)
        round_number, turn = divmod(epoch, count)
        if not self._order.shuffle:
            return turn
        key = make_key("rotation", self._order.seed, round_number)
        return int(permute(np.array([turn]), count, key)[0])

    def _current_order(self) -> Order:
        order = super()._current_order()
        if not self._rotate:
            return order
        return dataclasses.replace(order, counts=[self._chunks.counts[self._chunk_of(order.epoch)]])

    @cached_property
    def _ffcv(self) -> Any:
        """FFCV's loader, reading the joined chunks in the place of its file."""
        pipelines: dict[str, Any] = dict.fromkeys(slot.name for slot in self._chunks.slots)
        pipelines |= {output.slot.name: output.pipeline for output in self._outputs.values()}
        if not any(pipelines.values()):
            return None
        with tempfile.NamedTemporaryFile(suffix=".beton") as skeleton:
            skeleton.write(self._chunks.skeleton())
            skeleton.flush()
            settings = {"os_cache": True, "pipelines": pipelines, "batches_ahead": self.prefetch}
            loader = ffcv.Loader(skeleton.name, self.batch_size, self.threads, **settings)
        manager = loader.memory_manager
        manager.ptrs, manager.sizes = self._chunks.allocations()
        manager.context.mmap = self._chunks.memory
        return loader

    def __iter__(self) -> Iterator[Batch]:
        return self._run_epoch(self._produce)

    def _produce(self, order: Order, steps: Iterator[Step]) -> Iterator[tuple[Step, Batch]]:
        first = self._partition.starts[self._chunk_of(order.epoch)] if self._rotate else 0
        planned = [(step, step.indices + first) for step in steps]
        decoded = self._decoded([rows for _, rows in planned])
        try:
            for (step, rows), values in zip(planned, decoded, strict=False):
                batch = {KEY: self._keys(rows)}
                for name, output in self._outputs.items():
                    batch[name] = output.finish(values.get(output.slot.name), rows)
                self._chunks.confirm(rows)
                yield step, batch | {VALID: torch.from_numpy(step.valid.copy())}
        finally:
            decoded.close()

    def _decoded(self, batches: list[Indices]) -> Generator[dict[str, Any], None, None]:
        """What FFCV makes of each batch of rows, by the names of the slots."""
        if not batches or self._ffcv is None:
            yield from itertools.repeat({})
            return
        # FFCV makes an epoch's streams and buffers on the current GPU.
        with torch.cuda.device(own_gpu() if torch.cuda.is_available() else -1):
            epoch = _GuardedEpoch(self._ffcv, np.concatenate(batches).astype(np.uint64))
        try:
            for rows in batches:
                try:
                    values = next(epoch)
                except StopIteration:
                    chunk, _ = self._partition.locate(rows[0])
                    raise SampleError(
                        f"FFCV failed on the batch that starts with {self._keys(rows[:1])[0]!r} in "
                        f"{self._chunks.paths[chunk]}: {cause_of(epoch.failure)}"
                    ) from epoch.failure
                yield dict(zip(self._ffcv.pipeline_specs, values, strict=True))
        finally:
            epoch.stop()

    def _keys(self, rows: Indices) -> list[str]:
        if self._has_keys:
            return parse_json(self._chunks.payloads(KEY_SLOT.name, rows))
        chunks = np.searchsorted(self._partition.starts, rows, "right") - 1
        places = zip(chunks.tolist(), (rows - self._partition.starts[chunks]).tolist(), strict=True)
        return [f"{self._chunks.names[chunk]}:{row}" for chunk, row in places]


def _outputs(
    chunks: JoinedChunks, layout: Layout | None, pipelines: Mapping[str, Sequence[Any] | None]
) -> dict[str, Output]:
    """The output of each field that is not left out: the user's pipeline, or else the default."""
    slots = value_slots(layout) if layout else {slot.name: slot for slot in chunks.slots}
    fields, shapes = (layout.schema, shape_slots(layout)) if layout else ({}, {})
    unknown = pipelines.keys() - slots.keys()
    if unknown:
        raise UsageError(f"there is no field {min(unknown)!r}; the fields are {', '.join(slots)}")
    outputs = {}
    for name, slot in slots.items():
        if name not in pipelines:
            outputs[name] = default_output(chunks, slot, fields.get(name), shapes.get(name))
            continue
        operations = pipelines[name]
        if operations is None:
            continue
        if not operations:
            raise UsageError(f"the pipeline of {name!r} is empty; None leaves a field out")
        is_half = slot.dtype and getattr(fields.get(name), "dtype", None) == np.float16
        # FFCV keeps a file's rows in its operations, so loaders cannot share them.
        own_operations = [copy.copy(operation) for operation in operations]
        outputs[name] = Output(slot, own_operations, as_half if is_half else own_copy)
    return outputs


class _GuardedEpoch(EpochIterator):  # type: ignore[misc]
    """FFCV's decoding thread, which by itself would leave the caller waiting after an error."""

    failure: Exception

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.failure = error
            self.output_queue.put(None)

    def stop(self) -> None:
        self.iter_ixes = iter(())
        while self.is_alive():
            with suppress(queue.Empty):
                self.output_queue.get(timeout=0.01)
        self.close()
