"""One dataset's conversion: its plan, its writing, and its manifest."""

import dataclasses
import functools
import io
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.limits import require_within
from shardkit.base.version import __version__
from shardkit.core.attrs import PROVISIONAL, Attrs
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.fields import Array
from shardkit.core.key_hashes import KeyIndex, unpacked
from shardkit.core.keys import readable_keys
from shardkit.core.origins import origin_of
from shardkit.core.source import Source, digest
from shardkit.core.stats import Stats, merge_all
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.manifest import STATIC_NAME, Manifest, to_plain_json
from shardkit.datasets.shards import Folder
from shardkit.execution.workers import Report
from shardkit.formats.compression import compressed_fields
from shardkit.operations.convert.job import Job, ShardResult
from shardkit.operations.convert.ledger import Entry, Recipe
from shardkit.operations.convert.options import Options
from shardkit.operations.convert.output import Output
from shardkit.operations.convert.plan import estimate_sample_size, plan_tasks
from shardkit.operations.convert.summary import Outcome
from shardkit.operations.convert.work import Work
from shardkit.storage.checksums import checksum
from shardkit.storage.paths import Location
from shardkit.storage.writing import write_atomically


class Draft(Work):
    """The plan for a new dataset: its shards, and the job that writes them."""

    def __init__(self, source: Source, options: Options, split: str) -> None:
        self.source, self.options, self.split = source, options, split
        shuffle = bool(source.shuffle_on_write if options.shuffle is None else options.shuffle)
        origin = origin_of(source)
        made_by = origin.to_json(hashed=True)  # Before a read can change the source's state.
        self._recipe = Recipe.of(source)
        candidates = source.for_writing(options.seed if shuffle else None)
        if not len(candidates):
            raise DataError(
                f"{split or 'the source'} has no samples; check the inputs and the selection"
            )
        require_within("fields", len(source.schema), "the source's fields")
        self.static = _packed_static(source)
        self.blank = Manifest(
            format=options.format.name,
            schema=source.schema,
            names={},
            shards=[],
            attrs=_own_attrs(source, candidates),
            compressed=compressed_fields(source.schema, options.compression),
            static_checksum=checksum(self.static) if self.static else None,
            options={
                "shard_size": options.shard_size,
                "shard_samples": options.shard_samples,
                "shuffle": shuffle,
                "seed": options.seed,
            },
            source=origin.to_json(),
        )
        identity = digest(__version__, self.blank.to_bytes().decode(), to_plain_json(made_by))
        self.extra_statistics = source.extra_statistics()
        self.job = Job(
            source=candidates,
            format=options.format,
            compressed=self.blank.compressed,
            on_error=options.on_error,
            of_neighbours=None if shuffle else self.extra_statistics,
            identity=identity,
            has_own_code=origin.has_own_code,
            is_resumable=not options.fresh,
        )
        self.sample_size = estimate_sample_size(self.job)
        self.tasks = plan_tasks(
            candidates, self.sample_size, options.shard_size, options.shard_samples
        )

    @override
    def write(self, output: Output) -> Outcome:
        results = self.write_shards(output, self.tasks)
        entries = [Entry.of(result, self._recipe) for result in results]
        return dataclasses.replace(self.finish(output, results), entries=entries)

    def finish(self, output: Output, results: Sequence[ShardResult]) -> Outcome:
        """Write the static fields, and make the manifest of the shards that have been written."""
        manifest = self.described(results)
        if self.static:
            write_atomically(output.target / STATIC_NAME, self.static)
        if self.job.of_neighbours:
            manifest = self._with_differences(
                self.job.of_neighbours, manifest, output.target, results
            )
        keys = np.concatenate([unpacked(result.keys) for result in results])
        repeats = len(KeyIndex(keys).repeats())
        return dataclasses.replace(self.outcome(manifest, results), repeated_keys=repeats)

    def shared_attrs(self, written: Manifest) -> Attrs:
        """What every split takes over from this one, if it is the training split."""
        extra = self.extra_statistics
        return extra.shared_attrs(self.source, written.stats) if extra else {}

    def described(self, results: Sequence[ShardResult]) -> Manifest:
        """The manifest of these shards, without the statistics of neighbouring samples."""
        source, written = self.source, [result for result in results if result.shard]
        skipped = [*source.faults, *(message for result in results for message in result.skipped)]
        omitted = sum((result.omitted for result in results), Counter[str]())
        if not written and skipped:
            raise DataError(f"no sample could be converted; the first failure: {skipped[0]}")
        if not written:
            raise DataError(f"no sample could be converted; all are samples {min(omitted)}")
        stats = merge_all([result.stats for result in written])
        if not (skipped or omitted):  # A dataset knows more than its samples show, such as nodata.
            for name, known in source.stats.items():
                if isinstance(source.schema[name], Array):
                    stats[name] = stats.get(name, {}) | known
        return dataclasses.replace(
            self.blank,
            names=dict(self.job.layout.names),
            shards=[result.shard for result in written if result.shard],
            stats=stats,
            notes=list(source.notes),
            omitted=dict(omitted),
            skipped=skipped,
        )

    def _with_differences(
        self,
        extra: ExtraStatistics,
        manifest: Manifest,
        folder: Location,
        results: Sequence[ShardResult],
    ) -> Manifest:
        """Add the differences that span two shards, read from those and not from the input."""
        data = Dataset([Folder.of(folder, manifest)])
        seams = list(itertools.pairwise(itertools.accumulate(data.shard_counts)))
        across = self.options.run("", 0, functools.partial(measure_seam, extra, data), seams)
        parts = [*(result.differences for result in results), *across]
        measured = [part for part in parts if part]
        differences = extra.merge(measured) if measured else {}
        stats = dict(manifest.stats)
        for name, found in differences.items():
            stats[name] = stats.get(name, {}) | found
        return dataclasses.replace(manifest, stats=stats)


def _own_attrs(source: Source, candidates: Source) -> Attrs:
    """A source's attrs, without the provisional keys of samples that it does not have."""
    attrs = dict(source.attrs)
    listed = attrs.pop(PROVISIONAL, None)
    present = set(readable_keys(candidates)) if listed else set()
    own = [key for key in listed or () if key in present]
    return attrs | {PROVISIONAL: own} if own else attrs


def _packed_static(source: Source) -> bytes:
    """The content of `static.npz`, or nothing if the source has no static arrays."""
    if not source.static:
        return b""
    if any(np.asarray(array).dtype.kind not in "biufc" for array in source.static.values()):
        raise UsageError("a source's static arrays must be numeric")
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **source.static)
    return file.getvalue()


def measure_seam(
    extra: ExtraStatistics, data: Dataset, shard: tuple[int, int], report: Report
) -> Stats:
    """The statistics of neighbours between a shard, given by its bounds, and those before it."""
    parts = extra.across_seam(data, *shard)
    return extra.merge(parts) if parts else {}
