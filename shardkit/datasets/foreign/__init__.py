"""Shards that other tools wrote, with a manifest made up from what they hold."""

import functools
from collections.abc import Collection, Mapping, Sequence

from shardkit.base.errors import DataError, UsageError
from shardkit.core.fields import Field
from shardkit.core.schema import Schema
from shardkit.core.source import digest
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.datasets.foreign.inference import Reading, infer_reading
from shardkit.datasets.foreign.shard import ForeignShard
from shardkit.datasets.foreign.survey import Survey, survey_files
from shardkit.datasets.manifest import Manifest, Shard
from shardkit.datasets.shards import Folder
from shardkit.formats import FILE_TYPES
from shardkit.formats.base import Layout
from shardkit.storage import paths
from shardkit.storage.paths import Location

__all__ = ["IndexPlaces", "foreign_folder"]


def foreign_folder(
    files: Sequence[Location],
    places: IndexPlaces,
    schema: Mapping[str, Field] | None = None,
    raw: Collection[str] = (),
    streaming: bool = True,
    skip_bad: bool = False,
) -> Folder:
    """Files that cannot be read are an error, or with `skip_bad` the manifest's `skipped`."""
    files = [file.absolute() for file in files]
    found = dict(zip(files, survey_files(files, places, schema is None, streaming), strict=True))
    skipped = [each for each in found.values() if isinstance(each, str)]
    surveys = {
        file: each for file, each in found.items() if isinstance(each, Survey) and each.count
    }
    if skipped and not (skip_bad and surveys):
        raise DataError(skipped[0])
    if not surveys:
        raise DataError(f"{files[0]} holds no samples; check the path")
    if len(kinds := {survey.kind: file for file, survey in surveys.items()}) > 1:
        listed = " and ".join(f"{file} is {kind}" for kind, file in kinds.items())
        raise UsageError(f"the files are of different kinds: {listed}; give one kind at a time")
    reading = Reading.given(Schema(schema)) if schema else infer_reading(surveys, raw)

    root = paths.common_folder(str(file.parent) for file in surveys)
    layout = Layout(reading.schema, {n: ";".join(each) for n, each in reading.names.items()})
    make = functools.partial(ForeignShard, layout=layout, form=None, reading=reading, places=places)
    shards = []
    for file, survey in surveys.items():
        name = str(file).removeprefix(root)
        entry = Shard(name, survey.count, survey.size, digest(name, survey.size, survey.count))
        shards.append(make(file, entry, FILE_TYPES[survey.kind], survey=survey))
    manifest = Manifest(
        format=shards[0].format.name,
        schema=reading.schema,
        names=dict(layout.names),
        shards=[shard.entry for shard in shards],
        stats={n: {"min_size": size, "max_size": size} for n, size in reading.image_sizes.items()},
        notes=reading.notes,
        skipped=skipped,
    )
    return Folder(paths.locate(root), manifest, shards)
