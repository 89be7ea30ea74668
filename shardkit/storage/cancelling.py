"""Ending the waits of background threads, so that a stalled server cannot hold up Ctrl-C."""

import threading
import weakref
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeVar

from shardkit.base.errors import StorageError
from shardkit.base.forks import PerProcess
from shardkit.base.private_api import PrivateApi

T = TypeVar("T")

_PRIVATE = PrivateApi("threading", "3.11", "end its requests when the program does")
_GRACE_SECONDS = 0.5


class CancelledError(StorageError):
    """Whoever wanted the result has gone."""


class Cancellation:
    """A switch that makes `result_of` and `pause` raise in the threads that it has adopted.

    It is also thrown by that of the thread that made it, and by the end of the program.
    """

    def __init__(self) -> None:
        self._own: Future[None] = Future()
        self._signals = (*_signals.get().get(), self._own)
        _live.get().add(self._own)

    def adopt_thread(self) -> None:
        """Take the calling thread, and the asyncio tasks that it starts."""
        _signals.get().set(self._signals)

    def cancel(self) -> None:
        """End the present waits, and refuse later ones."""
        _throw(self._own)


def _throw(signal: Future[None]) -> None:
    with suppress(futures.InvalidStateError):  # It was thrown before.
        signal.set_result(None)


def _thrown_at_exit() -> weakref.WeakSet[Future[None]]:
    live: weakref.WeakSet[Future[None]] = weakref.WeakSet()

    def throw_all() -> None:
        for signal in list(live):
            _throw(signal)

    # Python joins the threads of pools before it runs `atexit`. These hooks run last to first, and
    # the one that joins is registered by importing the class.
    _ = futures.ThreadPoolExecutor
    with suppress(RuntimeError):  # The program is already ending.
        _PRIVATE.get(threading, "_register_atexit")(throw_all)
    return live


def _new_variable() -> ContextVar[tuple[Future[None], ...]]:
    return ContextVar("cancellations", default=())


_signals = PerProcess(_new_variable)
_live = PerProcess(_thrown_at_exit)


def raise_if_cancelled() -> None:
    """Raise CancelledError if this thread's work is not wanted any more."""
    if any(signal.done() for signal in _signals.get().get()):
        raise CancelledError("the request was cancelled, since the loader or the program has ended")


def result_of(future: Future[T]) -> T:
    """A future's result. Raises CancelledError as soon as this thread is cancelled."""
    watched: list[Future[T] | Future[None]] = [future, *_signals.get().get()]
    futures.wait(watched, return_when=futures.FIRST_COMPLETED)  # type: ignore[misc]
    if not future.done():
        raise_if_cancelled()
    return future.result()


def pause(seconds: float) -> None:
    """Sleep. Raises CancelledError as soon as this thread is cancelled."""
    never: Future[None] = Future()
    futures.wait([never, *_signals.get().get()], seconds, futures.FIRST_COMPLETED)
    raise_if_cancelled()


def abandonable(action: Callable[..., T], *arguments: object) -> T:
    """Make a call that cannot be interrupted, in a thread that is left behind on cancellation."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(action(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="shardkit-call", daemon=True)
    thread.start()
    try:
        return result_of(outcome)
    finally:
        thread.join(_GRACE_SECONDS)
