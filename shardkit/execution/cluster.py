"""Running the same tasks on a dask.distributed cluster."""

import functools
import itertools
import pickle
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.base.extras import needs
from shardkit.base.silence import silenced
from shardkit.base.version import __version__

with needs("dask"):
    import distributed

_CONNECT_SECONDS = 15
_TASKS_FOR_EACH_THREAD, _FEWEST_TASKS = 3, 64

_loading = threading.Lock()
_loaded: dict[str, Any] = {}


def run_on_cluster(
    scheduler: Any, work: bytes, tasks: Sequence[Any], report: Callable[[int, int], None]
) -> list[Any]:
    """`run_tasks` on a cluster, given as a client, an address or a scheduler file.

    The pickled `work` goes to the scheduler once, and from there to each worker that needs it.
    """
    results: list[Any] = [None] * len(tasks)
    waiting, name = iter(enumerate(tasks)), f"shardkit-{secrets.token_hex(8)}"
    with _client(scheduler) as client:
        with silenced():  # Dask advises scattering large data, which would die with a worker.
            shared = client.submit(bytes, work, key=f"{name}-work")
        numbers: dict[Any, int] = {}  # Of the tasks under way, by future.
        done = distributed.as_completed(loop=client.loop)

        def submit_more() -> None:
            threads = sum(client.nthreads().values())
            wanted = max(_TASKS_FOR_EACH_THREAD * threads, _FEWEST_TASKS)
            batch = dict(itertools.islice(waiting, max(wanted - len(numbers), 0)))
            if batch:
                run = functools.partial(_run_task, name, __version__)
                keys = [f"{name}-{number}" for number in batch]
                packed = list(map(pickle.dumps, batch.values()))  # Or Dask would look inside them.
                futures = client.map(run, packed, key=keys, work=shared)
                numbers.update(zip(futures, batch, strict=True))
                done.update(futures)

        try:
            submit_more()
            for futures in done.batches():
                for future in futures:
                    result, items, size = future.result()
                    results[numbers.pop(future)] = result
                    report(items, size)
                submit_more()
        except distributed.KilledWorker:
            raise DataError(
                "a task ended every worker that took it, most often because memory ran out or a "
                "library crashed on an input; give the workers more memory, and run it again"
            ) from None
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise StorageError(
                f"the scheduler was lost ({error}); run the same command again"
            ) from None
        finally:
            if client.status == "running":
                client.cancel([*numbers, shared])
    return results


@contextmanager
def _client(scheduler: Any) -> Iterator[Any]:
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    is_file = isinstance(scheduler, str) and scheduler.endswith(".json")
    try:
        place = {"scheduler_file": scheduler} if is_file else {"address": scheduler}
        if is_file:
            open(scheduler).close()  # Dask would wait for it for ever.
        client = distributed.Client(**place, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(
            f"no Dask scheduler answers at {scheduler} ({error}); give an address such as "
            "tcp://HOST:8786, or a scheduler file"
        ) from None
    with client:
        yield client


def _run_task(name: str, version: str, task: bytes, work: bytes) -> tuple[Any, int, int]:
    """Run one task on a worker. Returns its result, and the items and bytes that it reported."""
    if version != __version__:
        raise UsageError(f"a worker has shardkit {__version__}, not {version}; install the same")
    with _loading:
        if name not in _loaded:
            _loaded.clear()
            _loaded[name] = pickle.loads(work)
        function = _loaded[name]
    reports = [(0, 0)]
    result = function(pickle.loads(task), lambda *done: reports.append(done))
    return result, sum(items for items, _ in reports), sum(size for _, size in reports)
