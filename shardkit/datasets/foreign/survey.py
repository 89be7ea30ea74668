"""Going through a file once, to learn its count and its fields. The result is kept."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shardkit.base.errors import DataError, StorageError, cause_of
from shardkit.base.limits import require_within
from shardkit.core.fields import Array, Field, Image, field_from_json
from shardkit.core.schema import KEY
from shardkit.datasets.foreign.indexes import IndexPlaces
from shardkit.execution.progress import Progress
from shardkit.execution.workers import Report, run_tasks
from shardkit.formats import identify, needs_converting
from shardkit.formats.records import Records
from shardkit.formats.values import RicherImage, Strings
from shardkit.storage import paths
from shardkit.storage.derived import derived, derived_path
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import Location
from shardkit.storage.reading import File, open_file

_WORTH_WORKERS = 1 << 26
_MOST_SHAPES = 8

Seen = Counter[Field | None]
"""How many samples suggest each field. None stands for a value that could not be described."""


@dataclass
class Survey:
    kind: str
    size: int
    stamp: str
    unpacked_size: int | None
    count: int
    readable: int = 0
    fields: dict[str, Seen] = field(default_factory=dict)
    image_sizes: dict[str, list[int]] = field(default_factory=dict)
    """Of the image fields that have one size throughout."""
    has_two_pictures: bool = False
    """Whether a sample has both a `jpg` and a `png`."""

    def to_bytes(self) -> bytes:
        fields = {
            name: [[each and each.to_json(), count] for each, count in seen.items()]
            for name, seen in self.fields.items()
        }
        return json.dumps(vars(self) | {"fields": fields}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Survey":
        survey = json.loads(content)
        for name, seen in survey["fields"].items():
            survey["fields"][name] = Counter({_field(each): count for each, count in seen})
        return cls(**survey)


def _field(description: dict[str, Any] | None) -> Field | None:
    if not description:
        return None
    if description["kind"] == Strings.kind:
        return Strings(description["are_text"])
    return (
        RicherImage() if description["kind"] == RicherImage.kind else field_from_json(description)
    )


def widest(arrays: Sequence[Array]) -> Array:
    """The narrowest field that holds them all. They have the same dtype and rank."""
    sizes = zip(*(array.shape for array in arrays), strict=True)
    shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
    return Array(arrays[0].dtype, shape, arrays[0].dims)


def survey_files(
    files: Sequence[Location], places: IndexPlaces, with_fields: bool, streaming: bool
) -> list[Survey | str]:
    """A message stands for a file that cannot be read."""
    work = functools.partial(_kept_survey, places, with_fields, streaming)
    is_known = paths.for_each(lambda f: derived_path([f], f"survey {with_fields}").exists(), files)
    new = [file for file, known in zip(files, is_known, strict=True) if not known]
    size = sum(state.size for state in paths.states_of(new) if state)
    with Progress("Looking at", len(new), "files", None if size > _WORTH_WORKERS else False) as bar:
        made = run_tasks(work, new, None if size > _WORTH_WORKERS else 1, bar.advance)
    found = dict(zip(new, made, strict=True))
    return paths.for_each(lambda f: found.get(f) or work(f, lambda *done: None), files)


def _kept_survey(
    places: IndexPlaces, with_fields: bool, streaming: bool, path: Location, report: Report
) -> Survey | str:
    try:
        file = open_file(path)
        if not streaming and identify(file)[1]:
            raise needs_converting(file)
        kept = derived(
            [path], f"survey {with_fields}", lambda: _survey(file, places, with_fields).to_bytes()
        )
    except StorageError:
        raise
    except (DataError, PermissionError) as error:
        return str(error)
    report(1, file.size)
    return Survey.from_bytes(kept.read_bytes())


def _survey(file: File, places: IndexPlaces, with_fields: bool) -> Survey:
    (kind, is_packed), state = identify(file), paths.state_of(file.path)
    file = InflatedFile(file) if is_packed else file
    records = kind.records(file, places.index_of(file, kind))
    survey = Survey(kind.name, *state, file.size if is_packed else None, records.count)
    if with_fields:
        _tally(file, records, survey)
        for name, seen in survey.fields.items():
            if any(isinstance(f, Image) for f in seen) and (size := _one_size(file, records, name)):
                survey.image_sizes[name] = list(size)
    return survey


def _tally(file: File, records: Records, survey: Survey) -> None:
    """A sample that cannot be described fails when it is read, where it can be skipped."""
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
        survey.has_two_pictures |= len(described.keys() & {"jpg", "jpeg", "png", "webp"}) > 1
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
    merged = Seen({each: n for each, n in seen.items() if not isinstance(each, Array)})
    alike: dict[tuple[Any, ...], list[Array]] = {}
    for each in seen:
        if isinstance(each, Array):
            alike.setdefault((each.dtype, len(each.shape)), []).append(each)
    for arrays in alike.values():
        merged[widest(arrays)] = sum(seen[each] for each in arrays)
    return merged


def _one_size(file: File, records: Records, name: str) -> tuple[int, int] | None:
    sizes: set[tuple[int, int]] = set()
    for row in range(records.count):
        try:
            size = records.image_size(file, row, name)
        except StorageError:
            raise
        except (DataError, AttributeError):
            return None
        if size and (sizes := sizes | {size}) != {size}:
            return None
    return sizes.pop() if sizes else None
