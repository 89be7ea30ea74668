"""Reusing the memory of batches, since fresh pages cost a fault each."""

import math
import mmap
import os
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALLEST_POOLED = 1 << 17
_MOST_SHARED = 32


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
            memory = self._new(size)
        # Through the memoryview, views name `lease` as their base and not `memory`.
        lease = np.frombuffer(memory.data, dtype)
        weakref.finalize(lease, self._take_back, memory).atexit = False
        return lease.reshape(shape)

    def _new(self, size: int) -> NDArray[np.uint8]:
        return np.empty(size, np.uint8)

    def _take_back(self, memory: NDArray[np.uint8]) -> None:
        if len(free := self._free[len(memory)]) < self._spare:
            free.append(memory)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spare,)


class SharedBufferPool(BufferPool):
    """Its memory can be mapped by other processes. It has no name, so a kill leaves nothing.

    Each piece takes descriptors, so a caller who keeps many batches gets private memory.
    """

    def __init__(self, spare: int) -> None:
        super().__init__(spare)
        self._paths: dict[int, str] = {}

    def _new(self, size: int) -> NDArray[np.uint8]:
        if len(self._paths) >= min(2 * self._spare, _MOST_SHARED) or not hasattr(
            os, "memfd_create"
        ):
            return super()._new(size)
        descriptor = os.memfd_create("shardkit-batch")
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, size)
        memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        self._paths[memory.ctypes.data] = f"/proc/{os.getpid()}/fd/{descriptor}"
        return memory

    def _take_back(self, memory: NDArray[np.uint8]) -> None:
        if memory.ctypes.data in self._paths:
            self._free[len(memory)].append(memory)

    def path_of(self, array: NDArray[Any]) -> str | None:
        return self._paths.get(array.ctypes.data)
