"""Writing one dataset's files into its staging folder, and describing them."""

import dataclasses
import functools
import io
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardkit.compression import compressed_fields
from shardkit.dataset import Dataset, Folder
from shardkit.errors import DataError, UsageError
from shardkit.formats import get_format
from shardkit.manifest import STATIC_NAME, Manifest, to_plain_json
from shardkit.operations.convert.job import Job, OnError, ShardResult
from shardkit.operations.convert.plan import plan_tasks
from shardkit.progress import Progress
from shardkit.series.differences import across_seam, has_steps
from shardkit.source import Source
from shardkit.stats import Stats, merge_all
from shardkit.storage.reading import checksum
from shardkit.storage.writing import write_atomically
from shardkit.workers import Report, run_tasks


@dataclass(frozen=True)
class Options:
    """`convert`'s arguments, checked."""

    format: str
    shard_size: int | None
    shard_samples: int | None
    seed: int
    shuffle: bool | None
    compression: str | None
    workers: int | None
    on_error: OnError
    progress: bool | None


def stage_dataset(source: Source, folder: Path, options: Options, split: str) -> Manifest:
    shuffle = bool(source.shuffle_on_write if options.shuffle is None else options.shuffle)
    candidates = source.for_writing(options.seed if shuffle else None)
    if not len(candidates):
        raise DataError(
            f"{split or 'the source'} has no samples to convert; check the inputs and the selection"
        )
    if source.faults and options.on_error == "fail":
        raise DataError(f"{source.faults[0]}\nTo leave that out and go on, pass --on-error skip.")
    to_plain_json(source.attrs)  # Fail now, not after hours of writing.
    static_checksum = _write_static(source, folder)

    compressed = compressed_fields(source.schema, options.compression)
    measures_steps = has_steps(source) and not shuffle
    job = Job(
        candidates, get_format(options.format), folder, compressed, options.on_error, measures_steps
    )
    tasks = plan_tasks(job, options.shard_size, options.shard_samples)
    with Progress(
        f"Converting {split}".strip(), len(candidates), "samples", options.progress
    ) as bar:
        results = list(
            itertools.chain(*run_tasks(job.write_shards, tasks, options.workers, bar.advance))
        )

    written = [result for result in results if result.shard]
    skipped = [*source.faults, *(message for result in results for message in result.skipped)]
    omitted = sum((result.omitted for result in results), Counter[str]())
    if not written:
        why = f"the first failure: {skipped[0]}" if skipped else f"all are samples {min(omitted)}"
        raise DataError(f"no sample could be converted; {why}")
    stats = merge_all([result.stats for result in written])
    if not (skipped or omitted):  # A dataset knows more than its samples show, such as nodata.
        stats |= {name: stats.get(name, {}) | dict(known) for name, known in source.stats.items()}
    manifest = Manifest(
        format=options.format,
        schema=source.schema,
        names=dict(job.layout.names),
        shards=[result.shard for result in written if result.shard],
        attrs=dict(source.attrs),
        stats=stats,
        compressed=compressed,
        static_checksum=static_checksum,
        options={
            "shard_size": options.shard_size,
            "shard_samples": options.shard_samples,
            "shuffle": shuffle,
            "seed": options.seed,
        },
        notes=list(source.notes),
        omitted=dict(omitted),
        skipped=skipped,
    )
    return (
        _with_differences(manifest, folder, written, options.workers)
        if measures_steps
        else manifest
    )


def _write_static(source: Source, folder: Path) -> str | None:
    if not source.static:
        return None
    if any(np.asarray(array).dtype.kind not in "biufc" for array in source.static.values()):
        raise UsageError("a source's static arrays must be numeric")
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **source.static)
    write_atomically(folder / STATIC_NAME, file.getvalue())
    return checksum(file.getvalue())


def _with_differences(
    manifest: Manifest, folder: Path, results: Sequence[ShardResult], workers: int | None
) -> Manifest:
    """Add the differences that span two shards, read from those and not from the input."""
    data = Dataset([Folder.of(folder, manifest)])
    seams = list(itertools.pairwise(itertools.accumulate(data.shard_counts)))
    across = run_tasks(functools.partial(_measure_seam, data), seams, workers, lambda *done: None)
    parts = [*(result.differences for result in results), *across]
    differences = merge_all([part for part in parts if part])
    stats = {name: found | differences.get(name, {}) for name, found in manifest.stats.items()}
    return dataclasses.replace(manifest, stats=stats)


def _measure_seam(data: Dataset, shard: tuple[int, int], report: Report) -> Stats:
    return merge_all(across_seam(data, *shard))
