"""Attrs and static arrays that hold for some fields only, as those of merged sources do.

An attr describes the fields that its `Meaning` finds, and the static arrays of a source with a grid
lie on the grid of its gridded fields. Where that would claim too much, an attr moves to
`attrs["field_attrs"][field]`, and a static array is called "field/name". `spread` tells what holds
for each field, and `gathered` is its inverse.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from shardkit.core.attrs import (
    FIELD_ATTRS,
    GRID,
    MEANINGS,
    Attrs,
    are_alike,
    arrays_are_alike,
    gridded_fields,
)
from shardkit.core.schema import Schema

COORDINATES = ("time", "member")
"""The fields that tell which sample of a series it is. Merged sources share them."""


@dataclass
class Scope:
    """The attrs and static arrays of one field, or of a whole source."""

    attrs: Attrs = field(default_factory=dict)
    static: dict[str, NDArray[Any]] = field(default_factory=dict)


def spread(schema: Schema, given: Scope) -> tuple[Scope, dict[str, Scope]]:
    """What holds whatever the fields are, and what holds for each field."""
    general, by_field = Scope(), {name: Scope() for name in schema}
    for name, value in given.attrs.items():
        described = _described_by(name, schema)
        for each in described:
            by_field[each].attrs[name] = value
        if not described and name != FIELD_ATTRS:
            general.attrs[name] = value
    scoped = given.attrs.get(FIELD_ATTRS, {})
    for each in scoped.keys() & schema.keys():
        by_field[each].attrs |= scoped[each]

    on_grid = _on_a_grid(schema, by_field)
    for name, array in given.static.items():
        owner, _, own_name = name.rpartition("/")
        if owner in scoped and owner in schema:
            by_field[owner].static[own_name] = array
        elif on_grid:
            for each in on_grid:
                by_field[each].static[name] = array
        else:
            general.static[name] = array
    return general, by_field


def gathered(schema: Schema, general: Scope, by_field: Mapping[str, Scope]) -> Scope:
    """The attrs and static arrays of a source. Only those that must be are kept by field."""
    whole = Scope(dict(general.attrs), dict(general.static))
    own_attrs = {name: dict(by_field[name].attrs) for name in schema}
    own_static = {name: dict(by_field[name].static) for name in schema}
    for name in dict.fromkeys(name for attrs in own_attrs.values() for name in attrs):
        described = [own_attrs[each] for each in _described_by(name, schema)]
        whole.attrs |= _taken_if_common(name, described, are_alike)
    on_grid = [own_static[each] for each in _on_a_grid(schema, by_field)]
    for name in dict.fromkeys(name for static in on_grid for name in static):
        if name not in general.static:
            whole.static |= _taken_if_common(name, on_grid, lambda _, a, b: arrays_are_alike(a, b))

    # An empty entry keeps a field from being taken for one that the other attrs describe.
    scoped = {
        name: own_attrs[name]
        for name in schema
        if own_attrs[name] or own_static[name] or _could_be_mistaken(name, schema, whole, by_field)
    }
    if scoped:
        whole.attrs[FIELD_ATTRS] = scoped
    for owner, static in own_static.items():
        whole.static |= {f"{owner}/{name}": array for name, array in static.items()}
    return whole


def _described_by(attr: str, schema: Schema) -> list[str]:
    described = MEANINGS[attr].fields(schema) if attr in MEANINGS else set()
    return [name for name in schema if name in described and name not in COORDINATES]


def _on_a_grid(schema: Schema, by_field: Mapping[str, Scope]) -> list[str]:
    """The gridded fields, if any of them states its grid."""
    gridded = [name for name in schema if name in gridded_fields(schema)]
    has_grid = any(by_field[name].attrs.keys() & GRID for name in gridded)
    return gridded if has_grid else []


def _taken_if_common(
    name: str, holders: list[dict[str, Any]], are_same: Callable[[str, Any, Any], bool]
) -> dict[str, Any]:
    """An entry that all the holders have alike, which they then lose; or else nothing."""
    if not holders or not all(name in holder for holder in holders):
        return {}
    value = holders[0][name]
    if not all(are_same(name, value, holder[name]) for holder in holders[1:]):
        return {}
    for holder in holders:
        del holder[name]
    return {name: value}


def _could_be_mistaken(
    name: str, schema: Schema, whole: Scope, by_field: Mapping[str, Scope]
) -> bool:
    """Whether an attr of other fields would seem to describe this one, if it were selected."""
    alone = Schema({name: schema[name]})
    return any(
        _described_by(attr, alone) for attr in whole.attrs if attr not in by_field[name].attrs
    )
