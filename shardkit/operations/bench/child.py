"""The process that times one entry, with its settings on stdin and its figures on stdout."""

import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import psutil

from shardkit.core.schema import KEY
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.operations.bench.contenders import CONTENDERS
from shardkit.operations.bench.workload import Epoch, Workload
from shardkit.storage.reading import OpenFile

_ORDER_SAMPLES, _MOST_KEYS = 20_000, 3_000_000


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
    started, samples = time.perf_counter(), 0
    while ((elapsed := time.perf_counter() - started) < seconds and samples < most) or not samples:
        samples += len(batch := next(batches))
        if seen is not None and len(seen) < _ORDER_SAMPLES:
            seen.extend(batch)
    return samples, elapsed


def _cpu_seconds() -> float:
    own = psutil.Process()
    return float(sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True))))


def _steady(
    batches: Iterator[Sequence[Any]], seconds: float, seen: list[Any] | None = None
) -> dict[str, Any]:
    _consume(batches, seconds / 3, seen=seen)
    before = _cpu_seconds()
    samples, elapsed = _consume(batches, seconds)
    return {
        "samples": samples,
        "seconds": elapsed,
        "cpu_seconds_per_second": (_cpu_seconds() - before) / elapsed,
    }


def _load(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """First from a cold cache, for at most an epoch, and then from a warm one."""
    contender, work = CONTENDERS[name], Workload(**settings)
    if contender.extra:
        importlib.import_module(f"shardkit.loaders.{contender.extra}")  # Imports are not timed.
    data = opening.open(work.path)
    local = [] if data.is_remote else [shard.path for shard in data.shards]
    is_cold = work.cold and bool(local) and hasattr(os, "posix_fadvise")
    for path in local if is_cold else ():
        OpenFile(path).evict()
    started = time.perf_counter()
    batches = _endless(contender.start(data, work))
    seen = list(next(batches))
    first_batch, cold = time.perf_counter() - started, None
    if is_cold and len(seen) < len(data):
        samples, elapsed = _consume(batches, work.seconds, len(data) - len(seen), seen)
        cold = samples / elapsed
    for path in local if data.size < psutil.virtual_memory().available / 2 else ():
        for _ in OpenFile(path).chunks():
            pass
    found = _steady(batches, work.seconds, seen)
    return found | {
        "megabytes_per_second": found["samples"] / found["seconds"] * data.size / len(data) / 1e6,
        "cold_samples_per_second": cold,
        "first_batch_seconds": first_batch,
        "shuffle_quality": _shuffle_quality(data, seen[: len(data)]) if work.cold else None,
    }


def _shuffle_quality(data: Dataset, seen: list[Any]) -> float | None:
    """The mean distance between consecutive samples, over that of a uniform shuffle."""
    if (
        len(seen) < 2
        or seen[0] is None
        or len(data) > _MOST_KEYS
        or (data.is_remote and data.size > 1 << 30)
    ):
        return None
    if isinstance(seen[0], str):
        keys = data.read_columns(np.arange(len(data)), [KEY])[KEY]
        seen = list(map({key: place for place, key in enumerate(keys)}.__getitem__, seen))
    elif isinstance(seen[0], bytes):  # DALI tells the file and the offset.
        starts = dict(
            zip(
                (str(s.path) for s in data.shards),
                np.cumsum([0, *data.shard_counts]).tolist(),
                strict=False,
            )
        )
        density = {str(shard.path): shard.entry.samples / shard.entry.size for shard in data.shards}
        found = [re.match(r"(.*?\.(?:tar|tfrecord))\D+(\d+)", each.decode()) for each in seen]
        seen = [starts[each[1]] + int(each[2]) * density[each[1]] for each in found if each]
    return float(np.abs(np.diff(seen)).mean() / ((len(data) + 1) / 3))


def _from_suite(module: str) -> Any:
    return importlib.import_module(f"{__package__}.suite.{module}")


def _write(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    action = _from_suite("writers").prepared(name, settings)
    started = time.perf_counter()
    return {"samples": action(), "seconds": time.perf_counter() - started}


def _pipeline(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    batches = _endless(
        _from_suite("pipelines").PIPELINES[name](settings["path"], settings["threads"])
    )
    next(batches)
    return _steady(batches, settings["seconds"])


_JOBS: dict[str, Callable[[str, dict[str, Any]], dict[str, Any]]] = {
    "load": _load,
    "write": _write,
    "pipeline": _pipeline,
}

if __name__ == "__main__":
    print(f"\n{json.dumps(_JOBS[sys.argv[1]](sys.argv[2], json.load(sys.stdin)))}", flush=True)
