"""State that belongs to one process, such as locks, threads and connections.

A forked child must not use its parent's: a lock may be held by a thread that the child lacks,
and a connection would be shared.
"""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_process = object()
_forks = 0
_inherited: list[object] = []
"""Ancestors' values. They are kept alive, since closing their handles could disturb the owners."""


def _become_child() -> None:
    global _process
    _process = object()


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork, after_in_parent=_count_fork, after_in_child=_become_child)


def fork_epoch() -> int:
    """A number that changes whenever this process forks."""
    return _forks


def this_process() -> object:
    """A token that differs from every ancestor's, which a reused process id need not."""
    return _process


class PerProcess(Generic[T]):
    """A value that each process makes for itself, whether it got here by fork or by pickle.

    Threads that ask first at the same time may each call `make`, and all get the same result.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[object, T] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return PerProcess, (self._make,)

    def get(self) -> T:
        """This process's value, which is made on first use."""
        if _process not in self._values:
            ancestors = self._values.copy()
            ancestors.pop(_process, None)  # Another thread may just have made it.
            _inherited.extend(ancestors.values())
            self._values.setdefault(_process, self._make())
        return self._values[_process]
