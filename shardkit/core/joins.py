"""Sources one after another."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import UsageError
from shardkit.base.randomness import Indices, make_key, permute
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.lazy import LazyArray
from shardkit.core.origins import recorded
from shardkit.core.partition import Partition
from shardkit.core.placement import Placement
from shardkit.core.schema import FILE_NAME, Columns, file_names_of, scatter
from shardkit.core.source import SamplePlace, Source, as_source, splits_of
from shardkit.core.stats import Stats, merge_all
from shardkit.core.view import Derived, IndexView, is_computed
from shardkit.core.views import Shuffled

__all__ = ["concat"]


@recorded
def concat(sources: Iterable[Source]) -> Source:
    """Join sources that have the same fields; `a + b` does the same for two.

    Splits of the same name are joined with each other.
    """
    parts = [as_source(source) for source in sources]
    if not parts:
        raise UsageError("concat needs at least one source")
    return Concatenation(parts)


class Concatenation(Derived):
    """Sources one after another. Each read goes to the part that holds the sample."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self._describe()

    @cached_property
    def _partition(self) -> Partition:
        return Partition([len(part) for part in self.parts])

    @override
    def computes(self, name: str) -> bool:
        return any(is_computed(part, name) for part in self.parts)

    @override
    def _derive_description(self) -> Description:
        names = [_name_of(part, number) for number, part in enumerate(self.parts, 1)]
        return Description.joined([Description.of(part) for part in self.parts], names)

    @override
    def _derive_placement(self) -> Placement:
        return Placement.joined([Placement.of(part) for part in self.parts])

    @override
    def _derive_dependencies(self) -> Dependencies:
        return Dependencies.joined([Dependencies.of(part) for part in self.parts], self._partition)

    @override
    def _derive_splits(self) -> dict[str, Source]:
        splits_by_part = [splits_of(part) for part in self.parts]
        by_name: dict[str, list[Source]] = {}
        for splits in splits_by_part:
            for name, split in splits.items():
                by_name.setdefault(name, []).append(split)
        for number, splits in enumerate(splits_by_part, 1):
            if by_name and not splits:
                raise UsageError(
                    f"some of the joined sources have the splits {', '.join(by_name)}, and "
                    f"{_name_of(self.parts[number - 1], number)} has none; say where it belongs, "
                    "as in convert({**a.splits, 'train': a.splits['train'] + b}, ...)"
                )
        return {name: self._with_own_edits(Concatenation(parts)) for name, parts in by_name.items()}

    @override
    def __len__(self) -> int:
        return len(self._partition)

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        for part, rows, places in self._partition.split(indices):
            self.parts[part].read_into(rows, columns, slots[places])

    @override
    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        for part, rows, which in self._partition.split(indices):
            self.parts[part].read_channels(name, rows, channels, out, places[which])

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        arrays: list[Any] = [None] * len(indices)
        for part, rows, places in self._partition.split(indices):
            found = self.parts[part].read_lazily(name, rows)
            if found is None:
                return None
            scatter(arrays, places, found)
        return arrays

    @override
    def stored_form(self, name: str) -> Source | None:
        """The parts' forms joined, if all have one of the same type. Their figures may differ."""
        forms: list[Source] = []
        for part in self.parts:
            form = part.stored_form(name)
            if form is None or (forms and form.schema != forms[0].schema):
                return None
            forms.append(form)
        return Concatenation(forms)

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        if not self.measures_itself:
            return super().read_measured(indices)
        columns = self.schema.columns(len(indices))
        file_names = [""] * len(indices)
        measured = []
        for part, rows, places in self._partition.split(indices):
            values, stats = self.parts[part].read_measured(rows)
            measured.append(stats)
            for name, column in columns.items():
                scatter(column, places, values[name])
            scatter(file_names, places, file_names_of(values))
        return {**columns, FILE_NAME: file_names}, merge_all(measured)

    @override
    def for_writing(self, seed: int | None) -> Source:
        """Each part's own order, with the parts' read units shuffled among each other."""
        in_order = self._of_parts([part.for_writing(None) for part in self.parts])
        if seed is None:
            return in_order
        shuffled = self._of_parts([part.for_writing(seed) for part in self.parts])
        if shuffled.read_units:
            return ShuffledUnits(shuffled, shuffled.read_units, seed)
        return Shuffled(in_order, seed)

    def _of_parts(self, parts: Sequence[Source]) -> Source:
        join = self._copy()
        join.parts = parts
        return join

    @override
    def extra_statistics(self) -> ExtraStatistics | None:
        first, *others = (part.extra_statistics() for part in self.parts)
        are_alike = all(type(other) is type(first) for other in others)
        if first and are_alike and first.suits(self):
            return first
        return super().extra_statistics()

    @override
    def will_read(self, indices: Indices) -> None:
        for part, rows, _ in self._partition.split(indices):
            self.parts[part].will_read(rows)

    @override
    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        sizes = {part.fixed_image_size(name) for part in self.parts}
        return sizes.pop() if len(sizes) == 1 else None

    @override
    def describe_sample(self, index: int) -> str:
        part, row = self._partition.locate(index)
        return self.parts[part].describe_sample(row)

    @override
    def locate_sample(self, index: int) -> SamplePlace:
        part, row = self._partition.locate(index)
        return self.parts[part].locate_sample(row)


def _name_of(part: Source, number: int) -> str:
    """A part's name for messages. Its `repr` has its length, which may take reading to know."""
    return f"source {number} ({type(part).__name__})"


class ShuffledUnits(IndexView):
    """A source's read units in a random order, each of them whole."""

    def __init__(self, parent: Source, units: Sequence[int], seed: int) -> None:
        super().__init__(parent)
        order = permute(np.arange(len(units)), len(units), make_key("units", seed))
        self._starts_in_parent = Partition(units).starts[order]
        self._units = Partition(np.array(units)[order].tolist())

    @override
    def in_parent(self, indices: Indices) -> Indices:
        units = np.searchsorted(self._units.starts, indices, "right") - 1
        placed: Indices = self._starts_in_parent[units] + indices - self._units.starts[units]
        return placed

    @override
    def _derive_placement(self) -> Placement:
        return Placement([len(self)], self._units.counts, self.parent.remote_sample_bytes)
