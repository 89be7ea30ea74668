"""Web servers, through the session of fsspec's HTTP file system.

Its own reads drop the status and the ETag, and cannot tell a range from a whole file.
"""

import asyncio
import logging
import os
import tempfile
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote, urlsplit

from typing_extensions import override

from shardkit.base.errors import StorageError, UsageError
from shardkit.base.messages import without_secrets
from shardkit.storage.stores.base import (
    Answer,
    State,
    Store,
    http_answer,
    range_header,
    whole_size,
)

_log = logging.getLogger(__name__)

_PARTIAL, _NOT_FOUND, _BEYOND_THE_END = 206, 404, 416
_PATIENCE_SECONDS = 60
_KEPT_AS_GIVEN = "%/:?=&@+,;~!$'()*[]"
_MOST_COPIES = 16  # A block shuffle reads eight shards at a time, and fetches from the next eight.
_WORTH_A_WARNING = 1 << 20


class _Copy:
    """A whole file from a server that ignores ranges, in a temporary file with no name."""

    def __init__(self, stamp: str) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.state = State(0, stamp)

    def append(self, data: bytes) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"cannot keep a download in {tempfile.gettempdir()} ({error}); "
                "set TMPDIR to a folder with more room"
            ) from None
        self.state = State(self.state.size + len(data), self.state.stamp)

    def answer(self, span: range) -> Answer:
        return Answer(os.pread(self._file.fileno(), len(span), span.start), self.state)


class WebStore(Store):
    """Web servers, which can only be read. Only the event loop's thread touches its members."""

    extra = "http"

    def __init__(self, filesystem: Any) -> None:
        super().__init__(filesystem)
        self._hosts_with_ranges: set[str] = set()
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._copies: OrderedDict[str, _Copy] = OrderedDict()
        self._warnings: set[tuple[str, str]] = set()

    @classmethod
    @override
    def options(cls, configured: Mapping[str, Any]) -> dict[str, Any]:
        import aiohttp

        patience = aiohttp.ClientTimeout(
            sock_connect=_PATIENCE_SECONDS, sock_read=_PATIENCE_SECONDS
        )
        own = {"timeout": patience, "trust_env": True}
        return {"client_kwargs": own | configured.get("client_kwargs", {})}

    @asynccontextmanager
    async def _response(self, method: str, url: str, span: range | None) -> AsyncIterator[Any]:
        import yarl

        options = {"allow_redirects": True} | self.filesystem.kwargs
        # Offsets, sizes and ETags must all be those of the stored bytes.
        own_headers = {"Accept-Encoding": "identity"} | range_header(span)
        options["headers"] = options.get("headers", {}) | own_headers
        if "?" in url:  # It may hold a signature of this very spelling.
            address = yarl.URL(quote(url, _KEPT_AS_GIVEN), encoded=True)
        else:
            address = self.filesystem.encode_url(url)
        session = await self.filesystem.set_session()
        async with session.request(method, address, **options) as response:
            if response.status == _NOT_FOUND:
                raise FileNotFoundError(url)
            yield response

    @override
    def state(self, path: str) -> State | None:
        return self._run(self._state(path))

    async def _state(self, url: str) -> State | None:
        if "?" not in url:  # A signed URL is good for GET alone.
            async with self._response("HEAD", url, None) as response:
                if response.ok and (_is_page(response) or _size_in(response) is not None):
                    return self._state_in(url, response)
        async with self._response("GET", url, range(1)) as response:
            if response.status == _BEYOND_THE_END:
                return State(0, _stamp_in(response))
            response.raise_for_status()
            if response.status == _PARTIAL:
                await response.read()  # Or the connection could not be used again.
            return self._state_in(url, response)

    def _state_in(self, url: str, response: Any) -> State | None:
        if _is_page(response):
            return None
        size = _size_in(response)
        if size is None:
            raise UsageError(f"the server does not tell the size of {url}; download it first")
        state = State(size, _stamp_in(response))
        if url in self._copies and (self._copies[url].state != state or not state.stamp):
            del self._copies[url]
        if not state.stamp:
            self._warn_once(
                url,
                "%s sends neither ETag nor Last-Modified, so a file that is replaced by one of the "
                "same size may go unnoticed; give new data a new name",
            )
        return state

    @override
    def get(self, path: str, span: range | None = None) -> Answer:
        return self._run(self._get_in_turn(path, span) if span else self._get(path, None))

    async def _get_in_turn(self, url: str, span: range) -> Answer:
        """Ask for a file's ranges one by one, unless it is known that none brings the whole."""
        async with self._turns.setdefault(url, asyncio.Lock()):
            if url in self._copies:
                self._copies.move_to_end(url)
                return self._copies[url].answer(span)
            if _host(url) not in self._hosts_with_ranges:
                return await self._get(url, span)
        return await self._get(url, span)

    async def _get(self, url: str, span: range | None) -> Answer:
        async with self._response("GET", url, span) as response:
            response.raise_for_status()
            if response.status == _PARTIAL:
                self._hosts_with_ranges.add(_host(url))
            elif span and (span.start or _size_in(response) != span.stop):
                return (await self._copy(url, response)).answer(span)
            return http_answer(await response.read(), span, response.headers, _stamp_in(response))

    async def _copy(self, url: str, response: Any) -> _Copy:
        """Keep the whole file that came in place of a range, for the ranges that will follow."""
        self._hosts_with_ranges.discard(_host(url))
        copy = _Copy(_stamp_in(response))
        async for data in response.content.iter_any():
            copy.append(data)
        if copy.state.size > _WORTH_A_WARNING:
            self._warn_once(
                url,
                "%s ignores Range requests, so each process downloads whole files into TMPDIR; "
                "use a server that honours them, such as nginx, or copy the data to a disk",
            )
        self._copies[url] = copy
        if len(self._copies) > _MOST_COPIES:
            self._copies.popitem(last=False)
        return copy

    def _warn_once(self, url: str, message: str) -> None:
        if (_host(url), message) not in self._warnings:
            self._warnings.add((_host(url), message))
            _log.warning(message, _host(url))


def _host(url: str) -> str:
    parts = urlsplit(url)
    return without_secrets(f"{parts.scheme}://{parts.netloc}")


def _is_page(response: Any) -> bool:
    """Whether it is HTML, which is how a web server shows a folder."""
    return bool(response.content_type == "text/html")


def _size_in(response: Any) -> int | None:
    is_as_stored = response.headers.get("Content-Encoding", "") in ("", "identity")
    return whole_size(response.headers, response.content_length) if is_as_stored else None


def _stamp_in(response: Any) -> str:
    stamp: str = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return stamp.removeprefix("W/")
