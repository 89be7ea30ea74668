"""Silencing the warnings of one call into a library, and nobody else's.

`warnings.catch_warnings` swaps the filters of the whole process. Meanwhile it hides the warnings of
other threads, and two threads that overlap can leave each other's filters in place for good.
"""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_is_silenced = ContextVar("shardkit_is_silenced", default=False)


class _MatchesWhileSilenced(type):
    # This is `lambda category: _is_silenced.get()`, made of built-in functions alone. Python code
    # would let threads switch in the middle of a search of the filters, which could then skip one.
    __subclasscheck__ = staticmethod(functools.partial(next, iter(_is_silenced.get, None)))


class _SilencedWarning(Warning, metaclass=_MatchesWhileSilenced):
    """A category that holds every warning raised inside `silenced`, and none outside it."""


_FILTER = ("ignore", None, _SilencedWarning, None, 0)


@contextmanager
def silenced() -> Iterator[None]:
    """Ignore the warnings of this thread, and of the asyncio tasks that it starts, as Zarr does.

    This adds one filter, which has no effect on other threads, and takes only that one away again.
    """
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    token = _is_silenced.set(True)
    filters.insert(0, _FILTER)
    try:
        yield
    finally:
        _is_silenced.reset(token)
        with suppress(ValueError):  # Another thread has reset the filters.
            filters.remove(_FILTER)
