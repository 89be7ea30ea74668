"""What is kept in one process: open files, and blocks of input that are already decoded."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from shardkit.base.forks import PerProcess

T = TypeVar("T")


class _Contents(Generic[T]):
    """One process's values with their weights, the least recently used first."""

    def __init__(self) -> None:
        self.values: OrderedDict[Hashable, tuple[T, float]] = OrderedDict()
        self.weight = 0.0
        self.lock = threading.Lock()
        self.making: dict[Hashable, threading.Lock] = {}

    def evict_down_to(self, weight: float) -> None:
        while self.values and self.weight > weight:
            oldest, (_, freed) = self.values.popitem(last=False)
            self.making.pop(oldest, None)
            self.weight -= freed

    def put(self, key: Hashable, value: T, weight: float) -> None:
        _, replaced_weight = self.values.pop(key, (value, 0))
        self.values[key] = value, weight
        self.weight += weight - replaced_weight


class ProcessCache(Generic[T]):
    """The most recently used values, up to a total weight. Each is made by one thread only.

    It starts empty in every process, whether it got there by pickle or by fork.
    """

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self._contents: PerProcess[_Contents[T]] = PerProcess(_Contents)

    def __reduce__(self) -> tuple[object, ...]:
        return ProcessCache, (self.capacity,)

    def get(self, key: Hashable, make: Callable[[], T], weight: float = 1) -> T:
        """The value under `key`. If it is absent, older ones give way and `make` is called."""
        contents = self._contents.get()
        with contents.lock:
            making = contents.making.setdefault(key, threading.Lock())
        with making:
            with contents.lock:
                if key in contents.values:
                    contents.values.move_to_end(key)
                    return contents.values[key][0]
                contents.evict_down_to(self.capacity - weight)
            value = make()
            with contents.lock:
                contents.put(key, value, weight)
            return value
