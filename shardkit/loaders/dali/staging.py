"""A batch's inputs in the form that DALI reads in place, and how long they must stay there."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from nvidia.dali.tensors import TensorCPU, TensorListCPU
from typing_extensions import override

_ALIGNMENT = 64
_MOST_BATCHES_AWAITED = 2


class Staging:
    """Wraps arrays for DALI. The loader's threads do this, which leaves the caller no copying."""

    def staged(self, values: NDArray[Any] | Sequence[Any]) -> TensorListCPU:
        """One input, from an array of samples or a list of them. It keeps their memory alive."""
        if isinstance(values, np.ndarray):
            return TensorListCPU(np.asarray(values, order="C"))
        samples = [TensorCPU(np.asarray(value, order="C")) for value in values]
        return TensorListCPU(samples, contiguous=False)

    def release_when_read(self, memory: object) -> None:
        """Hold a batch's host memory until it has been read. Call it once the outputs are taken.

        On the CPU, there are no outputs until then.
        """

    def release_all(self) -> None:
        """Wait until all that is held has been read."""


@dataclass
class PinnedStaging(Staging):
    """Staging for a GPU, which reads pinned memory in its own time."""

    device_id: int

    def __post_init__(self) -> None:
        self._awaited: deque[tuple[torch.cuda.Event, object]] = deque()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """An array in pinned memory, of which torch keeps its own pool."""
        size = math.prod(shape) * dtype.itemsize
        with torch.cuda.device(self.device_id):  # Or a new thread would make a context on GPU 0.
            memory = torch.empty(max(size, 1), dtype=torch.uint8, pin_memory=True)
        return memory.numpy()[:size].view(dtype).reshape(shape)

    @override
    def staged(self, values: NDArray[Any] | Sequence[Any]) -> TensorListCPU:
        # DALI notes the current GPU with pinned memory, and a new thread starts on GPU 0.
        with torch.cuda.device(self.device_id):
            if not isinstance(values, np.ndarray):
                samples = [TensorCPU(each, is_pinned=True) for each in self._packed(values)]
                return TensorListCPU(samples, contiguous=False)
            if not _is_pinned(values):
                (values,) = self._packed([values])
            return TensorListCPU(values, is_pinned=True)

    def _packed(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        """Copies of arrays, in one piece of pinned memory."""
        arrays = list(map(np.asarray, values))
        sizes = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in arrays]
        memory = self.allocate((sum(sizes),), np.dtype(np.uint8))
        copies, start = [], 0
        for array, size in zip(arrays, sizes, strict=True):
            copy = np.ndarray(array.shape, array.dtype, memory, start)
            copy[...] = array
            copies.append(copy)
            start += size
        return copies

    @override
    def release_when_read(self, memory: object) -> None:
        # The caller's stream waits for the outputs, so its event comes after DALI's uploads.
        is_read = torch.cuda.current_stream(self.device_id).record_event()
        self._awaited.append((is_read, memory))
        if len(self._awaited) > _MOST_BATCHES_AWAITED:
            self._awaited[0][0].synchronize()
        while self._awaited and self._awaited[0][0].query():
            self._awaited.popleft()

    @override
    def release_all(self) -> None:
        while self._awaited:
            self._awaited[0][0].synchronize()
            self._awaited.popleft()


def _is_pinned(array: NDArray[Any]) -> bool:
    """Whether an array is one piece of pinned memory."""
    if not (array.size and array.flags.c_contiguous and array.flags.writeable):
        return False
    return torch.from_numpy(array.reshape(-1).view(np.uint8)).is_pinned()
