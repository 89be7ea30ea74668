"""Threads that fetch blocks of remote files before they are read."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from shardkit.base.forks import PerProcess
from shardkit.storage.urls import REQUESTS_AT_ONCE


class Downloads:
    """The background downloads of one owner, such as a loader's epoch. Threads start on demand."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "shardkit-download")

    def adopt_thread(self) -> None:
        """Take the downloads that the calling thread asks for, as long as that thread lives."""
        _this_thread.get().downloads = self

    def add(self, download: Callable[[], object]) -> None:
        """Queue a download. It is only a hint, so a failure is not reported."""
        with suppress(RuntimeError):  # These downloads, or the interpreter, may have ended.
            self._pool.submit(download)

    def close(self) -> None:
        """Drop the downloads that have not begun, wait for the others, and end the threads."""
        self._pool.shutdown(cancel_futures=True)


_this_thread = PerProcess(threading.local)
_without_owner = PerProcess(Downloads)


def current_downloads() -> Downloads:
    """The downloads that adopted this thread, or else the ones that the process shares."""
    return getattr(_this_thread.get(), "downloads", None) or _without_owner.get()
