"""Converting a source into a folder of shards."""

import time
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from shardkit.base.errors import UsageError
from shardkit.base.memory import explaining_memory
from shardkit.base.on_error import OnError
from shardkit.base.units import whole_number
from shardkit.core.origins import origin_of
from shardkit.core.source import Source, as_source
from shardkit.datasets.manifest import SPLIT_NAME
from shardkit.execution.scheduler import Scheduler
from shardkit.formats import get_format
from shardkit.formats.compression import Compression
from shardkit.operations.convert import appending
from shardkit.operations.convert.forecast import Forecast
from shardkit.operations.convert.options import LESS_MEMORY, Options, shard_limits
from shardkit.operations.convert.output import require_apart
from shardkit.operations.convert.parts import Part, Share
from shardkit.operations.convert.request import Request
from shardkit.operations.convert.summary import Conversion
from shardkit.storage import paths

__all__ = ["Conversion", "Forecast", "Share", "convert"]


class _Keywords(TypedDict, total=False):
    """The keywords of `convert` that have no bearing on the type of its result."""

    shard_size: int | str | None
    shard_samples: int | None
    workers: int | None
    scheduler: Scheduler | None
    seed: int
    shuffle: bool | None
    compression: Compression | None
    on_error: OnError
    overwrite: bool
    append: bool
    replace: bool
    fresh: bool
    progress: bool | None


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: None = ...,
    dry_run: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> Conversion: ...


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: tuple[int, int],
    dry_run: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> Share: ...


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: tuple[int, int] | None = ...,
    dry_run: Literal[True],
    **options: Unpack[_Keywords],
) -> Forecast: ...


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: None = ...,
    dry_run: bool,
    **options: Unpack[_Keywords],
) -> Conversion | Forecast: ...


@explaining_memory("converting", LESS_MEMORY)
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str | None = None,
    *,
    shard_size: int | str | None = None,
    shard_samples: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    seed: int = 0,
    shuffle: bool | None = None,
    compression: Compression | None = None,
    on_error: OnError = "fail",
    overwrite: bool = False,
    append: bool = False,
    replace: bool = False,
    fresh: bool = False,
    part: tuple[int, int] | None = None,
    dry_run: bool = False,
    progress: bool | None = None,
) -> Conversion | Share | Forecast:
    """Write a source as shards. The same source and options always give the same bytes.

    After any failure, the same call goes on from the finished shards. On a finished dataset it
    only writes shards that are missing, and raises if the inputs or options have changed.

    Args:
        source: Any object with `schema`, `__len__` and `__getitem__`; see `Source`. A dict of
            them gives splits, each a whole dataset in a subfolder of its name.
        output: A new or empty folder, or the URL of one.
        format: "tar", which is the default, "tfrecord" or "beton".
        shard_size: Roughly how large a shard is, "256MB" by default.
        shard_samples: The most samples in a shard, in place of `shard_size`.
        workers: Processes that each write whole shards; by default one for each usable core.
        scheduler: A Dask client, or a scheduler's address or file, in place of local workers.
        seed: Fixes the order in which shuffled samples are written.
        shuffle: Whether to shuffle; by default as the source prefers, which image folders do.
        compression: "blosc" (fast) or "zstd" (smaller), for arrays of a fixed shape. Lossless.
        on_error: "fail" stops at a bad sample; "skip" lists it in the manifest and goes on.
        overwrite: Replace the dataset in `output`, once the new one is complete.
        append: Add the samples whose keys the dataset in `output` lacks, in new shards. Its format,
            compression, shard size and shuffling are the defaults.
        replace: With `append`, store the new content of a key that has other content. Without
            it, such a key is an error.
        fresh: Trust nothing of earlier runs. No shard of an unfinished one is kept, and a finished
            dataset is made again and compared, or with `overwrite` replaced.
        part: For a job array, `(number, count)` with numbers from 0. Only that share of the shards
            is written. The same call without it writes whatever is missing, and commits.
        dry_run: Write nothing, and return a `Forecast` of the counts and sizes.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    started, folder, sources = time.perf_counter(), paths.locate(output), _by_split(source)
    _require_compatible(overwrite, append, replace, fresh, part)
    require_apart(folder, (path for each in sources.values() for path in origin_of(each).inputs()))
    defaults: Mapping[str, Any] = {}
    if append:
        folder, sources = appending.aimed_at_whole(folder, sources)
        defaults = appending.inherited_options(folder)
    if shard_size is None and shard_samples is None:
        shard_size, shard_samples = defaults.get("shard_size"), defaults.get("shard_samples")
    most_bytes, most_samples = shard_limits(shard_size, shard_samples)
    options = Options(
        format=get_format(defaults.get("format", "tar") if format is None else format),
        shard_size=most_bytes,
        shard_samples=most_samples,
        seed=whole_number("seed", seed, 0),
        shuffle=defaults.get("shuffle") if shuffle is None else shuffle,
        compression=compression or defaults.get("compression"),
        on_error=on_error,
        fresh=fresh,
        workers=workers,
        scheduler=scheduler,
        progress=progress,
    )
    request = Request(folder, sources, options, overwrite, append, replace)
    if dry_run:
        return request.forecast()
    if part is not None:
        return request.write_part(Part.checked(part), started)
    return Conversion(folder, request.carry_out(), time.perf_counter() - started)


def _require_compatible(
    overwrite: bool, append: bool, replace: bool, fresh: bool, part: object
) -> None:
    if part is not None and fresh:
        raise UsageError("--fresh would discard the other parts' shards; leave it out with --part")
    if overwrite and append:
        raise UsageError(
            "--overwrite replaces the dataset, and --append adds to it; choose one. "
            "To append and replace the samples that have changed, pass --append --replace"
        )
    if replace and not append:
        raise UsageError("--replace goes with --append; to replace all, pass --overwrite")


def _by_split(source: Source | Mapping[str, Source]) -> dict[str, Source]:
    """The sources by the name of their split; one with no splits has the empty name."""
    if not isinstance(source, Mapping):
        whole = as_source(source)
        source = whole.splits or {"": whole}
    is_named = all(isinstance(n, str) and SPLIT_NAME.fullmatch(n) for n in source)
    if not source or not (is_named or list(source) == [""]):
        raise UsageError(
            f"splits need names that can be folders, such as 'train'; got {list(source)}"
        )
    return {name: as_source(each) for name, each in source.items()}
