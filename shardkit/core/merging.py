"""`merge`: sources side by side, read as one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.base.units import plural
from shardkit.core.dependencies import Dependencies
from shardkit.core.description import Description
from shardkit.core.extra_statistics import ExtraStatistics
from shardkit.core.key_hashes import ABSENT
from shardkit.core.lazy import LazyArray
from shardkit.core.matching import (
    Side,
    matched_rows,
    require_same_coordinates,
    rows_in_splits,
    sides_of,
)
from shardkit.core.merged_fields import MergedFields
from shardkit.core.origins import recorded
from shardkit.core.placement import Placement
from shardkit.core.schema import FILE_NAME, KEY, Columns, as_array
from shardkit.core.source import SamplePlace, Source, as_source
from shardkit.core.stats import Stats
from shardkit.core.view import Derived, is_computed
from shardkit.core.views import Subset
from shardkit.core.writing_order import in_order_of

__all__ = ["merge"]


@recorded
def merge(
    sources: Iterable[Source], on: str = KEY, how: Literal["exact", "inner"] = "exact"
) -> Source:
    """Put sources side by side: each sample has the fields of its partners in all of them.

    Nothing is copied. The samples have the order and the keys of the first source. If several
    sources have a `data` on the same grid, its channels are joined.

    Args:
        sources: The sources, with the one that costs most to read first.
        on: What partners share: their key, or a field of text or integers such as "time".
        how: "exact" refuses a sample that has no partner, and "inner" leaves it out.
    """
    if how not in ("exact", "inner"):
        raise UsageError(f"how is 'exact' or 'inner', not {how!r}")
    if hasattr(sources, "schema") or isinstance(sources, Mapping | str):
        raise UsageError("merge takes a list of sources, as in merge([images, embeddings])")
    given = [as_source(source) for source in sources]
    if not given:
        raise UsageError("merge needs at least one source")
    sides = sides_of(given, on)
    rows = matched_rows(sides, allows_unmatched=how == "inner")
    require_same_coordinates(sides, rows)
    merged = Merged(sides, rows)
    for side, matched in zip(sides, rows, strict=True):
        if len(matched) < len(side.source):
            unmatched = np.delete(np.arange(len(side.source)), matched)
            note = f"Left out {plural(len(unmatched), 'unmatched sample')} of {side.name}"
            merged.notes = [*merged.notes, f"{note}, {side.examples(unmatched)}"]
    return merged


class Merged(Derived):
    """Sources side by side. Each read goes only to those that hold a wanted field."""

    def __init__(self, sides: Sequence[Side], rows: Sequence[Indices]) -> None:
        """Sample `i` is made of sample `rows[n][i]` of each side `n`."""
        self._sides, self._rows = sides, rows
        self.parts = [_at(side.source, own) for side, own in zip(sides, rows, strict=True)]
        """The sources, each with the merged samples in their order."""
        described = [Description.of(part) for part in self.parts]
        self._fields = MergedFields(described, [side.name for side in sides], sides[0].on[0])
        self._describe()

    def _holders(self, name: str) -> list[Source]:
        numbers = [0] if name == KEY else self._fields.holders[name]
        return [self.parts[number] for number in numbers]

    @override
    def computes(self, name: str) -> bool:
        return any(is_computed(holder, name) for holder in self._holders(name))

    @override
    def _derive_description(self) -> Description:
        return self._fields.description()

    @override
    def _derive_placement(self) -> Placement:
        return Placement.side_by_side([Placement.of(part) for part in self.parts])

    @override
    def _derive_dependencies(self) -> Dependencies:
        return Dependencies.side_by_side([Dependencies.of(part) for part in self.parts])

    @override
    def _derive_splits(self) -> dict[str, Source]:
        """A source that has no splits follows those of the others."""
        found = map(rows_in_splits, self._sides)
        by_side = {number: splits for number, splits in enumerate(found) if splits}
        names = dict.fromkeys(name for splits in by_side.values() for name in splits)
        merged = {name: self._split(name, by_side) for name in names}
        return {name: self._with_own_edits(split) for name, split in merged.items() if len(split)}

    def _split(
        self, name: str, by_side: Mapping[int, Mapping[str, tuple[Source, Indices]]]
    ) -> Source:
        sides, rows = list(self._sides), list(self._rows)
        for number, splits in by_side.items():
            side = sides[number]
            if name in splits:
                split, in_split = splits[name]
                sides[number] = Side(split, side.name, side.on)
                rows[number] = in_split[rows[number]]
            else:
                rows[number] = np.full(len(self), ABSENT)
        first, *others = by_side
        is_member = rows[first] != ABSENT
        for other in others:
            disputed = self._rows[first][is_member != (rows[other] != ABSENT)]
            if len(disputed):
                whole = self._sides[first]
                raise DataError(
                    f"{whole.name} and {sides[other].name} differ on whether "
                    f"{plural(len(disputed), whole.noun)} belong to the split {name!r}, "
                    f"{whole.examples(disputed)}; to follow the splits of one, pass the other as "
                    "other.subset(slice(None))"
                )
        return Merged(sides, [each[is_member] for each in rows])

    @override
    def __len__(self) -> int:
        return len(self._rows[0])

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        wanted: list[Columns] = [{} for _ in self.parts]
        for name, column in columns.items():
            if join := self._fields.join_of(name):
                join.read_into(self._holders(name), indices, as_array(column), slots)
            else:
                wanted[0 if name == KEY else self._fields.holders[name][0]][name] = column
        for part, own in zip(self.parts, wanted, strict=True):
            if own:
                part.read_into(indices, own, slots)

    @override
    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        holders = self._holders(name)
        if join := self._fields.join_of(name):
            join.read_channels(holders, indices, channels, out, places)
        else:
            holders[0].read_channels(name, indices, channels, out, places)

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        holders = self._holders(name)
        if join := self._fields.join_of(name):
            return join.read_lazily(holders, indices)
        return holders[0].read_lazily(name, indices)

    @override
    def stored_form(self, name: str) -> Source | None:
        return None if self._fields.join_of(name) else self._holders(name)[0].stored_form(name)

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        if not self.measures_itself:
            return super().read_measured(indices)
        read, stats = zip(*(part.read_measured(indices) for part in self.parts), strict=True)
        columns = {KEY: read[0][KEY]}
        for name, numbers in self._fields.holders.items():
            held = [read[number][name] for number in numbers]
            join = self._fields.join_of(name)
            columns[name] = join.joined(held) if join else held[0]
        file_names = [each[FILE_NAME] for each in read if FILE_NAME in each]
        if file_names:
            columns[FILE_NAME] = file_names[0]
        return columns, self._fields.stats(stats)

    @override
    def for_writing(self, seed: int | None) -> Source:
        return in_order_of(self._sides[0].source, self._rows[0], self, seed)

    @override
    def extra_statistics(self) -> ExtraStatistics | None:
        for part in self.parts:
            inherited = part.extra_statistics()
            if inherited and inherited.suits(self):
                return inherited
        return super().extra_statistics()

    @override
    def will_read(self, indices: Indices) -> None:
        for part in self.parts:
            part.will_read(indices)

    @override
    def fixed_image_size(self, name: str) -> tuple[int, int] | None:
        return self._holders(name)[0].fixed_image_size(name)

    @override
    def describe_sample(self, index: int) -> str:
        return ", merged with ".join(dict.fromkeys(p.describe_sample(index) for p in self.parts))

    @override
    def locate_sample(self, index: int) -> SamplePlace:
        """The shard is that of the first source in which the sample is bad, if it is in any."""
        at_fault = next((part for part in self.parts if _fails(part, index)), self.parts[0])
        return SamplePlace(
            self.parts[0].locate_sample(index).key, at_fault.locate_sample(index).shard
        )


def _at(source: Source, rows: Indices) -> Source:
    """Some of a source's samples. If they are all, in any order, its statistics still hold."""
    has_all = len(rows) == len(source)
    if has_all and (np.diff(rows) > 0).all():
        return source
    chosen = Subset(source, rows)
    if has_all:
        chosen.stats = Description.of(source).stats
    return chosen


def _fails(source: Source, index: int) -> bool:
    try:
        source[index]
    except Exception:
        return True
    return False
