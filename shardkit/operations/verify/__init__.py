"""Finding damage before training does."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardkit.base.errors import DataError, UsageError
from shardkit.base.memory import explaining_memory
from shardkit.datasets.dataset import Dataset
from shardkit.datasets.foreign import IndexPlaces, foreign_folder
from shardkit.datasets.manifest import split_folders
from shardkit.datasets.opening import Ours, locate_datasets
from shardkit.datasets.shards import Folder
from shardkit.execution.progress import Progress
from shardkit.execution.scheduler import Scheduler
from shardkit.execution.workers import Report, run_tasks
from shardkit.formats.discovery import SHARD_NAME
from shardkit.operations.verify.bad_keys import Suspects, require_writable, write_bad_keys
from shardkit.operations.verify.decoding import Run, decode_all
from shardkit.operations.verify.files import (
    LESS_MEMORY,
    Checked,
    Subject,
    check_file,
    repeated_keys,
)
from shardkit.operations.verify.findings import Finding, Verification
from shardkit.operations.verify.originals import GivenSource, compare_with_source
from shardkit.operations.verify.readers import compare_with_reader, require_reader
from shardkit.storage import paths
from shardkit.storage.derived import distrusting_cache
from shardkit.storage.paths import MANIFEST_NAME, Location
from shardkit.storage.retries import DeniedError
from shardkit.storage.urls import Url

__all__ = ["Finding", "Verification", "verify"]


@dataclass
class _Group:
    """The files of one dataset. `folder` is None for other tools' files."""

    subjects: Sequence[Subject]
    folder: Folder | None = None


@explaining_memory("verifying", LESS_MEMORY)
@distrusting_cache()
def verify(
    datasets: paths.Inputs,
    *,
    deep: bool = False,
    against_source: bool | GivenSource = False,
    with_readers: Sequence[str] = (),
    timeout: float = 300,
    indexes: paths.PathLike | None = None,
    strict: bool = False,
    bad_keys: paths.PathLike | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    progress: bool | None = None,
) -> Verification:
    """Check datasets, or other tools' shards, and list every fault. Nothing is written to them.

    Args:
        datasets: Folders or URLs, with splits or without, or shards.
        deep: Also decode every sample, and report the range, NaNs and infinities of each field.
        against_source: Compare with the inputs that the manifest names, or with this source.
        with_readers: Read with "webdataset", "tensorflow", "ffcv" or "dali" too, and compare.
        timeout: The seconds that such a reader gets for each shard.
        indexes: A folder with other tools' indexes.
        strict: Count what would only trip another library as a fault, not a warning.
        bad_keys: A file to list the keys of bad samples in, for `convert shards --without`. It
            implies `deep`.
        workers: Processes; by default one for each usable core.
        scheduler: A Dask client, or a scheduler's address or file, in place of local workers.
        progress: Show a bar on stderr; by default only on a terminal.
    """
    readers = [with_readers] if isinstance(with_readers, str) else list(with_readers)
    for reader in readers:
        require_reader(reader)
    if bad_keys is not None:
        require_writable(bad_keys)
        deep = True
    result = Verification()
    places = IndexPlaces(paths.locate(indexes) if indexes else None)

    def run(action: str, work: Callable[[Any, Report], Any], tasks: Sequence[Any]) -> list[Any]:
        with Progress(action, len(tasks), "shards", progress) as bar:
            return run_tasks(work, tasks, workers, bar.advance, scheduler)

    groups = list(_groups(datasets, result.findings))
    if against_source is not False and any(group.folder is None for group in groups):
        raise UsageError("other tools' shards name no source to compare with; leave that out")
    subjects = [subject for group in groups for subject in group.subjects]
    outcomes = iter(run("Verifying", functools.partial(check_file, places), subjects))
    reads_samples = deep or readers or against_source is not False
    suspects = []
    for group in groups:
        checked: list[Checked] = [next(outcomes) for _ in group.subjects]
        result.add(checked, strict)
        result.findings += repeated_keys(group.subjects, checked, places)
        data = _readable(group, checked, places, result.findings) if reads_samples else None
        suspects.append(Suspects(group.subjects, checked, group.folder, data))
        if not data:
            continue
        _check_samples(data, suspects[-1], deep, against_source, run, result)
        for reader in readers:
            result.findings += compare_with_reader(data, reader, places, timeout, progress)
    if bad_keys is not None:
        result.bad_keys = write_bad_keys(bad_keys, suspects)
    return result


def _check_samples(
    data: Dataset,
    suspects: Suspects,
    deep: bool,
    against_source: bool | GivenSource,
    run: Run,
    result: Verification,
) -> None:
    """Decode one dataset's samples and compare them with the source's, as far as that is asked."""
    if deep:
        found, fields = decode_all(data, run)
        result.findings += found
        result.fields[str(data.folders[0].path)] = fields
        suspects.findings += found
    if against_source is not False:
        source = None if against_source is True else against_source
        found = compare_with_source(data, source, run)
        result.findings += found
        suspects.add_comparison(found)


def _groups(datasets: paths.Inputs, findings: list[Finding]) -> Iterator[_Group]:
    """The files to check, by dataset and split. Faults met on the way are added to `findings`."""
    for found in locate_datasets(datasets):
        if isinstance(found, Ours):
            yield from _our_groups(found, findings)
            continue
        try:
            splits = list(found.splits().values()) or [found.files()]
        except DataError as error:
            findings.append(Finding.of(found.given[0], error))
        else:
            yield from map(_Group, splits)


def _our_groups(found: Ours, findings: list[Finding]) -> Iterator[_Group]:
    is_whole = not found.names  # Otherwise only some shards of the folder were given.
    splits = split_folders(found.folder) if is_whole else []
    for path in splits or [found.folder]:
        try:
            folder = Folder.read(path, found.names)
            yield _Group(folder.shards, folder)
            if is_whole:
                findings += _strays(folder)
            folder.read_static()
        except DataError as error:
            findings.append(Finding.of(path, error))


def _strays(folder: Folder) -> list[Finding]:
    """The shards in a folder that are not listed in its manifest."""
    if isinstance(folder.path, Url) and folder.path.is_web:
        return []
    listed = {shard.name for shard in folder.manifest.shards}
    try:
        found: list[Location] = [*folder.path.iterdir()]
    except DeniedError:  # Where nobody may list, no glob can take one either.
        return []
    return [
        Finding(
            str(path),
            f"this stray shard is not in {MANIFEST_NAME}, but a glob would take it",
            "move it out of the folder",
        )
        for path in sorted(found, key=str)
        if SHARD_NAME.fullmatch(path.name) and path.name not in listed
    ]


def _readable(
    group: _Group, checked: Sequence[Checked], places: IndexPlaces, findings: list[Finding]
) -> Dataset | None:
    """The files that can be opened, as a dataset. The others have their findings already."""
    usable = [each for each, found in zip(group.subjects, checked, strict=True) if found.opens]
    if not usable:
        return None
    if group.folder:
        return Dataset([Folder(group.folder.path, group.folder.manifest, usable)])  # type: ignore[arg-type]
    try:
        folder = foreign_folder(usable, places, skip_bad=True)  # type: ignore[arg-type]
        findings += [Finding.among(usable, folder.path, text) for text in folder.manifest.skipped]
        return Dataset([folder])
    except DataError as error:
        findings.append(Finding.among(usable, usable[0], str(error)))
        return None
