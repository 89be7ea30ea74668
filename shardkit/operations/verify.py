"""Checking datasets against their manifests."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardkit.dataset import Folder, ShardFile, locate_folders
from shardkit.errors import DataError
from shardkit.manifest import index_path, split_folders
from shardkit.progress import Progress
from shardkit.storage import paths
from shardkit.storage.reading import file_checksum
from shardkit.units import format_size, plural
from shardkit.workers import Report, run_tasks

__all__ = ["Finding", "Verification", "verify"]


@dataclass(frozen=True)
class Finding:
    """One fault. The message names the file, the cause and the remedy."""

    path: str
    message: str


@dataclass(frozen=True)
class Verification:
    """What `verify` checked and found. It is true if nothing is wrong."""

    shards: int
    samples: int
    size: int
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        checked = {"shards": self.shards, "samples": self.samples, "bytes": self.size}
        return {"ok": self.ok, **checked, "findings": [vars(each) for each in self.findings]}

    def __str__(self) -> str:
        verdict = "OK" if self.ok else plural(len(self.findings), "fault")
        return (
            f"{verdict}: checked {plural(self.samples, 'sample')} in "
            f"{plural(self.shards, 'shard')}, {format_size(self.size)}"
        )


def verify(
    datasets: paths.Inputs, *, workers: int | None = None, progress: bool | None = None
) -> Verification:
    """Check each shard's presence, size, checksum, sample count and index. Lists every fault.

    Args:
        datasets: Folders that `convert` wrote, with splits or without, or some of their shards.
        workers: Processes; by default one for each usable core.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    shards: list[ShardFile] = []
    findings: list[Finding] = []
    for given, names in locate_folders(datasets):
        for path in ([] if names else split_folders(given)) or [given]:
            try:
                folder = Folder.read(path, names)
                shards += folder.shards
                folder.read_static()
            except DataError as error:
                findings.append(Finding(str(path), str(error)))
    samples = sum(shard.entry.samples for shard in shards)
    with Progress("Verifying", samples, "samples", progress) as bar:
        for found in run_tasks(_verify_shard, shards, workers, bar.advance):
            findings += found
    return Verification(len(shards), samples, sum(shard.entry.size for shard in shards), findings)


def _verify_shard(shard: ShardFile, report: Report) -> list[Finding]:
    try:
        return list(_faults(shard))
    except (DataError, OSError) as error:
        return [Finding(str(shard.path), str(error))]
    finally:
        report(shard.entry.samples, shard.entry.size)


def _faults(shard: ShardFile) -> Iterator[Finding]:
    shard.open()
    if (found := file_checksum(shard.path)) != shard.entry.checksum:
        raise DataError(
            f"{shard.path} has checksum {found}, and the manifest says {shard.entry.checksum}: "
            "its content is damaged or was replaced; copy or convert it again"
        )
    index = None
    if shard.format.make_index:
        index, _ = shard.format.make_index(shard.path)
        path = index_path(shard.path)
        if not path.exists() or path.read_bytes() != index:
            fault = "does not agree with its shard" if path.exists() else "is missing"
            yield Finding(str(path), f"{path} {fault}; run: shardkit index {shard.path}")
    shard.reader(index)  # Checks the count and the fields.
