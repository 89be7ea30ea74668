"""Single requests to a store, through any fsspec file system."""

import asyncio
from collections.abc import Coroutine, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar

from shardkit.storage.cancelling import result_of

T = TypeVar("T")

REQUESTS_AT_ONCE = 16
LARGEST_PAGE = 1000

_STAMPS = ("ETag", "generation", "etag", "Last-Modified", "LastModified", "mtime", "created")


class State(NamedTuple):
    """A file's size and a stamp, such as its time or ETag. It changes when the file does."""

    size: int
    stamp: str


class Answer(NamedTuple):
    """Bytes of an object, with what the same response said about the object."""

    data: bytes
    state: State | None = None
    written: float | None = None
    """When the object was written, in seconds by the store's clock."""
    sent: float | None = None
    """When the answer was sent, by the same clock."""


class Store:
    """An fsspec file system. Each method makes one attempt, which can be cancelled."""

    extra = ""
    """The extra of shardkit that installs it."""

    def __init__(self, filesystem: Any) -> None:
        self.filesystem = filesystem
        filesystem.retries = 1  # The layers' attempts would multiply.

    @classmethod
    def options(cls, configured: Mapping[str, Any]) -> dict[str, Any]:
        """Arguments for the file system, given those in the user's configuration of fsspec."""
        return {}

    def path_of(self, url: str) -> str:
        """What the file system calls a URL."""
        return str(self.filesystem._strip_protocol(url))

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call a method of fsspec's common interface."""
        if not self.filesystem.async_impl:
            return getattr(self.filesystem, method)(*arguments, **options)
        return self._run(getattr(self.filesystem, f"_{method}")(*arguments, **options))

    def _run(self, request: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(request, self.filesystem.loop)
        try:
            return result_of(future)
        finally:
            future.cancel()

    def state(self, path: str) -> State | None:
        """An object's state, or None for a folder. Raises FileNotFoundError for neither."""
        return state_in(self.call("info", path))

    def object_state(self, path: str) -> State:
        """An object's state, without asking after a folder. Raises FileNotFoundError."""
        state = self.state(path)
        if state is None:
            raise FileNotFoundError(path)
        return state

    def get(self, path: str, span: range | None = None) -> Answer:
        """An object, or the bytes at some offsets."""
        limits = {"start": span.start, "end": span.stop} if span else {}
        return Answer(within(bytes(self.call("cat_file", path, **limits)), span))

    def states_between(self, first: str, last: str, most: int) -> dict[str, State] | None:
        """The objects whose paths sort from `first` to `last`, by a listing.

        None if the store has no such listing, or if it would pass over more than `most` objects.
        """
        return None


def state_in(info: Mapping[str, Any]) -> State | None:
    """The state in fsspec's description of an object, or None if that is of a folder."""
    if info["type"] == "directory":
        return None
    stamps = [info[key] for key in _STAMPS if info.get(key)]
    return State(int(info["size"]), str(stamps[0]) if stamps else "")


def within(data: bytes, span: range | None) -> bytes:
    """The bytes that were asked for, from an answer that may be the whole object."""
    return data[span.start : span.stop] if span and len(data) > len(span) else data


def range_header(span: range | None) -> dict[str, str]:
    """The HTTP header that asks for the bytes at some offsets."""
    return {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}


def whole_size(headers: Mapping[str, str], otherwise: int | None) -> int | None:
    """The size of the object of which an HTTP answer holds a part, or else `otherwise`."""
    if "content-range" not in headers:
        return otherwise
    total = headers["content-range"].rpartition("/")[2]
    return int(total) if total.isdigit() else None


def http_answer(data: bytes, span: range | None, headers: Mapping[str, str], stamp: str) -> Answer:
    """The answer in an HTTP response. Its headers are looked up in lower case."""
    size = whole_size(headers, len(data))
    state = None if size is None else State(size, stamp)
    sent, age = _seconds(headers.get("date")), headers.get("age", "")
    if sent and age.isdigit():  # A cache on the way repeats the date of its own copy.
        sent += int(age)
    return Answer(within(data, span), state, _seconds(headers.get("last-modified")), sent)


def _seconds(date: str | None) -> float | None:
    try:
        return parsedate_to_datetime(date or "").timestamp()
    except ValueError:
        return None
