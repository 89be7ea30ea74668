"""Ending the loops that are still open when the program ends.

Python would close them only while it clears the modules, and their cleanup needs those.
"""

import atexit
import weakref
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_open: weakref.WeakSet[Generator[Any, Any, Any]] = weakref.WeakSet()


@contextmanager
def closed_in_time(batches: Iterator[Any]) -> Iterator[None]:
    """Close a generator when the block ends, or when the program does if that is sooner."""
    if not isinstance(batches, Generator):
        yield
        return
    _open.add(batches)
    try:
        yield
    finally:
        batches.close()


@atexit.register
def _close_all() -> None:
    for batches in list(_open):
        with suppress(ValueError):  # A daemon thread is running it.
            batches.close()
