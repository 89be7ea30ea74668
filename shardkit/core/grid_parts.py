"""A rectangle of a grid, and what the grid's coordinates and static arrays become within it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import UsageError
from shardkit.core.layout import Size
from shardkit.core.scopes import Scope

_AXIS_OF = {"latitude": 0, "longitude": 1, "y": 0, "x": 1}
"""The coordinates that have a value for each row, or for each column."""


@dataclass(frozen=True)
class GridPart:
    """Some consecutive rows and columns of a grid of `whole` points."""

    whole: Size
    rows: range
    columns: range

    @classmethod
    def of(cls, whole: Size, rows: slice | None, columns: slice | None) -> "GridPart":
        """The part that a user's slices choose. None stands for all."""
        return cls(whole, _chosen("rows", rows, whole[0]), _chosen("columns", columns, whole[1]))

    @property
    def size(self) -> Size:
        """Its height and width."""
        return len(self.rows), len(self.columns)

    def slices(
        self, rows: slice = slice(None), columns: slice = slice(None)
    ) -> tuple[slice, slice]:
        """Where it lies in the grid, or where some of its own rows and columns do."""
        down, across = self.rows[rows], self.columns[columns]
        return slice(down.start, down.stop), slice(across.start, across.stop)

    def on(self, other: Size) -> "GridPart | None":
        """The same area of a finer or coarser grid; None if no whole cells there make it up."""
        (height, width), (other_height, other_width) = self.whole, other
        ends = [self.rows.start, self.rows.stop, self.columns.start, self.columns.stop]
        scaled, remainders = np.divmod(np.multiply(ends, other_height), height)
        if remainders.any() or height * other_width != width * other_height:
            return None
        top, bottom, left, right = scaled.tolist()
        return GridPart(other, range(top, bottom), range(left, right))

    def of_scope(self, scope: Scope) -> tuple[Scope, set[str]]:
        """What holds for this part of a grid, and the names of what could not be cut to it."""
        attrs = self._with_cut_axes(scope.attrs, ("latitude", "longitude"))
        if isinstance(attrs.get("grid"), Mapping):
            attrs["grid"] = self._with_cut_axes(attrs["grid"], ("y", "x"))
        static = {
            name: cut
            for name, array in scope.static.items()
            if (cut := self._of_static(array)) is not None
        }
        lost = (scope.attrs.keys() - attrs.keys()) | (scope.static.keys() - static.keys())
        return Scope(attrs, static), lost

    def _with_cut_axes(self, entries: Mapping[str, Any], names: tuple[str, str]) -> dict[str, Any]:
        """Entries with these coordinates cut, or left out if they do not fit the grid."""
        cut = dict(entries)
        for name in filter(cut.__contains__, names):
            axis = _AXIS_OF[name]
            if np.shape(cut[name]) == (self.whole[axis],):
                cut[name] = cut[name][self.slices()[axis]]
            else:
                del cut[name]
        return cut

    def _of_static(self, array: NDArray[Any]) -> NDArray[Any] | None:
        """A static array's part; itself if it is not on the grid; None if that cannot be told."""
        sides = np.shape(array)[-2:]
        fitting = [side in (1, length) for side, length in zip(sides, self.whole, strict=False)]
        if fitting == [True, True]:
            pairs = zip(sides, self.slices(), strict=True)
            rows, columns = (slice(None) if side == 1 else cut for side, cut in pairs)
            return np.asarray(array)[..., rows, columns]
        shortened = {old for old, new in zip(self.whole, self.size, strict=True) if new < old}
        return None if len(sides) > 1 or shortened & set(sides) else array


def _chosen(name: str, given: slice | None, length: int) -> range:
    try:
        chosen = range(length)[slice(None) if given is None else given]
    except (TypeError, ValueError, IndexError):
        chosen = None
    if not isinstance(chosen, range) or chosen.step != 1:
        raise UsageError(
            f"{name} is a slice of consecutive indices, such as slice(0, {length}), not {given!r}; "
            "to choose by coordinates or to thin a grid, go through to_xarray()"
        )
    if not chosen:
        raise UsageError(f"{name}={given!r} chooses none of the {length:,} {name}")
    return chosen
