"""Making batches ahead of the caller, in threads."""

import functools
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import numpy as np

from shardkit.core.source import Source
from shardkit.loaders.assembly import Draft
from shardkit.order import Step
from shardkit.storage.cancelling import abandonable
from shardkit.storage.downloads import Downloads

T = TypeVar("T")
Fill = Callable[[Draft, int, int], None]

_TASKS_PER_THREAD = 2


class _InFlight(Generic[T]):
    """A batch whose parts are queued. The thread that ends the last part finishes it."""

    def __init__(self, fill: Fill, draft: Draft, parts: int, finish: Callable[[Draft], T]) -> None:
        self.step = draft.step
        self._fill, self._draft, self._finish = fill, draft, finish
        self._left, self._lock = parts, threading.Lock()
        self._batch: list[T] = []
        self.futures: list[Future[None]] = []

    def run_part(self, start: int, stop: int) -> None:
        self._fill(self._draft, start, stop)
        with self._lock:
            self._left -= 1
            is_last = not self._left
        if is_last:
            self._batch.append(self._finish(self._draft))
            del self._draft

    def result(self) -> T:
        for future in self.futures:
            future.result()
        return self._batch.pop()


def prefetched(
    drafts: Iterator[Draft],
    fill: Fill,
    finish: Callable[[Draft], T],
    threads: int,
    depth: int,
    downloads: Downloads,
) -> Generator[tuple[Step, T], None, None]:
    """Batches in order, `depth` of them under way. Closing the generator ends the threads.

    With many threads each batch is split among them, so memory does not grow with their number.
    Closing or interrupting it cancels `downloads`.
    """
    pool = ThreadPoolExecutor(threads, "shardkit-loader", downloads.adopt_thread)
    wanted_parts = math.ceil(_TASKS_PER_THREAD * threads / depth)

    def submit(draft: Draft) -> _InFlight[T]:
        count = len(draft.step.indices)
        parts = min(wanted_parts, count)
        batch = _InFlight(fill, draft, parts, finish)
        bounds = itertools.pairwise(count * part // parts for part in range(parts + 1))
        batch.futures = [pool.submit(batch.run_part, *rows) for rows in bounds]
        return batch

    try:
        queue = deque(map(submit, itertools.islice(drafts, depth)))
        while queue:
            first = queue.popleft()
            queue.extend(map(submit, itertools.islice(drafts, 1)))
            yield first.step, first.result()
    except (GeneratorExit, KeyboardInterrupt, SystemExit):
        downloads.cancel()  # A thread may be waiting for a server that has stalled.
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def cancellable(fill: Fill) -> Fill:
    """A `fill` that waits for another process, changed to give up when its loader ends."""
    return functools.partial(abandonable, fill)


def read_ahead(
    source: Source, steps: Iterator[Step], steps_per_window: int, downloads: Downloads
) -> Generator[Step, None, None]:
    """Pass steps on, announcing each window of a block shuffle while the one before is in use."""
    current: list[Step] = []
    while following := list(itertools.islice(steps, steps_per_window)):
        indices = np.concatenate([step.indices for step in following])
        downloads.plan(functools.partial(source.will_read, indices))
        yield from current
        current = following
    yield from current
