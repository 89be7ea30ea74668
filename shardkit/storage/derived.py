"""Files derived from data that may be read-only, such as indexes.

They only save time, so a cache that is deleted, damaged, full or read-only changes no result.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from shardkit.base.errors import DataError, StorageError
from shardkit.base.version import __version__
from shardkit.storage.checksums import checksum, checksum_of
from shardkit.storage.paths import Location, locate, state_of
from shardkit.storage.pinning import Stamp
from shardkit.storage.reading import File, OpenFile
from shardkit.storage.writing import write_atomically

_HEAD_BYTES = 4096
_SEAL_SUFFIX = ".xxh3"

_is_trusted = ContextVar("is_trusted", default=True)


def private_folder() -> Path:
    """This user's own folder among the machine's temporary files."""
    folder = Path(tempfile.gettempdir(), f"shardkit-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise StorageError(f"{folder} belongs to another user; set TMPDIR to a folder of your own")
    return folder


def cache_is_trusted() -> bool:
    """Whether shards that are opened at this point may be read by what the cache says of them."""
    return _is_trusted.get()


@contextmanager
def distrusting_cache() -> Iterator[None]:
    """Make `cache_is_trusted` false for the calling context."""
    token = _is_trusted.set(False)
    try:
        yield
    finally:
        _is_trusted.reset(token)


def state_in_cache(source: Location | File) -> object:
    """What changes whenever a file does, even if its size and time of modification are restored."""
    path = locate(source.path) if isinstance(source, File) else source
    if not isinstance(path, Path):
        return str(path), *state_of(path)
    file = source.innermost if isinstance(source, File) else OpenFile(path)
    assert isinstance(file, OpenFile)
    stamp = Stamp.of(file.descriptor)
    stamp.settle()
    # Not the inode, which some mounts number anew each time. The head tells apart two files that
    # were written in one tick of the clock, and whose folders were then exchanged.
    head = checksum(file.head(_HEAD_BYTES))
    return str(path.resolve()), stamp.size, stamp.modified_ns, stamp.changed_ns, head


class CacheEntry:
    """The place in the cache of what serves a `purpose`, for inputs in these `states`.

    A second file holds the content's checksum, so that other libraries can read the first.
    """

    def __init__(self, purpose: str, *states: object) -> None:
        self._name = checksum(ascii((__version__, purpose, states)).encode())

    def read(self) -> bytes | None:
        """The content, or None if there is no sound copy."""
        for path in self._places():
            with suppress(OSError):
                content = path.read_bytes()
                if _is_sealed(path, checksum(content)):
                    return content
        return None

    def find(self) -> Path | None:
        """The path of a sound copy, if there is one."""
        for path in self._places():
            with suppress(OSError, DataError):
                if _is_sealed(path, checksum_of(OpenFile(path).chunks())):
                    return path
        return None

    def write(self, content: bytes) -> Path | None:
        """Keep the content in the first folder that takes it, if any does, and return its path."""
        for path in self._places():
            with suppress(OSError, StorageError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, content, durable=False)
                write_atomically(_seal_of(path), checksum(content).encode(), durable=False)
                return path
        return None

    def _places(self) -> Iterator[Path]:
        for folder in (_users_folder, private_folder):
            try:
                path = folder() / self._name
            except (OSError, RuntimeError, StorageError):  # Containers may have no home.
                continue
            yield path


def _users_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardkit"


def _seal_of(path: Path) -> Path:
    return path.with_suffix(_SEAL_SUFFIX)


def _is_sealed(path: Path, found_checksum: str) -> bool:
    return _seal_of(path).read_bytes() == found_checksum.encode()


def derived(sources: Sequence[Location], purpose: str, make: Callable[[], bytes]) -> Path:
    """The path of a file with what `make()` gives, for a library that takes only paths."""
    entry = CacheEntry(purpose, *map(state_in_cache, sources))
    found = entry.find()
    if found:
        return found
    content = make()
    return entry.write(content) or _in_memory(content)


def _in_memory(content: bytes) -> Path:
    """A file that is on no disk, and lasts as long as the process."""
    try:
        descriptor = os.memfd_create("shardkit-derived")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
    except (AttributeError, OSError):
        raise StorageError(
            "there is no room for an index in the cache folder or among the temporary files; "
            "set XDG_CACHE_HOME to a folder with room"
        ) from None
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")
