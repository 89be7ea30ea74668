"""A field of windows as it is stored, for a GPU to rescale."""

from functools import cached_property

import numpy as np
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.description import Description
from shardkit.core.fields import Array
from shardkit.core.lazy import ArrayInMemory, LazyArray
from shardkit.core.schema import KEY, Columns, Schema, as_array
from shardkit.core.source import Source
from shardkit.core.stored_forms import MEAN, STATIC, STD, VALUES
from shardkit.core.view import View
from shardkit.series.stacks import Stack, Steps


class StoredStack(View):
    """The stored form of one field of windows."""

    def __init__(self, windows: Source, stack: Stack, frames: Source, steps: Steps) -> None:
        self._frames, self._steps = frames, steps
        self._stack = stack.of_stored_channels()
        self._static_names, static = stack.static_planes()
        shared = dict(zip((MEAN, STD), stack.channel_figures(), strict=True))
        if self._static_names:
            shared[STATIC] = static
        # Any time axis has one entry, which holds for all the times.
        axes = len(stack.field.shape)
        self._shared = {part: np.array(array, ndmin=axes) for part, array in shared.items()}
        super().__init__(windows)

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        return {KEY: KEY}

    @override
    def _derive_description(self) -> Description:
        values = self._stack.field
        fields = {VALUES: values}
        for part, array in self._shared.items():
            names = self._static_names if part == STATIC else values.channels
            fields[part] = Array(array.dtype, array.shape, values.dims, names)
        return Description(Schema(fields))

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        super().read_into(indices, columns, slots)
        if VALUES in columns:
            self._stack.read(
                self._frames, self._steps.at(indices), as_array(columns[VALUES]), slots
            )
        for part, array in self._shared.items():
            if part in columns:
                as_array(columns[part])[slots] = array

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        if name == VALUES:
            return self._stack.read_lazily(self._frames, self._steps.at(indices))
        return [ArrayInMemory(self._shared[name])] * len(indices)
