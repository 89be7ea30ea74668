"""Sources that can be read only through their own `__getitem__`, given all that a source has."""

import copy
import dataclasses
import inspect
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description
from shardkit.core.origins import origin_of
from shardkit.core.passed_images import OriginalImages, is_image
from shardkit.core.schema import Columns, Sample, Schema
from shardkit.core.source import (
    ColumnSource,
    InputState,
    Source,
    splits_of,
    stored_sample,
    with_key,
)
from shardkit.core.view import FieldView
from shardkit.core.views import Subset


def adapted(source: Any) -> Source:
    """A `Source` for an object with `schema`, `__len__` and `__getitem__`; itself if it is one."""
    if not isinstance(source, Source):
        return Plain(source)
    if isinstance(source, ColumnSource) and _is_overridden(source, "__getitem__"):
        return Resized(source) if _is_overridden(source, "__len__") else Overridden(source)
    return source if isinstance(source.schema, Schema) else Untyped(source)


def obeying_subclass(whole: Source, splits: Mapping[str, Source]) -> dict[str, Source]:
    """The splits that a built-in source made of itself, read through a subclass's `__getitem__`.

    That method counts through the whole, as may any list that the subclass keeps beside it.
    """
    if not _is_overridden(whole, "__getitem__") or _is_overridden(whole, "__len__") or not splits:
        return dict(splits)
    indices: defaultdict[str, deque[int]] = defaultdict(deque)
    for index in range(len(whole)):
        indices[whole.describe_sample(index)].append(index)
    subsets: dict[str, Source] = {}
    for name, split in splits.items():
        chosen = [indices[split.describe_sample(row)].popleft() for row in range(len(split))]
        subsets[name] = _Split(Overridden(whole), chosen)
    return subsets


class _Split(Subset):
    """One split, by its indices in the whole."""

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return {}


def _is_overridden(source: Source, method: str) -> bool:
    """Whether a method comes from outside shardkit."""
    owner = next(base for base in type(source).__mro__ if method in vars(base))
    return owner.__module__.partition(".")[0] != __name__.partition(".")[0]


class Plain(Source):
    """An object that is no `Source`. Only a few of its attributes can be taken to mean ours."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.origin = inner, origin_of(inner)
        self.schema = Schema(inner.schema)
        self.attrs = dict(getattr(inner, "attrs", {}))
        self.static = getattr(inner, "static", {})
        self.shuffle_on_write = getattr(inner, "shuffle_on_write", False)

    @override
    def __len__(self) -> int:
        return len(self.inner)

    @override
    def __getitem__(self, index: int) -> Sample:
        sample: Sample = self.inner[index]
        return sample

    @override
    def input_state(self, indices: Indices) -> InputState:
        # A wrapper's `__getattr__` would give the state of what it wraps.
        is_defined = inspect.getattr_static(self.inner, "input_state", None) is not None
        return list(self.inner.input_state(indices)) if is_defined else [None]

    @override
    def describe_sample(self, index: int) -> str:
        return f"sample {index} of {type(self.inner).__name__}"


class Untyped(Plain):
    """A `Source` whose schema is a plain dict, with which the reading hooks cannot work."""

    def __init__(self, inner: Source) -> None:
        super().__init__(inner)
        Description.of(inner).apply_to(self)

    @cached_property
    @override
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return splits_of(self.inner)

    @override
    def describe_sample(self, index: int) -> str:
        return str(self.inner.describe_sample(index))

    @override
    def will_read(self, indices: Indices) -> None:
        self.inner.will_read(indices)

    @property
    @override
    def shard_counts(self) -> Sequence[int]:
        return list(self.inner.shard_counts)

    @property
    @override
    def read_units(self) -> Sequence[int] | None:
        units: Sequence[int] | None = self.inner.read_units
        return units


class Resized(Plain):
    """A subclass of a built-in source with its own samples and length.

    Its indices are not those of its base, so the hooks that it inherits say nothing about them.
    """

    def __init__(self, inner: Source) -> None:
        super().__init__(inner)
        _of_other_samples(Description.of(inner)).apply_to(self)

    @cached_property
    @override
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return splits_of(self.inner)

    @override
    def input_state(self, indices: Indices) -> InputState:
        return super().input_state(indices) if _is_overridden(self.inner, "input_state") else [None]


class Overridden(FieldView):
    """A subclass of a built-in source with its own `__getitem__`, which batch reads would skip."""

    def __init__(self, parent: Source) -> None:
        super().__init__(parent)
        self.origin = origin_of(parent)

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        return {}

    @override
    def _derive_description(self) -> Description:
        return _of_other_samples(super()._derive_description())

    @override
    def _derive_dependencies(self) -> Dependencies:
        return super()._derive_dependencies().with_unknown_inputs()

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return splits_of(self.parent)

    @override
    def _read_needed(self, index: int) -> Sample:
        """The base's images, to keep the files of those that the subclass leaves as they are."""
        names = [name for name, field in self.schema.items() if is_image(field)]
        with suppress(Exception):  # The subclass may well be there to deal with such a sample.
            return stored_sample(self.parent, index, names)
        return {}

    @override
    def compute(self, index: int, stored: Sample, columns: Columns, slot: int) -> None:
        originals = OriginalImages(self.schema, {}, {})
        with suppress(Exception):
            decoded = {name: self.schema[name].decode(value) for name, value in stored.items()}
            originals = OriginalImages(self.schema, stored, decoded)
        originals.store(self.schema, with_key(self.parent[index], index), columns, slot)

    @override
    def for_writing(self, seed: int | None) -> Source:
        """A plain shuffle, since the base's own order would skip the subclass too."""
        view = self._copy()
        view.parent = copy.copy(self.parent)
        view.parent.faults = ()  # It is for `convert` to refuse those or to skip them.
        return Source.for_writing(view, seed)


def _of_other_samples(base: Description) -> Description:
    """A subclass answers for its own attrs, but its base measured other values."""
    return dataclasses.replace(base, stats={}, measures_itself=False)
