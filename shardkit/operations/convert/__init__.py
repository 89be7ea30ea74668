"""Converting a source into a folder of shards."""

import dataclasses
import functools
import time
from collections.abc import Mapping
from typing import Literal, TypedDict, Unpack, overload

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
from shardkit.operations.convert.draft import Draft
from shardkit.operations.convert.forecast import Forecast
from shardkit.operations.convert.options import LESS_MEMORY, Options, shard_limits
from shardkit.operations.convert.output import Output, claimed, commit, require_apart, shared
from shardkit.operations.convert.parts import Part, Share, require_same_plan, write_part
from shardkit.operations.convert.repeating import (
    confirm_finished,
    remember_inputs,
    require_same_settings,
)
from shardkit.operations.convert.summary import Conversion, Outcome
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
    fresh: bool
    progress: bool | None


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str = ...,
    *,
    part: None = ...,
    dry_run: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> Conversion: ...


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str = ...,
    *,
    part: tuple[int, int],
    dry_run: Literal[False] = ...,
    **options: Unpack[_Keywords],
) -> Share: ...


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str = ...,
    *,
    part: tuple[int, int] | None = ...,
    dry_run: Literal[True],
    **options: Unpack[_Keywords],
) -> Forecast: ...


@overload
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str = ...,
    *,
    part: None = ...,
    dry_run: bool,
    **options: Unpack[_Keywords],
) -> Conversion | Forecast: ...


@explaining_memory("converting", LESS_MEMORY)
def convert(
    source: Source | Mapping[str, Source],
    output: paths.PathLike,
    format: str = "tar",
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
        format: "tar", "tfrecord" or "beton".
        shard_size: Roughly how large a shard is, "256MB" by default.
        shard_samples: The most samples in a shard, in place of `shard_size`.
        workers: Processes that each write whole shards; by default one for each usable core.
        scheduler: A Dask client, or a scheduler's address or file, in place of local workers.
        seed: Fixes the order in which shuffled samples are written.
        shuffle: Whether to shuffle; by default as the source prefers, which image folders do.
        compression: "blosc" (fast) or "zstd" (smaller), for arrays of a fixed shape. Lossless.
        on_error: "fail" stops at a bad sample; "skip" lists it in the manifest and goes on.
        overwrite: Replace the dataset in `output`, once the new one is complete.
        fresh: Trust nothing of earlier runs. No shard of an unfinished one is kept, and a finished
            dataset is made again and compared, or with `overwrite` replaced.
        part: For a job array, `(number, count)` with numbers from 0. Only that share of the shards
            is written. The same call without it writes whatever is missing, and commits.
        dry_run: Write nothing, and return a `Forecast` of the counts and sizes.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    started, folder = time.perf_counter(), paths.locate(output)
    most_bytes, most_samples = shard_limits(shard_size, shard_samples)
    options = Options(
        format=get_format(format),
        shard_size=most_bytes,
        shard_samples=most_samples,
        seed=whole_number("seed", seed, 0),
        shuffle=shuffle,
        compression=compression,
        on_error=on_error,
        fresh=fresh,
        workers=workers,
        scheduler=scheduler,
        progress=progress,
    )
    own_part = None if part is None else Part.checked(part)
    if own_part and fresh:
        raise UsageError("--fresh would discard the other parts' shards; leave it out with --part")
    sources = _by_split(source)
    require_apart(folder, (path for each in sources.values() for path in origin_of(each).inputs()))
    if dry_run:
        return Forecast.of(folder, _drafts(sources, options))
    if own_part:
        look = functools.partial(shared, folder.absolute(), list(sources), overwrite)
        outputs = look()
        works = _to_write(_drafts(sources, options), outputs, overwrite)
        return write_part(own_part, folder, works, outputs, look, started)

    with claimed(folder.absolute(), list(sources), overwrite) as outputs:
        drafts = _drafts(sources, options)
        if fresh:
            for each in outputs.values():
                each.forget_receipts()
        outcomes = _carry_out(drafts, outputs, overwrite)
    return Conversion(
        folder, {name: outcomes[name] for name in sources}, time.perf_counter() - started
    )


def _drafts(sources: Mapping[str, Source], options: Options) -> dict[str, Draft]:
    return {name: Draft(source, options, name) for name, source in sources.items()}


def _to_write(
    drafts: Mapping[str, Draft], outputs: Mapping[str, Output], overwrite: bool
) -> dict[str, Draft]:
    """The drafts of the splits that are not finished. The others must have the same settings."""
    unfinished = {}
    for name, draft in drafts.items():
        finished = outputs[name].finished
        if finished and not overwrite:
            require_same_settings(draft, outputs[name].folder, finished)
        else:
            unfinished[name] = draft
    return unfinished


def _carry_out(
    drafts: Mapping[str, Draft], outputs: Mapping[str, Output], overwrite: bool
) -> dict[str, Outcome]:
    """Confirm the splits that are finished, write the others, and commit those together."""
    unfinished = _to_write(drafts, outputs, overwrite)
    if unfinished and not any(draft.options.fresh for draft in unfinished.values()):
        require_same_plan(outputs[""].folder, unfinished)
    confirmed: dict[str, Outcome] = {}
    for name, draft in drafts.items():
        finished = outputs[name].finished
        if finished and name not in unfinished:
            confirmed[name] = confirm_finished(draft, outputs[name], finished)
    written = {name: draft.write(outputs[name]) for name, draft in unfinished.items()}
    outcomes = confirmed | written

    shared_attrs = {}
    train = drafts.get("train")
    if train and train.extra_statistics:
        measured = outcomes["train"].manifest.stats
        shared_attrs = train.extra_statistics.shared_attrs(train.source, measured)
    splits = sorted(name for name in drafts if name)
    for outcome in written.values():
        attrs = outcome.manifest.attrs | shared_attrs
        outcome.manifest = dataclasses.replace(outcome.manifest, attrs=attrs, splits=splits)

    commit(outputs, {name: each.manifest for name, each in written.items()}, kept=confirmed.keys())
    for name, outcome in outcomes.items():
        remember_inputs(outputs[name], outcome)
    return outcomes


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
