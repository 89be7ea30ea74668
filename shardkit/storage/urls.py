"""Objects in a store, with the part of `pathlib.Path` that shardkit uses."""

import errno
import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from shardkit.base.errors import UsageError
from shardkit.base.messages import without_secrets
from shardkit.storage.absence import denial_means_absence, note_readable
from shardkit.storage.cancelling import Cancellation
from shardkit.storage.retries import DeniedError, changed, with_retries
from shardkit.storage.stores import store_for
from shardkit.storage.stores.base import REQUESTS_AT_ONCE, Answer, State, Store

__all__ = ["MANIFEST_NAME", "REQUESTS_AT_ONCE", "HiddenError", "State", "Url", "at_once"]

T = TypeVar("T")
Item = TypeVar("Item")

MANIFEST_NAME = "manifest.json"

_WEB = ("http", "https")
_FOLDER_MARKS = (MANIFEST_NAME, ".zmetadata", "zarr.json", ".zgroup", ".zarray")
"""The files that show a dataset's or a Zarr store's folder, where folders cannot be listed."""


class HiddenError(FileNotFoundError):
    """A file is taken to be missing, in a store that answers 403 for those that are."""


@dataclass(frozen=True, order=True, repr=False)
class Url:
    """The address of an object or folder in a store. Every request made through it is retried.

    `str()` leaves out any password or token; `whole` has them.
    """

    address: str
    query: str = ""

    @classmethod
    def parse(cls, text: str) -> "Url":
        """A Url from text. A web address's query is kept apart, and passed on to its children."""
        if not text.startswith(_WEB):  # In a bucket, "?" is part of a name or a glob.
            return cls(text.rstrip("/"))
        address, mark, query = text.partition("?")
        return cls(address.rstrip("/"), mark + query)

    @property
    def whole(self) -> str:
        """The text of the URL, with any password or token."""
        return self.address + self.query

    def __str__(self) -> str:
        return without_secrets(self.address)

    __repr__ = __str__

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.address}/{name}".rstrip("/"), self.query)

    @property
    def name(self) -> str:
        """The last part of the address."""
        return self.address.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """The last suffix of the name, with its dot."""
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> "Url":
        """The folder above. A bucket or a host is its own parent."""
        above = self.address.rpartition("/")[0]
        return Url(above, self.query) if "://" in above else self

    def with_name(self, name: str) -> "Url":
        """Another name in the same folder."""
        return self.parent / name

    def absolute(self) -> "Url":
        """This URL, since every URL is absolute."""
        return self

    resolve = absolute

    @property
    def _scheme(self) -> str:
        return self.address.partition("://")[0]

    @property
    def is_web(self) -> bool:
        """Whether it is on a web server, which can only be read, and perhaps not listed."""
        return self._scheme in _WEB

    def _ask(self, request: Callable[[Store, str], T]) -> T:
        """Call `request` with the store and the path in it, with retries."""
        store = store_for(self._scheme)
        return with_retries(self, lambda: request(store, self._path_in_store()))

    def _path_in_store(self) -> str:
        return store_for(self._scheme).path_of(self.whole)

    def _ask_of_object(self, request: Callable[[Store, str], T]) -> T:
        """`_ask`, with FileNotFoundError for a missing object however the store reports it."""
        try:
            answer = self._ask(request)
        except DeniedError:
            if not denial_means_absence(self.whole, lambda url: Url.parse(url)._ask(_object_state)):
                raise
            raise HiddenError(errno.ENOENT, "Not found, or not allowed (403)", str(self)) from None
        note_readable(self.whole)
        return answer

    def is_file(self) -> bool:
        """Whether the store has an object here."""
        try:
            self.state()
        except FileNotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        """Whether the store has objects below this address, or a web server a page at it.

        Where folders cannot be listed, only those of datasets and Zarr stores can be recognised.
        """
        try:
            return self._ask(lambda store, path: store.state(path)) is None
        except FileNotFoundError:
            return self.is_web and self._has_mark()
        except DeniedError:
            if self._has_mark():
                return True
            self.is_file()  # Raises, unless the denial only means that nothing is here.
            return False

    def _has_mark(self) -> bool:
        for name in _FOLDER_MARKS:
            with suppress(DeniedError):
                if (self / name).is_file():
                    return True
        return False

    def exists(self) -> bool:
        """Whether it is an object, or a folder that can be listed."""
        try:
            if self._ask(lambda store, path: store.state(path)) is not None:
                note_readable(self.whole)
        except FileNotFoundError:
            return False
        except DeniedError:
            return self.is_file()
        return True

    def state(self) -> State:
        """The object's size and stamp. Raises FileNotFoundError if it is absent."""
        return self._ask_of_object(_object_state)

    def states_up_to(self, last: "Url", most: int) -> dict["Url", State] | None:
        """The objects from this address to `last` in one bucket, and perhaps more, by a listing.

        None if the store cannot list them, or would pass over more than `most` objects.
        """
        end = last._path_in_store()
        try:
            found = self._ask(lambda store, path: store.states_between(path, end, most))
        except (DeniedError, FileNotFoundError):
            return None
        if found is None:
            return None
        return {Url(f"{self._scheme}://{path}"): state for path, state in found.items()}

    def get(self) -> Answer:
        """The whole object, with what the store said about it."""
        return self._ask_of_object(lambda store, path: store.get(path))

    def read_bytes(self) -> bytes:
        """The whole object."""
        return self.get().data

    def read_range(self, offset: int, size: int, opened: State | None = None) -> bytes:
        """Exactly `size` bytes from `offset`. A short answer is asked for again.

        Raises ChangedError unless they are of the object that had the state `opened`. If that has
        no stamp, only its size is compared.
        """

        def fetch(store: Store, path: str) -> bytes:
            answer = store.get(path, range(offset, offset + size))
            if opened and not _is_of(opened, answer.state, lambda: store.object_state(path)):
                raise changed(self)
            if len(answer.data) != size:
                raise ConnectionError(f"{len(answer.data):,} of {size:,} bytes came")
            return answer.data

        try:
            return self._ask(fetch) if size else b""
        except FileNotFoundError:
            if opened:
                raise changed(self) from None
            raise

    def iterdir(self) -> Iterator["Url"]:
        """The objects and folders directly in this folder, sorted; none if it is absent."""
        with suppress(FileNotFoundError):
            found = self._ask(lambda store, path: store.call("ls", f"{path}/", False))
            names = _relative(found, self._path_in_store())
            yield from (self / name for name in names if "/" not in name)

    def names_below(self) -> list[str]:
        """The sorted relative paths of all the objects below this folder."""
        return self._ask(lambda store, path: _relative(store.call("find", f"{path}/"), path))

    def matches(self) -> list["Url"]:
        """The sorted URLs that match this one as a glob."""
        found = self._ask(lambda store, path: store.call("glob", path))
        scheme = "" if self.is_web else f"{self._scheme}://"
        return sorted(Url.parse(scheme + path) for path in found)

    def write_bytes(self, data: bytes) -> None:
        """Create or replace the object. It appears only when complete."""
        self._change(lambda store, path: store.call("pipe_file", path, data))

    def upload(self, local: str) -> None:
        """`write_bytes` with the content of a local file."""
        self._change(lambda store, path: store.call("put_file", local, path))

    def replace(self, target: "Url") -> None:
        """Move the object by a copy and a removal. The target appears only when complete."""
        self._change(lambda store, path: store.call("cp_file", path, target._path_in_store()))
        self.unlink()

    def unlink(self, missing_ok: bool = True) -> None:
        """Remove the object. One that is absent is never an error."""
        with suppress(FileNotFoundError):
            self._change(lambda store, path: store.call("rm_file", path))

    def _change(self, request: Callable[[Store, str], Any]) -> None:
        if self.is_web:
            raise UsageError(f"{self} can only be read; write to a folder or a bucket")
        self._ask(request)


def _relative(found: Iterable[str], folder: str) -> list[str]:
    below = (path[len(folder) + 1 :] for path in found if path.startswith(f"{folder}/"))
    return sorted({name.rstrip("/") for name in below if name})


def _object_state(store: Store, path: str) -> State:
    return store.object_state(path)


def _is_of(opened: State, stated: State | None, ask: Callable[[], State]) -> bool:
    """Whether an answer is of the object that was opened. `ask` gives the object's state anew."""
    if not opened.stamp:
        return stated is None or stated.size == opened.size
    # Some stores send no stamp with a range, or a date where they gave an ETag.
    if stated and stated.stamp and stated.stamp.endswith("GMT") == opened.stamp.endswith("GMT"):
        return stated == opened
    return ask() == opened


def at_once(request: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """The results of many requests, in order. Several are under way at a time."""
    cancellation = Cancellation()
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "shardkit-requests", cancellation.adopt_thread)
    try:
        return list(pool.map(request, items))
    finally:
        cancellation.cancel()
        pool.shutdown(cancel_futures=True)
