"""Converting a source into a folder of shards."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from typing import Any, Literal, TypedDict, Unpack, overload

from shardkit.base.errors import UsageError
from shardkit.base.memory import explaining_memory
from shardkit.base.on_error import OnError
from shardkit.core.fields import Field
from shardkit.core.source import Source
from shardkit.datasets.manifest import SPLIT_NAME
from shardkit.execution.scheduler import Scheduler
from shardkit.formats.compression import Compression
from shardkit.operations.convert.forecast import Forecast
from shardkit.operations.convert.options import LESS_MEMORY
from shardkit.operations.convert.parts import Part, Share
from shardkit.operations.convert.request import Request
from shardkit.operations.convert.streaming.spool import Spool
from shardkit.operations.convert.streaming.writer import Writer
from shardkit.operations.convert.summary import Conversion
from shardkit.sources.objects.accepting import Samples, Stream, accepted, field_names, has_splits
from shardkit.storage import paths

__all__ = ["Conversion", "Forecast", "Share", "Writer", "convert"]


class _Keywords(TypedDict, total=False):
    """The keywords of `convert` that have no bearing on the type of its result."""

    fields: str | Iterable[str] | None
    schema: Mapping[str, Field] | None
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
    source: Samples | Mapping[str, Samples],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: None = ...,
    dry_run: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> Conversion: ...


@overload
def convert(
    source: Samples | Mapping[str, Samples],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: tuple[int, int],
    dry_run: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> Share: ...


@overload
def convert(
    source: Samples | Mapping[str, Samples],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: tuple[int, int] | None = ...,
    dry_run: Literal[True],
    **options: Unpack[_Keywords],
) -> Forecast: ...


@overload
def convert(
    source: Samples | Mapping[str, Samples],
    output: paths.PathLike,
    format: str | None = ...,
    *,
    part: None = ...,
    dry_run: bool,
    **options: Unpack[_Keywords],
) -> Conversion | Forecast: ...


@explaining_memory("converting", LESS_MEMORY)
def convert(
    source: Samples | Mapping[str, Samples],
    output: paths.PathLike,
    format: str | None = None,
    *,
    fields: str | Iterable[str] | None = None,
    schema: Mapping[str, Field] | None = None,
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
        source: A `Source`, a list of samples, a torch or Hugging Face Dataset, or any iterable of
            samples. A dict of them gives splits, each a whole dataset in a subfolder of its name.
            An iterable with no index is read once, by this process, and cannot be resumed.
        output: A new or empty folder, or the URL of one.
        format: "tar", which is the default, "tfrecord" or "beton".
        fields: The names of the values, if the samples are tuples, such as `("image", "label")`.
        schema: The fields of samples that come with none. By default they are inferred.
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
    started, folder, names = time.perf_counter(), paths.locate(output), field_names(fields)
    if part is not None and fresh:
        raise UsageError("--fresh would discard the other parts' shards; leave it out with --part")
    sources = _by_split(source, names, schema)
    streams = {name: each for name, each in sources.items() if isinstance(each, Stream)}
    if streams and (dry_run or part is not None):
        raise UsageError(
            "dry_run and part need samples with an index, and an iterable can be read only once; "
            "pass a list or a Source"
        )
    what_to_write: dict[str, Any] = {
        "shard_size": shard_size,
        "shard_samples": shard_samples,
        "seed": seed,
        "shuffle": shuffle,
        "compression": compression,
        "on_error": on_error,
        "overwrite": overwrite,
        "append": append,
        "replace": replace,
    }
    if "" in streams:
        samples, attrs = streams[""].samples, streams[""].attrs
        writer = Writer(folder, format, schema=schema, fields=names, attrs=attrs, **what_to_write)
        with writer:
            for sample in samples:
                writer.write(sample)
            return writer.close()

    with ExitStack() as stack:
        spools = {
            name: stack.enter_context(closing(Spool(folder, names, schema, each.attrs, on_error)))
            for name, each in streams.items()
        }
        indexed = {
            name: e if isinstance(e, Source) else spools[name] for name, e in sources.items()
        }
        request = Request.of(
            indexed,
            folder,
            format,
            **what_to_write,
            fresh=fresh,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
        if dry_run:
            return request.forecast()
        if part is not None:
            return request.write_part(Part.checked(part), started)
        outputs = stack.enter_context(request.claimed())
        for name, spool in spools.items():
            spool.fill(streams[name].samples, name)
        outcomes = (request.for_spools() if spools else request).carry_out(outputs)
    return Conversion(request.folder, outcomes, time.perf_counter() - started)


def _by_split(
    given: Any, names: list[str] | None, schema: Mapping[str, Field] | None
) -> dict[str, Source | Stream]:
    """The samples by the name of their split; those with no splits have the empty name."""
    if not has_splits(given):
        whole = accepted(given, names, schema)
        if isinstance(whole, Stream) or not whole.splits:
            return {"": whole}
        given = whole.splits
    is_named = all(isinstance(n, str) and SPLIT_NAME.fullmatch(n) for n in given)
    if not given or not (is_named or list(given) == [""]):
        raise UsageError(
            f"splits need names that can be folders, such as 'train'; got {list(given)}"
        )
    return {name: accepted(each, names, schema) for name, each in given.items()}
