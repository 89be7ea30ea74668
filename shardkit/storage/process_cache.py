"""What is kept in one process: open files, and blocks of input that are already decoded."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ProcessCache(Generic[T]):
    """The most recently used values, up to a total weight. Each is made by one thread only.

    It starts empty in every process, whether it got there by pickle or by fork.
    """

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self._start()

    def _start(self) -> None:
        self._values: OrderedDict[Hashable, tuple[T, float]] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}
        self._lock, self._weight = threading.Lock(), 0.0
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessCache, (self.capacity,)

    def get(self, key: Hashable, make: Callable[[], T], weight: float = 1) -> T:
        if self._process != os.getpid():
            _inherited.append(self._values)  # Closing the parent's handles could disturb it.
            self._start()
        with self._lock:
            making = self._making.setdefault(key, threading.Lock())
        with making:
            with self._lock:
                if key in self._values:
                    self._values.move_to_end(key)
                    return self._values[key][0]
                while self._values and self._weight + weight > self.capacity:
                    oldest, (_, freed) = self._values.popitem(last=False)
                    self._making.pop(oldest, None)
                    self._weight -= freed
            value = make()
            with self._lock:
                self._weight += weight - self._values.pop(key, (value, 0))[1]
                self._values[key] = value, weight
            return value


_inherited: list[Any] = []
