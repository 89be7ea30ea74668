"""`--bad-keys`: which samples a dataset must lose to be sound, as a list of their keys."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.core.key_lists import ListedKey, write_key_list
from shardkit.core.keys import keys_of
from shardkit.core.partition import Partition
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.shards import Folder, ShardFile
from shardkit.formats.base import ShardReader
from shardkit.operations.verify.decoding import key_at
from shardkit.operations.verify.files import Checked, Subject, path_of
from shardkit.operations.verify.findings import Finding
from shardkit.storage import paths
from shardkit.storage.checksums import BLOCK_BYTES


@dataclass
class BadKeys:
    """The list that `verify` wrote."""

    file: str
    keys: list[str] = field(default_factory=list)
    in_doubt: int = 0
    """How many of them are listed only because they lie in a block whose checksum has changed."""
    unlisted_shards: list[str] = field(default_factory=list)
    """The shards with bad samples whose keys cannot be read, which no list can mend."""

    def to_json(self) -> dict[str, Any]:
        """The attributes, as plain values."""
        return dict(vars(self))

    def __str__(self) -> str:
        lines = [f"Listed {plural(len(self.keys), 'bad key')} in {self.file}"]
        if self.in_doubt:
            lines.append(
                f"  {self.in_doubt:,} of them can be read, but lie in a MiB that has changed; "
                "--against-source lists only those that differ"
            )
        if self.unlisted_shards:
            lines.append(
                f"  The keys of bad samples cannot be read in {', '.join(self.unlisted_shards)}; "
                "restore those files, or give `convert shards` only the others, or if they only "
                "have damaged records, add --on-error skip"
            )
        return "\n".join(lines)


@dataclass
class Suspects:
    """What the checks have shown of the samples of one dataset or split."""

    subjects: Sequence[Subject]
    checked: Sequence[Checked]
    folder: Folder | None
    """None for other tools' files."""
    readable: Dataset | None
    """The files that were decoded."""
    findings: list[Finding] = field(default_factory=list)
    """The faults of single samples."""
    is_compared: bool = False
    """Whether each readable sample was compared with its source, so that none is in doubt."""

    def add_comparison(self, findings: Sequence[Finding]) -> None:
        """Count in the findings of `--against-source`."""
        shards = {str(shard.path) for shard in self.readable.shards} if self.readable else set()
        of_samples = [finding for finding in findings if finding.path in shards]
        self.findings += of_samples
        self.is_compared = len(of_samples) == len(findings)

    @property
    def data(self) -> Dataset | None:
        """The samples as `convert shards` will see them. A damaged shard has its stored index."""
        return Dataset([self.folder]) if self.folder else self.readable

    @property
    def split(self) -> str:
        """The name of the split, or an empty one."""
        return self.folder.path.name if self.folder and self.folder.manifest.splits else ""


@dataclass
class _Found:
    """The bad samples of one dataset or split."""

    certain: list[str] = field(default_factory=list)
    in_doubt: list[str] = field(default_factory=list)
    unlisted_shards: list[str] = field(default_factory=list)


def require_writable(file: paths.PathLike) -> None:
    """Raise before hours of checking, if the list is to replace a folder."""
    if paths.is_folder(paths.locate(file)):
        raise UsageError(f"{file} is a folder; name a file for the bad keys, such as bad.txt")


def write_bad_keys(file: paths.PathLike, groups: Sequence[Suspects]) -> BadKeys:
    """Write the list, even if it is empty. A key that is good in another split gets its split."""
    report = BadKeys(str(file))
    listed: list[ListedKey] = []
    for group in groups:
        found = _bad_samples(group)
        keys = list(dict.fromkeys(found.certain + found.in_doubt))
        others = [other for other in groups if other is not group]
        elsewhere = _present_in(others, set(keys)) if group.split and keys else set()
        listed += [ListedKey(group.split if key in elsewhere else "", key) for key in keys]
        report.keys += keys
        report.in_doubt += len(keys) - len(set(found.certain))
        report.unlisted_shards += dict.fromkeys(found.unlisted_shards)
    write_key_list(file, dict.fromkeys(listed))
    return report


def _present_in(groups: Sequence[Suspects], keys: set[str]) -> set[str]:
    """Those of the keys that these groups have, or may have."""
    try:
        datasets = [group.data for group in groups]
        return {key for data in datasets if data for key in keys.intersection(keys_of(data))}
    except DataError:
        return keys


def _bad_samples(group: Suspects) -> _Found:
    found = _Found()
    for finding in group.findings:
        keys = finding.further_keys if finding.key is None else (finding.key,)
        found.certain += keys
        if not keys:
            found.unlisted_shards.append(finding.path)

    data = group.data
    shards = data.shards if data else []
    starts = Partition([shard.entry.samples for shard in shards]).starts.tolist()
    by_path = {
        str(shard.path): (shard, start) for shard, start in zip(shards, starts, strict=False)
    }
    for subject, checked in zip(group.subjects, group.checked, strict=True):
        path = str(path_of(subject).absolute())
        is_cleared = group.is_compared and checked.opens
        has_changed = bool(checked.changed_blocks) and not is_cleared
        keys_found: list[str | None] = []
        if data and path in by_path and (checked.bad_records or has_changed):
            shard, start = by_path[path]
            with suppress(DataError):
                keys_found = [key_at(data, start + row) for row in _damaged_rows(shard, checked)]
        into = found.certain if checked.bad_records else found.in_doubt
        into += [key for key in keys_found if key is not None]
        is_damaged = checked.bad_records or not checked.opens or path not in by_path
        if None in keys_found or (is_damaged and not keys_found):
            found.unlisted_shards.append(path)
    return found


def _damaged_rows(shard: ShardFile, checked: Checked) -> Iterator[int]:
    """The rows whose records fail their own checksums, or else those in the changed blocks."""
    reader = shard.reader(shard.open())
    spans = [(offset, offset + 1) for offset in checked.bad_records]
    spans = spans or [(n * BLOCK_BYTES, (n + 1) * BLOCK_BYTES) for n in checked.changed_blocks]
    if shard.format.name == "beton" and _reaches_tables(reader, spans):
        yield from range(reader.count)
        return
    starts, ends = np.array(spans).T
    for row in range(reader.count):
        first, last = reader.byte_range(row, row)
        if ((first < ends) & (last > starts)).any():
            yield row


def _reaches_tables(reader: ShardReader, spans: Sequence[tuple[int, int]]) -> bool:
    """Whether damage may lie before or after a beton's payloads, in the tables of all samples."""
    first, last = reader.byte_range(0, reader.count - 1)
    return any(start < first or end > last for start, end in spans)
