"""Arrow's types in a few plain forms, and the members of its structs as columns of their own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardkit.base.errors import DataError

ColumnPath = tuple[str, ...]
"""A column's name, and then the names of the members of structs that lead to a value."""

TEXT, BYTES = pa.large_string(), pa.large_binary()

_TEXTS = (pa.string(), pa.string_view())
_BYTES = (pa.binary(), pa.binary_view())


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """A schema without dictionaries and extensions, and with one kind of text, bytes and list."""
    return pa.schema([(field.name, _plain(field.type)) for field in schema])


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(member.name, _plain(member.type)) for member in kind])
    if is_list(kind):
        return _list_like(kind, _plain(kind.value_type))
    if kind in _BYTES or pa.types.is_fixed_size_binary(kind):
        return BYTES
    return TEXT if kind in _TEXTS else kind


def as_plain(rows: pa.Table) -> pa.Table:
    """Rows with the types of `plain_schema`."""
    return rows.cast(plain_schema(rows.schema))


def is_list(kind: pa.DataType) -> bool:
    """Whether a type is a list, of a fixed or a varying length."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        not pa.types.is_map(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    """Whether a type is a truth value, an integer or a float."""
    return bool(
        pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
    )


def _list_like(kind: pa.DataType, item: pa.DataType) -> pa.DataType:
    is_fixed = pa.types.is_fixed_size_list(kind)
    return pa.list_(item, kind.list_size) if is_fixed else pa.large_list(item)


def unnested(kind: pa.DataType) -> tuple[tuple[int | None, ...], pa.DataType]:
    """The lengths of nested lists, with None where one varies, and the type of their items."""
    shape = []
    while is_list(kind):
        shape.append(kind.list_size if pa.types.is_fixed_size_list(kind) else None)
        kind = kind.value_type
    return tuple(shape), kind


def members(kind: pa.DataType) -> dict[str, pa.DataType]:
    """The types of a struct's members. A list of structs counts as a struct of lists."""
    if is_list(kind):
        return {name: _list_like(kind, item) for name, item in members(kind.value_type).items()}
    return {member.name: member.type for member in kind} if pa.types.is_struct(kind) else {}


def types_by_path(schema: pa.Schema) -> dict[ColumnPath, pa.DataType]:
    """The type of each column, followed by those of its members at any depth."""

    def below(path: ColumnPath, kind: pa.DataType) -> Iterator[tuple[ColumnPath, pa.DataType]]:
        yield path, kind
        for name, member in members(kind).items():
            yield from below((*path, name), member)

    return dict(pair for field in schema for pair in below((field.name,), field.type))


def leaves(path: ColumnPath, kind: pa.DataType) -> Iterator[tuple[ColumnPath, pa.DataType]]:
    """The innermost values of a type, in the order in which Parquet gives each a column."""
    if is_list(kind):
        yield from leaves(path, kind.value_type)
    elif pa.types.is_map(kind):
        yield from leaves(path, plain_schema(pa.schema([kind.key_field])).types[0])
        yield from leaves(path, plain_schema(pa.schema([kind.item_field])).types[0])
    elif pa.types.is_struct(kind):
        for member in kind:
            yield from leaves((*path, member.name), member.type)
    else:
        yield path, kind


def values_at(rows: pa.Table, path: ColumnPath) -> pa.Array:
    """A column or a member of one. It is null wherever a struct around it is."""
    values = rows.column(path[0]).combine_chunks()
    for name in path[1:]:
        values = _member(values, name)
    return values


def _member(values: pa.Array, name: str) -> pa.Array:
    if not is_list(values.type):
        return pc.struct_field(values, [values.type.get_field_index(name)])
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    items = _member(values.flatten(), name)
    return pa.LargeListArray.from_arrays(offsets, items, mask=values.is_null())


def has_negative(values: pa.Array) -> bool:
    """Whether integers, or nested lists of them, hold one below zero."""
    while is_list(values.type):
        values = values.flatten()
    return bool(pc.any(pc.less(values, 0)).as_py())


def as_arrays(lists: pa.Array, shape: tuple[int | None, ...]) -> list[NDArray[Any]]:
    """An array for each of some nested lists. Raises for one that has a null or is ragged."""
    depth = len(unnested(lists.type)[0])
    shapes = np.tile([size or 0 for size in shape[:depth]], (len(lists), 1))
    counts = np.ones(len(lists), np.int64)  # How many entries each row has at the present depth.
    entries = lists
    for axis in range(depth):
        lengths = pc.list_value_length(entries).to_numpy()
        owners = np.repeat(np.arange(len(lists)), counts)
        shapes[owners, axis] = lengths
        if (shapes[owners, axis] != lengths).any():
            raise DataError("it holds lists of several lengths, which make no array")
        counts, entries = counts * shapes[:, axis], entries.flatten()
        if entries.null_count:
            raise DataError("it holds a null, which an array cannot")
    pieces = np.split(entries.to_numpy(zero_copy_only=False), np.cumsum(counts))[:-1]
    if depth < len(shape):  # Arrow's tensors are stored flat.
        return [piece.reshape([size or 0 for size in shape]) for piece in pieces]
    return [piece.reshape(own) for piece, own in zip(pieces, shapes, strict=True)]
