"""The view of some rows and columns of every sample, which reads only those rows where it can."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

from shardkit.base.errors import DataError, UsageError
from shardkit.base.randomness import Indices
from shardkit.core.attrs import FIELD_ATTRS
from shardkit.core.description import Description
from shardkit.core.fields import Array, Field, Image, plain
from shardkit.core.grid_parts import GridPart
from shardkit.core.kinds import coordinates_in, has_planes
from shardkit.core.layout import Size, known_size, plane_axes, seems_channels_last
from shardkit.core.lazy import LazyArray
from shardkit.core.schema import KEY, Columns, Sample, Schema
from shardkit.core.scopes import Scope, gathered, spread
from shardkit.core.source import Source, stored_sample
from shardkit.core.view import FieldView

_CELLS = "cell"
"""The one axis of a channel on an unstructured grid."""


class Cropped(FieldView):
    """What `Source.crop` returns.

    It has its parent's fingerprint, so that ranks with different bands can share a loader's state.
    """

    def __init__(
        self,
        parent: Source,
        rows: slice | None,
        columns: slice | None,
        fields: Sequence[str] | None,
    ) -> None:
        names = list(fields) if fields else _placed_fields(parent.schema)
        parent.schema.require(names)
        self._parts = _parts_of({name: parent.schema[name] for name in names}, rows, columns)
        super().__init__(parent)

    @property
    @override
    def needed(self) -> list[str]:  # type: ignore[override]
        return [name for name in self._parts if name in self.parent.schema]  # A split may lack one.

    @cached_property
    @override
    def passed(self) -> dict[str, str]:
        return {name: name for name in (KEY, *self.parent.schema) if name not in self._parts}

    def _whole(self, name: str) -> Array:
        field = self.parent.schema[name]
        assert isinstance(field, Array)
        return field

    def _row_axis(self, name: str) -> int:
        whole = self._whole(name)
        return range(len(whole.shape))[plane_axes(whole)].start

    @override
    def _derive_description(self) -> Description:
        fields = dict(self.parent.schema)
        for name in self.needed:
            whole, shape = self._whole(name), list(self._whole(name).shape)
            shape[plane_axes(whole)] = self._parts[name].size
            fields[name] = Array(whole.dtype, shape, whole.dims, whole.channels)
        before = super()._derive_description()
        scope, lost = self._cut(Scope(before.attrs, before.static))
        notes = before.notes
        if lost:
            notes += (f"Dropped what crop() could not cut alike: {', '.join(sorted(lost))}",)
        return dataclasses.replace(
            before,
            schema=Schema(fields),
            attrs=scope.attrs,
            static=scope.static,
            stats={name: each for name, each in before.stats.items() if name in self.passed},
            notes=notes,
        )

    def _cut(self, whole: Scope) -> tuple[Scope, set[str]]:
        """The attrs and static arrays, each cut as the fields that it describes are."""
        schema, first = self.parent.schema, next(iter(self._parts.values()))
        are_alike = all(
            self._parts.get(name) == first for name in schema if has_planes(schema[name])
        )
        if are_alike and FIELD_ATTRS not in whole.attrs:
            return first.of_scope(whole)
        general, by_field = spread(schema, whole)
        general, lost = first.of_scope(general)
        for name in self.needed:
            by_field[name], lost_here = self._parts[name].of_scope(by_field[name])
            lost |= lost_here
        return gathered(schema, general, by_field), lost

    @override
    def read_into(self, indices: Indices, columns: Columns, slots: Indices) -> None:
        remaining = dict(columns)
        for name in filter(columns.__contains__, self.needed):
            unread = self.parent.read_lazily(name, indices)
            if unread is None:
                continue
            column, axis = remaining.pop(name), self._row_axis(name)
            for array, slot in zip(unread, slots.tolist(), strict=True):
                column[slot] = array.crop(axis, *self._parts[name].slices())
        super().read_into(indices, remaining, slots)

    @override
    def _read_needed(self, index: int) -> Sample:
        return {}  # `compute` reads just the fields that it is asked for.

    @override
    def compute(self, index: int, stored: Sample, columns: Columns, slot: int) -> None:
        for name, column in columns.items():
            whole = stored[name] if stored else stored_sample(self.parent, index, [name])[name]
            before = [slice(None)] * self._row_axis(name)
            column[slot] = whole[(*before, *self._parts[name].slices())].copy()

    @override
    def read_channels(
        self, name: str, indices: Indices, channels: Indices, out: NDArray[Any], places: Indices
    ) -> None:
        if name in self.passed or (len(self._whole(name).shape), self._row_axis(name)) != (3, 1):
            super().read_channels(name, indices, channels, out, places)
            return
        part, unread = self._parts[name], self.parent.read_lazily(name, indices)
        if unread is not None:
            for array, place in zip(unread, places, strict=True):
                out[place] = array.crop_channels(channels, *part.slices())
            return
        planes, in_order = (
            np.empty((len(channels), *part.whole), out.dtype),
            np.arange(len(channels)),
        )
        for index, place in zip(indices[:, None], places, strict=True):
            self.parent.read_channels(name, index, channels, planes, in_order[None])
            out[place] = planes[:, *part.slices()]

    @override
    def read_lazily(self, name: str, indices: Indices) -> list[LazyArray] | None:
        unread = self.parent.read_lazily(name, indices)
        if unread is None or name in self.passed:
            return unread
        return [_LazyPart.of(array, self._parts[name], self._row_axis(name)) for array in unread]

    @override
    def will_read(self, indices: Indices) -> None:
        if not self._leaves_most_unread:  # A hint fetches whole samples.
            super().will_read(indices)

    @cached_property
    def _leaves_most_unread(self) -> bool:
        if any(2 * len(part.rows) > part.whole[0] for part in self._parts.values()):
            return False
        with suppress(DataError):  # Whoever needs the sample will report it.
            first = np.arange(min(len(self), 1))
            return all(self.parent.read_lazily(name, first) for name in self.needed)
        return False


@dataclass(frozen=True)
class _LazyPart(LazyArray):
    """A part of an unread array."""

    array: LazyArray
    part: GridPart
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: LazyArray, part: GridPart, axis: int) -> "_LazyPart":
        return cls(array, part, (*array.shape[:axis], *part.size, *array.shape[axis + 2 :]))

    @override
    def crop(self, axis: int, rows: slice, columns: slice) -> NDArray[Any]:
        return self.array.crop(axis, *self.part.slices(rows, columns))

    @override
    def crop_channels(self, channels: Indices, rows: slice, columns: slice) -> NDArray[Any]:
        return self.array.crop_channels(channels, *self.part.slices(rows, columns))


def _placed_fields(schema: Schema) -> list[str]:
    """The fields that lie on a grid or point into one, and so cannot stay as they are."""
    names = [
        name
        for name, field in schema.items()
        if has_planes(field)
        or isinstance(plain(field), Image)
        or coordinates_in(name, field)
        or (name == "transform" and "position" in schema)
    ]
    if not names:
        raise UsageError(f"there is nothing to crop: no field of {schema} has rows and columns")
    return names


def _parts_of(
    fields: dict[str, Field], rows: slice | None, columns: slice | None
) -> dict[str, GridPart]:
    """The part of each field. The slices count in the first, and the others keep the same area."""
    sizes = {name: _size_of(name, field) for name, field in fields.items()}
    leader = next(iter(sizes))
    first, parts = GridPart.of(sizes[leader], rows, columns), {}
    for name, size in sizes.items():
        part = first.on(size)
        if part is None:
            raise UsageError(
                f"{leader!r} has {first.whole} points and {name!r} has {size}, in which no whole "
                "cells make up the same area; crop each on its own, as in "
                f"crop(..., fields={leader!r}).crop(..., fields={name!r})"
            )
        parts[name] = part
    return parts


def _size_of(name: str, field: Field) -> Size:
    """The rows and columns of a field. Raises if it cannot be cropped."""
    if isinstance(field, Array) and field.dims and field.dims[-1] == _CELLS:
        raise UsageError(
            f"{name!r} is on an unstructured grid, which has no rows and columns; choose its cells "
            "with --region, or with to_xarray().isel(...)"
        )
    if seems_channels_last(field):
        raise UsageError(
            f"it is not known which axes of {name!r}, a {field}, are rows and columns; declare its "
            "dims, such as ('y', 'x', 'channel')"
        )
    is_grid = has_planes(field) and not coordinates_in(name, field)
    size = known_size(field, None) if is_grid else None
    if size is None:
        raise UsageError(
            f"crop() takes arrays on a grid of a fixed size, and {name!r} is {field}; to move "
            "images, boxes and map tiles together, give the loader a crop for a tuple of fields, "
            "or else name the fields to crop with fields="
        )
    return size
