"""Threads that fetch blocks of remote files before they are read."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from shardkit.base.forks import PerProcess
from shardkit.storage.cancelling import Cancellation
from shardkit.storage.urls import REQUESTS_AT_ONCE

_MOST_REPEATS = 0.15
"""As a share of the blocks. With indexes and retries, an epoch stays within 1.2 times its data."""


class Downloads:
    """The background downloads of one owner, such as a loader's epoch. Threads start on demand."""

    def __init__(self) -> None:
        self._cancellation = Cancellation()
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "shardkit-download", self.adopt_thread)
        self._planner = ThreadPoolExecutor(1, "shardkit-read-ahead", self.adopt_thread)
        self._seen: dict[str, int] = {}
        """A bit for each block that came, by its file's identity."""
        self._blocks = self._repeats = 0

    def adopt_thread(self) -> None:
        """Take the downloads that the calling thread asks for, as long as that thread lives."""
        _this_thread.get().downloads = self
        self._cancellation.adopt_thread()

    def plan(self, announce: Callable[[], object]) -> None:
        """Queue a call that adds downloads. Such calls run in order, and failures are dropped."""
        self._planner.submit(announce)

    def add(self, download: Callable[[], object]) -> None:
        """Queue a download. It is only a hint, so a failure is not reported."""
        with suppress(RuntimeError):  # These downloads, or the interpreter, may have ended.
            self._pool.submit(download)

    def count(self, identity: str, numbers: Iterable[int]) -> bool:
        """Take note of downloaded blocks of one file, and tell whether they are repeats too many.

        A single repeat may have been a damaged block.
        """
        repeats_before = self._repeats
        for number in numbers:
            seen = self._seen.get(identity, 0)
            self._seen[identity] = seen | 1 << number
            if seen >> number & 1:
                self._repeats += 1
            else:
                self._blocks += 1
        return self._repeats > max(1, repeats_before, _MOST_REPEATS * self._blocks)

    def cancel(self) -> None:
        """End the requests of these downloads and of the adopted threads, and refuse later ones."""
        self._cancellation.cancel()

    def close(self) -> None:
        """Cancel, and end the threads."""
        self.cancel()
        self._pool.shutdown(cancel_futures=True)
        self._planner.shutdown()


_this_thread = PerProcess(threading.local)
_without_owner = PerProcess(Downloads)


def current_downloads() -> Downloads:
    """The downloads that adopted this thread, or else the ones that the process shares."""
    return getattr(_this_thread.get(), "downloads", None) or _without_owner.get()
