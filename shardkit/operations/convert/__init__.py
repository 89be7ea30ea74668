"""Converting a source into a folder of shards."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardkit.errors import DataError, UsageError
from shardkit.formats import get_format
from shardkit.manifest import Manifest, to_plain_json
from shardkit.operations.convert.job import Job, OnError
from shardkit.operations.convert.output import staged_output
from shardkit.operations.convert.plan import plan_shards
from shardkit.progress import Progress
from shardkit.source import Source, as_source
from shardkit.stats import merge_all
from shardkit.storage.paths import PathLike
from shardkit.units import format_size, parse_size, plural, whole_number
from shardkit.workers import run_tasks

__all__ = ["Conversion", "convert"]

DEFAULT_SHARD_SIZE = "256MB"
_SKIPS_SHOWN = 5


@dataclass(frozen=True)
class Conversion:
    """What `convert` made. `str()` gives a short summary."""

    path: Path
    manifest: Manifest
    seconds: float

    def to_json(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            "path": str(self.path),
            "format": manifest.format,
            "samples": manifest.samples,
            "shards": len(manifest.shards),
            "bytes": manifest.size,
            "seconds": self.seconds,
            "schema": manifest.schema.to_json(),
            "notes": manifest.notes,
            "skipped": manifest.skipped,
        }

    def __str__(self) -> str:
        manifest = self.manifest
        shards = plural(len(manifest.shards), f"{manifest.format} shard")
        lines = [
            f"Wrote {plural(manifest.samples, 'sample')} to {self.path}: {shards}, "
            f"{format_size(manifest.size)}, in {self.seconds:.1f} s",
            *(f"{name}: {field!r:.200}" for name, field in manifest.schema.items()),
            *manifest.notes,
        ]
        for name, stats in manifest.stats.items():
            if jpegs := stats.get("jpegs"):
                lines.append(f"{plural(jpegs, 'JPEG')} in {name!r} passed through untouched")
            if others := stats.get("images", 0) - (jpegs or 0):
                lines.append(f"{plural(others, 'image')} in {name!r} stored losslessly")
        if manifest.skipped:
            lines.append(
                f"Skipped {plural(len(manifest.skipped), 'input')}; the manifest lists all:"
            )
            lines += manifest.skipped[:_SKIPS_SHOWN]
        return "\n  ".join(lines)


def convert(
    source: Source,
    output: PathLike,
    format: str = "tar",
    *,
    shard_size: int | str | None = None,
    shard_samples: int | None = None,
    workers: int | None = None,
    seed: int = 0,
    shuffle: bool | None = None,
    on_error: OnError = "fail",
    overwrite: bool = False,
    progress: bool | None = None,
) -> Conversion:
    """Write a source as shards. The same source and options always give the same bytes.

    Args:
        source: Any object with `schema`, `__len__` and `__getitem__`; see `Source`.
        output: A new or empty folder. It is left as it was if the conversion fails.
        format: "tar", "tfrecord" or "beton".
        shard_size: Roughly how large a shard is, "256MB" by default.
        shard_samples: The most samples in a shard, in place of `shard_size`.
        workers: Processes that each write whole shards; by default one for each usable core.
        seed: Fixes the order in which shuffled samples are written.
        shuffle: Whether to shuffle; by default as the source prefers, which image folders do.
        on_error: "fail" stops at a bad sample; "skip" lists it in the manifest and goes on.
        overwrite: Replace the dataset in `output`, once the new one is complete.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    started = time.perf_counter()
    source, folder = as_source(source), Path(output)
    if on_error not in ("fail", "skip"):
        raise UsageError(f"on_error is 'fail' or 'skip', not {on_error!r}")
    size_limit = None
    if shard_samples is None:
        size_limit = parse_size(DEFAULT_SHARD_SIZE if shard_size is None else shard_size)
    elif shard_size is None:
        shard_samples = whole_number("shard_samples", shard_samples)
    else:
        raise UsageError("give a shard size or a number of samples for each shard, not both")
    if not len(source):
        raise DataError(f"{source!r} has no samples to convert; check the inputs and the selection")
    to_plain_json(source.attrs)  # Fail now, not after hours of writing.
    seed = whole_number("seed", seed, 0)
    shuffle = bool(source.shuffle_on_write if shuffle is None else shuffle)

    with staged_output(folder, overwrite) as staging:
        job = Job(source, get_format(format), staging.path, seed if shuffle else None, on_error)
        tasks = plan_shards(job, size_limit, shard_samples)
        with Progress("Converting", len(source), "samples", progress) as bar:
            results = run_tasks(job.write_shard, tasks, workers, bar.advance)
        written = [result for result in results if result.shard]
        skipped = [message for result in results for message in result.skipped]
        if not written:
            raise DataError(f"no sample could be converted; the first failure: {skipped[0]}")
        manifest = Manifest(
            format=format,
            schema=source.schema,
            names=dict(job.layout.names),
            shards=[result.shard for result in written if result.shard],
            attrs=dict(source.attrs),
            stats=merge_all([result.stats for result in written]),
            options={
                "shard_size": size_limit,
                "shard_samples": shard_samples,
                "shuffle": shuffle,
                "seed": seed,
            },
            notes=list(source.notes),
            skipped=skipped,
        )
        staging.commit(manifest)
    return Conversion(folder, manifest, time.perf_counter() - started)
