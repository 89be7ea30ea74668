"""Checking that a conversion may write to a folder, and locking it and its splits meanwhile."""

import errno
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shardkit.base.errors import StorageError, UsageError
from shardkit.datasets.manifest import is_dataset, splits_beside
from shardkit.operations.convert.output.folder import Output, SharedOutput, foreign_file_error
from shardkit.operations.convert.output.states import LOCK_NAME, is_data_name, names_in
from shardkit.storage import paths
from shardkit.storage.locking import Confirm, locked, require_unlocked
from shardkit.storage.paths import MANIFEST_NAME, STAGING_NAME, Location
from shardkit.storage.retries import DeniedError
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
    with ExitStack() as stack:
        yield _outputs(
            folder, splits, overwrite, lambda *place: stack.enter_context(_locked_output(*place))
        )


def shared(folder: Location, splits: list[str], overwrite: bool) -> dict[str, Output]:
    """The outputs that `claimed` gives, for a part of a job array. It writes nothing."""
    return _outputs(folder, splits, overwrite, SharedOutput)


def require_unclaimed(folder: Location) -> None:
    """Raise UsageError if a conversion holds the folder's lock."""
    require_unlocked(folder / STAGING_NAME / LOCK_NAME, _busy(folder))


def _outputs(
    folder: Location,
    splits: list[str],
    overwrite: bool,
    enter: Callable[[Location, Collection[str]], Output],
) -> dict[str, Output]:
    if folder.is_file():
        raise UsageError(f"{folder} is a file; give a folder as the output")
    earlier = _earlier_splits(folder, splits)
    subfolders = [name for name in (*splits, *earlier) if name]
    top = enter(folder, subfolders)
    removes_top = top.has_data and "" not in splits
    if (earlier or removes_top) and not overwrite:
        raise UsageError(
            f"{folder} already holds {' and '.join(earlier) or 'a dataset'}, which "
            "this conversion would remove; "
            "pass --overwrite to replace it, or choose another folder"
        )
    outputs = {"": top}
    for name in subfolders:
        if (folder / name).is_file():
            raise foreign_file_error(folder, name)
        outputs[name] = enter(folder / name, ())
    return outputs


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
    return was_killed and _is_half_done(path)


def _is_half_done(path: Location) -> bool:
    """Whether a subfolder is as a split is while it is being written or removed."""
    if not path.is_dir() or (path / MANIFEST_NAME).exists():
        return False
    return is_dataset(path) or not names_in(path)


@contextmanager
def _locked_output(folder: Location, splits: Collection[str]) -> Iterator[Output]:
    is_new = not folder.exists()
    make_folder(folder)
    output = None
    try:
        with ExitStack() as stack:
            output = Output(folder, _lock_unless_read_only(folder, stack), splits)
            if not output.is_read_only:
                stack.callback(_tidy, output)
            yield output
    finally:
        if isinstance(folder, Path):  # A store has no empty folders.
            is_committed = output is not None and output.is_committed
            _remove_empty_folders(folder, splits, with_folder=is_new or is_committed)


def _tidy(output: Output) -> None:
    with suppress(StorageError, UsageError):  # The first failure is the one to report.
        output.tidy()


def _lock_unless_read_only(folder: Location, stack: ExitStack) -> Confirm | None:
    """Take a folder's lock. A read-only one needs none, as a finished dataset is only checked."""
    try:
        return stack.enter_context(locked(folder / STAGING_NAME / LOCK_NAME, _busy(folder)))
    except (OSError, DeniedError) as error:
        if not _is_forbidden(error) or not names_in(folder):
            raise
        return None


def _busy(folder: Location) -> str:
    return f"another conversion is writing to {folder}; wait for it, or choose another output"


def _is_forbidden(error: OSError | DeniedError) -> bool:
    return isinstance(error, DeniedError | PermissionError) or error.errno == errno.EROFS


def _remove_empty_folders(folder: Path, splits: Collection[str], with_folder: bool) -> None:
    """Remove the staging folder and then the folder, up to the first that is in use."""
    # Only the staging folder above it shows that a split with no manifest is ours to remove.
    if any(_is_half_done(folder / name) for name in splits):
        return
    with suppress(OSError):
        (folder / STAGING_NAME).rmdir()
        if with_folder:
            folder.rmdir()
