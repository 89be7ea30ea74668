"""Shards that other tools wrote, with a manifest made up from what they hold."""

import logging
from collections.abc import Collection, Mapping, Sequence

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.fields import Field
from shardkit.core.schema import Schema
from shardkit.core.source import digest
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.datasets.foreign.inference import Reading, infer_reading
from shardkit.datasets.foreign.patches import place_patches
from shardkit.datasets.foreign.shard import ForeignShard
from shardkit.datasets.foreign.survey import Survey, survey_files
from shardkit.datasets.foreign.unpacking import Unpacker
from shardkit.datasets.manifest import Manifest, Shard
from shardkit.datasets.shards import Folder
from shardkit.formats import FILE_TYPES
from shardkit.formats.base import Layout
from shardkit.formats.tar.records import DOTTED_NAMES
from shardkit.storage import paths
from shardkit.storage.block_cache import BlockCache
from shardkit.storage.paths import Location

__all__ = ["IndexPlaces", "foreign_folder"]

_log = logging.getLogger(__name__)


def foreign_folder(
    files: Sequence[Location],
    places: IndexPlaces,
    schema: Mapping[str, Field] | None = None,
    raw: Collection[str] = (),
    streaming: bool = True,
    skip_bad: bool = False,
    cache: BlockCache | None = None,
) -> Folder:
    """Other tools' files as one dataset, with the given schema or else an inferred one.

    Fields in `raw` stay bytes. Without `streaming`, a gzip or zlib file is refused. A file that
    cannot be read is an error, or with `skip_bad` is listed in the manifest's `skipped`.
    Compressed MDS shards are unpacked into `cache`.
    """
    files = [file.absolute() for file in files]
    found = dict(zip(files, survey_files(files, places, schema is None, streaming), strict=True))
    surveys, skipped = _usable_surveys(found, skip_bad)
    _require_one_kind(surveys)
    reading = Reading.given(Schema(schema)) if schema else infer_reading(surveys, raw)
    patches = place_patches(surveys, reading, bool(schema), raw, places)

    root = paths.common_folder(str(file.parent) for file in surveys)
    names = {name: ";".join(alternatives) for name, alternatives in reading.names.items()}
    layout = Layout(reading.schema, names)
    unpacker = Unpacker(cache or BlockCache.configured(None, None))
    shards = [
        ForeignShard(
            path=file,
            entry=_entry_for(str(file).removeprefix(root), survey),
            format=FILE_TYPES[survey.kind],
            layout=layout,
            form=None,
            pin=survey.pin(),
            reading=reading,
            places=places,
            survey=survey,
            unpacker=unpacker,
            patches=patches.get(file),
        )
        for file, survey in surveys.items()
    ]
    sizes = reading.image_sizes
    manifest = Manifest(
        format=shards[0].format.name,
        schema=reading.schema,
        names=dict(names),
        shards=[shard.entry for shard in shards],
        stats={name: {"min_size": size, "max_size": size} for name, size in sizes.items()},
        notes=[*_notes_on(found), *reading.notes],
        skipped=skipped,
    )
    return Folder(paths.locate(root), manifest, shards)


def _usable_surveys(
    found: Mapping[Location, Survey | str], skip_bad: bool
) -> tuple[dict[Location, Survey], list[str]]:
    """The surveys of the files that hold samples, and a message for each unreadable file."""
    surveys, skipped = {}, []
    for file, outcome in found.items():
        if isinstance(outcome, str):
            skipped.append(outcome)
        elif outcome.count:
            surveys[file] = outcome
    if skipped and not (skip_bad and surveys):
        raise DataError(skipped[0])
    if not surveys:
        raise DataError(f"{next(iter(found))} holds no samples; check the path")
    return surveys, skipped


def _notes_on(found: Mapping[Location, Survey | str]) -> list[str]:
    """One note for each topic: that of the first file, with a count of the others."""
    by_topic: dict[str, list[str]] = {}
    for file, survey in found.items():
        if isinstance(survey, Survey):
            for topic, text in survey.notes.items():
                by_topic.setdefault(topic, []).append(f"{file.name}: {text}")
    notes = {
        topic: f"{first} (and so for {plural(len(others), 'more file')})" if others else first
        for topic, (first, *others) in by_topic.items()
    }
    if DOTTED_NAMES in notes:  # Samples may be lost, and a program seldom prints its notes.
        _log.warning("%s", notes[DOTTED_NAMES])
    return list(notes.values())


def _require_one_kind(surveys: Mapping[Location, Survey]) -> None:
    examples = {survey.kind: file for file, survey in surveys.items()}
    if len(examples) > 1:
        listed = " and ".join(f"{file} is {kind}" for kind, file in examples.items())
        raise UsageError(f"the files are of different kinds: {listed}; give one kind at a time")


def _entry_for(name: str, survey: Survey) -> Shard:
    """A manifest's entry. A true checksum would mean reading the whole file, so one is made up."""
    return Shard(name, survey.count, survey.size, digest(name, survey.size, survey.count))
