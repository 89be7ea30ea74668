"""Places in archives, and what is done with many of them at a time."""

import errno
import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.forks import PerProcess
from shardkit.base.limits import require_within
from shardkit.storage.archives import BOUNDARY
from shardkit.storage.archives.archive import Archive, already_listed, any_listed, archive_at
from shardkit.storage.paths import for_each, is_remote
from shardkit.storage.reading import File, read_file
from shardkit.storage.retries import DeniedError
from shardkit.storage.stores.base import Answer, Store
from shardkit.storage.urls import State, Url

T = TypeVar("T")

_remote_folders: PerProcess[set[Url]] = PerProcess(set)
"""Remote places that are named like archives and are folders, so that each is asked about once."""


class Member(Url):
    """A file or folder in an archive, or an archive taken as a folder.

    It is a `Url` since only shardkit can reach it, though a local one's address is a plain path.
    """

    @override
    def __truediv__(self, name: str) -> "Member":
        return Member(f"{self.address}/{name}".rstrip("/"), self.query)

    @property
    @override
    def parent(self) -> Url | Path:  # type: ignore[override]
        above = Url(self.address.rpartition("/")[0] or "/", self.query)
        outside = above if is_remote(above.address) else Path(above.address)
        return folder_at(above.whole) or outside

    def _as_file(self) -> tuple[Archive, str] | None:
        return _find(self, asks_store=True)

    def _as_folder(self) -> tuple[Archive, str]:
        found = _find(Url(f"{self.address}/", self.query), asks_store=True)
        if not found:
            raise self._absent()
        return found[0], found[1].rstrip("/")

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "Not in the archive", str(self))

    @override
    def _ask(self, request: Callable[[Store, str], T]) -> T:
        raise UsageError(f"{self} lies in an archive, which can only be read; choose a folder")

    @override
    def state(self) -> State:
        found = self._as_file()
        state = found[0].state_of(found[1]) if found else None
        if state is None:
            raise self._absent()
        return state

    @override
    def is_dir(self) -> bool:
        archive, name = self._as_folder()
        return archive.directory.has_folder(name)

    @override
    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    @override
    def states_up_to(self, last: Url, most: int) -> None:
        return None

    def open(self) -> File:
        """The member, open for reading."""
        found = _find(self, asks_store=False)
        if not found:
            raise self._absent()
        return found[0].open_member(found[1])

    @override
    def get(self) -> Answer:
        return Answer(read_file(self.whole), None)

    @override
    def read_range(self, offset: int, size: int, opened: State | None = None) -> bytes:
        return self.open().read(offset, size)

    @override
    def names_below(self) -> list[str]:
        """The sorted relative paths below this folder. One that ends with a slash is a folder's."""
        archive, name = self._as_folder()
        return archive.directory.names_below(name)

    @override
    def iterdir(self) -> Iterator["Member"]:
        names = {name.partition("/")[0] for name in self.names_below()}
        return (self / name for name in sorted(names))

    @override
    def matches(self) -> list[Url]:
        archive, pattern = self._as_folder()
        found = [Member(archive.place.address, self.query)]
        for part in pattern.split("/"):
            found = [each for folder in found for each in folder._matching(part)]
        return sorted(set(found))

    def _matching(self, part: str) -> list["Member"]:
        """What one part of a glob matches in this folder. As on a disk, `*` skips dot files."""
        children = [each for each in self.iterdir() if part[0] == "." or each.name[0] != "."]
        if part == "**":
            return [self, *(below for child in children for below in child._matching(part))]
        return [child for child in children if fnmatch.fnmatchcase(child.name, part)]


def _place(text: str) -> Url:
    return Url.parse(text) if is_remote(text) else Url(os.path.abspath(text))


def _is_file(place: Url) -> bool:
    if not is_remote(place.address):
        return os.path.isfile(place.address)
    if already_listed(place):
        return True
    if place in _remote_folders.get():
        return False
    try:
        if place.is_file():
            return True
        is_folder = place.is_dir()
    except DeniedError:  # Access may be to the files below it alone.
        is_folder = True
    if is_folder:
        _remote_folders.get().add(place)
    return False


def _boundaries(place: Url) -> list[Url]:
    """The places above this one that are named like archives, the outermost first."""
    address = place.address
    start = address.find("/", address.find("://") + 3) if is_remote(address) else 0  # Not a host.
    matches = BOUNDARY.finditer(address, start) if start >= 0 else ()
    return [Url(address[: match.end()], place.query) for match in matches]


def member_at(text: str) -> Member | None:
    """The member that a path or URL names, if it leads through an archive. Nothing is listed."""
    place = _place(text)
    return Member(place.address, place.query) if any(map(_is_file, _boundaries(place))) else None


def folder_at(text: str) -> Member | None:
    """`member_at`, which also takes an archive itself."""
    place = _place(text)
    inside = Url(f"{place.address}/", place.query)
    return Member(place.address, place.query) if any(map(_is_file, _boundaries(inside))) else None


def _find(place: Url, asks_store: bool) -> tuple[Archive, str] | None:
    """The innermost archive that a place lies in, and its name there."""
    archive, start = None, 0
    boundaries = _boundaries(place)
    require_within("nesting", len(boundaries), f"{place}, archives within archives")
    for above in boundaries:
        is_archive = archive.directory.entry(above.address[start:]) if archive else _is_file(above)
        if is_archive:
            archive, start = archive_at(above, archive, asks_store), len(above.address) + 1
    return (archive, place.address[start:]) if archive else None


def _find_all(files: Iterable[str], asks_store: bool) -> Iterator[tuple[Archive | None, str]]:
    """`_find` for many files, with the work done once for each folder.

    A file that is in no archive comes with None.
    """
    folders: dict[tuple[str, str], tuple[Archive, str] | None] = {}
    for file in files:
        address, mark, query = file.partition("?") if file.startswith("http") else (file, "", "")
        folder, _, name = address.rpartition("/")
        if (folder, query) not in folders:
            place = _place(folder + mark + query)
            folders[folder, query] = _find(Url(f"{place.address}/", place.query), asks_store)
        found = folders[folder, query]
        yield (found[0], found[1] + name) if found else (None, file)


def read_members(files: Sequence[str], otherwise: Callable[[str], bytes]) -> list[bytes]:
    """The contents of files. Those that are in no archive are read by `otherwise`."""
    found = dict(zip(files, _find_all(files, asks_store=False), strict=True))
    latest: tuple[Archive, File] | None = None  # Only one, since there may be thousands.

    def read(file: str) -> bytes:
        nonlocal latest
        archive, name = found[file]
        if archive is None:
            return otherwise(file)
        opened = latest
        if opened is None or opened[0] is not archive:
            opened = latest = archive, archive.open()
        return archive.read(opened[1], name)

    return for_each(read, files)


def member_states(files: Sequence[str]) -> dict[str, State | None]:
    """The states of those files that lie in archives, with None for one that is missing."""
    found = zip(files, _find_all(files, asks_store=True), strict=True)
    return {file: archive.state_of(name) for file, (archive, name) in found if archive}


def archives_holding(files: Iterable[str]) -> list[Archive]:
    """The listed archives that these files lie in. Pickled along, they are not listed again."""
    if not any_listed():
        return []
    one_of_each_folder = {file.rpartition("/")[0]: file for file in files}.values()
    places = {above for file in one_of_each_folder for above in _boundaries(_place(file))}
    return [archive for archive in map(already_listed, sorted(places)) if archive]
