"""The part of DaliLoader's graph for arrays and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from shardkit.loaders.dali.outputs import from_dali


@dataclass(frozen=True)
class ArrayBranch:
    """The part of the graph for numbers that are ready, and only have to reach the device."""

    stacked: bool
    is_complex: bool
    input_count = 1

    def inputs(self, values: Any) -> list[Any]:
        """The values to feed for one batch."""
        if not self.is_complex:
            return [values]
        # DALI has no complex type, so the two parts travel along a last axis.
        return [[np.stack([value.real, value.imag], -1) for value in values]]

    def node(self, inputs: Sequence[Any], on_gpu: bool) -> Any:
        """Add the branch to the current pipeline, and return its output."""
        return inputs[0].gpu() if on_gpu else inputs[0]

    def tensors(self, output: Any) -> Any:
        """The branch's output as one tensor if `stacked`, and otherwise as a list."""
        values = from_dali(output, self.stacked)
        if not self.is_complex:
            return values
        join = torch.view_as_complex
        return join(values) if self.stacked else list(map(join, values))
