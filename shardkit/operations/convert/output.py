"""The output folder. Shards are staged inside it, and moved into place when all are written."""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shardkit.errors import DataError, UsageError
from shardkit.formats import FORMATS
from shardkit.manifest import INDEX_SUFFIX, MANIFEST_NAME, Manifest
from shardkit.storage.paths import is_hidden
from shardkit.storage.writing import sync_folder

_STAGING_NAME = ".shardkit-staging"
_LOCK_NAME = "lock"
_SHARD_NAME = re.compile(rf"shard-\d{{6,}}\.({'|'.join(FORMATS)})({re.escape(INDEX_SUFFIX)})?")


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
            if _SHARD_NAME.fullmatch(new.name):
                new.replace(folder / new.name)
        sync_folder(folder)
        (self.path / MANIFEST_NAME).replace(folder / MANIFEST_NAME)
        sync_folder(folder)


@contextmanager
def staged_output(folder: Path, overwrite: bool) -> Iterator[Staging]:
    """Claim a folder for one conversion, and clean up after it however it ends."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; give a folder as the output")
    staging, is_new = folder / _STAGING_NAME, not folder.exists()
    staging.mkdir(parents=True, exist_ok=True)
    with _locked(staging):
        try:
            yield Staging(staging, _replaceable(folder, overwrite))
        finally:
            if not _is_half_swapped(folder):
                shutil.rmtree(staging, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


@contextmanager
def _locked(staging: Path) -> Iterator[None]:
    """The kernel drops the lock when its holder dies, so a killed run blocks nobody."""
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
        ours = set(filter(_SHARD_NAME.fullmatch, names))
    elif MANIFEST_NAME in names:
        with suppress(DataError):
            shards = [shard.name for shard in Manifest.read(folder).shards]
            ours = {MANIFEST_NAME, *shards, *(name + INDEX_SUFFIX for name in shards)}
    if others := sorted(names - ours):
        raise UsageError(
            f"{folder} holds files that are not part of a shardkit dataset, such as "
            f"{others[0]!r}; choose a new or empty folder"
        )
    if MANIFEST_NAME in names and not overwrite:
        raise UsageError(
            f"{folder} already holds a dataset; pass --overwrite to replace it, "
            "or choose another folder"
        )
    return [folder / name for name in names]
