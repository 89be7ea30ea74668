"""Going through a file once, to learn its count and its fields. The result is cached."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, StorageError, cause_of
from shardkit.base.limits import require_within
from shardkit.core.fields import Array, Field, Image, field_from_json
from shardkit.core.schema import KEY
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.execution.progress import Progress
from shardkit.execution.workers import Report, run_tasks
from shardkit.formats import detect, identify
from shardkit.formats.records import Records
from shardkit.formats.values import RicherImage, Strings
from shardkit.storage import paths
from shardkit.storage.derived import derived, derived_path
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import Location
from shardkit.storage.reading import File, open_file

PICTURE_NAMES = ("jpg", "jpeg", "png", "webp")
"""Extensions under which the samples of one tar may each hold their one image."""

_WORTH_WORKERS = 1 << 26
_MOST_SHAPES = 8

Seen = Counter[Field | None]
"""How many samples suggest each field. None stands for a value that could not be described."""


@dataclass
class Survey:
    """What one pass over a file found. `fields` is empty if only the count was asked for."""

    kind: str
    """The name of the file's type, such as "tar"."""
    size: int
    stamp: str
    """Changes when the file does, as its time of modification would."""
    unpacked_size: int | None
    """The size of its content, if it is a gzip or zlib file."""
    count: int
    readable: int = 0
    """How many of its `count` samples could be read."""
    fields: dict[str, Seen] = field(default_factory=dict)
    image_sizes: dict[str, list[int]] = field(default_factory=dict)
    """The height and width of each image field that has one size throughout."""
    has_two_pictures: bool = False
    """Whether some sample has two of `PICTURE_NAMES`, such as a `jpg` and a `png`."""

    def to_bytes(self) -> bytes:
        """The JSON in which a survey is cached."""
        fields = {name: _seen_to_json(seen) for name, seen in self.fields.items()}
        return json.dumps(vars(self) | {"fields": fields}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Survey":
        """The survey that `to_bytes` wrote."""
        survey = json.loads(content)
        for name, seen in survey["fields"].items():
            survey["fields"][name] = Counter({_field(each): count for each, count in seen})
        return cls(**survey)


def _seen_to_json(seen: Seen) -> list[tuple[dict[str, Any] | None, int]]:
    return [(each.to_json() if each else None, count) for each, count in seen.items()]


def _field(description: dict[str, Any] | None) -> Field | None:
    if not description:
        return None
    if description["kind"] == Strings.kind:
        return Strings(description["are_text"])
    if description["kind"] == RicherImage.kind:
        return RicherImage()
    return field_from_json(description)


def widest(arrays: Sequence[Array]) -> Array:
    """The narrowest field that holds all these arrays, which have the same dtype and rank."""
    sizes = zip(*(array.shape for array in arrays), strict=True)
    shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
    return Array(arrays[0].dtype, shape, arrays[0].dims)


def survey_files(
    files: Sequence[Location], places: IndexPlaces, with_fields: bool, streaming: bool
) -> list[Survey | str]:
    """The survey of each file, or a message for one that cannot be read.

    Without `with_fields` the samples are only counted. Many new bytes are surveyed by workers.
    """
    survey = functools.partial(_cached_survey, places, with_fields, streaming)
    purpose = _cache_purpose(with_fields)
    are_cached = paths.for_each(lambda file: derived_path([file], purpose).exists(), files)
    new = [file for file, is_cached in zip(files, are_cached, strict=True) if not is_cached]
    is_much = sum(state.size for state in paths.states_of(new) if state) > _WORTH_WORKERS
    workers, shows_bar = (None, None) if is_much else (1, False)  # None is each one's default.
    with Progress("Looking at", len(new), "files", shows_bar) as bar:
        made = dict(zip(new, run_tasks(survey, new, workers, bar.advance), strict=True))

    def made_or_cached(file: Location) -> Survey | str:
        return made.get(file) or survey(file, lambda *done: None)

    return paths.for_each(made_or_cached, files)


def _cache_purpose(with_fields: bool) -> str:
    return f"survey {with_fields}"


def _cached_survey(
    places: IndexPlaces, with_fields: bool, streaming: bool, path: Location, report: Report
) -> Survey | str:
    try:
        file = open_file(path)
        if not streaming:
            detect(file)  # Raises for a compressed file.
        purpose = _cache_purpose(with_fields)
        cached = derived([path], purpose, lambda: _survey(file, places, with_fields).to_bytes())
    except StorageError:
        raise
    except (DataError, PermissionError) as error:
        return str(error)
    report(1, file.size)
    return Survey.from_bytes(cached.read_bytes())


def _survey(file: File, places: IndexPlaces, with_fields: bool) -> Survey:
    kind, is_packed = identify(file)
    size, stamp = paths.state_of(file.path)
    if is_packed:
        file = InflatedFile(file)
    records = kind.records(file, places.index_of(file, kind))
    unpacked_size = file.size if is_packed else None
    survey = Survey(kind.name, size, stamp, unpacked_size, records.count)
    if not with_fields:
        return survey
    _tally(file, records, survey)
    for name, seen in survey.fields.items():
        if any(isinstance(suggested, Image) for suggested in seen):
            image_size = _one_size(file, records, name)
            if image_size:
                survey.image_sizes[name] = list(image_size)
    return survey


def _tally(file: File, records: Records, survey: Survey) -> None:
    """Count into `survey` the fields that the samples suggest.

    A bad sample is passed over. It fails when it is read, where it can be skipped.
    """
    failure = None
    for row in range(records.count):
        try:
            described = _described(file, records, row)
        except StorageError:
            raise
        except DataError as error:
            failure = failure or f"{file.path}, sample {row}: {cause_of(error)}"
            continue
        survey.readable += 1
        survey.has_two_pictures |= len(described.keys() & PICTURE_NAMES) > 1
        for name, suggested in described.items():
            if name not in survey.fields:
                survey.fields[name] = Counter()
                require_within("fields", len(survey.fields), f"{file.path}, its fields")
            survey.fields[name][suggested] += 1
            if len(survey.fields[name]) > _MOST_SHAPES:
                survey.fields[name] = _with_shapes_merged(survey.fields[name])
    if failure and not survey.readable:
        raise DataError(failure)


def _described(file: File, records: Records, row: int) -> dict[str, Field | None]:
    try:
        return dict(records.describe(file, row))
    except DataError:
        return {name: None for name in records.read(file, row) if name != KEY}


def _with_shapes_merged(seen: Seen) -> Seen:
    """The same counts, with the arrays of each dtype and rank merged into one field."""
    merged = Seen({each: n for each, n in seen.items() if not isinstance(each, Array)})
    alike: dict[tuple[np.dtype[Any], int], list[Array]] = {}
    for each in seen:
        if isinstance(each, Array):
            alike.setdefault((each.dtype, len(each.shape)), []).append(each)
    for arrays in alike.values():
        merged[widest(arrays)] = sum(seen[each] for each in arrays)
    return merged


def _one_size(file: File, records: Records, name: str) -> tuple[int, int] | None:
    """The height and width that all of a field's images have, if they have one."""
    common = None
    for row in range(records.count):
        try:
            size = records.image_size(file, row, name)
        except StorageError:
            raise
        except (DataError, AttributeError):
            return None
        if size and common and size != common:
            return None
        common = common or size
    return common
