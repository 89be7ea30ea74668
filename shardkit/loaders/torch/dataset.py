"""A source with the loaders' transforms, for a stock `DataLoader`."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from shardkit.base.errors import SampleError
from shardkit.base.on_error import OnError
from shardkit.base.randomness import derive, make_key
from shardkit.core.schema import Sample
from shardkit.core.source import Source, as_source
from shardkit.loaders.assembly import Batch, for_each_array, stack_if_alike
from shardkit.loaders.faults import past_faults
from shardkit.loaders.recipe import Recipe
from shardkit.loaders.sample_assembly import SampleTransform
from shardkit.loaders.skipping import DEFAULT_MAX_ERRORS, SkippedSamples
from shardkit.loaders.torch.tensors import as_bfloat16, to_tensors
from shardkit.order import Step
from shardkit.transforms.arrangement import Transforms


class Draw(int):
    """An index that carries its row's `__valid__` and random key to a `TorchDataset`."""

    valid: bool
    key: int

    def __new__(cls, index: int, valid: bool = True, key: int = 0) -> Self:
        """An int, with two attributes more."""
        draw = super().__new__(cls, index)
        draw.valid, draw.key = valid, key
        return draw


class TorchDataset(torch.utils.data.Dataset[Sample]):
    """A source with `Loader`'s transforms and `__valid__`, for a `DataLoader`'s worker processes.

    Use it with `BatchSampler` and its own `collate`. Under another sampler, which carries no epoch,
    random transforms draw from torch's generator. The arguments are `Loader`'s; each worker
    process counts the samples that it skips by itself.
    """

    def __init__(
        self,
        source: Source,
        transforms: Transforms | None = None,
        fast: bool = False,
        *,
        sample_transform: SampleTransform | None = None,
        on_error: OnError = "fail",
        max_errors: int | None = DEFAULT_MAX_ERRORS,
    ) -> None:
        self.source, faults = past_faults(as_source(source), on_error)
        self._skipped = SkippedSamples(max_errors, faults)
        self._recipe = Recipe(transforms, sample_transform, fast, on_error)
        self._assembler = self._recipe.assembler(self.source)

    def set_transforms(self, transforms: Transforms | None) -> None:
        """Use other transforms. Persistent workers hold their own copy, and do not see this."""
        recipe = dataclasses.replace(self._recipe, transforms=transforms)
        self._assembler, self._recipe = recipe.assembler(self.source), recipe

    @property
    def transforms(self) -> Transforms | None:
        """The transforms, read-only. Assigning to this is `set_transforms`."""
        return self._recipe.shown_transforms

    @transforms.setter
    def transforms(self, transforms: Transforms | None) -> None:
        self.set_transforms(transforms)

    @property
    def skipped(self) -> list[SampleError]:
        """With `on_error="skip"`, an error for each input that this process has skipped."""
        return self._skipped.listed()

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        every_row = range(len(self))  # It resolves negative indices, and raises IndexError.
        rows = np.array([every_row[index] for index in indices])
        draws = [index for index in indices if isinstance(index, Draw)]
        if len(draws) == len(indices):
            valid = np.array([draw.valid for draw in draws])
            keys = np.array([draw.key for draw in draws], np.uint64)
        else:
            valid = np.ones(len(rows), bool)
            keys = derive(make_key(int(torch.randint(2**62, ()))), np.arange(len(rows)))
        batch, skipped = self._assembler.one(Step(rows, valid, keys, position=0))
        self._skipped.add(skipped)
        for name in self._assembler.in_bfloat16:
            batch[name] = for_each_array(as_bfloat16, batch[name])
        return [{name: column[row] for name, column in batch.items()} for row in range(len(rows))]

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """A `collate_fn` that gives `TorchLoader`'s batches: fields that can vary stay lists."""
        batch = {}
        for name in samples[0]:
            column = [sample[name] for sample in samples]
            can_vary = self._assembler.stays_a_list(name)
            batch[name] = to_tensors(column if can_vary else stack_if_alike(column))
        return batch
