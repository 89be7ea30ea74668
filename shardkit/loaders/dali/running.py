"""Running one DALI pipeline for loop after loop, since building one takes time and memory."""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from nvidia.dali import Pipeline

from shardkit.base.private_api import PrivateApi
from shardkit.loaders.assembly import Batch
from shardkit.loaders.dali.decoding import checked_options
from shardkit.order import Step

# Without `_shutdown`, a pipeline's threads would wait for the garbage collector.
_PRIVATE = PrivateApi("nvidia.dali", "2.4", "end the threads of a pipeline")

_SET_BY_THE_LOADER = (
    *("batch_size", "device_id", "enable_checkpointing", "checkpoint"),
    *("exec_dynamic", "experimental_exec_dynamic", "exec_async", "exec_pipelined"),
)

Feed = Callable[[], list[Any]]
"""Gives the inputs of the next batch, or raises StopIteration."""


def checked_pipeline_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The `pipeline_options` of a loader. Raises as well if this version of DALI does not suit."""
    for name in ("_shutdown", "_pipes"):
        _PRIVATE.get(Pipeline, name)
    return checked_options("pipeline_options", options, Pipeline, _SET_BY_THE_LOADER)


class Prepared(NamedTuple):
    """A batch as the loader's threads leave it."""

    step: Step
    batch: Batch
    """The columns that stay out of the graph, and None for the others."""
    inputs: list[Any]


class _Feeder:
    """The source of a pipeline. It is apart from `Runner`, to which DALI must hold no reference."""

    def __init__(self) -> None:
        self.waiting: Iterator[Prepared] = iter(())
        self.inside: deque[Prepared] = deque()
        """Those fed whose outputs are still to come. DALI reads their memory in place."""
        self.failure: Exception | None = None

    def feed(self) -> list[Any]:
        try:
            prepared = next(self.waiting)
        except StopIteration:
            raise
        except Exception as error:  # It waits for its turn, after the batches before it.
            self.failure = error
            raise StopIteration from None
        self.inside.append(prepared)
        return prepared.inputs


class Runner:
    """A pipeline that serves one loop at a time. Its threads end when it is closed or dropped.

    `define` adds the graph to the current pipeline, and returns its outputs.
    """

    def __init__(
        self,
        define: Callable[[Feed], Mapping[str, Any]],
        batch_size: int,
        device_id: int | None,
        options: Mapping[str, Any],
    ) -> None:
        self._feeder = _Feeder()
        self._device_id = device_id
        self._pipeline = Pipeline(batch_size, device_id=device_id, exec_dynamic=True, **options)
        with self._pipeline:
            self._pipeline.set_outputs(*define(self._feeder.feed).values())
        self._end = weakref.finalize(self, _end, self._pipeline, self._feeder)
        _runners.add(self)

    @property
    def is_open(self) -> bool:
        """Whether it can serve another loop. A pipeline does not survive an error of its own."""
        return self._end.alive

    def close(self) -> None:
        """End its threads."""
        self._end()

    def run(
        self, batches: Iterator[Prepared], explain: Callable[[Step], object]
    ) -> Generator[tuple[Prepared, Any], None, None]:
        """Each batch with the graph's outputs for it.

        DALI's errors name no sample, so `explain` is given each suspect, to raise a better one.
        """
        feeder = self._feeder
        feeder.waiting = batches
        try:
            while outputs := self._next_outputs(explain):
                yield feeder.inside.popleft(), outputs
            if feeder.failure:
                raise feeder.failure
        finally:
            feeder.waiting, feeder.failure = iter(()), None
            self._rewind()

    def _next_outputs(self, explain: Callable[[Step], object]) -> Any:
        try:
            if self._device_id is None:
                return self._pipeline.run()
            return self._pipeline.run(torch.cuda.current_stream(self._device_id))
        except StopIteration:
            return None
        except BaseException as error:
            suspects = [prepared.step for prepared in self._feeder.inside]
            self.close()
            if isinstance(error, RuntimeError | ValueError):
                for step in suspects:
                    explain(step)
            raise

    def _rewind(self) -> None:
        """Make ready for the next loop. DALI cannot drop what it has begun, so that is finished."""
        if not self.is_open:
            return
        try:
            with suppress(StopIteration):
                while True:
                    self._pipeline.run()  # With no stream given, this waits for the GPU too.
        except BaseException as error:
            self.close()
            if not isinstance(error, Exception):  # A batch that nobody asked for may fail.
                raise
        else:
            self._feeder.inside.clear()
            self._pipeline.reset()

    def _disown(self) -> None:
        """In a forked child, make sure that nothing waits for the threads that it lacks."""
        if self._end.detach():
            _PRIVATE.get(Pipeline, "_pipes").discard(weakref.ref(self._pipeline))
            # A reference that is never dropped, not even at exit, keeps the destructor away.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._pipeline))


def shut_down(pipeline: Pipeline) -> None:
    """End a pipeline's threads."""
    _PRIVATE.get(pipeline, "_shutdown")()


def _end(pipeline: Pipeline, feeder: _Feeder) -> None:
    shut_down(pipeline)
    feeder.inside.clear()


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


def _disown_runners() -> None:
    for runner in _runners:
        runner._disown()


os.register_at_fork(after_in_child=_disown_runners)
