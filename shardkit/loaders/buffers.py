"""Reusing the memory of batches, since fresh pages cost a fault each."""

import math
import mmap
import os
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.forks import PerProcess, fork_epoch

_SMALLEST_POOLED = 1 << 17
_MOST_SHARED = 32

_Memory = NDArray[np.uint8]


def _free_lists() -> defaultdict[int, list[_Memory]]:
    return defaultdict(list)


class BufferPool:
    """A supply of arrays whose memory comes back once no array, view or tensor refers to it.

    It keeps up to `spare` unused pieces of each size.
    """

    def __init__(self, spare: int) -> None:
        self._spare = spare
        self._free = PerProcess(_free_lists)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """An uninitialised array. Small ones do not come from the pool."""
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST_POOLED:
            return np.empty(shape, dtype)
        try:
            memory = self._free.get()[size].pop()
        except IndexError:
            memory = self._new(size)
        # Through the memoryview, views name `lease` as their base and not `memory`.
        lease = np.frombuffer(memory.data, dtype)
        weakref.finalize(lease, self._take_back, memory, fork_epoch()).atexit = False
        return lease.reshape(shape)

    def _new(self, size: int) -> _Memory:
        return np.empty(size, np.uint8)

    def _take_back(self, memory: _Memory, lent_in: int) -> None:
        free = self._free.get()[len(memory)]
        if len(free) < self._spare:
            free.append(memory)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._spare,)


class SharedBufferPool(BufferPool):
    """A pool whose memory other processes can map. It has no name, so a kill leaves nothing.

    Each piece takes descriptors, so a caller who keeps many batches gets private memory.
    """

    def __init__(self, spare: int) -> None:
        super().__init__(spare)
        # By address. A forked child still shares its parent's pieces, so it must not reuse them.
        self._paths: PerProcess[dict[int, str]] = PerProcess(dict)

    @override
    def _new(self, size: int) -> _Memory:
        paths = self._paths.get()
        is_full = len(paths) >= min(2 * self._spare, _MOST_SHARED)
        if is_full or not hasattr(os, "memfd_create"):
            return super()._new(size)
        descriptor = os.memfd_create("shardkit-batch")
        os.ftruncate(descriptor, size)
        memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        weakref.finalize(memory, os.close, descriptor)
        paths[memory.ctypes.data] = f"/proc/{os.getpid()}/fd/{descriptor}"
        return memory

    @override
    def _take_back(self, memory: _Memory, lent_in: int) -> None:
        if lent_in != fork_epoch():  # A child may still hold the batch, so it is never refilled.
            self._paths.get().pop(memory.ctypes.data, None)
        elif self.path_of(memory):
            self._free.get()[len(memory)].append(memory)

    def path_of(self, array: NDArray[Any]) -> str | None:
        """The path by which another process can map an array, or None if it is private."""
        return self._paths.get().get(array.ctypes.data)
