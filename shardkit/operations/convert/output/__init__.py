"""The output folder, through every stage at which a run can be killed.

A new dataset's shards get their final names as they are finished, and the manifest comes last. One
that replaces another is written into the hidden staging folder and swapped in. While there is a
staging folder and no manifest, the dataset is unfinished.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shardkit.base.errors import DataError, StorageError, UsageError
from shardkit.datasets.manifest import (
    INDEX_SUFFIX,
    STATIC_NAME,
    Manifest,
    is_dataset,
    splits_beside,
)
from shardkit.formats import FORMATS
from shardkit.storage import paths
from shardkit.storage.locking import Confirm, locked
from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location
from shardkit.storage.trees import is_hidden
from shardkit.storage.writing import TEMPORARY_NAME, make_folder, sync_folder, write_atomically

BEGUN_NAME, RECEIPT_SUFFIX = "begun", ".receipt"

_LOCK_NAME = "lock"
_DATA_NAME = re.compile(
    rf"shard-\d{{6,}}\.({'|'.join(FORMATS)})({re.escape(INDEX_SUFFIX)})?|{re.escape(STATIC_NAME)}"
)


def require_apart(folder: Location, inputs: Iterable[str]) -> None:
    def real(path: paths.PathLike) -> str:
        return f"{paths.locate(path) if paths.is_remote(path) else os.path.realpath(str(path))}/"

    def matches(pattern: str) -> list[str]:
        with suppress(UsageError):
            return list(map(paths.as_text, paths.expand(pattern)))
        return []

    inside = real(folder)
    inputs = [
        path
        for each in inputs
        for path in (matches(each) if re.search(r"[*?[{]", each) else [each])
    ]
    if found := next((path for path in inputs if real(path).startswith(inside)), None):
        raise UsageError(f"the output {folder} is or contains the input {found}; choose another")


def _names(folder: Location) -> set[str]:
    try:
        return {child.name for child in folder.iterdir()}
    except FileNotFoundError:
        return set()


def _remove(folder: Location, names: Iterable[str]) -> None:
    paths.for_each(lambda path: path.unlink(missing_ok=True), [folder / n for n in names])


class Output:
    """A locked folder that holds nothing but shardkit's own files, and the subfolders `splits`."""

    def __init__(self, folder: Location, confirm: Confirm, splits: Collection[str]) -> None:
        self.folder, self.staging, self.confirm = folder, folder / STAGING_NAME, confirm
        staged, names = _names(self.staging), _names(folder)
        if MANIFEST_NAME in staged and MANIFEST_NAME not in names:
            self.swap(Manifest.read(self.staging))
            names = _names(folder)
        self.finished: Manifest | None = None
        ours = set(filter(_DATA_NAME.fullmatch, names)) if BEGUN_NAME in staged else set()
        if MANIFEST_NAME in names:
            try:
                self.finished = Manifest.read(folder)
            except StorageError:
                raise
            except DataError:
                raise _foreign(folder, MANIFEST_NAME) from None
            ours = {MANIFEST_NAME, *self.finished.file_names}
        if others := sorted(n for n in names - ours if not is_hidden(n) and n not in splits):
            raise _foreign(folder, others[0])
        self.has_data = bool(ours)
        self.target = self.staging if self.finished else folder
        """Where the new shards are written."""
        self.is_done = False

    def begin(self, identity: str) -> None:
        stale = (
            {MANIFEST_NAME} if self.finished else filter(_DATA_NAME.fullmatch, _names(self.staging))
        )
        _remove(self.staging, stale)
        self._remove_temporary_files()
        write_atomically(self.staging / BEGUN_NAME, identity.encode())
        sync_folder(self.staging)

    def swap(self, manifest: Manifest | None) -> None:
        """Can be repeated from any point. With no manifest, the folder's dataset is removed."""
        wanted = set(manifest.file_names if manifest else ())
        moves = [self.staging / name for name in sorted(wanted & _names(self.staging))]
        paths.for_each(lambda path: self._move_in(path.name), moves)
        _remove(self.folder, set(filter(_DATA_NAME.fullmatch, _names(self.folder))) - wanted)
        sync_folder(self.folder)
        if manifest:
            self._move_in(MANIFEST_NAME)
            sync_folder(self.folder)

    def _move_in(self, name: str) -> None:
        (self.staging / name).replace(self.folder / name)  # type: ignore[arg-type]

    def _remove_temporary_files(self) -> None:
        for folder in (self.folder, self.staging):
            _remove(folder, filter(TEMPORARY_NAME.fullmatch, _names(folder)))

    def tidy(self) -> None:
        """Leave only what a later run can go on from."""
        self.confirm()
        self._remove_temporary_files()
        staged = _names(self.staging) - {_LOCK_NAME}
        if not self.is_done:
            written = filter(_DATA_NAME.fullmatch, _names(self.target))
            if BEGUN_NAME in staged and (any(written) or MANIFEST_NAME in staged):
                return
        _remove(self.staging, staged - {BEGUN_NAME})
        _remove(self.staging, [BEGUN_NAME])


@contextmanager
def claimed(folder: Location, splits: list[str], overwrite: bool) -> Iterator[dict[str, Output]]:
    """An output for the folder itself, named "", for each split, and for each earlier split."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file; give a folder as the output")
    plain = (n for n in _names(folder) if not (is_hidden(n) or _DATA_NAME.fullmatch(n)))
    earlier = [n for n in sorted(plain) if n not in splits and _is_split(folder / n)]
    names = [name for name in (*splits, *earlier) if name]
    with ExitStack() as stack:
        outputs = {"": stack.enter_context(_claimed(folder, names))}
        if not overwrite and (earlier or (outputs[""].has_data and "" not in splits)):
            raise UsageError(
                f"{folder} already holds {' and '.join(earlier) or 'a dataset'}, which "
                "this conversion would remove; "
                "pass --overwrite to replace it, or choose another folder"
            )
        yield outputs | {name: stack.enter_context(_claimed(folder / name, ())) for name in names}


def _is_split(path: Location) -> bool:
    """Not just any dataset in a subfolder: only one that was written as a split of this folder."""
    if not path.is_dir() or (isinstance(path, Path) and path.is_symlink()):
        return False
    if (path / MANIFEST_NAME).exists():
        return bool(splits_beside(path))
    was_killed = (path.parent / STAGING_NAME).exists()  # Perhaps while it removed this split.
    return was_killed and (is_dataset(path) or not _names(path))


@contextmanager
def _claimed(folder: Location, splits: Collection[str]) -> Iterator[Output]:
    is_new, staging = not folder.exists(), folder / STAGING_NAME
    if folder.is_file():
        raise _foreign(folder.parent, folder.name)
    make_folder(folder)
    busy = f"another conversion is writing to {folder}; wait for it, or choose another output"
    output = None
    with locked(staging / _LOCK_NAME, busy) as confirm:
        try:
            yield (output := Output(folder, confirm, splits))
        finally:
            with suppress(StorageError, UsageError):  # The first failure is the one to report.
                if output:
                    output.tidy()
            if isinstance(staging, Path):
                with suppress(OSError):
                    (staging / _LOCK_NAME).unlink()
                    staging.rmdir()
                    if is_new or (output and output.is_done):
                        staging.parent.rmdir()


def commit(
    outputs: Mapping[str, Output], manifests: Mapping[str, Manifest], kept: Collection[str]
) -> None:
    """Every old manifest goes before any file moves, so old and new splits are never mixed."""
    changing = {name: output for name, output in outputs.items() if name not in kept}
    for name, output in changing.items():
        output.confirm()
        if name in manifests:
            sync_folder(output.target)
            write_atomically(output.staging / MANIFEST_NAME, manifests[name].to_bytes())
            sync_folder(output.staging)
        elif output.has_data:
            output.begin("")
    for output in changing.values():
        if output.finished:
            (output.folder / MANIFEST_NAME).unlink()
            sync_folder(output.folder)
            output.target = output.folder
    for name, output in changing.items():
        output.swap(manifests.get(name))
    for output in outputs.values():
        output.is_done = True


def _foreign(folder: Location, name: str) -> UsageError:
    return UsageError(
        f"{folder} holds files that this conversion would not replace, such as {name!r}; "
        "choose a new or empty folder"
    )
