"""The output folder. Shards are staged inside it, and moved into place when all are written."""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shardkit.errors import DataError, UsageError
from shardkit.formats import FORMATS
from shardkit.manifest import INDEX_SUFFIX, MANIFEST_NAME, STATIC_NAME, Manifest
from shardkit.storage.paths import is_hidden
from shardkit.storage.writing import sync_folder

_STAGING_NAME = ".shardkit-staging"
_LOCK_NAME = "lock"
_DATA_NAME = re.compile(
    rf"shard-\d{{6,}}\.({'|'.join(FORMATS)})({re.escape(INDEX_SUFFIX)})?|{re.escape(STATIC_NAME)}"
)


@dataclass(frozen=True)
class Staging:
    path: Path
    replaces: list[Path]

    def commit(self, manifest: Manifest) -> None:
        """Swap the new files in. The folder has no manifest while it holds a mixture."""
        folder = self.path.parent
        manifest.write(self.path)
        (folder / MANIFEST_NAME).unlink(missing_ok=True)
        for old in self.replaces:
            old.unlink(missing_ok=True)
        for new in list(self.path.iterdir()):
            if _DATA_NAME.fullmatch(new.name):
                new.replace(folder / new.name)
        sync_folder(folder)
        (self.path / MANIFEST_NAME).replace(folder / MANIFEST_NAME)
        sync_folder(folder)


@contextmanager
def staged_outputs(
    folder: Path, splits: list[str], overwrite: bool
) -> Iterator[dict[str, Staging]]:
    """Claim a folder for each split, or `folder` itself for the split with no name."""
    with ExitStack() as stack:
        if splits != [""]:
            stack.enter_context(_made(folder))
            if others := sorted(
                n for n in os.listdir(folder) if not is_hidden(n) and n not in splits
            ):
                raise _foreign(folder, others[0])
        yield {name: stack.enter_context(_staged(folder / name, overwrite)) for name in splits}


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make a folder if need be, and remove it again if it stays empty."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; give a folder as the output")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _staged(folder: Path, overwrite: bool) -> Iterator[Staging]:
    staging = folder / _STAGING_NAME
    with _made(folder), _locked(staging):
        try:
            yield Staging(staging, _replaceable(folder, overwrite))
        finally:
            if not _is_half_swapped(folder):
                shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _locked(staging: Path) -> Iterator[None]:
    """The kernel drops the lock when its holder dies, so a killed run blocks nobody."""
    staging.mkdir(exist_ok=True)
    with (staging / _LOCK_NAME).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"another conversion is writing to {staging.parent}; "
                "wait for it, or choose another output"
            ) from None
        except OSError as error:  # Lustre may be mounted with no locks at all.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        for leftover in staging.iterdir():
            if leftover.name not in (_LOCK_NAME, MANIFEST_NAME):
                leftover.unlink()
        yield


def _is_half_swapped(folder: Path) -> bool:
    staged = folder / _STAGING_NAME / MANIFEST_NAME
    return staged.exists() and not (folder / MANIFEST_NAME).exists()


def _replaceable(folder: Path, overwrite: bool) -> list[Path]:
    """The files of an earlier conversion. Raises if the folder holds anything else."""
    names = {name for name in os.listdir(folder) if not is_hidden(name)}
    ours: set[str] = set()
    if _is_half_swapped(folder):
        ours = set(filter(_DATA_NAME.fullmatch, names))
    elif MANIFEST_NAME in names:
        with suppress(DataError):
            manifest = Manifest.read(folder)
            shards = [shard.name for shard in manifest.shards]
            ours = {MANIFEST_NAME, *shards, *(name + INDEX_SUFFIX for name in shards)}
            ours |= {STATIC_NAME} if manifest.static_checksum else set()
    if others := sorted(names - ours):
        raise _foreign(folder, others[0])
    if MANIFEST_NAME in names and not overwrite:
        raise UsageError(
            f"{folder} already holds a dataset; pass --overwrite to replace it, "
            "or choose another folder"
        )
    return [folder / name for name in names]


def _foreign(folder: Path, name: str) -> UsageError:
    return UsageError(
        f"{folder} holds files that this conversion would not replace, such as {name!r}; "
        "choose a new or empty folder"
    )
