"""The process that times one entry, with its settings on stdin and its figures on stdout."""

import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import psutil

from shardkit.core.schema import KEY
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.operations.bench.contenders import CONTENDERS
from shardkit.operations.bench.measuring import REFUSE_FALLBACK, Figures
from shardkit.operations.bench.workload import Epoch, Workload
from shardkit.storage.paths import Location
from shardkit.storage.reading import OpenFile

_ORDER_SAMPLES, _MOST_KEYS = 20_000, 3_000_000
_WATCHED_SECONDS = 0.5
_DALI_NOTE = re.compile(r"(.*?\.(?:tar|tfrecord))\D+(\d+)")


def _endless(epoch: Epoch) -> Iterator[Sequence[Any]]:
    while True:
        batches = iter(epoch())
        yield next(batches)  # An empty epoch is an error here, and not an endless loop.
        yield from batches


def _consume(
    batches: Iterator[Sequence[Any]],
    seconds: float,
    most: float = np.inf,
    seen: list[Any] | None = None,
) -> tuple[int, float]:
    """Take batches for `seconds`, or up to `most` samples, and return the samples and the time.

    It goes on until it has a sample. The first samples' items are added to `seen`.
    """
    started = time.perf_counter()
    samples = 0
    while True:
        elapsed = time.perf_counter() - started
        if samples and (elapsed >= seconds or samples >= most):
            return samples, elapsed
        batch = next(batches)
        samples += len(batch)
        if seen is not None and len(seen) < _ORDER_SAMPLES:
            seen.extend(batch)


def _cpu_seconds() -> float:
    """The user and system time of this process and its descendants, running or ended."""
    own = psutil.Process()
    processes = [own, *own.children(recursive=True)]
    return float(sum(sum(process.cpu_times()[:4]) for process in processes))


def _steady(
    batches: Iterator[Sequence[Any]], seconds: float, seen: list[Any] | None = None
) -> Figures:
    """Time a loader after a warm-up."""
    _consume(batches, seconds / 3, seen=seen)
    before = _cpu_seconds()
    samples, elapsed = _consume(batches, seconds)
    return {
        "samples": samples,
        "seconds": elapsed,
        "cpu_seconds_per_second": (_cpu_seconds() - before) / elapsed,
    }


def _load(name: str, settings: dict[str, Any]) -> Figures:
    """Time a loader: first from a cold cache, for at most an epoch, and then from a warm one."""
    contender, work = CONTENDERS[name], Workload(**settings)
    if contender.extra:
        importlib.import_module(f"shardkit.loaders.{contender.extra}")  # Imports are not timed.
    data = opening.open(work.path)
    local = [] if data.is_remote else [shard.path for shard in data.shards]
    is_cold = work.cold and bool(local) and hasattr(os, "posix_fadvise")
    if is_cold:
        for path in local:
            OpenFile(path).evict()
    started = time.perf_counter()
    batches = _endless(contender.start(data, work))
    seen = list(next(batches))
    first_batch = time.perf_counter() - started
    cold = None
    if is_cold and len(seen) < len(data):
        samples, elapsed = _consume(batches, work.seconds, len(data) - len(seen), seen)
        cold = samples / elapsed
    if data.size < psutil.virtual_memory().available / 2:
        _bring_into_cache(local)
    found = _steady(batches, work.seconds, seen)
    return found | {
        "megabytes_per_second": found["samples"] / found["seconds"] * data.size / len(data) / 1e6,
        "cold_samples_per_second": cold,
        "first_batch_seconds": first_batch,
        "shuffle_quality": _shuffle_quality(data, seen[: len(data)]) if work.cold else None,
    }


def _bring_into_cache(paths: Sequence[Location]) -> None:
    for path in paths:
        for _ in OpenFile(path).chunks():
            pass


def _shuffle_quality(data: Dataset, seen: list[Any]) -> float | None:
    """The mean distance between consecutive samples, over that of a uniform shuffle."""
    is_known = len(seen) >= 2 and seen[0] is not None
    is_too_large = len(data) > _MOST_KEYS or (data.is_remote and data.size > 1 << 30)
    if not is_known or is_too_large:
        return None
    places: Sequence[float] = seen
    if isinstance(seen[0], str):
        places = _places_of_keys(data, seen)
    elif isinstance(seen[0], bytes):
        places = _places_of_dali_notes(data, seen)
    uniform_distance = (len(data) + 1) / 3
    return float(np.abs(np.diff(places)).mean() / uniform_distance)


def _places_of_keys(data: Dataset, keys: Sequence[str]) -> list[int]:
    all_keys = data.read_columns(np.arange(len(data)), [KEY])[KEY]
    places = {key: place for place, key in enumerate(all_keys)}
    return [places[key] for key in keys]


def _places_of_dali_notes(data: Dataset, notes: Sequence[bytes]) -> list[float]:
    """Estimates of where samples lie in the dataset, from the file and offset that DALI gives."""
    starts, samples_per_byte = {}, {}
    start = 0
    for shard in data.shards:
        starts[str(shard.path)] = start
        samples_per_byte[str(shard.path)] = shard.entry.samples / shard.entry.size
        start += shard.entry.samples
    places = []
    for note in notes:
        if match := _DALI_NOTE.match(note.decode()):
            path, offset = match.groups()
            places.append(starts[path] + int(offset) * samples_per_byte[path])
    return places


def _from_suite(module: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.suite.{module}")


def _write(name: str, settings: dict[str, Any]) -> Figures:
    action = _from_suite("writers").prepared(name, settings)
    started = time.perf_counter()
    return {"samples": action(), "seconds": time.perf_counter() - started}


def _pipeline(name: str, settings: dict[str, Any]) -> Figures:
    start = _from_suite("pipelines").PIPELINES[name]
    batches = _endless(start(settings["path"], settings["threads"]))
    next(batches)
    return _steady(batches, settings["seconds"])


def _feed(name: str, settings: dict[str, Any]) -> Figures:
    from shardkit.operations.bench.feeding.feeders import start_feeding
    from shardkit.operations.bench.feeding.task import Task

    task = Task(**settings)
    batches = _endless(start_feeding(name, task))
    next(batches)
    return _steady(batches, task.seconds)


def _require_no_fallback(job: str, name: str, settings: dict[str, Any]) -> None:
    """Make a short run of its own, since watching the decoders logs each image and slows them."""
    from shardkit.loaders.dali.fallbacks import refusing_fallback

    with refusing_fallback():
        _JOBS[job](name, settings | {"seconds": min(settings["seconds"], _WATCHED_SECONDS)})


_JOBS: dict[str, Callable[[str, dict[str, Any]], Figures]] = {
    "load": _load,
    "write": _write,
    "pipeline": _pipeline,
    "feed": _feed,
}

if __name__ == "__main__":
    _job, _name, *_flags = sys.argv[1:]
    _settings = json.load(sys.stdin)
    if REFUSE_FALLBACK in _flags:
        _require_no_fallback(_job, _name, _settings)
    _figures = _JOBS[_job](_name, _settings)
    print(f"\n{json.dumps(_figures)}", flush=True)  # On a line of its own: libraries print too.
