"""The fields of what `Source.stored_form` returns, and reading them beside a source's own."""

import dataclasses
from collections.abc import Mapping

from typing_extensions import override

from shardkit.base.randomness import Indices
from shardkit.core.description import Description
from shardkit.core.lazy import LazyArray
from shardkit.core.schema import Columns, Schema
from shardkit.core.source import Source
from shardkit.core.view import View

VALUES, MEAN, STD, STATIC = "values", "mean", "std", "static"


def part_name(name: str, part: str) -> str:
    """The name of the column that holds one part of a field."""
    return f"__{part}__{name}"


class WithStoredForms(View):
    """A source with more fields: the parts of some stored forms, each under its `part_name`."""

    def __init__(self, parent: Source, forms: Mapping[str, Source]) -> None:
        self._parts = {
            part_name(name, part): (form, part)
            for name, form in forms.items()
            for part in form.schema
        }
        super().__init__(parent)

    @override
    def _derive_description(self) -> Description:
        parts = {name: form.schema[part] for name, (form, part) in self._parts.items()}
        schema = Schema({**self.parent.schema, **parts})
        return dataclasses.replace(super()._derive_description(), schema=schema)

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        super().read_into(indices, columns, slots)
        for name, (form, part) in self._parts.items():
            if name in columns:
                form.read_into(indices, {part: columns[name]}, slots)

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        if name not in self._parts:
            return super().read_lazily(name, indices)
        form, part = self._parts[name]
        return form.read_lazily(part, indices)
