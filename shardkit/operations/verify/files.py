"""The checks that need no decoding: sizes, checksums, framing, indexes and keys."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.base.memory import explaining_memory
from shardkit.core.schema import KEY
from shardkit.datasets.foreign.indexes import IndexPlaces, means_the_same
from shardkit.datasets.manifest import index_path
from shardkit.datasets.shards import RESTORE, ShardFile
from shardkit.execution.workers import Report
from shardkit.formats import identify
from shardkit.formats.base import FileType, ShardReader, encode_text
from shardkit.formats.records import Records, Remark
from shardkit.operations.verify.findings import MOST_IN_A_SHARD, Finding, capped
from shardkit.storage.checksums import BLOCK_BYTES, Checksums, unpack_block_checksums
from shardkit.storage.inflating import InflatedFile
from shardkit.storage.paths import Location
from shardkit.storage.reading import File, fetched, open_file

Subject = ShardFile | Location
"""One of our shards, or another tool's file."""

LESS_MEMORY = "each worker holds its own samples, so lower --workers"

_KEYS_AT_ONCE = 4096


@dataclass
class Checked:
    """The result of checking one file. Its keys are kept as hashes, to find repeats."""

    samples: int = 0
    size: int = 0
    opens: bool = False
    findings: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    key_hashes: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    changed_blocks: list[int] = field(default_factory=list)
    """The numbers of the blocks whose checksums are not those in the manifest."""
    bad_records: list[int] = field(default_factory=list)
    """The offsets of the records that fail a checksum of their own."""


def path_of(subject: Subject) -> Location:
    """Where a file lies."""
    return subject.path if isinstance(subject, ShardFile) else subject


def check_file(places: IndexPlaces, subject: Subject, report: Report) -> Checked:
    """Check one file without decoding its samples. Damage is a finding, and is not raised."""
    checked = Checked()
    checked.key_hashes = _hashes(_check(places, subject, checked))
    checked.findings = capped(checked.findings)
    report(1, checked.size)
    return checked


def _check(places: IndexPlaces, subject: Subject, checked: Checked) -> list[str]:
    """Fill in `checked`, and return the file's keys, or none if they cannot be trusted."""
    try:
        with explaining_memory(f"checking {path_of(subject)}", LESS_MEMORY):
            if isinstance(subject, ShardFile):
                return _check_ours(subject, checked)
            return _check_theirs(subject, places, checked)
    except MemoryError:  # It is no fault of the file.
        raise
    except (DataError, OSError) as error:
        checked.findings.append(Finding.of(path_of(subject), error))
        return []


def _check_ours(shard: ShardFile, checked: Checked) -> list[str]:
    checked.samples, checked.size = shard.entry.samples, shard.entry.size
    file = fetched(shard.open())
    path, indexing = str(shard.path), shard.format.indexing
    found = file.checksums()
    is_intact = (found.whole, found.blocks) == (shard.entry.checksum, shard.entry.blocks)
    checked.changed_blocks = _changed_blocks(shard, found)
    reader = None
    try:
        index = indexing.make(file)[0] if indexing else b""
        reader = shard.reader(file, index)
        remarks = list(shard.format.records(file, index).faults(file))
    except DataError as error:
        if not is_intact:
            checked.findings.append(_wrong_checksum(shard, found, reader))
        checked.findings.append(replace(Finding.of(path, error), remedy=RESTORE))
        return []
    checked.opens = True
    checked.bad_records = _bad_records(shard.format, remarks)
    if not is_intact:
        checked.findings.append(_wrong_checksum(shard, found, reader))
    checked.findings += [
        Finding(path, remark.cause, RESTORE, remark.offset, remark.key) for remark in remarks
    ]
    if not is_intact:
        return []
    if indexing:
        checked.findings += _index_faults(shard, index)
    return _keys(file, reader)


def _index_faults(shard: ShardFile, expected: bytes) -> list[Finding]:
    place = index_path(shard.path)
    if not place.exists():
        fault = "is missing"
    elif place.read_bytes() != expected:
        fault = "does not agree with its shard"
    else:
        return []
    return [Finding(str(place), f"{place} {fault}", f"run: shardkit index {shard.path}")]


def _bad_records(kind: FileType, faults: Sequence[Remark]) -> list[int]:
    """A TFRecord's faults are failed CRCs. Those of other files are in how they are laid out."""
    offsets = [remark.offset for remark in faults if remark.offset is not None]
    return offsets if kind.name == "tfrecord" else []


def _changed_blocks(shard: ShardFile, found: Checksums) -> list[int]:
    actual = unpack_block_checksums(found.blocks)
    listed = unpack_block_checksums(shard.entry.blocks)
    pairs = zip(actual, listed, strict=False)
    return [number for number, (ours, theirs) in enumerate(pairs) if ours != theirs]


def _wrong_checksum(shard: ShardFile, found: Checksums, reader: ShardReader | None) -> Finding:
    """The finding for a checksum that differs, narrowed to the blocks and samples that do."""
    blocks = _changed_blocks(shard, found)
    cause = f"{shard.path} has checksum {found.whole}, and the manifest says {shard.entry.checksum}"
    if not blocks:
        return Finding(
            str(shard.path), cause, "restore the manifest, or convert again into a new folder"
        )
    start, end = blocks[0] * BLOCK_BYTES, (blocks[-1] + 1) * BLOCK_BYTES
    cause += (
        f": it is damaged or was replaced between offset {start} and {min(end, shard.entry.size)}"
    )
    if reader:
        spans = (reader.byte_range(row, row) for row in range(reader.count))
        rows = [row for row, (first, last) in enumerate(spans) if first < end and last > start]
        if rows:
            cause += f", where samples {rows[0]} to {rows[-1]} lie"
    return Finding(str(shard.path), cause, RESTORE, start)


def _keys(file: File, reader: ShardReader) -> list[str]:
    keys: list[str] = [""] * reader.count
    for rows in np.array_split(np.arange(reader.count), reader.count // _KEYS_AT_ONCE + 1):
        reader.read_into(file, rows, {KEY: keys}, rows)
    return keys


def _check_theirs(location: Location, places: IndexPlaces, checked: Checked) -> list[str]:
    file, path = open_file(location), str(location)
    kind, is_packed = identify(file)
    checked.size = file.size
    if kind.indexing:
        file = fetched(file)
    if is_packed:
        file = InflatedFile(file, claims=kind.records.claimed_sizes)
        cause = "it is compressed, so DALI cannot read it"
        checked.warnings.append(Finding(path, cause, "run `shardkit convert shards` on it"))
    index = kind.indexing.make(file)[0] if kind.indexing else b""
    records = kind.records(file, index)
    checked.samples, checked.opens = records.count, True
    can_have_index = kind.indexing and not is_packed
    their_indexes = places.existing(location) if can_have_index else ()
    for place in their_indexes:
        if not means_the_same(kind, index, place.read_bytes()):
            cause = f"{place} does not agree with {path}, which may have been cut or replaced"
            remedy = f"if the shard is whole, run: shardkit index {path} -o {place}"
            checked.findings.append(Finding(str(place), cause, remedy))
    faults = list(records.faults(file))
    if faults:
        checked.findings += [Finding(path, *remark) for remark in faults]
        checked.bad_records = _bad_records(kind, faults)
        return []
    checked.warnings += [Finding(path, *remark) for remark in records.traps(file)]
    with suppress(DataError):  # Records that are no Examples have their warning.
        return list(_own_keys(file, records))
    return []


def _own_keys(file: File, records: Records) -> Iterator[str]:
    """The keys that another tool's records hold, up to the first record without one."""
    found = (records.read(file, row, [KEY]).get(KEY) for row in range(records.count))
    return itertools.takewhile(lambda key: key is not None, found)  # type: ignore[arg-type]


def _hashes(keys: Sequence[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(encode_text, keys)), np.uint64, len(keys))


def repeated_keys(
    subjects: Sequence[Subject], checked: Sequence[Checked], places: IndexPlaces
) -> list[Finding]:
    """A finding for each key that several samples of one dataset have.

    Workers return only hashes. The few files whose hashes repeat are read again for the keys.
    """
    hashes = np.sort(np.concatenate([each.key_hashes for each in checked]))
    repeated = np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
    listed = repeated[:MOST_IN_A_SHARD]
    found_in: dict[str, list[str]] = defaultdict(list)
    for subject, each in zip(subjects, checked, strict=True):
        rows = np.flatnonzero(np.isin(each.key_hashes, listed))
        if len(rows):
            keys = _check(places, subject, Checked())
            for row in rows.tolist():
                found_in[keys[row]].append(str(path_of(subject)))
    remedy = "if the samples differ, give them distinct keys, and if not, leave one out"
    findings = [
        Finding(
            files[1],
            f"its key is repeated: {len(files)} samples have it, "
            f"the first in {files[0].rpartition('/')[2]}",
            remedy,
            key=key,
        )
        for key, files in found_in.items()
        if len(files) > 1
    ]
    more = len(repeated) - len(listed)
    if more:
        findings.append(Finding(findings[-1].path, f"{more:,} more keys are repeated", remedy))
    return findings
