"""The child process that times one loader: `python -m ...bench.run NAME WORKLOAD_JSON`."""

import importlib
import json
import sys
import time
from collections.abc import Iterator

from shardkit import opening
from shardkit.operations.bench.contenders import CONTENDERS, Epoch
from shardkit.operations.bench.workload import Workload


def _endless(epoch: Epoch) -> Iterator[int]:
    while True:
        counts = iter(epoch())
        yield next(counts)  # An empty epoch is an error here, and not an endless loop.
        yield from counts


def _consume(counts: Iterator[int], seconds: float) -> tuple[int, float]:
    started, samples = time.perf_counter(), 0
    while True:
        samples += next(counts)
        if (elapsed := time.perf_counter() - started) >= seconds:
            return samples, elapsed


def main(name: str, settings: str) -> None:
    contender, workload = CONTENDERS[name], Workload(**json.loads(settings))
    if contender.extra:
        importlib.import_module(f"shardkit.loaders.{contender.extra}")  # Imports are not timed.
    started = time.perf_counter()
    counts = _endless(contender.start(opening.open(workload.path), workload))
    next(counts)
    first_batch = time.perf_counter() - started
    _consume(counts, workload.seconds / 2)
    print(json.dumps([*_consume(counts, workload.seconds), first_batch]))


if __name__ == "__main__":
    main(*sys.argv[1:])
