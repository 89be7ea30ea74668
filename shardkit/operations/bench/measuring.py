"""Running each entry in a process of its own, in turns, and summing its runs up."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import psutil

from shardkit.base.extras import install_hint, installed
from shardkit.execution.progress import Progress

_START_UP_SECONDS, _LOOK_SECONDS = 900, 0.2

REFUSE_FALLBACK = "--refuse-fallback"
"""Makes the child fail if DALI decodes an image on the CPU that was meant for the GPU."""

Job = Literal["load", "write", "pipeline", "feed"]
Status = Literal["ok", "absent", "unsuitable", "failed"]
Figures = dict[str, Any]
"""What one run measured: `samples`, `seconds`, and any of the optional attributes of `Timing`."""


@dataclass(frozen=True)
class Entry:
    """One thing to time in a child process."""

    name: str
    job: Job
    settings: dict[str, Any]
    """The job's arguments, which reach the child as JSON. All jobs have `threads`."""
    extra: str | None = None
    """The extras that it needs, with spaces between them."""
    note: str = ""
    format: str = ""
    unsuitable: str | None = None
    """Why it cannot run on this dataset, if it cannot."""
    on_gpu: bool = False

    @property
    def child_arguments(self) -> list[str]:
        """The command line of the process that times it."""
        flags = [REFUSE_FALLBACK] if self.on_gpu and self.extra == "dali" else []
        return [self.job, self.name, *flags]


@dataclass(frozen=True)
class Timing:
    """One loader's figures, as medians over its runs. Unless `status` is "ok", `note` says why."""

    loader: str
    format: str
    threads: int
    status: Status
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
    """Time each entry `runs` times. The entries take turns, so that drift affects all alike."""
    stopped: dict[int, tuple[Status, str]] = {}
    for number, entry in enumerate(entries):
        absent = [extra for extra in (entry.extra or "").split() if not installed(extra)]
        if entry.unsuitable:
            stopped[number] = "unsuitable", entry.unsuitable
        elif absent:
            stopped[number] = "absent", install_hint(absent[0])
    found: list[list[Figures]] = [[] for _ in entries]
    with Progress("Timing", runs * (len(entries) - len(stopped)), "runs", progress) as bar:
        for _ in range(runs):
            for number, entry in enumerate(entries):
                if number in stopped:
                    continue
                try:
                    found[number].append(_run(entry))
                except _Failure as failure:
                    stopped[number] = "failed", str(failure)
                bar.advance(1, 0)
    timings = []
    for number, entry in enumerate(entries):
        status, note = stopped.get(number, ("ok", entry.note))
        timing = Timing(entry.name, entry.format, entry.settings["threads"], status, note)
        timings.append(_with_figures(timing, found[number]) if status == "ok" else timing)
    return timings


def _with_figures(timing: Timing, runs: list[Figures]) -> Timing:
    rates = [run["samples"] / run["seconds"] for run in runs]
    rate = statistics.median(rates)
    medians = {}
    for name in runs[0].keys() - {"samples", "seconds"}:
        values = [run[name] for run in runs if run[name] is not None]
        if values:
            medians[name] = statistics.median(values)
    return replace(
        timing,
        samples=sum(run["samples"] for run in runs),
        samples_per_second=rate,
        runs=rates,
        spread=(max(rates) - min(rates)) / rate,
        **medians,
    )


def _run(entry: Entry) -> Figures:
    """Run an entry once in a child process, and watch its memory meanwhile."""
    command = [sys.executable, "-m", f"{__package__}.child", *entry.child_arguments]
    deadline = time.monotonic() + _START_UP_SECONDS + 3 * entry.settings.get("seconds", 0)
    peak = 0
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
            if child.poll() is None:
                _kill_tree(child)
        printed.seek(0)
        errors.seek(0)
        if child.returncode:
            last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise _Failure(last_words or f"exit status {child.returncode}")
        return {**json.loads(printed.read().splitlines()[-1]), "peak_memory_bytes": peak}


def _kill_tree(child: psutil.Process) -> None:
    for process in _tree(child):
        with suppress(psutil.Error):
            process.kill()


def _tree(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def _own_memory(process: psutil.Process) -> int:
    """Resident bytes, without mapped files: those are the page cache, which all loaders use."""
    with suppress(psutil.Error):
        memory = process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0
