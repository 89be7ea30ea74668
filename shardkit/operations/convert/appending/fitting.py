"""A source's samples in the form of the dataset that they join, or the reason why they cannot."""

import dataclasses
from functools import cached_property

import numpy as np
from typing_extensions import override

from shardkit.base.errors import DataError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import (
    FIELD_ATTRS,
    MEANINGS,
    STEP,
    STORED,
    Attrs,
    are_alike,
    numbered_labels,
)
from shardkit.core.description import Description, joined_static
from shardkit.core.fields import Array, Field, Nullable, plain
from shardkit.core.schema import KEY, Column, Columns, Schema, scatter
from shardkit.core.source import Source
from shardkit.core.stats import Stats, measure
from shardkit.core.view import FieldView
from shardkit.operations.convert.appending.classes import (
    CLASSES,
    renumbered_fields,
    renumbering_notes,
    require_known_classes,
    require_names_of_one_kind,
    shared_ignore,
)

_ALSO_MUST_AGREE = ("units", "members", FIELD_ATTRS)
_ALIKE = "convert the input with the options that `shardkit info` shows for the dataset"


class Fitted(FieldView):
    """A source with a dataset's fields and class numbers. A value that would change is an error."""

    def __init__(self, parent: Source, schema: Schema, attrs: Attrs) -> None:
        self._schema, self._attrs = schema, attrs
        self._renumbered = renumbered_fields(parent.schema, parent.attrs, attrs)
        is_unnamed = CLASSES in attrs and CLASSES not in parent.attrs
        self._unnamed_labels = numbered_labels(schema) if is_unnamed else set()
        super().__init__(parent)

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        same = [
            name for name, field in self._schema.items() if self.parent.schema.get(name) == field
        ]
        labels = {*self._renumbered, *self._unnamed_labels}
        return {name: name for name in (KEY, *same) if name not in labels}

    @override
    def _derive_description(self) -> Description:
        described = super()._derive_description().with_fields(self._schema, self.passed)
        changed = renumbering_notes(self.parent.schema, self.parent.attrs, self._attrs)
        return dataclasses.replace(described, attrs=self._attrs, notes=(*described.notes, *changed))

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        computed = self._computed(columns)
        if not computed:
            self.parent.read_into(indices, columns, slots)
            return
        given = self.parent.read_columns(indices, columns.keys() & {KEY, *self.parent.schema})
        for name, column in columns.items():
            values = self._fitted(name, given, len(indices)) if name in computed else given[name]
            scatter(column, slots, values)

    @override
    def read_measured(self, indices: Indices) -> tuple[Columns, Stats]:
        given, stats = self.parent.read_measured(indices)
        fields = {name: field for name, field in self.schema.items() if name not in self.passed}
        fitted = {name: self._fitted(name, given, len(indices)) for name in fields}
        for name, figures in stats.items():
            if name in self._renumbered and "histogram" in figures:
                figures["histogram"] = self._renumbered[name].of_histogram(figures["histogram"])
        return given | fitted, measure(fields, fitted) | stats

    def _fitted(self, name: str, given: Columns, count: int) -> Column:
        field, values = self.schema[name], given.get(name, [None] * count)
        column = self.schema.columns(count, [name])[name]
        for row, value in enumerate(values):
            if value is None and not isinstance(field, Nullable):
                raise DataError(f"it has no {name!r}, which every sample of the dataset has")
            if value is not None and name in self._renumbered:
                value = self._renumbered[name].apply(value)
            try:
                column[row] = field.check(value)
            except DataError as error:
                raise DataError(
                    f"its {name!r} does not fit the dataset's {field}: {error}. An append keeps "
                    "the fields; to change one, convert all the inputs with --overwrite"
                ) from None
            if value is not None and name in self._unnamed_labels:
                require_known_classes(name, np.asarray(value), self._attrs)
        return column


def require_same_fields(offered: Schema, stored: Schema, folder: object) -> None:
    """Raise unless a source's values may fit a dataset's fields. Each is checked as it is read."""
    unknown = [name for name in offered if name not in stored]
    if unknown:
        raise DataError(
            f"the input has the field {unknown[0]!r}, which {folder} lacks; leave it out, or "
            "convert it into a dataset of its own and join the two with shardkit.merge"
        )
    for name, field in stored.items():
        if name not in offered and not isinstance(field, Nullable):
            raise DataError(f"the input lacks the field {name!r} of {folder}; {_ALIKE}")
        if name in offered and not _may_fit(plain(offered[name]), plain(field)):
            raise DataError(
                f"the input's {name!r} is {offered[name]!r:.300}, and in {folder} it is "
                f"{field!r:.300}; {_ALIKE}"
            )


def _may_fit(offered: Field, stored: Field) -> bool:
    if not (isinstance(offered, Array) and isinstance(stored, Array)):
        return offered.kind == stored.kind
    if len(offered.shape) != len(stored.shape):
        return False
    sizes = zip(offered.shape, stored.shape, strict=True)
    has_shape = all(None in (a, b) or a == b for a, b in sizes)
    has_names = offered.channels in (None, stored.channels) and offered.dims in (None, stored.dims)
    return has_shape and has_names


def require_same_meaning(offered: Source, stored: Source, folder: object) -> None:
    """Raise if a source's values would mean other things than a dataset's.

    A source that says nothing of its values, such as a list of samples, is taken at its word.
    """
    ignore = shared_ignore(stored.attrs, offered.attrs)
    ours, theirs = {**stored.attrs, **ignore}, {**offered.attrs, **ignore}
    must_agree = [name for name, meaning in MEANINGS.items() if meaning.must_agree]
    says_something = bool(offered.attrs.keys() & MEANINGS.keys())
    for name in (*must_agree, *_ALSO_MUST_AGREE):
        if name in theirs:
            differs = name not in ours or not are_alike(name, theirs[name], ours[name])
        else:
            differs = name in ours and (says_something or name == STORED)
        if differs and name != CLASSES:
            raise _other_meaning(name, theirs, ours, folder)
    if CLASSES in theirs and CLASSES not in ours:
        raise DataError(
            f"the input names its classes, and {folder} has only numbers, which may stand for "
            f"others; {_ALIKE}"
        )
    require_names_of_one_kind(ours, theirs, folder)
    if ours.get(STEP) and (theirs.get(STEP) or 0) % ours[STEP]:
        raise _other_meaning(STEP, theirs, ours, folder)
    joined_static([stored.static, offered.static], [str(folder), "the input"])


def _other_meaning(name: str, offered: Attrs, stored: Attrs, folder: object) -> DataError:
    remedy = (
        f"it is {offered.get(name)!r:.120} in the input, and {stored.get(name)!r:.120} there. "
        f"If an option is the cause, {_ALIKE}; or else convert all the inputs with --overwrite"
    )
    if name == STORED:
        remedy = f"pass --normalize, or normalize=Normalization.in_attrs(dataset, {STORED!r})"
    if name == "accumulated_hours":
        remedy += ", and if the input does not show what its totals cover, pass --period"
    return DataError(f"the input and {folder} differ in their {name!r}; {remedy}")
