"""Running each entry in a process of its own, in turns, and summing its runs up."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from shardkit.base.extras import install_hint, installed
from shardkit.execution.progress import Progress

_START_UP_SECONDS, _LOOK_SECONDS = 900, 0.2


@dataclass(frozen=True)
class Entry:
    name: str
    job: str
    """One of those in `child`."""
    settings: dict[str, Any]
    extra: str | None = None
    note: str = ""
    format: str = ""
    unsuitable: str | None = None


@dataclass(frozen=True)
class Timing:
    """Medians over the runs. `status` is "ok", "absent", "unsuitable" or "failed"."""

    loader: str
    format: str
    threads: int
    status: str
    note: str = ""
    samples: int = 0
    """Counted in all the timed runs."""
    samples_per_second: float = 0
    runs: list[float] = field(default_factory=list)
    spread: float = 0
    """The range of the runs, as a share of their median."""
    megabytes_per_second: float | None = None
    """Of shard bytes, so that it is the rate the storage must keep up."""
    cold_samples_per_second: float | None = None
    first_batch_seconds: float | None = None
    cpu_seconds_per_second: float | None = None
    peak_memory_bytes: int | None = None
    shuffle_quality: float | None = None
    """How far apart consecutive samples lie: 1 is a perfect shuffle, and 0 none."""


class _Failure(Exception):
    pass


def measure(entries: Sequence[Entry], runs: int, progress: bool | None) -> list[Timing]:
    """Every entry has its first run before any has its second, so that drift hits all alike."""
    ended: dict[int, tuple[str, str]] = {}
    for number, entry in enumerate(entries):
        if entry.unsuitable:
            ended[number] = "unsuitable", entry.unsuitable
        elif absent := [each for each in (entry.extra or "").split() if not installed(each)]:
            ended[number] = "absent", install_hint(absent[0])
    found: list[list[dict[str, Any]]] = [[] for _ in entries]
    with Progress("Timing", runs * (len(entries) - len(ended)), "runs", progress) as bar:
        for _ in range(runs):
            for number in (n for n in range(len(entries)) if n not in ended):
                try:
                    found[number].append(_run(entries[number]))
                except _Failure as failure:
                    ended[number] = "failed", str(failure)
                bar.advance(1, 0)
    return [
        _timing(entry, found[n], *ended.get(n, ("ok", entry.note)))
        for n, entry in enumerate(entries)
    ]


def _timing(entry: Entry, runs: list[dict[str, Any]], status: str, note: str) -> Timing:
    named = entry.name, entry.format, entry.settings["threads"], status, note
    if status != "ok":
        return Timing(*named)
    rates = [run["samples"] / run["seconds"] for run in runs]
    rate = statistics.median(rates)
    medians = {
        name: statistics.median(values)
        for name in runs[0].keys() - {"samples", "seconds"}
        if (values := [run[name] for run in runs if run[name] is not None])
    }
    return Timing(
        *named,
        sum(run["samples"] for run in runs),
        rate,
        rates,
        (max(rates) - min(rates)) / rate,
        **medians,
    )


def _run(entry: Entry) -> dict[str, Any]:
    command = [sys.executable, "-m", f"{__package__}.child", entry.job, entry.name]
    deadline, peak = time.monotonic() + _START_UP_SECONDS + 3 * entry.settings.get("seconds", 0), 0
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
        child = psutil.Popen(command, stdin=subprocess.PIPE, stdout=printed, stderr=errors)
        try:
            child.stdin.write(json.dumps(entry.settings).encode())
            child.stdin.close()
            while child.poll() is None:
                if time.monotonic() > deadline:
                    raise _Failure("it gave no result in time")
                peak = max(peak, sum(map(_own_memory, _tree(child))))
                time.sleep(_LOOK_SECONDS)
        finally:
            for process in _tree(child) if child.poll() is None else ():
                with suppress(psutil.Error):
                    process.kill()
        printed.seek(0)
        errors.seek(0)
        if child.returncode:
            last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise _Failure(last_words or f"exit status {child.returncode}")
        return {**json.loads(printed.read().splitlines()[-1]), "peak_memory_bytes": peak}


def _tree(process: Any) -> list[Any]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def _own_memory(process: Any) -> int:
    """Mapped files are left out: they are the page cache, which all loaders use."""
    with suppress(psutil.Error):
        memory = process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0
