"""The part of DaliLoader's graph for arrays and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types

from shardkit.loaders.dali.outputs import from_dali
from shardkit.transforms.finishing import Finishing, Unfinished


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


@dataclass(frozen=True)
class FinishingBranch:
    """The part of the graph that flips, turns, casts and normalises stored numbers.

    Its flips and turns are drawn on the host, so they are the same as in `Loader`.
    """

    finishing: Finishing
    stacks: bool
    """Whether results that share a shape are stacked."""

    @property
    def input_count(self) -> int:
        """How many inputs it takes: one for each part of the unfinished column."""
        return len(self.finishing.columns)

    def inputs(self, column: Unfinished) -> list[Any]:
        """The values to feed for one batch, in the order in which `node` takes them."""
        return [getattr(column, part) for part in self.finishing.columns]

    def node(self, inputs: Sequence[Any], on_gpu: bool) -> Any:
        """Add the branch to the current pipeline, and return its output."""
        finishing = self.finishing
        parts = Unfinished(**dict(zip(finishing.columns, inputs, strict=True)))

        def placed(node: Any) -> Any:
            return node.gpu() if on_gpu else node

        values = self._mirrored(placed(parts.values), parts.mirrors)
        if finishing.to_chw:
            values = fn.transpose(values, perm=[2, 0, 1])
        if parts.mean is not None:
            values = _standardized(values, placed(parts.mean), placed(parts.std))
        if parts.static is not None:
            values = self._with_static(values, self._mirrored(placed(parts.static), parts.mirrors))
        if finishing.figures:
            device = "gpu" if on_gpu else "cpu"
            mean, std = (types.Constant(each, device=device) for each in finishing.figures)
            values = _standardized(values, mean, std)
        return values

    def _mirrored(self, values: Any, mirrors: Any) -> Any:
        """The values turned and flipped. `mirrors` stays on the host, where arguments belong."""
        if self.finishing.mirroring == "none":
            return values
        rows = self.finishing.rows_axis
        if self.finishing.mirroring == "flips and turns":
            order = list(range(len(self.finishing.shape)))
            order[rows], order[rows + 1] = rows + 1, rows
            # `transpose` has one order for a whole batch, so each sample picks from both.
            values = fn.stack(values, fn.transpose(values, perm=order))[mirrors[0]]
        # Unlike `flip`, slicing takes float16 and bool, and any number of axes.
        return _sliced(values, rows, slice(None, None, mirrors[1]), slice(None, None, mirrors[2]))

    def _with_static(self, values: Any, static: Any) -> Any:
        channel_axis = self.finishing.channel_axis
        for axis, count in enumerate(self.finishing.shape[:channel_axis]):
            static = fn.cat(*[static] * (count or 1), axis=axis)
        pieces = [
            _sliced(static if is_static else values, channel_axis, slice(start, stop))
            for is_static, start, stop in self.finishing.planes
        ]
        return fn.cat(*pieces, axis=channel_axis)

    def tensors(self, output: Any) -> Any:
        """The branch's output as one tensor, or as a list if shapes can vary."""
        is_alike = len({tuple(shape) for shape in output.shape()}) == 1
        tensors = from_dali(output, stacked=self.stacks and is_alike)
        if not self.finishing.dtype:
            return tensors
        # DALI has no bfloat16, and on the CPU it rounds ties to float16 otherwise than NumPy.
        dtype = getattr(torch, self.finishing.dtype)
        if isinstance(tensors, list):
            return [tensor.to(dtype) for tensor in tensors]
        return tensors.to(dtype)


def _sliced(values: Any, axis: int, *slices: slice) -> Any:
    """A node with the axes from `axis` on sliced."""
    return values[(*[slice(None)] * axis, *slices)]


def _standardized(values: Any, mean: Any, std: Any) -> Any:
    """`normalize` would multiply by a reciprocal, which differs from the host in the last bit."""
    return (fn.cast(values, dtype=types.FLOAT) - mean) / std
