"""A call that repeats in the background, and that can step aside while the process forks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Heartbeat:
    """A thread that calls `beat`, with `seconds` from the end of each call to the next."""

    def __init__(self, beat: Callable[[], None], seconds: float) -> None:
        self._beat, self._seconds = beat, seconds
        self._due = time.monotonic() + seconds
        self._thread: _Beating | None = None

    def start(self) -> None:
        """Begin to beat, or go on after `stop`."""
        self._thread = _Beating(self)
        self._thread.start()

    def stop(self) -> None:
        """End the thread, after any beat that is under way."""
        if self._thread and self._thread.is_alive():
            self._thread.ending.set()
            self._thread.join()

    def _beat_until(self, ending: threading.Event) -> None:
        while not ending.wait(self._due - time.monotonic()):
            self._beat()
            self._due = time.monotonic() + self._seconds


class _Beating(threading.Thread):
    def __init__(self, heartbeat: Heartbeat) -> None:
        self.heartbeat, self.ending = heartbeat, threading.Event()
        super().__init__(None, heartbeat._beat_until, "shardkit-beat", (self.ending,), daemon=True)


@contextmanager
def heartbeats_paused() -> Iterator[None]:
    """Stop the heartbeats for a moment, if that leaves the calling thread alone, free to fork."""
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    heartbeats = [thread.heartbeat for thread in others if isinstance(thread, _Beating)]
    if len(heartbeats) < len(others):
        heartbeats = []
    for heartbeat in heartbeats:
        heartbeat.stop()
    try:
        yield
    finally:
        for heartbeat in heartbeats:
            heartbeat.start()
