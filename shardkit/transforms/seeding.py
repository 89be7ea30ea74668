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
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from shardkit.base.forks import PerProcess

_own = threading.local()

# Code that seeds a library to draw the same twice must reach the block's own generator.
_NUMPY_SEEDING = ("seed", "get_state", "set_state")
_TORCH_SEEDING = ("manual_seed", "get_rng_state", "set_rng_state")


@contextmanager
def seeded(seed: int, only_torch: bool = False) -> Iterator[None]:
    """A block in which this thread's draws from torch, `random` and NumPy follow a seed."""
    generators: dict[ModuleType, object] = {}
    with ExitStack() as stack:
        if "torch" in sys.modules:
            from shardkit.transforms.torch_seeding import SeededTorch

            of_torch = stack.enter_context(SeededTorch(seed))
            generators = dict.fromkeys(
                (sys.modules["torch"], sys.modules["torch.random"]), of_torch
            )
        if not only_torch:
            generators[random] = random.Random(seed)
            # Both are Mersenne Twisters, and would give the same numbers for the same words.
            generators[np.random] = np.random.RandomState([seed & 0xFFFFFFFF, seed >> 32, 1])
            stack.enter_context(_drawing_from(generators))
        yield


@contextmanager
def _drawing_from(generators: dict[ModuleType, object]) -> Iterator[None]:
    earlier = getattr(_own, "generators", {})
    _own.generators = generators
    with ExitStack() as stack:
        stack.callback(setattr, _own, "generators", earlier)
        for module in generators:
            detours = _detours.get()
            if module not in detours:
                detours.setdefault(module, _Detour(module))
            stack.enter_context(detours[module])
        yield


class _Detour:
    """Stand-ins for one module's random functions, in place while any thread needs them."""

    def __init__(self, module: ModuleType) -> None:
        self._module, self._lock, self._users = module, threading.Lock(), 0
        # After a fork in the middle of a block, the members are the parent's stand-ins.
        members = {name: _original(each) for name, each in list(vars(module).items())}
        self._originals = {n: each for n, each in members.items() if _is_random(module, n, each)}
        self._stand_ins = {n: _stand_in(module, n, each) for n, each in self._originals.items()}

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                vars(self._module).update(self._stand_ins)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                vars(self._module).update(self._originals)


def _original(member: Any) -> Any:
    return vars(member).get("original", member) if isinstance(member, FunctionType) else member


def _is_random(module: ModuleType, name: str, member: object) -> bool:
    """Whether a member of a module acts on the module's hidden global generator."""
    if module not in (random, np.random):
        return name in _TORCH_SEEDING
    is_method = isinstance(getattr(member, "__self__", None), random.Random | np.random.RandomState)
    return is_method or name in _NUMPY_SEEDING


def _stand_in(module: ModuleType, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw(*arguments: Any, **options: Any) -> Any:
        generator = getattr(_own, "generators", {}).get(module)
        function = original if generator is None else getattr(generator, name)
        return function(*arguments, **options)

    vars(draw)["original"] = original
    return draw


_detours: PerProcess[dict[ModuleType, _Detour]] = PerProcess(dict)
