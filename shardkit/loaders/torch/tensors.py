"""A batch's arrays as tensors, and moving those to a device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardkit.loaders.assembly import Batch


def to_tensors(value: Any) -> Any:
    """Arrays as tensors on the same memory, also inside a list."""
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray | None):
        return list(map(to_tensors, value))
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def as_bfloat16(array: NDArray[np.float32]) -> torch.Tensor:
    """An array as a tensor of bfloat16."""
    return torch.from_numpy(array).to(torch.bfloat16)


def tensors_in(batch: Batch) -> Iterator[torch.Tensor]:
    """The tensors of a batch, also inside its lists."""
    for value in batch.values():
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, torch.Tensor))


def moved(value: Any, device: torch.device) -> Any:
    """A tensor on `device`, also inside a list. Any other value is returned as it is."""
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    return value
