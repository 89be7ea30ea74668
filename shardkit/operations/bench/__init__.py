"""Timing every installed loader on one dataset."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from shardkit import dataset, opening
from shardkit.errors import UsageError
from shardkit.extras import install_hint, installed
from shardkit.operations.bench.contenders import CONTENDERS
from shardkit.operations.bench.workload import Workload
from shardkit.progress import Progress
from shardkit.storage.paths import PathLike
from shardkit.units import whole_number
from shardkit.workers import usable_cores

__all__ = ["Benchmark", "Timing", "bench"]

_LARGEST_BATCH, _BATCH_BYTES = 128, 128 << 20
_START_UP_SECONDS = 600


@dataclass(frozen=True)
class Timing:
    """One loader's figures. `status` is "ok", "absent", "unsuitable" or "failed"."""

    loader: str
    status: str
    note: str = ""
    samples: int = 0
    samples_per_second: float = 0
    megabytes_per_second: float = 0
    """Of shard bytes, so that it is the rate the storage must keep up."""
    first_batch_seconds: float = 0


@dataclass(frozen=True)
class Benchmark:
    """`str()` gives a table."""

    workload: Workload
    timings: list[Timing]

    @property
    def errors(self) -> list[str]:
        return [f"{t.loader} failed: {t.note}" for t in self.timings if t.status == "failed"]

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self.workload), "loaders": list(map(asdict, self.timings))}

    def __str__(self) -> str:
        lines = [
            str(self.workload),
            f"{'loader':<16}{'samples/s':>10}{'MB/s':>9}{'first batch':>13}",
        ]
        for timing in self.timings:
            figures = (
                f"{timing.samples_per_second:>10,.0f}{timing.megabytes_per_second:>9,.1f}"
                f"{timing.first_batch_seconds:>11.2f} s"
            )
            shown = figures if timing.status == "ok" else f"{timing.status:>10}"
            lines.append(f"{timing.loader:<16}{shown}  {timing.note}".rstrip())
        return "\n".join(lines)


def bench(
    path: PathLike,
    loaders: Sequence[str] = (),
    *,
    batch_size: int | None = None,
    threads: int | None = None,
    seconds: float = 5.0,
    progress: bool | None = None,
) -> Benchmark:
    """Time loaders on a dataset, each in its own process, doing the same work.

    Args:
        path: A converted dataset.
        loaders: Names; by default all. One that is absent or cannot read the format says so.
        batch_size: By default 128, or fewer when samples are large.
        threads: Threads or workers for each loader; by default the usable cores.
        seconds: How long each is timed, after a warm-up of half as long.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    if unknown := set(loaders) - CONTENDERS.keys():
        raise UsageError(
            f"there is no loader {min(unknown)!r}; choose from {', '.join(CONTENDERS)}"
        )
    data = opening.open(path)
    fitting = max(1, min(_LARGEST_BATCH, len(data), _BATCH_BYTES * len(data) // data.size))
    workload = Workload.of(
        data,
        str(path),
        whole_number("batch_size", fitting if batch_size is None else batch_size),
        whole_number("threads", usable_cores() if threads is None else threads),
        seconds,
    )
    timings = []
    with Progress("Timing", len(loaders or CONTENDERS), "loaders", progress) as bar:
        for name in loaders or CONTENDERS:
            timings.append(_time(name, workload, data))
            bar.advance(1, timings[-1].samples * data.size // len(data))
    return Benchmark(workload, timings)


def _time(name: str, workload: Workload, data: dataset.Dataset) -> Timing:
    contender, format = CONTENDERS[name], data.shards[0].format.name
    if contender.formats and format not in contender.formats:
        return Timing(name, "unsuitable", f"it does not read {format}")
    if contender.extra and not installed(contender.extra):
        return Timing(name, "absent", install_hint(contender.extra))
    command = [sys.executable, "-m", f"{__name__}.run", name, json.dumps(asdict(workload))]
    limit = _START_UP_SECONDS + 2 * workload.seconds
    try:
        child = subprocess.run(command, capture_output=True, text=True, timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        return Timing(name, "failed", f"no result within {limit:.0f} s")
    if child.returncode:
        last_words = child.stderr.strip().rpartition("\n")[2]
        return Timing(name, "failed", last_words or f"exit status {child.returncode}")
    samples, elapsed, first_batch = json.loads(child.stdout.splitlines()[-1])
    rate = samples / elapsed
    return Timing(
        name, "ok", contender.note, samples, rate, rate * data.size / len(data) / 1e6, first_batch
    )
