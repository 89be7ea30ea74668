"""The fields of merged sources: which source holds each, and what is known of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from shardkit.base.errors import DataError
from shardkit.core.attrs import CALENDAR, STEP, TRAINING_DIFFERENCES, Attrs, are_alike
from shardkit.core.channels import DATA, ChannelJoin, has_channels
from shardkit.core.description import Description, joined_static
from shardkit.core.fields import Array, Scalar
from shardkit.core.schema import Schema
from shardkit.core.scopes import COORDINATES, Scope, gathered, spread
from shardkit.core.stats import DIFFERENCE_MOMENTS, FieldStats, Stats

_MEMBERS = "members"


class MergedFields:
    """The fields of some sources side by side. Raises, by name, if two clash.

    All the sources may have the field that they are matched `on`.
    """

    def __init__(self, parts: Sequence[Description], names: Sequence[str], on: str) -> None:
        self._parts, self._names = parts, names
        self._scopes = [spread(part.schema, Scope(part.attrs, part.static)) for part in parts]
        self._general_attrs, self._notes = _united([general.attrs for general, _ in self._scopes])
        self._step = self._general_attrs.get(STEP)
        for general, by_field in self._scopes:
            if general.attrs.get(STEP) != self._step:  # Its differences are over another step.
                for scope in by_field.values():
                    scope.attrs.pop(TRAINING_DIFFERENCES, None)
        self.holders: dict[str, list[int]] = {}
        """For each field, the numbers of the sources that it is read from."""
        for number, part in enumerate(parts):
            for name in part.schema:
                self.holders.setdefault(name, []).append(number)
        self.channels: ChannelJoin | None = None
        """How `data` is joined, if several sources have it."""
        for name, numbers in self.holders.items():
            if len(numbers) > 1:
                self._resolve_shared(name, numbers, on)
        fields = {name: parts[numbers[0]].schema[name] for name, numbers in self.holders.items()}
        self.schema = Schema(fields | {DATA: self.channels.field} if self.channels else fields)

    def _resolve_shared(self, name: str, numbers: list[int], on: str) -> None:
        """Decide what becomes of a field that several sources have."""
        fields = [self._parts[number].schema[name] for number in numbers]
        owners = [self._names[number] for number in numbers]
        if name == on or (name in COORDINATES and all(isinstance(f, Scalar) for f in fields)):
            self.holders[name] = numbers[:1]
        elif name == DATA and all(map(has_channels, fields)):
            scopes = [self._scopes[number][1][name] for number in numbers]
            self.channels = ChannelJoin(owners, cast(list[Array], fields), scopes)
        else:
            raise DataError(
                f"{owners[0]} and {owners[1]} both have the field {name!r}; select() the other "
                f"fields of one, or keep both with rename({{{name!r}: ...}})"
            )

    def join_of(self, name: str) -> ChannelJoin | None:
        """How a field is joined from several sources, unless one holds it all."""
        return self.channels if name == DATA else None

    def stats(self, by_source: Sequence[Mapping[str, FieldStats]]) -> Stats:
        """The statistics of the fields, from those of each source."""
        stats = {}
        for name, numbers in self.holders.items():
            found = [by_source[number].get(name) for number in numbers]
            join = self.join_of(name)
            stats[name] = join.stats(found) if join else found[0]
        return {name: figures for name, figures in stats.items() if figures}

    def description(self) -> Description:
        """What holds for the merged source."""
        parts, notes = self._parts, list(self._notes)
        general_static = joined_static([general.static for general, _ in self._scopes], self._names)
        by_field = {name: self._scopes[held[0]][1][name] for name, held in self.holders.items()}
        if self.channels:
            by_field[DATA] = self.channels.scope()
            if self.channels.undoes_normalization:
                notes.append(
                    "Only some channels are stored normalised, so all are read as physical"
                )
        whole = gathered(self.schema, Scope(self._general_attrs, general_static), by_field)
        return Description(
            schema=self.schema,
            attrs=whole.attrs,
            stats=self.stats([_for_step(part, self._step) for part in parts]),
            static=whole.static,
            notes=tuple(dict.fromkeys([*(note for part in parts for note in part.notes), *notes])),
            faults=tuple(fault for part in parts for fault in part.faults),
            shuffle_on_write=parts[0].shuffle_on_write,
            measures_itself=any(part.measures_itself for part in parts),
        )


def _united(by_source: Sequence[Attrs]) -> tuple[Attrs, list[str]]:
    """The attrs that describe no field, and a note on any that are dropped since they differ."""
    stated: dict[str, list[Any]] = {}
    for attrs in by_source:
        for name, value in attrs.items():
            stated.setdefault(name, []).append(value)
    united, dropped = {}, []
    for name, (first, *others) in stated.items():
        # Calendars that differ in more than their spelling have been refused.
        if name == CALENDAR or all(are_alike(name, first, other) for other in others):
            united[name] = first
        elif name == STEP:  # Only the times that all have are kept.
            united[name] = math.lcm(*(int(step) for step in (first, *others) if step))
        elif name == _MEMBERS:
            united[name] = [each for each in first if all(each in other for other in others)]
        else:
            dropped.append(name)
    note = f"Dropped the attrs in which the merged sources differ: {', '.join(dropped)}"
    return united, [note] if dropped else []


def _for_step(part: Description, step: int | None) -> Stats:
    """A source's statistics, without those of differences over another step."""
    if part.attrs.get(STEP) == step:
        return part.stats
    return {
        name: cast(FieldStats, {k: v for k, v in stats.items() if k not in DIFFERENCE_MOMENTS})
        for name, stats in part.stats.items()
    }
