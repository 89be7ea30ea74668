"""Making the rows of a batch in worker processes, for work that holds the GIL.

Each of the loader's threads hands its rows to a process and waits. Large arrays lie in shared
memory, so only small values are pickled.
"""

import functools
import mmap
import os
import pickle
import queue
import signal
import weakref
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import numpy as np

from shardkit.base.errors import DataError, SampleError, ShardkitError, cause_of
from shardkit.base.forks import PerProcess
from shardkit.base.memory import is_samples_fault
from shardkit.core.schema import Columns
from shardkit.execution.workers import pickled
from shardkit.loaders.assembly import Assembler, Draft
from shardkit.loaders.buffers import SharedBufferPool
from shardkit.order import Step

_SharedColumn = tuple[str, tuple[int, ...], str]
"""The path by which a worker maps a column, and the column's shape and dtype."""


_Started = list[tuple[BaseProcess, Connection]]


class Workers:
    """A loader's worker processes.

    They start with the first batch, and end when this object or its process does.
    """

    def __init__(self, assembler: Assembler, buffers: SharedBufferPool) -> None:
        self._assembler, self._buffers = assembler, buffers
        self._idle: PerProcess[queue.SimpleQueue[Connection]] = PerProcess(queue.SimpleQueue)
        self._started_by_process: PerProcess[_Started] = PerProcess(list)
        weakref.finalize(self, _stop, self._started_by_process)

    def __reduce__(self) -> tuple[object, ...]:
        return Workers, (self._assembler, self._buffers)

    @property
    def _started(self) -> _Started:
        return self._started_by_process.get()

    def _connection(self) -> Connection:
        """The connection to an idle worker, or else to a new one."""
        try:
            return self._idle.get().get_nowait()
        except queue.Empty:
            return self._start_worker()

    def _start_worker(self) -> Connection:
        from loky.backend import get_context

        work, context = pickled(self._assembler), get_context("loky")
        ours: Connection
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        self._started.append((process, ours))
        ours.send_bytes(work)
        return ours

    def fill(self, draft: Draft, start: int, stop: int) -> None:
        """Have a worker do `Assembler.fill`, and wait for it."""
        rows, columns, step = slice(start, stop), draft.columns, draft.step
        shared = self._shared_among(columns)
        try:
            connection = self._connection()
            connection.send((step.indices[rows].tolist(), step.keys[rows].tolist(), rows, shared))
            answer = connection.recv()
        except (EOFError, ConnectionError):
            raise DataError(
                "a loader process died, most often because memory ran out or a library crashed on "
                "a sample; run with processes=False to see where"
            ) from None
        self._idle.get().put(connection)
        if isinstance(answer, Exception):
            raise answer
        for name, values in answer.items():
            columns[name][rows] = values

    def _shared_among(self, columns: Columns) -> dict[str, _SharedColumn]:
        shared = {}
        for name, column in columns.items():
            if not isinstance(column, np.ndarray):
                continue
            path = self._buffers.path_of(column)
            if path:
                shared[name] = path, column.shape, column.dtype.str
        return shared


def _stop(started: PerProcess[_Started]) -> None:
    for process, connection in started.get():
        connection.close()
        process.terminate()
        process.join()


_mappings: dict[str, tuple[int, mmap.mmap]] = {}


def _mapped(path: str) -> mmap.mmap:
    """The memory at a path. The inode tells whether the path has passed to another piece."""
    inode = os.stat(path).st_ino
    if path not in _mappings or _mappings[path][0] != inode:
        with open(path, "r+b") as file:
            _mappings[path] = inode, mmap.mmap(file.fileno(), 0)
    return _mappings[path][1]


def _serve(connection: Connection) -> None:
    """A worker's life: it receives the assembler, then answers requests until its parent goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    try:
        load = functools.cache(functools.partial(pickle.loads, connection.recv_bytes()))
        while request := connection.recv():
            try:
                answer = pickle.dumps(_fill(load(), *request))
            except ShardkitError as error:
                answer = pickle.dumps(error)
            except Exception as error:
                is_explained_later = not is_samples_fault(error)
                answer = pickle.dumps(error if is_explained_later else SampleError(cause_of(error)))
            connection.send_bytes(answer)
    except (EOFError, ConnectionError):
        return


def _fill(
    assembler: Assembler,
    indices: list[int],
    keys: list[int],
    rows: slice,
    shared: dict[str, _SharedColumn],
) -> Columns:
    """Write some rows of the shared columns in place, and return those rows of the others."""
    step = Step(np.array(indices), np.ones(len(indices), bool), np.array(keys, np.uint64), 0)
    draft = assembler.begin(step, np.empty)
    for name, (path, shape, dtype) in shared.items():
        draft.columns[name] = np.frombuffer(_mapped(path), dtype).reshape(shape)[rows]
    assembler.fill(draft, 0, len(indices))
    return {name: column for name, column in draft.columns.items() if name not in shared}
