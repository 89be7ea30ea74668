"""Making the rows of a batch in worker processes, for work that holds the GIL.

Each of the loader's threads hands its rows to a process and waits. Large arrays lie in shared
memory, so only small values are pickled.
"""

import functools
import mmap
import pickle
import queue
import signal
import weakref
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, SampleError, ShardkitError, cause_of
from shardkit.base.forks import PerProcess
from shardkit.execution.workers import pickled
from shardkit.loaders.assembly import Assembler, Draft
from shardkit.loaders.buffers import SharedBufferPool
from shardkit.order import Step

_MAPPINGS_KEPT = 256


class _Crew:
    """The worker processes that one process has started, and the connections to the idle ones."""

    def __init__(self) -> None:
        self.idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self._started: list[tuple[BaseProcess, Connection]] = []

    def start_one(self, assembler: Assembler) -> Connection:
        from loky.backend import get_context

        work, context = pickled(assembler), get_context("loky")
        ours: Connection
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        self._started.append((process, ours))
        ours.send_bytes(work)
        return ours

    def stop(self) -> None:
        for process, connection in self._started:
            connection.close()
            process.terminate()
            process.join()


def _stop(crew: PerProcess[_Crew]) -> None:
    crew.get().stop()


class Workers:
    """A loader's worker processes.

    They start with the first batch, and end when this object or its process does.
    """

    def __init__(self, assembler: Assembler, buffers: SharedBufferPool) -> None:
        self._assembler, self._buffers = assembler, buffers
        self._crew = PerProcess(_Crew)
        weakref.finalize(self, _stop, self._crew)

    def __reduce__(self) -> tuple[object, ...]:
        return Workers, (self._assembler, self._buffers)

    def _connection(self) -> Connection:
        crew = self._crew.get()
        try:
            return crew.idle.get_nowait()
        except queue.Empty:
            return crew.start_one(self._assembler)

    def fill(self, draft: Draft, start: int, stop: int) -> None:
        rows, columns = slice(start, stop), draft.columns
        shared = {
            name: (place, column.shape, column.dtype.str)
            for name, column in columns.items()
            if isinstance(column, np.ndarray) and (place := self._buffers.path_of(column))
        }
        step = draft.step
        try:
            connection = self._connection()
            connection.send((step.indices[rows].tolist(), step.keys[rows].tolist(), rows, shared))
            answer = connection.recv()
        except (EOFError, ConnectionError):
            raise DataError(
                "a loader process died, most often because memory ran out or a library crashed on "
                "a sample; run with processes=False to see where"
            ) from None
        self._crew.get().idle.put(connection)
        if isinstance(answer, Exception):
            raise answer
        for name, values in answer.items():
            columns[name][rows] = values


@functools.lru_cache(_MAPPINGS_KEPT)
def _mapped(path: str) -> mmap.mmap:
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    try:
        load = functools.cache(functools.partial(pickle.loads, connection.recv_bytes()))
        while request := connection.recv():
            try:
                answer = pickle.dumps(_fill(load(), *request))
            except Exception as error:
                answer = pickle.dumps(
                    error if isinstance(error, ShardkitError) else SampleError(cause_of(error))
                )
            connection.send_bytes(answer)
    except (EOFError, ConnectionError):
        return


def _fill(
    assembler: Assembler, indices: list[int], keys: list[int], rows: slice, shared: dict[str, Any]
) -> dict[str, Any]:
    step = Step(np.array(indices), np.ones(len(indices), bool), np.array(keys, np.uint64), 0)
    draft = assembler.begin(step, np.empty)
    for name, (path, shape, dtype) in shared.items():
        draft.columns[name] = np.frombuffer(_mapped(path), dtype).reshape(shape)[rows]
    assembler.fill(draft, 0, len(indices))
    return {n: column for n, column in draft.columns.items() if n not in shared}
