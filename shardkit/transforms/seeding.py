"""Making other libraries' random draws repeatable, without touching any global generator.

Seeding a global generator would need a lock, and would still race with the training loop's own
draws. So the draws of the calling thread alone are sent to generators of its own.
"""

import functools
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from shardkit.base.forks import PerProcess

_own = threading.local()


@contextmanager
def seeded(seed: int, only_torch: bool = False) -> Iterator[None]:
    """A block in which this thread's draws from torch, `random` and NumPy follow a seed."""
    with ExitStack() as stack:
        if "torch" in sys.modules:
            from shardkit.transforms.torch_seeding import SeededTorch

            stack.enter_context(SeededTorch(seed))
        if not only_torch:
            stack.enter_context(_seeded_python(seed))
        yield


@contextmanager
def _seeded_python(seed: int) -> Iterator[None]:
    earlier = getattr(_own, "generators", None)
    words = [seed & 0xFFFFFFFF, seed >> 32]
    _own.generators = {random: random.Random(seed), np.random: np.random.RandomState(words)}
    _detours.get().enter()
    try:
        yield
    finally:
        _detours.get().leave()
        _own.generators = earlier


class _Detours:
    """Stand-ins for the modules' functions, which are in place while any thread needs them."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._originals = {
            random: _functions_of(random, random.Random),
            np.random: _functions_of(np.random, np.random.RandomState),
        }
        self._stand_ins = {
            module: {name: _stand_in(module, name, each) for name, each in functions.items()}
            for module, functions in self._originals.items()
        }

    def enter(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                _install(self._stand_ins)

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _install(self._originals)


def _functions_of(module: ModuleType, generator: type) -> dict[str, Any]:
    """A module's functions that are methods of its hidden global generator."""
    # After a fork in the middle of a block, they are the parent's stand-ins.
    members = {name: getattr(each, "original", each) for name, each in vars(module).items()}
    return {
        name: member
        for name, member in members.items()
        if isinstance(getattr(member, "__self__", None), generator)
    }


def _stand_in(module: ModuleType, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw(*arguments: Any, **options: Any) -> Any:
        generators = getattr(_own, "generators", None)
        function = getattr(generators[module], name) if generators else original
        return function(*arguments, **options)

    vars(draw)["original"] = original
    return draw


def _install(functions_by_module: dict[ModuleType, dict[str, Any]]) -> None:
    for module, functions in functions_by_module.items():
        vars(module).update(functions)


_detours = PerProcess(_Detours)
