"""Listed archives, which a process keeps for as long as their files stay the same."""

import errno
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.forks import PerProcess
from shardkit.base.limits import require_within
from shardkit.storage.archives import spooling, tars, zips
from shardkit.storage.archives.directory import BARE, BROKEN_LINK, DEFLATED, Directory, Entry
from shardkit.storage.paths import is_remote
from shardkit.storage.pinning import Stamp
from shardkit.storage.reading import File, OpenFile, RemoteFile
from shardkit.storage.urls import State, Url

_LARGEST_READ_WHOLE = 1 << 26

_listed: dict[Url, "Archive"] = {}
"""By place, which for a local archive is a `Url` with no scheme. A forked child inherits them."""
_listing = PerProcess(threading.RLock)


class Window(File):
    """A range of another file."""

    def __init__(self, inner: File, start: int, size: int, path: str) -> None:
        self.path, self.size, self._inner, self._start = path, size, inner, start

    @property
    @override
    def innermost(self) -> File:
        return self._inner.innermost

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        return self._inner.read(self._start + offset, size)


class _ZipMember(File):
    """A ZIP's member. It is read whole and checked, unless only its start or pieces are wanted."""

    def __init__(self, archive: File, entry: Entry, path: str) -> None:
        self.path, self.size, self._archive, self._entry = path, entry.size, archive, entry

    @cached_property
    def _content(self) -> bytes:
        return zips.read_member(self._archive, self._entry, self.path)

    @override
    def read(self, offset: int, size: int) -> bytes:
        self._require_inside(offset, size)
        return self._content[offset : offset + size]

    @override
    def head(self, size: int) -> bytes:
        head = b""
        for piece in self.chunks():
            head += piece[: size - len(head)]
            if len(head) == size:
                break
        return head

    @override
    def chunks(self) -> Iterator[bytes | memoryview]:
        if self._entry.method == DEFLATED:
            return zips.inflated_pieces(self._archive, self._entry, self.path)
        return super().chunks()


class _Seen(NamedTuple):
    """A file on a disk or in a store, as it was at one time."""

    place: Url
    state: State
    changed_ns: int = 0

    @classmethod
    def of(cls, place: Url) -> "_Seen":
        if is_remote(place.address):
            return cls(place, place.state())
        status = os.stat(place.address)
        return cls(place, State(status.st_size, str(status.st_mtime_ns)), status.st_ctime_ns)

    def is_unchanged(self) -> bool:
        try:
            return _Seen.of(self.place) == self
        except (FileNotFoundError, PermissionError):
            return False

    def open(self) -> File:
        if is_remote(self.place.address):
            return RemoteFile(self.place, *self.state)
        return OpenFile(self.place.address)


@dataclass(frozen=True)
class _Extent:
    """Where an archive's bytes are: in `holder`, which is `outermost` or a temporary copy."""

    outermost: _Seen
    holder: _Seen
    start: int
    size: int

    def open(self, place: Url) -> File:
        return Window(self.holder.open(), self.start, self.size, str(place))

    def in_copy(self, file: File, pieces: Iterator[bytes | memoryview]) -> "_Extent":
        copy = _Seen.of(Url(spooling.spool(file, pieces)))
        return _Extent(self.outermost, copy, 0, copy.state.size)


class Archive:
    """A listed ZIP or tar. It holds no open file, and unpickling it spares the listing."""

    def __init__(self, place: Url, extent: _Extent) -> None:
        file = extent.open(place)
        pieces = spooling.decompressed(file)
        if pieces:
            extent = extent.in_copy(file, pieces)
            file = extent.open(place)
        is_zip = place.suffix.lower() == ".zip" or file.head(4) == zips.SIGNATURE
        self.place, self._extent = place, extent
        self.directory: Directory = (zips if is_zip else tars).read_directory(file)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        known = _listed.get(self.place)
        if not known or known._extent.outermost != self._extent.outermost:
            _listed[self.place] = self

    def is_current(self, within: "Archive | None", asks_store: bool) -> bool:
        """Whether the listing still holds, given that the one of the archive around it does."""
        outermost, holder = self._extent.outermost, self._extent.holder
        if holder != outermost and not holder.is_unchanged():
            return False
        if within:
            return outermost == within._extent.outermost
        # Unasked, a store still refuses each read of an object that was replaced.
        is_trusted = is_remote(outermost.place.address) and not asks_store
        return is_trusted or outermost.is_unchanged()

    def open(self) -> File:
        """The archive's own bytes, for `read`."""
        return self._extent.open(self.place)

    def state_of(self, name: str) -> State | None:
        """A member's size, and a stamp that changes with the archive; None if it is absent."""
        entry, outermost = self.directory.entry(name), self._extent.outermost.state
        return State(entry.size, f"{outermost.size} {outermost.stamp}") if entry else None

    def _entry(self, name: str) -> Entry:
        entry = self.directory.entry(name)
        if entry is None:
            raise FileNotFoundError(errno.ENOENT, "Not in the archive", str(self.place / name))
        if entry.method == BROKEN_LINK:
            raise DataError(
                f"{self.place / name} is a link to a file outside the archive; make the archive "
                "again with the files themselves, as `tar --dereference` does"
            )
        return entry

    def read(self, opened: File, name: str) -> bytes:
        """A member's content, from what `open` gave."""
        entry = self._entry(name)
        if entry.method != BARE:
            return zips.read_member(opened, entry, f"{opened.path}/{name}")
        require_within("sample_bytes", entry.size, "the file's size")
        return opened.read(entry.offset, entry.size)

    def open_member(self, name: str) -> File:
        """A member, open for reading. A large one that is not compressed is read in place."""
        entry, opened, path = self._entry(name), self.open(), str(self.place / name)
        is_small = entry.size <= _LARGEST_READ_WHOLE
        if entry.method == DEFLATED or (entry.method != BARE and is_small):
            return _ZipMember(opened, entry, path)
        return Window(opened, self._data_offset(name), entry.size, path)

    def _data_offset(self, name: str) -> int:
        entry = self._entry(name)
        if entry.method == BARE:
            return entry.offset
        return zips.data_offset(self.open(), entry, self.place / name)

    def extent_of(self, inner: Url) -> _Extent:
        """Where the bytes of an archive within this one are."""
        name = inner.address.removeprefix(f"{self.place.address}/")
        entry = self._entry(name)
        if entry.method == DEFLATED:
            member = self.open_member(name)
            return self._extent.in_copy(member, member.chunks())
        start = self._extent.start + self._data_offset(name)
        return replace(self._extent, start=start, size=entry.size)


def archive_at(place: Url, within: Archive | None, asks_store: bool) -> Archive:
    """The archive at a place, which is listed only if it is new or has changed."""
    known = _listed.get(place)
    if known and known.is_current(within, asks_store):
        return known
    with _listing.get():
        if _listed.get(place) is known:  # Or else another thread was quicker.
            _listed[place] = Archive(place, within.extent_of(place) if within else _whole(place))
        return _listed[place]


def _whole(place: Url) -> _Extent:
    if not is_remote(place.address):
        Stamp.of(Path(place.address)).settle()
    seen = _Seen.of(place)
    return _Extent(seen, seen, 0, seen.state.size)


def already_listed(place: Url) -> Archive | None:
    """The archive at a place, if this process has listed it or has been sent it."""
    return _listed.get(place)


def any_listed() -> bool:
    """Whether this process knows any archive."""
    return bool(_listed)
