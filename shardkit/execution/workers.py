"""Running independent tasks in worker processes."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import cloudpickle

from shardkit.base.errors import DataError, UsageError, cause_of
from shardkit.base.heartbeat import heartbeats_paused
from shardkit.base.units import whole_number

Task = TypeVar("Task")
Result = TypeVar("Result")
Report = Callable[[int, int], None]
"""Called with the items and bytes done since the last call."""

_Packed = tuple[bytes, list[pickle.PickleBuffer]]
"""A pickle, and the memory of the arrays that it refers to."""

_POLL_SECONDS = 0.05
_FORK_UNSAFE_MODULES = ("torch", "tensorflow", "jax", "nvidia.dali", "numba")


def usable_cores() -> int:
    """The cores this process may use, which under Slurm or taskset are not all the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_tasks(
    work: Callable[[Task, Report], Result],
    tasks: Sequence[Task],
    workers: int | None,
    report: Report,
    scheduler: Any = None,
) -> list[Result]:
    """Return `work(task, report)` for each task, in order.

    `work` is sent to each worker once, so what the tasks share belongs in it. The first
    exception stops all workers and is raised here; so is the death of a worker. With a Dask
    `scheduler`, the tasks run there, and those of a lost worker run again.
    """
    if scheduler is not None and tasks:
        from shardkit.execution.cluster import run_on_cluster

        return run_on_cluster(scheduler, pickled(work), tasks, report)
    most_workers = usable_cores() if workers is None else whole_number("workers", workers)
    count = min(most_workers, len(tasks))
    if count <= 1 or multiprocessing.current_process().daemon:
        return [work(task, report) for task in tasks]

    reports, report_sender = multiprocessing.Pipe(duplex=False)
    stop_receiver, stop = multiprocessing.Pipe(duplex=False)
    with reports, report_sender, stop_receiver, stop, ExitStack() as stack:
        try:
            with heartbeats_paused():
                context = _process_context()
                setup = (_packed(work, context), report_sender, stop_receiver, os.getpid())
                pool = ProcessPoolExecutor(count, context, _start_worker, setup)
                stack.enter_context(pool)
                first = pool.submit(_run_task, tasks[0])  # This forks all the workers.
            others = [pool.submit(_run_task, task) for task in tasks[1:]]
            return _collect([first, *others], reports, report)
        except BrokenProcessPool:
            raise DataError(
                "a worker process died, most often because memory ran out or a library crashed "
                "on an input; run the same command again, with fewer workers, "
                "or with one to see where it stops"
            ) from None
        except BaseException:
            stop.send(None)
            raise


def _collect(futures: list[Future[Result]], reports: Connection, report: Report) -> list[Result]:
    """The results in order. Reports are passed on meanwhile, and any failure is raised at once."""
    failed: list[Future[Result]] = []

    def note_failure(done: Future[Result]) -> None:
        if done.exception():
            failed.append(done)

    for future in futures:
        future.add_done_callback(note_failure)
    for future in futures:
        finished = False
        while not finished:
            finished = bool(wait([future], _POLL_SECONDS).done)
            while reports.poll():
                report(*reports.recv())
            if failed:
                failed[0].result()
    return [future.result() for future in futures]


def _packed(work: object, context: Any) -> _Packed:
    """The work for local workers. Forked ones share its arrays, and so need no copy each."""
    if context.get_start_method() != "fork":
        return pickled(work), []
    buffers: list[pickle.PickleBuffer] = []
    return pickled(work, buffers.append), buffers


def pickled(
    work: object, take_buffer: Callable[[pickle.PickleBuffer], None] | None = None
) -> bytes:
    """The work as bytes for other processes. Raises UsageError if it cannot be pickled."""
    try:
        return bytes(cloudpickle.dumps(work, protocol=5, buffer_callback=take_buffer))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise UsageError(
            f"the source cannot be sent to worker processes ({cause_of(error)}); open files and "
            "connections on first use instead of in __init__, or use one process"
        ) from error


def _process_context() -> Any:
    """The way to start workers: fork, which is instant, unless a thread might be holding a lock.

    Otherwise loky starts fresh interpreters. Unlike "spawn" it does not run the main script again,
    so notebooks and scripts with no `__main__` guard work.
    """
    has_framework = any(module in sys.modules for module in _FORK_UNSAFE_MODULES)
    threaded = threading.active_count() > 1 or has_framework
    if sys.platform == "linux" and not threaded:
        return multiprocessing.get_context("fork")
    from loky.backend import get_context

    return get_context("loky")


class _Worker:
    """What a worker process keeps between its tasks."""

    def __init__(self, pickled_work: _Packed, reports: Connection) -> None:
        self._pickled_work, self._reports = pickled_work, reports
        self._work: Any = None

    def run(self, task: object) -> Any:
        # Unpickling waits for the first task, from where an error can reach the parent.
        if self._work is None:
            content, buffers = self._pickled_work
            self._work = pickle.loads(content, buffers=buffers)
        return self._work(task, self._report)

    def _report(self, items: int, size: int) -> None:
        self._reports.send((items, size))


_worker: _Worker


def _start_worker(work: _Packed, reports: Connection, stop: Connection, parent: int) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    _worker = _Worker(work, reports)
    threading.Thread(target=_exit_when_unwanted, args=(stop, parent), daemon=True).start()


def _exit_when_unwanted(stop: Connection, parent: int) -> None:
    while os.getppid() == parent and not stop.poll(0.1):
        pass
    os._exit(1)


def _run_task(task: object) -> Any:
    return _worker.run(task)
