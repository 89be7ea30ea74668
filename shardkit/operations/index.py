"""Writing DALI's index files for tar and TFRecord shards, whoever made them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardkit.base.errors import DataError, UsageError
from shardkit.base.units import plural
from shardkit.datasets.manifest import index_path
from shardkit.execution.progress import Progress
from shardkit.execution.workers import Report, run_tasks
from shardkit.formats import detect
from shardkit.formats.discovery import INDEX_NAME, SHARD_NAME, holds_index, shard_files
from shardkit.storage import paths
from shardkit.storage.paths import Location
from shardkit.storage.reading import open_file
from shardkit.storage.writing import make_folder, write_atomically

__all__ = ["IndexReport", "IndexedFile", "index"]


@dataclass(frozen=True)
class IndexedFile:
    """The outcome for one file: an index and a count, or an error."""

    path: str
    index: str | None = None
    format: str | None = None
    samples: int = 0
    error: str | None = None


@dataclass(frozen=True)
class IndexReport:
    """What `index` returns: the outcome for each file. `str()` gives a summary."""

    files: list[IndexedFile]

    @property
    def errors(self) -> list[str]:
        """The message of each file that got no index."""
        return [file.error for file in self.files if file.error]

    def to_json(self) -> dict[str, Any]:
        """The report as plain values, as `--json` prints it."""
        return {"ok": not self.errors, "files": [vars(file) for file in self.files]}

    def __str__(self) -> str:
        done = [file for file in self.files if not file.error]
        samples = plural(sum(file.samples for file in done), "sample")
        target = f" in {done[0].index}" if len(done) == 1 else ""
        return f"Indexed {samples} of {plural(len(done), 'file')}{target}"


def index(
    files: paths.Inputs,
    output: paths.PathLike | None = None,
    *,
    workers: int | None = None,
    strict: bool = True,
    progress: bool | None = None,
) -> IndexReport:
    """Write `FILE.idx` for each tar, TFRecord or RecordIO file, as wds2idx and its kin would.

    A damaged, compressed or foreign file gets no index; the other files are indexed all the same.

    Args:
        files: Files, folders, globs or brace patterns. The format is told by content.
        output: The index to write for a single file, or a folder for the indexes.
        workers: Processes; by default one for each usable core.
        strict: Raise DataError if any file failed. Otherwise see the report's `errors`.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    given = paths.listed(files)
    if len(given) == 2 and output is None and _is_meant_as_index(*map(paths.locate, given)):
        raise UsageError(
            f"{given[1]} looks like the index to write, and every argument is a file to read; "
            f"use: shardkit index {given[0]} -o {given[1]}"
        )
    shards = shard_files(paths.expand(given), outputs=True)
    if not shards:
        raise UsageError(
            f"{', '.join(given)}: no tar, TFRecord or RecordIO files there; check the path"
        )
    tasks = list(zip(shards, _targets(shards, output), strict=True))
    with Progress("Indexing", len(tasks), "files", progress) as bar:
        report = IndexReport(run_tasks(_index_file, tasks, workers, bar.advance))
    if strict and report.errors:
        raise DataError("\n".join(report.errors))
    return report


def _is_meant_as_index(first: Location, second: Location) -> bool:
    """Whether two arguments look like `FILE INDEX`, which is how wds2idx takes them."""
    if not first.is_file() or second.is_dir():
        return False
    if second.exists():
        return holds_index(second)
    is_pattern = re.search(r"[*?\[{]", str(second))
    is_shard = SHARD_NAME.fullmatch(second.name) and not INDEX_NAME.fullmatch(second.name)
    return not is_pattern and not is_shard


def _targets(shards: list[Location], output: paths.PathLike | None) -> list[Location]:
    """The index to write for each shard."""
    if output is None:
        return list(map(index_path, shards))
    target = paths.locate(output)
    if target.is_dir() or paths.as_text(output).endswith("/"):
        targets = [target / index_path(shard).name for shard in shards]
        if len(set(targets)) < len(targets):
            raise UsageError(f"two files have the same name, so their indexes clash in {target}")
        return targets
    if len(shards) > 1:
        raise UsageError(
            f"{len(shards)} files cannot share the index {target}; "
            "give a folder (ending in /), or leave out -o to write FILE.idx beside each"
        )
    if target.exists() and not _may_be_replaced(target):
        raise UsageError(f"{target} exists and is not an index; choose another name")
    if isinstance(target, Path) and target.is_symlink():
        return [target.resolve()]
    return [target]


def _may_be_replaced(target: Location) -> bool:
    """Whether it is an index or an empty file."""
    return target.is_file() and (holds_index(target) or not paths.state_of(target).size)


def _index_file(task: tuple[Location, Location], report: Report) -> IndexedFile:
    shard, target = task
    size = 0
    try:
        file = open_file(shard)
        format = detect(file)
        size = file.size
        if not format.indexing:
            raise DataError(f"{shard} is a {format.name} file, which needs no index; leave it out")
        text, samples = format.indexing.make(file)
        make_folder(target.parent)
        write_atomically(target, text)
    except DataError as error:
        return IndexedFile(str(shard), error=str(error))
    except OSError as error:
        return IndexedFile(
            str(shard), error=f"{error}; check the rights, or write elsewhere with -o"
        )
    finally:
        report(1, size)
    return IndexedFile(str(shard), str(target), format.name, samples)
