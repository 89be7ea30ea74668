"""The one way to make a source from other sources.

A view states what differs from its parent: which samples it has (`in_parent`), and which fields
pass through unchanged (`passed`). Every member of `Source` is forwarded from those two statements.
"""

import copy
import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description, renamed
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.lazy import LazyArray
from shardkit.core.origins import recorded
from shardkit.core.placement import Placement
from shardkit.core.schema import FILE_NAME, KEY, Columns, Sample
from shardkit.core.source import (
    ColumnSource,
    InputState,
    SamplePlace,
    Source,
    splits_of,
    stored_sample,
)
from shardkit.core.stats import Stats, measure

_Made = TypeVar("_Made", bound=Source)


class Derived(ColumnSource):
    """A view or a join. It has a `Description`, a `Placement` and `Dependencies`, each by rule."""

    @abstractmethod
    def _derive_description(self) -> Description:
        """The description that follows from those of the sources that it is made of."""

    @abstractmethod
    def _derive_placement(self) -> Placement:
        """The same for the placement. It is asked for on first use, since it may need reading."""

    @abstractmethod
    def _derive_dependencies(self) -> Dependencies:
        """The same for the dependencies."""

    @abstractmethod
    def _derive_splits(self) -> dict[str, Source]:
        """The same for the splits."""

    @abstractmethod
    def computes(self, name: str) -> bool:
        """Whether a column is computed on the way here, so that it may cost whole samples."""

    def _describe(self) -> None:
        self._described = self._derive_description()
        self._described.apply_to(self)

    def _copy(self) -> Self:
        """A copy that has forgotten what it worked out, so that its parents can be replaced."""
        twin = copy.copy(self)
        for base in type(self).__mro__:
            for name, member in vars(base).items():
                if isinstance(member, functools.cached_property):
                    vars(twin).pop(name, None)
        return twin

    def _with_own_edits(self, other: _Made) -> _Made:
        """A split or the like, with the attributes that a user or a subclass has set on this."""
        other.attrs = {**other.attrs, **_edits(self.attrs, self._described.attrs)}
        other.static = {**other.static, **_edits(self.static, self._described.static)}
        if self.schema is not self._described.schema:
            other.schema = self.schema
        return other

    @functools.cached_property
    @recorded
    @override
    def splits(self) -> dict[str, Source]:  # type: ignore[override]
        return self._derive_splits()

    @functools.cached_property
    def _placement(self) -> Placement:
        return self._derive_placement()

    @property
    @override
    def shard_counts(self) -> Sequence[int]:
        return self._placement.shard_counts

    @property
    @override
    def read_units(self) -> Sequence[int] | None:
        return self._placement.read_units

    @property
    @override
    def remote_sample_bytes(self) -> float | None:
        return self._placement.remote_sample_bytes

    @override
    def fingerprint(self) -> str:
        return self._derive_dependencies().fingerprint()

    @override
    def input_state(self, indices: Indices) -> InputState:
        return self._derive_dependencies().input_state(indices)


def is_computed(source: Source, name: str) -> bool:
    """`Derived.computes`, for any source."""
    return isinstance(source, Derived) and source.computes(name)


def _edits(present: Mapping[str, Any], derived: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in present.items() if derived.get(name) is not value}


class View(Derived):
    """A source made from one parent. As it stands, it passes everything on unchanged."""

    def __init__(self, parent: Source) -> None:
        self.parent = parent
        self._describe()

    def in_parent(self, indices: Indices) -> Indices:
        """The parent's index of each of these samples."""
        return indices

    @functools.cached_property
    def passed(self) -> dict[str, str]:
        """The parent's name of each column that passes through unchanged, the key among them."""
        return {name: name for name in (KEY, *self.parent.schema)}

    def over(self, parent: Source) -> Self:
        """The same view of another parent, such as one of this parent's splits."""
        view = self._copy()
        view.parent = parent
        view._describe()
        return self._with_own_edits(view)

    @override
    def computes(self, name: str) -> bool:
        return name not in self.passed or is_computed(self.parent, self.passed[name])

    @override
    def _derive_description(self) -> Description:
        return Description.of(self.parent)

    @override
    def _derive_placement(self) -> Placement:
        return Placement.of(self.parent)

    @override
    def _derive_dependencies(self) -> Dependencies:
        return Dependencies.of(self.parent)

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return {name: self.over(split) for name, split in splits_of(self.parent).items()}

    @override
    def __len__(self) -> int:
        return len(self.parent)

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        """Fill the columns that pass through. A subclass with other fields fills those."""
        wanted = {old: columns[new] for new, old in self.passed.items() if new in columns}
        if wanted:
            self.parent.read_into(self.in_parent(indices), wanted, slots)

    @override
    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        if name in self.passed:
            in_parent = self.in_parent(indices)
            self.parent.read_channels(self.passed[name], in_parent, channels, out, places)
        else:
            super().read_channels(name, indices, channels, out, places)

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        if name not in self.passed:
            return None
        return self.parent.read_lazily(self.passed[name], self.in_parent(indices))

    @override
    def stored_form(self, name: str) -> Source | None:
        form = self.parent.stored_form(self.passed[name]) if name in self.passed else None
        return None if form is None else form.subset(self.in_parent(np.arange(len(self))))

    @override
    def extra_statistics(self) -> ExtraStatistics | None:
        has_same_fields = all(self.passed.get(name) == name for name in self.parent.schema)
        inherited = self.parent.extra_statistics() if has_same_fields else None
        if inherited and inherited.suits(self):
            return inherited
        return super().extra_statistics()

    @override
    def will_read(self, indices: Indices) -> None:
        self.parent.will_read(self.in_parent(indices))

    @override
    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        return self.parent.fixed_image_size(self.passed[name]) if name in self.passed else None

    @override
    def describe_sample(self, index: int) -> str:
        return self.parent.describe_sample(int(self.in_parent(np.array([index]))[0]))

    @override
    def locate_sample(self, index: int) -> SamplePlace:
        in_parent = self.parent.locate_sample(int(self.in_parent(np.array([index]))[0]))
        own_key = None if KEY in self.passed else super().locate_sample(index).key
        return SamplePlace(own_key or in_parent.key, in_parent.shard)


class IndexView(View):
    """The same fields at other indices. Subclasses give `in_parent`."""

    @override
    def _derive_description(self) -> Description:
        return super()._derive_description().at_other_indices()

    @override
    def _derive_placement(self) -> Placement:
        return super()._derive_placement().scattered(len(self))

    @override
    def _derive_dependencies(self) -> Dependencies:
        return super()._derive_dependencies().reordered(self.in_parent)

    @override
    def _derive_splits(self) -> dict[str, Source]:
        return {}  # Indices count through the whole, so they mean nothing in a split.

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        return self.parent.read_measured(self.in_parent(indices))


class FieldView(View):
    """The same samples with other fields.

    Subclasses give `passed`. If they have more fields, `compute` makes those from the parent's
    fields in `needed`.
    """

    needed: Sequence[str] = ()

    def compute(self, index: int, stored: Sample, columns: Columns, slot: int) -> None:
        """Fill row `slot` of the columns, from the stored values of the key and of `needed`."""
        raise NotImplementedError

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        super().read_into(indices, columns, slots)
        computed = self._computed(columns)
        if not computed:
            return
        # One at a time, since many samples' frames need not fit into memory.
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            self.compute(index, self._read_needed(index), computed, slot)

    def _computed(self, columns: Columns) -> Columns:
        return {name: column for name, column in columns.items() if name not in self.passed}

    def _read_needed(self, index: int) -> Sample:
        return stored_sample(self.parent, index, [KEY, *self.needed])

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        if not self.measures_itself:
            return super().read_measured(indices)
        given, given_stats = self.parent.read_measured(indices)
        names = [name for name in (KEY, *self.schema) if name not in self.passed]
        computed = self.schema.columns(len(indices), names)
        if computed:
            for row, index in enumerate(indices.tolist()):
                stored = {name: given[name][row] for name in (KEY, *self.needed)}
                self.compute(index, stored, computed, row)
        columns = renamed(given, self.passed | {FILE_NAME: FILE_NAME}) | computed
        fields = {name: field for name, field in self.schema.items() if name in computed}
        return columns, renamed(given_stats, self.passed) | measure(fields, computed)

    @override
    def for_writing(self, seed: int | None) -> Source:
        view = self._copy()
        view.parent = self.parent.for_writing(seed)
        return view
