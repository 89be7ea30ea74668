"""Timing every installed loader on a dataset, or the standard suite on generated inputs."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from shardkit.base.errors import UsageError
from shardkit.base.units import whole_number
from shardkit.datasets import opening
from shardkit.datasets.dataset import Dataset
from shardkit.execution.workers import usable_cores
from shardkit.formats import FORMATS
from shardkit.operations.bench.chart import draw_chart
from shardkit.operations.bench.contenders import CONTENDERS, has_gpu
from shardkit.operations.bench.measuring import Entry, Timing, measure
from shardkit.operations.bench.results import Benchmark
from shardkit.operations.bench.suite import Suite, run_suite
from shardkit.operations.bench.workload import BATCH_SIZE, Workload
from shardkit.operations.convert import convert
from shardkit.operations.wording import cause_and_remedy
from shardkit.storage import paths
from shardkit.storage.writing import make_folder, write_atomically

__all__ = ["Benchmark", "Suite", "Timing", "bench"]

_BATCH_BYTES = 128 << 20


def bench(
    path: paths.PathLike | None = None,
    loaders: Sequence[str] = (),
    *,
    batch_size: int | None = None,
    threads: int | Sequence[int] | None = None,
    seconds: float | None = None,
    runs: int | None = None,
    all_formats: bool = False,
    photos: paths.PathLike | None = None,
    full: bool = False,
    scratch: paths.PathLike | None = None,
    chart: paths.PathLike | None = None,
    progress: bool | None = None,
) -> Benchmark | Suite:
    """Time loaders doing the same work, each in its own process, in interleaved runs.

    Args:
        path: A dataset. Without one, the standard suite runs, with writers and indexers too.
        loaders: Names; by default all. One that is absent or cannot read the format says so.
        batch_size: By default 128, or fewer when samples are large.
        threads: Threads or workers for each loader, or several counts to try; by default the cores.
        seconds: How long each run is timed, after a warm-up; 3 by default.
        runs: How often each is run; 3 by default.
        all_formats: Convert the samples to the other formats, and time those too.
        photos: For the suite, photographs to cut its images from; by default they are synthetic.
        full: Run the suite at the size that its targets are for, not the quick one.
        scratch: Where temporary data goes; by default the system's folder for that.
        chart: A .png file to draw the result in.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    unknown = set(loaders) - CONTENDERS.keys()
    if unknown:
        raise UsageError(
            f"there is no loader {min(unknown)!r}; choose from {', '.join(CONTENDERS)}"
        )
    if chart and paths.locate(chart).suffix.lower() != ".png":
        raise UsageError(f"the chart {chart} must be a .png file")
    counts = _thread_counts(threads)
    is_quick = path is None and not full
    default_runs, default_seconds = (1, 0.3) if is_quick else (3, 3.0)
    runs = whole_number("runs", default_runs if runs is None else runs)
    seconds = seconds or default_seconds
    if path is None and (loaders or batch_size or all_formats or len(counts) != 1):
        raise UsageError("the suite has its own loaders, batches and formats; give a dataset")
    if path is not None and (photos or full):
        raise UsageError("--photos and --full are for the suite; leave out the path")

    result: Benchmark | Suite
    above = paths.local(paths.locate(scratch), "the scratch folder") if scratch else None
    make_folder(above or Path())
    with tempfile.TemporaryDirectory(prefix="shardkit-bench-", dir=above) as folder:
        if path is None:
            result = run_suite(Path(folder), photos, full, counts[0], seconds, runs, progress)
        else:
            data = opening.open(path)
            copies = {data.shards[0].format.name: paths.as_text(path)}
            if all_formats:
                copies |= _other_formats(data, folder, progress)
            batch_size = whole_number("batch_size", batch_size or _fitting_batch_size(data))
            work = Workload.of(data, paths.as_text(path), batch_size, counts[0], seconds)
            entries = [
                _entry(name, copy, count, work)
                for _, copy in sorted(copies.items())
                for count in counts
                for name in loaders or _default_loaders()
            ]
            result = Benchmark(work, measure(entries, runs, progress))
    if chart:
        make_folder(paths.locate(chart).parent)
        write_atomically(paths.locate(chart), draw_chart(result.bars()))
    return result


def _thread_counts(threads: int | Sequence[int] | None) -> list[int]:
    counts = threads if isinstance(threads, Sequence) else [threads or usable_cores()]
    return [whole_number("threads", count) for count in counts]


def _default_loaders() -> list[str]:
    return [name for name, contender in CONTENDERS.items() if has_gpu() or not contender.on_gpu]


def _fitting_batch_size(data: Dataset) -> int:
    fitting = _BATCH_BYTES * len(data) // data.size
    return max(1, min(BATCH_SIZE, len(data), fitting))


def _other_formats(data: Dataset, folder: str, progress: bool | None) -> dict[str, str]:
    """Convert a dataset to each format that it is not in, and return the copies' paths."""
    own = data.shards[0].format.name
    copies = {format: f"{folder}/{format}" for format in FORMATS if format != own}
    for format, copy in copies.items():
        convert(data, copy, format, progress=progress)
    return copies


def _entry(name: str, path: str, threads: int, work: Workload) -> Entry:
    data, contender = opening.open(path), CONTENDERS[name]
    settings = asdict(work) | {"path": path, "threads": threads}
    kind = data.shards[0].format.name
    extra, note, unsuitable = contender.extra, contender.note, _unsuitable(name, data)
    return Entry(name, "load", settings, extra, note, kind, unsuitable, contender.on_gpu)


def _unsuitable(name: str, data: Dataset) -> str | None:
    """Why a loader cannot be timed on this dataset here, or None if it can."""
    contender, kind = CONTENDERS[name], data.shards[0].format.name
    if contender.on_gpu and not has_gpu():
        return "there is no GPU"
    if not contender.formats:
        return None
    if kind not in contender.formats:
        return f"it does not read {kind}"
    if data.is_foreign:
        return "it needs a manifest here; run `shardkit convert shards`"
    try:
        data.require_format(kind, "it")
    except UsageError as error:
        cause, _ = cause_and_remedy(str(error), [shard.path for shard in data.shards])
        return cause
    return None
