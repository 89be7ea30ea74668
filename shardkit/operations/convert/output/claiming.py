"""Checking that a conversion may write to a folder, and locking it and its splits meanwhile."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shardkit.base.errors import StorageError, UsageError
from shardkit.datasets.manifest import is_dataset, splits_beside
from shardkit.operations.convert.output.folder import Output, foreign_file_error
from shardkit.operations.convert.output.states import LOCK_NAME, is_data_name, names_in
from shardkit.storage import paths
from shardkit.storage.locking import locked
from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location
from shardkit.storage.trees import is_hidden
from shardkit.storage.writing import make_folder

_PATTERN_CHARACTER = re.compile(r"[*?[{]")


def require_apart(folder: Location, inputs: Iterable[str]) -> None:
    """Raise UsageError if the output folder is one of the inputs, or contains one."""
    output = _canonical(folder)
    for given in inputs:
        for path in _expanded(given):
            if _canonical(path).startswith(output):
                raise UsageError(
                    f"the output {folder} is or contains the input {path}; choose another"
                )


def _canonical(path: paths.PathLike) -> str:
    """A path with its links resolved and a final slash, so that a prefix of it is a parent."""
    if paths.is_remote(path):
        return f"{paths.locate(path)}/"
    return f"{os.path.realpath(str(path))}/"


def _expanded(given: str) -> list[str]:
    if not _PATTERN_CHARACTER.search(given):
        return [given]
    try:
        return [paths.as_text(path) for path in paths.expand(given)]
    except UsageError:  # The pattern matches nothing.
        return []


@contextmanager
def claimed(folder: Location, splits: list[str], overwrite: bool) -> Iterator[dict[str, Output]]:
    """Lock a folder and its splits, and tidy them on the way out, also after a failure.

    It gives an `Output` for the folder itself, named "", for each of `splits`, and for each split
    of an earlier conversion. Without `overwrite`, it refuses a dataset that `commit` would remove.
    """
    if folder.is_file():
        raise UsageError(f"{folder} is a file; give a folder as the output")
    earlier = _earlier_splits(folder, splits)
    subfolders = [name for name in (*splits, *earlier) if name]
    with ExitStack() as stack:
        top = stack.enter_context(_locked_output(folder, subfolders))
        removes_top = top.has_data and "" not in splits
        if (earlier or removes_top) and not overwrite:
            raise UsageError(
                f"{folder} already holds {' and '.join(earlier) or 'a dataset'}, which "
                "this conversion would remove; "
                "pass --overwrite to replace it, or choose another folder"
            )
        outputs = {"": top}
        for name in subfolders:
            outputs[name] = stack.enter_context(_locked_output(folder / name, ()))
        yield outputs


def _earlier_splits(folder: Location, splits: Collection[str]) -> list[str]:
    """The splits in the folder that this conversion does not write."""
    names = sorted(names_in(folder) - set(splits))
    candidates = [name for name in names if not is_hidden(name) and not is_data_name(name)]
    return [name for name in candidates if _is_split(folder / name)]


def _is_split(path: Location) -> bool:
    """Whether a subfolder was written as a split. A dataset that was merely put there is not."""
    is_link = isinstance(path, Path) and path.is_symlink()
    if is_link or not path.is_dir():
        return False
    if (path / MANIFEST_NAME).exists():
        return bool(splits_beside(path))
    was_killed = (path.parent / STAGING_NAME).exists()  # Perhaps while it removed this split.
    return was_killed and (is_dataset(path) or not names_in(path))


@contextmanager
def _locked_output(folder: Location, splits: Collection[str]) -> Iterator[Output]:
    is_new = not folder.exists()
    if folder.is_file():
        raise foreign_file_error(folder.parent, folder.name)
    make_folder(folder)
    staging = folder / STAGING_NAME
    busy = f"another conversion is writing to {folder}; wait for it, or choose another output"
    output = None
    with locked(staging / LOCK_NAME, busy) as confirm_lock:
        try:
            output = Output(folder, confirm_lock, splits)
            yield output
        finally:
            if output:
                with suppress(StorageError, UsageError):  # The first failure is the one to report.
                    output.tidy()
            if isinstance(staging, Path):  # A store has no empty folders.
                is_committed = output is not None and output.is_committed
                _remove_empty_folders(staging, with_parent=is_new or is_committed)


def _remove_empty_folders(staging: Path, with_parent: bool) -> None:
    """Remove the lock, then the staging folder and its parent, up to the first that is in use."""
    with suppress(OSError):
        (staging / LOCK_NAME).unlink()
        staging.rmdir()
        if with_parent:
            staging.parent.rmdir()
