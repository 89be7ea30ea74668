"""The class names that a table states, as the `attrs` of a source."""

from collections.abc import Sequence

from shardkit.base.units import plural
from shardkit.core.attrs import Attrs
from shardkit.sources.labelling.classes import first_few
from shardkit.sources.parquet.choosing import Choice
from shardkit.sources.parquet.columns import Texts
from shardkit.sources.parquet.table import Table

_USUAL_NAMES = ("label", "labels")
_UNLABELLED = -1


def class_attrs(choice: Choice, tables: Sequence[Table]) -> tuple[Attrs, list[str]]:
    """The attrs, and notes on them.

    `classes` is of the field `label` or `labels`, or where there is none, of the first with any.
    """
    columns = {n: column for n, column in choice.columns.items() if not isinstance(column, Texts)}
    stated = {name: list(choice.feature(column.path).classes) for name, column in columns.items()}
    by_field = {name: classes for name, classes in stated.items() if classes}
    if not by_field:
        return {}, []
    notes = [_described(name, classes) for name, classes in by_field.items()]
    main = next((name for name in _USUAL_NAMES if name in columns), next(iter(by_field)))
    attrs: Attrs = {}
    if list(by_field) != [main]:
        attrs["classes_by_field"] = by_field
    if main in by_field:
        attrs["classes"] = by_field[main]
        path = columns[main].path
        unlabelled = [table for table in tables if path in table.types and table.has_negative(path)]
        if unlabelled:
            attrs["ignore"] = _UNLABELLED
            notes.append(f"{main!r} is -1 in rows with no label, as in {unlabelled[0].shown}")
    return attrs, notes


def _described(name: str, classes: Sequence[str]) -> str:
    return f"{name!r} has {plural(len(classes), 'class name')}: {first_few(classes)}"
