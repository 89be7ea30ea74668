"""The graph's outputs as torch tensors."""

from typing import Any

import torch
from torch.utils.dlpack import from_dlpack


def from_dali(output: Any, stacked: bool) -> Any:
    """An output as tensors on the same memory, which the dynamic executor keeps while held.

    It is one tensor if `stacked` and the samples share a shape, and otherwise a list.
    """
    if stacked and output.is_dense_tensor():
        return from_dlpack(output.as_tensor())
    samples = [from_dlpack(sample) for sample in output]
    is_alike = len({sample.shape for sample in samples}) == 1
    return torch.stack(samples) if stacked and is_alike else samples
