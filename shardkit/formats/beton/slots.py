"""How a schema's fields become FFCV fields."""

import re

from shardkit.core.fields import Array, Field, Image, Scalar, Text
from shardkit.core.schema import KEY, Schema
from shardkit.formats.base import Layout, distinct
from shardkit.formats.beton.structure import NAME_BYTES, Slot, SlotType

KEY_SLOT = Slot(KEY, SlotType.JSON)

_SHAPE_SUFFIX = "_shape"


def is_native(field: Field) -> bool:
    """Whether an array fits FFCV's array type, which has one shape and no empty dimension."""
    return isinstance(field, Array) and bool(field.nbytes)


def stored_names(schema: Schema) -> dict[str, str]:
    """Distinct ASCII names of at most 16 bytes. A name that is one already is kept."""
    wanted = {name: re.sub(r"[^ -~]", "_", name) for name in schema}
    names, taken = {}, {KEY}
    fitting = [name for name in schema if wanted[name][:NAME_BYTES] == name]
    changed = [name for name in schema if wanted[name][:NAME_BYTES] != name]
    for name in fitting + changed:
        names[name] = distinct(wanted[name], taken, NAME_BYTES)
    return {name: names[name] for name in schema}


def value_slots(layout: Layout) -> dict[str, Slot]:
    """The slot of each field, in the schema's order."""
    return {name: _slot(layout.names[name], field) for name, field in layout.schema.items()}


def _slot(name: str, field: Field) -> Slot:
    if isinstance(field, Image):
        return Slot(name, SlotType.IMAGE)
    if isinstance(field, Scalar):
        return Slot(name, SlotType.FLOAT if field.dtype.kind == "f" else SlotType.INT)
    if field.dense and is_native(field):
        shape, dtype = field.dense
        # numba cannot compile FFCV's decoder for float16, so its bits go in as int16.
        stored_dtype = "<i2" if dtype == "f2" else dtype.str
        return Slot(name, SlotType.ARRAY, shape or (1,), stored_dtype)
    return Slot(name, SlotType.JSON if isinstance(field, Text) else SlotType.BYTES)


def shape_slots(layout: Layout) -> dict[str, Slot]:
    """A second slot for each field stored as bytes, since FFCV returns those with no length."""
    slots, taken = {}, {KEY, *layout.names.values()}
    for name, slot in value_slots(layout).items():
        if slot.type == SlotType.BYTES:
            field = layout.schema[name]
            axes = len(field.shape) if isinstance(field, Array) else 1
            wanted = slot.name[: NAME_BYTES - len(_SHAPE_SUFFIX)] + _SHAPE_SUFFIX
            slots[name] = Slot(distinct(wanted, taken, NAME_BYTES), SlotType.ARRAY, (axes,), "<i8")
    return slots


def all_slots(layout: Layout) -> list[Slot]:
    """Every slot in the file's order: the fields' values, their shapes, then the key."""
    return [*value_slots(layout).values(), *shape_slots(layout).values(), KEY_SLOT]
