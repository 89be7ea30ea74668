"""The index files that DALI's readers need."""

import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from shardkit.base.errors import DataError, UsageError
from shardkit.formats import detect, recordio
from shardkit.storage.derived import derived
from shardkit.storage.reading import OpenFile

_log = logging.getLogger(__name__)

_LEAVE_OUT = "leave the indexes out, and they are made from the data"


def index_for(shard: Path) -> Path:
    """An index made from the shard itself, once, and kept in the cache folder.

    DALI trusts an index blindly, and crashes on one that is stale or belongs to a cut file.
    """
    file = OpenFile(shard)
    indexing = detect(file).indexing
    assert indexing
    return derived([shard], "index", lambda: indexing.make(file)[0])


def recordio_index(files: list[Path]) -> Path:
    """One index for all the files, with offsets that count through them, as DALI takes it."""

    def make() -> bytes:
        offsets, start = [], 0
        for file in files:
            offsets += [start + offset for offset in recordio.record_offsets(OpenFile(file))]
            start += file.stat().st_size
        return recordio.format_index(offsets)

    return derived(files, "recordio index", make)


def given_indexes(options: dict[str, Any]) -> list[Path] | None:
    """Take the user's own indexes out of a reader's options, under either of DALI's names."""
    singular, plural = options.pop("index_path", None), options.pop("index_paths", None)
    given = singular or plural
    if not given:
        return None
    indexes = [Path(index) for index in ([given] if isinstance(given, str | PathLike) else given)]
    for index in indexes:
        if not index.is_file():
            raise UsageError(f"there is no index {index}; {_LEAVE_OUT}")
    return indexes


def require_one_each(files: Sequence[Path], indexes: Sequence[Path]) -> None:
    """Raise UsageError unless there are as many indexes as files."""
    if len(indexes) != len(files):
        raise UsageError(
            f"{len(indexes)} indexes were given for {len(files)} files; give one for each, in "
            f"the same order, or {_LEAVE_OUT}"
        )


def listed_records(file: Path, index: Path) -> list[int]:
    """The numbers of the records that a user's index of a TFRecord lists, in its order."""
    numbers = {tuple(line): number for number, line in enumerate(_lines(index_for(file)))}
    listed = []
    for count, line in enumerate(_lines(index), 1):
        if tuple(line) not in numbers:
            raise DataError(f"entry {count} of {index} is no record of {file}; {_LEAVE_OUT}")
        listed.append(numbers[tuple(line)])
    if len(set(listed)) < len(numbers):
        _log.warning("%s lists %d of %d records of %s", index, len(set(listed)), len(numbers), file)
    return listed


def index_of_records(file: Path, numbers: Sequence[int]) -> Path:
    """An index of these records of a TFRecord, kept in the cache folder."""

    def make() -> bytes:
        lines = index_for(file).read_bytes().splitlines(keepends=True)
        return b"".join(lines[number] for number in numbers)

    return derived([file], f"index of {list(numbers)}", make)


def require_as_many(index: Path, ours: Path) -> None:
    """Raise DataError unless a user's index has as many entries as one made from the data."""
    if len(_lines(index)) != len(_lines(ours)):
        raise DataError(f"{index} does not list the samples that its data holds; {_LEAVE_OUT}")


def _lines(index: Path) -> list[list[bytes]]:
    return [line.split() for line in index.read_bytes().splitlines() if line.strip()]
