"""The views that choose fields or samples. They copy no samples."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices, make_key, permute
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description, renamed
from shardkit.core.keys import keys_in_whole, keys_of
from shardkit.core.placement import Placement
from shardkit.core.schema import KEY, Schema
from shardkit.core.source import ColumnSource, Omitted, Source, sample_error, splits_of
from shardkit.core.view import FieldView, IndexView, View, is_computed

_log = logging.getLogger(__name__)


class Selection(FieldView):
    """Some of the fields, perhaps under other names."""

    def __init__(
        self, parent: Source, names: Sequence[str], new_names: Mapping[str, str] | None = None
    ) -> None:
        chosen = list(dict.fromkeys(name for name in names if name != KEY))
        parent.schema.require(chosen)
        new_names = new_names or {}
        self._old_names = {new_names.get(name, name): name for name in chosen}
        if len(self._old_names) < len(chosen):
            raise UsageError(f"after renaming {new_names}, two fields would have the same name")
        super().__init__(parent)

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        return {KEY: KEY} | {name: self._old_names[name] for name in self.schema}

    @override
    def _derive_description(self) -> Description:
        # A split may lack a field of the whole, as a test split lacks labels.
        fields = renamed(self.parent.schema, self._old_names)
        if self._old_names and not fields:
            raise UsageError(
                f"{self.parent!r} is a split with none of the fields {', '.join(self._old_names)}; "
                "select from the other splits alone, as in source.splits['train'].select(...)"
            )
        return super()._derive_description().with_fields(Schema(fields), self._old_names)


class Subset(IndexView):
    """Some of the samples, in a given order."""

    def __init__(self, parent: Source, indices: ArrayLike | slice) -> None:
        super().__init__(parent)
        self.indices = _resolve(indices, len(parent))

    @override
    def __len__(self) -> int:
        return len(self.indices)

    @override
    def in_parent(self, indices: Indices) -> Indices:
        return self.indices[indices]

    @override
    def _derive_placement(self) -> Placement:
        return Placement.of(self.parent).at(self.indices)

    @override
    def _derive_dependencies(self) -> Dependencies:
        return Dependencies.of(self.parent).at(self.indices)

    @override
    def _derive_splits(self) -> dict[str, Source]:
        """None, with a warning if that mixes some. `convert` asks, to keep them apart."""
        mixed = self._splits_drawn_from()
        if len(mixed) > 1:
            _log.warning(
                "subset() or between() has put samples of the splits %s together; to keep them "
                "apart, use filter() or without(), or choose from each of source.splits",
                " and ".join(mixed),
            )
        return {}

    def _splits_drawn_from(self) -> list[str]:
        """The parent's splits that hold these samples; all, if only reading samples would tell."""
        splits: dict[str, Source] = {}
        with suppress(DataError, UsageError):  # Splits that cannot be made are not lost here.
            splits = splits_of(self.parent)
            has_cheap_keys = isinstance(self.parent, ColumnSource) and not is_computed(self, KEY)
            if splits and has_cheap_keys:
                keys = keys_of(self.parent)
                chosen = {keys[index] for index in self.indices.tolist()}
                by_split = keys_in_whole(keys, splits)
                return [name for name, own in by_split.items() if not chosen.isdisjoint(own)]
        return list(splits)


def _resolve(chosen: ArrayLike | slice, count: int) -> Indices:
    """The indices, counted from 0, that a slice, a mask or a list of integers stands for."""
    if isinstance(chosen, slice):
        return np.arange(*chosen.indices(count))
    indices = np.asarray(chosen)
    if indices.dtype == bool and indices.shape == (count,):
        return np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise UsageError(f"subset takes a slice, a list of integers, or a mask of {count:,} bools")
    outside = indices[(indices < -count) | (indices >= count)]
    if outside.size:
        raise UsageError(f"index {outside[0]} is outside the {count:,} samples")
    return np.where(indices < 0, indices.astype(np.int64) + count, indices).astype(np.int64)


class Shuffled(IndexView):
    """All the samples, in a random order that takes no memory."""

    def __init__(self, parent: Source, seed: int) -> None:
        super().__init__(parent)
        self._key = make_key("write", seed)

    @override
    def in_parent(self, indices: Indices) -> Indices:
        return permute(indices, len(self), self._key)


class Filtered(IndexView):
    """The samples of a parent that do not raise `Omitted`.

    `convert` filters as it writes. Any other use must first read all the candidates once.
    """

    def __init__(self, parent: Source, may_omit: bool = True) -> None:
        self.may_omit = may_omit
        super().__init__(parent)

    @cached_property
    def _kept(self) -> View:
        if self.faults:
            raise DataError(
                f"{self.faults[0]}\nOnly convert with on_error='skip' goes on without it."
            )
        if not self.may_omit:
            return View(self.parent)
        return Subset(self.parent, [i for i in range(len(self.parent)) if self._is_kept(i)])

    def _is_kept(self, index: int) -> bool:
        try:
            self.parent.read_columns(np.array([index]))
        except Omitted:
            return False
        except Exception as error:
            raise sample_error(self.parent, index, error) from error
        return True

    @override
    def __len__(self) -> int:
        return len(self._kept)

    @override
    def in_parent(self, indices: Indices) -> Indices:
        return self._kept.in_parent(indices)

    @override
    def _derive_description(self) -> Description:
        # Any field may be the one that omits a sample, so a selection must still read them all.
        described = super()._derive_description()
        reads_all = described.measures_itself or self.may_omit
        return dataclasses.replace(described, measures_itself=reads_all)

    @override
    def _derive_placement(self) -> Placement:
        return Placement.of(self._kept)

    @override
    def _derive_dependencies(self) -> Dependencies:
        return Dependencies.of(self._kept)

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return View._derive_splits(self)

    @override
    def for_writing(self, seed: int | None) -> Source:
        return self.parent.for_writing(seed)
