"""Going through a file once, to learn its count and its fields. The result is cached."""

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
from shardkit.core.source import digest
from shardkit.datasets.content import glimpse_of
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.execution.progress import Progress
from shardkit.execution.workers import Report, run_tasks
from shardkit.formats import identify, needs_converting
from shardkit.formats.records import Records
from shardkit.formats.tar.records import DOTTED_NAMES
from shardkit.formats.values import LongInteger, RicherImage, Strings
from shardkit.storage import paths
from shardkit.storage.derived import CacheEntry, state_in_cache
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import Location
from shardkit.storage.pinning import Content, Pin, Stamp, settled_stamp
from shardkit.storage.reading import File, OpenFile, fetched, open_file

PICTURE_NAMES = ("jpg", "jpeg", "png", "webp")
"""Extensions under which the samples of one tar may each hold their one image."""

_RULES = 2  # Raise it when a file would give another survey, so that cached ones are made again.
_WORTH_WORKERS = 1 << 26
_MOST_SHAPES = 8
_EMPTY = "it holds no samples, and is passed over"
_LARGEST_SAMPLE_READ_ANYWAY = 1 << 20  # A look at each smaller one brings in most of the file.

Seen = Counter[Field | None]
"""How many samples suggest each field. None stands for a value that could not be described."""


@dataclass
class Survey:
    """What one pass over a file found. `fields` is empty if only the count was asked for."""

    kind: str
    """The name of the file's type, such as "tar"."""
    size: int
    stamp: str
    """Changes when the file does."""
    unpacked_size: int | None
    """The size of its content, if it is a gzip or zlib file."""
    count: int
    glimpse: str
    content: Content | None
    """By which a local file is known again."""
    readable: int = 0
    """How many of its `count` samples could be read."""
    fields: dict[str, Seen] = field(default_factory=dict)
    image_sizes: dict[str, list[int]] = field(default_factory=dict)
    """The height and width of each image field that has one size throughout."""
    has_two_pictures: bool = False
    """Whether some sample has two of `PICTURE_NAMES`, such as a `jpg` and a `png`."""
    notes: dict[str, str] = field(default_factory=dict)
    """What `Records.notes` gave."""
    content_size: int | None = None
    """The size of what it holds, if it is compressed whole, as an MDS shard can be."""
    seen_as: Stamp | None = None
    """The stamp under which a local file was found to be this one. It is not cached."""

    def pin(self) -> Pin | None:
        """What holds a local file to the content that was surveyed."""
        return Pin(self.content, [self.seen_as]) if self.content else None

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
        if survey["content"]:
            survey["content"] = Content(*survey["content"])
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
    if description["kind"] == LongInteger.kind:
        return LongInteger()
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
    request = _Request(places, with_fields, streaming)
    cached = dict(zip(files, paths.for_each(request.cached, files), strict=True))
    new = [file for file, survey in cached.items() if survey is None]
    is_much = sum(state.size for state in paths.states_of(new) if state) > _WORTH_WORKERS
    workers, shows_bar = (None, None) if is_much else (1, False)  # None is each one's default.
    with Progress("Looking at", len(new), "files", shows_bar) as bar:
        made = dict(zip(new, run_tasks(request.made, new, workers, bar.advance), strict=True))
    return [cached[file] or made[file] for file in files]


@dataclass(frozen=True)
class _Request:
    """What is asked of each file."""

    places: IndexPlaces
    with_fields: bool
    streaming: bool

    def _entry(self, file: File) -> CacheEntry:
        return CacheEntry(f"survey {_RULES} {self.with_fields}", state_in_cache(file))

    def cached(self, path: Location) -> Survey | None:
        """A file's survey, if the cache has it. Any fault is left for `made` to explain."""
        if not self.places.trusts_cache:
            return None
        try:
            file = open_file(path)
            stamp = _stamp_of(file)
            content = self._entry(file).read()
        except StorageError:
            raise
        except (DataError, PermissionError, FileNotFoundError):
            return None
        if content is None:
            return None
        survey = Survey.from_bytes(content)
        survey.seen_as = stamp
        return survey if self.streaming or survey.unpacked_size is None else None

    def made(self, path: Location, report: Report, is_retry: bool = False) -> Survey | str:
        """A new survey of a file, or a message if it cannot be read."""
        try:
            file = open_file(path)
            stamp, entry = _stamp_of(file), self._entry(file)
            survey = _survey(file, self.places, self.with_fields, self.streaming)
        except StorageError:
            raise
        except (DataError, PermissionError) as error:
            return str(error)
        except FileNotFoundError:  # A listing named it.
            return f"{path} is missing; copy it again"
        if _stamp_of(file) != stamp:  # What was read may be of two versions.
            if is_retry:
                raise StorageError(f"{path} is being written to; open it when that has ended")
            return self.made(path, report, is_retry=True)
        entry.write(survey.to_bytes())
        survey.seen_as = stamp
        report(1, file.size)
        return survey


def _stamp_of(file: File) -> Stamp | None:
    return settled_stamp(file.descriptor) if isinstance(file, OpenFile) else None


def _content_of(file: File, count: int, with_fields: bool) -> Content | None:
    """A local file's checksum. It is of the whole file where that costs few further reads."""
    if not isinstance(file, OpenFile):
        return None
    is_read_anyway = with_fields and file.size <= count * _LARGEST_SAMPLE_READ_ANYWAY
    return Content.of(file) if is_read_anyway else Content.quickly_of(file)


def _version_of(file: File, content: Content | None) -> str:
    if content is None:
        return paths.state_of(file.path).stamp
    return content.checksum if content.spots is None else digest(state_in_cache(file))


def _survey(stored: File, places: IndexPlaces, with_fields: bool, streaming: bool) -> Survey:
    kind, is_packed = identify(stored)
    if is_packed and not streaming:
        raise needs_converting(stored)
    file = InflatedFile(stored, claims=kind.records.claimed_sizes) if is_packed else stored
    is_checked = with_fields and kind.records.is_checked_when_surveyed
    if is_checked:
        file = fetched(file)
    records = kind.records(file, places.index_of(file, kind))
    fault = next(records.faults(file), None) if is_checked else None
    if fault:
        raise DataError(f"{file.path}: {fault.cause}; {fault.remedy}")
    content = _content_of(stored, records.count, with_fields)
    survey = Survey(
        kind=kind.name,
        size=stored.size,
        stamp=_version_of(stored, content),
        unpacked_size=file.size if is_packed else None,
        count=records.count,
        glimpse=glimpse_of(stored),
        content=content,
        content_size=records.content_size,
        notes=records.notes(file) if records.count else {"empty": _EMPTY},
    )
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
    its_fields = f"{file.path}, its fields"
    if DOTTED_NAMES in survey.notes:
        its_fields = f"{file.path}: {survey.notes[DOTTED_NAMES]}. Its fields"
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
                require_within("fields", len(survey.fields), its_fields)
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
