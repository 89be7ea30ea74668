"""What a source says about all its samples, and what of that holds for a view or a join."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError
from shardkit.core.attrs import (
    FIELD_ATTRS,
    MAPPED_SINCE_STORED,
    STEP,
    STORED,
    TRAINING,
    TRAINING_DIFFERENCES,
    Attrs,
    arrays_are_alike,
    attrs_about,
    common_attrs,
    gridded_fields,
)
from shardkit.core.fields import Array
from shardkit.core.schema import Schema
from shardkit.core.scopes import Scope, gathered, spread
from shardkit.core.source import Source
from shardkit.core.stats import Stats, merge_all

Static = dict[str, NDArray[Any]]
"""Arrays that all samples share, by name."""

DROPPED_BY_MAP = "Dropped what map() may have made untrue"
"""How the note on that starts."""

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Description:
    """The attributes of a `Source` that describe its samples, as one value."""

    schema: Schema
    attrs: Attrs = dataclasses.field(default_factory=dict)
    stats: Stats = dataclasses.field(default_factory=dict)
    static: Static = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    shuffle_on_write: bool = False
    measures_itself: bool = False

    @classmethod
    def of(cls, source: Source) -> "Description":
        """A source's description, as its attributes give it at this moment."""
        return cls(
            schema=Schema(source.schema),
            attrs=dict(source.attrs),
            stats=dict(source.stats) if isinstance(source.stats, Mapping) else {},
            static=dict(source.static),
            notes=tuple(source.notes or ()),
            faults=tuple(source.faults or ()),
            shuffle_on_write=source.shuffle_on_write,
            measures_itself=source.measures_itself,
        )

    def apply_to(self, source: Source) -> None:
        """Set a source's attributes. They are plain ones, so a user can change them afterwards."""
        source.schema = self.schema
        source.attrs = dict(self.attrs)
        source.stats = dict(self.stats)
        source.static = dict(self.static)
        source.notes = list(self.notes)
        source.faults = list(self.faults)
        source.shuffle_on_write = self.shuffle_on_write
        source.measures_itself = self.measures_itself

    def at_other_indices(self) -> "Description":
        """The description of some of the samples, which the statistics do not describe."""
        return dataclasses.replace(self, stats={})

    def with_fields(self, schema: Schema, passed: Mapping[str, str]) -> "Description":
        """The description of other fields. `passed` gives the old name of each unchanged one."""
        described = dataclasses.replace(self, schema=schema, stats=renamed(self.stats, passed))
        if FIELD_ATTRS not in self.attrs:
            return described
        general, before = spread(self.schema, Scope(self.attrs, self.static))
        after = {name: before.get(passed.get(name, name), Scope()) for name in schema}
        whole = gathered(schema, general, after)
        return dataclasses.replace(described, attrs=whole.attrs, static=whole.static)

    def with_changes(
        self, changed: Collection[str], keep: Collection[str], new_attrs: Mapping[str, Any]
    ) -> "Description":
        """The description after unknown changes to some fields: what they may make untrue is gone.

        The user answers for the attrs and static arrays in `keep`, and for `new_attrs`, where None
        says that an entry does not hold.
        """
        scoped = self.attrs.get(FIELD_ATTRS, {})
        in_doubt = attrs_about(changed, self.schema) & self.attrs.keys()
        in_doubt |= {name for name in self.static if self._static_owners(name) & set(changed)}
        dropped = in_doubt - set(keep) - new_attrs.keys()

        attrs = {name: value for name, value in self.attrs.items() if name not in dropped}
        if scoped:
            attrs[FIELD_ATTRS] = dict(scoped)
        for field in scoped.keys() & set(changed):
            lost = scoped[field].keys() - set(keep)
            attrs[FIELD_ATTRS][field] = {n: v for n, v in scoped[field].items() if n not in lost}
            dropped |= lost - new_attrs.keys()
        if STORED in dropped:  # Without a mark, normalised values would pass for physical ones.
            attrs[MAPPED_SINCE_STORED] = True
        if STORED in new_attrs:
            attrs.pop(MAPPED_SINCE_STORED, None)
        attrs |= new_attrs
        for name in [name for name, value in new_attrs.items() if value is None]:
            del attrs[name]
        static = {name: array for name, array in self.static.items() if name not in dropped}

        notes = self.notes
        if dropped:
            notes += (
                f"{DROPPED_BY_MAP}: {', '.join(sorted(dropped))}; "
                "pass what still holds as keep=, or name the fields that change with fields=",
            )
        return dataclasses.replace(self, attrs=attrs, static=static, notes=notes)

    def _static_owners(self, name: str) -> set[str]:
        """The fields on whose grid a static array lies."""
        owner = name.rpartition("/")[0]
        return {owner} if owner in self.attrs.get(FIELD_ATTRS, {}) else gridded_fields(self.schema)

    @classmethod
    def joined(cls, parts: Sequence["Description"], names: Sequence[str]) -> "Description":
        """The description of parts one after another. Raises, by name, if two cannot be mixed."""
        first = parts[0]
        for name, part in zip(names, parts, strict=True):
            if part.schema != first.schema:
                raise DataError(
                    f"{names[0]} and {name} cannot be joined: one has {first.schema} and the other "
                    f"{part.schema}; select() the fields they share, or convert them alike"
                )
        whole = cls(
            schema=first.schema,
            attrs=common_attrs([part.attrs for part in parts], names),
            stats=merge_all([part.stats for part in parts]),
            static=joined_static([part.static for part in parts], names),
            notes=tuple(note for part in parts for note in part.notes),
            faults=tuple(fault for part in parts for fault in part.faults),
            shuffle_on_write=any(part.shuffle_on_write for part in parts),
            measures_itself=any(part.measures_itself for part in parts),
        )
        if TRAINING not in whole.attrs and all(part._is_training_split() for part in parts):
            return whole._with_pooled_training(parts)
        return whole

    def _channel_figures(self, moment: str) -> dict[str, float]:
        """The "mean" or the "std" of each channel of the frames, if the statistics have it."""
        frames = self.schema.get("data")
        figures: Any = self.stats.get("data", {}).get(moment)
        if not (isinstance(frames, Array) and frames.channels and figures):
            return {}
        return dict(zip(frames.channels, figures, strict=True))

    def _is_training_split(self) -> bool:
        """Whether the training split's means are this source's own."""
        own = self._channel_figures("mean")
        training = self.attrs.get(TRAINING, {}).get("mean", {})
        if not own or not own.keys() <= training.keys():
            return False
        return np.array_equal([*own.values()], [training[name] for name in own], equal_nan=True)

    def _with_pooled_training(self, parts: Sequence["Description"]) -> "Description":
        """Training splits that are joined make one training split, with the merged statistics."""
        pooled: dict[str, dict[str, float]] = {"mean": {}, "std": {}}
        for moment, figures in pooled.items():
            for part in parts:
                figures.update(part.attrs[TRAINING][moment])  # For the static fields.
            figures.update(self._channel_figures(moment))
        note = (
            "Pooled the statistics of the joined training splits; to normalise other splits "
            "alike, pass this source to their windows() as normalize="
        )
        attrs = self.attrs | {TRAINING: pooled}
        if self.attrs.get(STEP) and (deviations := self._channel_figures("diff_std")):
            attrs[TRAINING_DIFFERENCES] = deviations
        return dataclasses.replace(self, attrs=attrs, notes=(*self.notes, note))


def renamed(by_field: Mapping[str, _Value], old_names: Mapping[str, str]) -> dict[str, _Value]:
    """Values by field, under new names. Those of fields with no new name are left out."""
    return {new: by_field[old] for new, old in old_names.items() if old in by_field}


def joined_static(parts: Sequence[Mapping[str, NDArray[Any]]], names: Sequence[str]) -> Static:
    """The static arrays that any of the named parts has. Raises if two have one that differs."""
    joined: Static = {}
    owners: dict[str, str] = {}
    for owner, static in zip(names, parts, strict=True):
        for name, array in static.items():
            if name not in joined:
                joined[name], owners[name] = array, owner
            elif not arrays_are_alike(joined[name], array):
                raise DataError(
                    f"{owners[name]} and {owner} cannot be joined: their static {name!r} differ; "
                    "convert them alike, or together"
                )
    return joined
