"""Converting a source into a folder of shards."""

import dataclasses
import re
import time
from collections.abc import Mapping
from pathlib import Path

from shardkit.compression import Compression
from shardkit.errors import UsageError
from shardkit.manifest import Manifest
from shardkit.operations.convert.job import OnError
from shardkit.operations.convert.output import staged_outputs
from shardkit.operations.convert.staging import Options, stage_dataset
from shardkit.operations.convert.summary import Conversion
from shardkit.series.differences import has_steps
from shardkit.series.normalization import TRAINING, Normalization
from shardkit.source import Source, as_source
from shardkit.storage.paths import PathLike
from shardkit.units import parse_size, whole_number

__all__ = ["Conversion", "convert"]

DEFAULT_SHARD_SIZE = "256MB"


def convert(
    source: Source | Mapping[str, Source],
    output: PathLike,
    format: str = "tar",
    *,
    shard_size: int | str | None = None,
    shard_samples: int | None = None,
    workers: int | None = None,
    seed: int = 0,
    shuffle: bool | None = None,
    compression: Compression | None = None,
    on_error: OnError = "fail",
    overwrite: bool = False,
    progress: bool | None = None,
) -> Conversion:
    """Write a source as shards. The same source and options always give the same bytes.

    Args:
        source: Any object with `schema`, `__len__` and `__getitem__`; see `Source`. A dict of
            them gives splits, each a whole dataset in a subfolder of its name.
        output: A new or empty folder. It is left as it was if the conversion fails.
        format: "tar", "tfrecord" or "beton".
        shard_size: Roughly how large a shard is, "256MB" by default.
        shard_samples: The most samples in a shard, in place of `shard_size`.
        workers: Processes that each write whole shards; by default one for each usable core.
        seed: Fixes the order in which shuffled samples are written.
        shuffle: Whether to shuffle; by default as the source prefers, which image folders do.
        compression: "blosc" (fast) or "zstd" (smaller), for arrays of a fixed shape. Lossless.
        on_error: "fail" stops at a bad sample; "skip" lists it in the manifest and goes on.
        overwrite: Replace the dataset in `output`, once the new one is complete.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    started = time.perf_counter()
    sources = _by_split(source)
    if on_error not in ("fail", "skip"):
        raise UsageError(f"on_error is 'fail' or 'skip', not {on_error!r}")
    size_limit = None
    if shard_samples is None:
        size_limit = parse_size(DEFAULT_SHARD_SIZE if shard_size is None else shard_size)
    elif shard_size is None:
        shard_samples = whole_number("shard_samples", shard_samples)
    else:
        raise UsageError("give a shard size or a number of samples for each shard, not both")
    seed = whole_number("seed", seed, 0)
    options = Options(
        format, size_limit, shard_samples, seed, shuffle, compression, workers, on_error, progress
    )

    with staged_outputs(Path(output), list(sources), overwrite) as stagings:
        manifests = {
            name: stage_dataset(each, stagings[name].path, options, name)
            for name, each in sources.items()
        }
        if "train" in sources and has_steps(sources["train"]):
            manifests = _with_training_statistics(manifests, sources["train"])
        for name, manifest in manifests.items():
            stagings[name].commit(manifest)
    return Conversion(Path(output), manifests, time.perf_counter() - started)


def _by_split(source: Source | Mapping[str, Source]) -> dict[str, Source]:
    if not isinstance(source, Mapping):
        return {"": as_source(source)}
    if not source or not all(isinstance(n, str) and re.fullmatch(r"\w[\w.-]*", n) for n in source):
        raise UsageError(
            f"splits need names that can be folders, such as 'train'; got {list(source)}"
        )
    return {name: as_source(each) for name, each in source.items()}


def _with_training_statistics(manifests: dict[str, Manifest], train: Source) -> dict[str, Manifest]:
    """Every split gets the training split's statistics, so that all are normalised alike."""
    shared = {TRAINING: Normalization.from_stats(train, manifests["train"].stats).to_json()}
    return {name: dataclasses.replace(m, attrs=m.attrs | shared) for name, m in manifests.items()}
