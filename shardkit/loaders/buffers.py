"""Reusing the memory of batches, since fresh pages cost a fault each."""

import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALLEST_POOLED = 1 << 17


class BufferPool:
    """Hands out arrays whose memory comes back once no array, view or tensor refers to it."""

    def __init__(self, spare: int) -> None:
        self._spare = spare
        self._free: defaultdict[int, list[NDArray[np.uint8]]] = defaultdict(list)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST_POOLED:
            return np.empty(shape, dtype)
        try:
            memory = self._free[size].pop()
        except IndexError:
            memory = np.empty(size, np.uint8)
        # Through the memoryview, views name `lease` as their base and not `memory`.
        lease = np.frombuffer(memory.data, dtype)
        weakref.finalize(lease, self._take_back, memory).atexit = False
        return lease.reshape(shape)

    def _take_back(self, memory: NDArray[np.uint8]) -> None:
        if len(free := self._free[len(memory)]) < self._spare:
            free.append(memory)

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, (self._spare,)
