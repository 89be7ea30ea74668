"""Files derived from data that may be read-only, such as indexes. Deleting them loses nothing."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from shardkit.base.errors import StorageError
from shardkit.base.version import __version__
from shardkit.storage.checksums import checksum
from shardkit.storage.paths import Location, state_of
from shardkit.storage.writing import write_atomically


def private_folder() -> Path:
    """This user's own folder among the machine's temporary files."""
    folder = Path(tempfile.gettempdir(), f"shardkit-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise StorageError(f"{folder} belongs to another user; set TMPDIR to a folder of your own")
    return folder


def derived_path(sources: Sequence[Location], purpose: str) -> Path:
    """A place in the cache folder that changes whenever a source does."""
    states = [(str(path.resolve()), *state_of(path)) for path in sources]
    return _folder() / checksum(ascii((__version__, purpose, states)).encode())


def derived(sources: Sequence[Location], purpose: str, make: Callable[[], bytes]) -> Path:
    """The path of a cached file, which is written from `make()` if it does not exist yet."""
    path = derived_path(sources, purpose)
    if not path.exists():
        write_atomically(path, make())
    return path


def _folder() -> Path:
    with suppress(OSError, RuntimeError):  # Containers may have no home, or a read-only one.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardkit"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return private_folder()
