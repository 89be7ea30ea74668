"""Fields that move together: one geometry is drawn, and each field follows it by its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.base.errors import DataError, TransformError
from shardkit.base.randomness import Indices, Keys, derive
from shardkit.core import layout
from shardkit.core.kinds import Kind
from shardkit.core.schema import Columns
from shardkit.pixels import codec
from shardkit.transforms import coordinates
from shardkit.transforms.finishing import MIRRORS, Finishing, HostPipeline
from shardkit.transforms.geometry import Move
from shardkit.transforms.pipeline import Dense, FieldPipeline, Lead

_COARSEST_GRID = 64  # Sizes with no simpler ratio than this share no pixel edges worth keeping.
_MOVERS = {
    Kind.BOXES: coordinates.move_boxes,
    Kind.POINTS: coordinates.move_points,
    Kind.AFFINE: coordinates.move_transforms,
}


@dataclass
class Member:
    """One column of a batch that a group makes."""

    name: str
    source: str
    """The stored field that it is made of."""
    kind: Kind
    pipeline: FieldPipeline
    """What is done to it after any coordinates have moved, and any objects are dropped."""
    follows: bool = False
    """Whether its pipeline takes the group's geometry, and does not draw its own."""
    objects: str | None = None
    """The axis along which it loses the objects whose boxes vanish, if it does."""
    is_nullable: bool = False
    dense: Dense | None = None
    """Shape and dtype of every result, if they are known and shared."""
    is_attached: bool = False
    """Whether it was not named, and belongs to the group for listing the same objects."""
    may_stack: bool = False
    """Whether its results are stacked in those batches in which they share a shape."""
    is_deferred: bool = False
    """Whether its results are `Undecoded`."""
    stacks_when_decoded: bool = False
    finishing: Finishing | None = None
    """What a device has yet to do to its results, if its pipeline is a `HostPipeline`."""

    def defer(self) -> None:
        """Leave an image with one cut undecoded."""
        self.stacks_when_decoded = bool(self.dense) or self.may_stack
        self.is_deferred, self.dense, self.may_stack = True, None, False


class Undecoded(NamedTuple):
    """An image that is left for another library to decode, with its row of a `Geometry.table()`."""

    stored: codec.StoredImage
    cut: NDArray[np.float64]


class Group:
    """Makes some columns of a batch with one draw of one list. The first member leads.

    `crops` names the columns that tell where each sample was cut. A `salt` makes the draws
    independent of other groups'.
    """

    def __init__(self, members: Sequence[Member], salt: Keys | None = None) -> None:
        self.members, self._salt = list(members), salt
        self.leader = self.members[0]
        self.crops: list[str] = []

    def run(self, stored: Columns, keys: Keys, outs: Mapping[str, NDArray[Any]]) -> Columns:
        """Fill the columns that are in `outs`, and return the others."""
        if self._salt is not None:
            keys = derive(self._salt, keys)
        values: dict[str, Any] = {member.name: stored[member.source] for member in self.members}
        results: Columns = {}
        lead = None
        if len(self.members) > 1 or self.crops:
            lead = self._lead(values)
            results |= self._move_coordinates(values, lead, keys)
            self._drop_vanished(values)
        for member in self.members:
            own_lead = lead if member.follows else None
            made = _run(member, values[member.name], keys, outs.get(member.name), own_lead)
            if member.name not in outs:
                results[member.name] = made
            if member.finishing and MIRRORS in member.finishing.columns:
                assert isinstance(member.pipeline, HostPipeline)
                mirrors = member.pipeline.mirrors(values[member.name], keys, own_lead)
                results[member.finishing.columns[MIRRORS]] = mirrors
        return results

    def _lead(self, values: Mapping[str, Any]) -> Lead:
        sizes = layout.sizes_of(self.leader.pipeline.field, values[self.leader.name])
        grid = np.ones_like(sizes)
        for member in self.members[1:]:
            if member.kind is not Kind.PIXELS:
                continue
            rows = _present(member, values[member.name])
            own = layout.sizes_of(member.pipeline.field, [values[member.name][row] for row in rows])
            own = own.reshape(-1, 2)
            self._require_placed(member, own, sizes[rows])
            grid[rows] = np.lcm(grid[rows], sizes[rows] // np.gcd(sizes[rows], own))
        grid[grid > _COARSEST_GRID] = 1
        return Lead(sizes, grid if grid.max() > 1 else None)

    def _require_placed(self, member: Member, own_sizes: Indices, lead_sizes: Indices) -> None:
        is_transposed = (own_sizes == lead_sizes[:, ::-1]).all(1) & (own_sizes != lead_sizes).any(1)
        if is_transposed.any():
            raise DataError(
                f"{member.source!r} has the height and width of {self.leader.source!r} the other "
                "way round; if one was rotated by EXIF, rotate the other alike"
            )
        has_coordinates = any(each.kind in _MOVERS for each in self.members)
        if has_coordinates and member.source == "image" and (own_sizes != lead_sizes).any():
            raise TransformError("coordinates are in the pixels of 'image'; name it first")

    def _move_coordinates(self, values: dict[str, Any], lead: Lead, keys: Keys) -> Columns:
        """Move the coordinates among `values`, and return the columns of crops."""
        moving = [member for member in self.members if member.kind in _MOVERS]
        if not (moving or self.crops):
            return {}
        moves = self._moves(lead, keys)
        for member in moving:
            column = list(values[member.name])
            rows = _present(member, column)
            if rows:
                own_moves = [move.of_rows(rows) for move in moves]
                arrays = [np.asarray(column[row]) for row in rows]
                moved = _MOVERS[member.kind](arrays, own_moves)
                for row, array, result in zip(rows, arrays, moved, strict=True):
                    column[row] = result.astype(coordinates.dtype_for(array.dtype))
            values[member.name] = column
        return {name: coordinates.crop_positions(moves) for name in self.crops}

    def _moves(self, lead: Lead, keys: Keys) -> list[Move]:
        geometries = self.leader.pipeline.steps.geometries(lead.sizes, keys, lead.grid, True)
        return [move for each in geometries for move in each.moves] or [Move.none(lead.sizes)]

    def _drop_vanished(self, values: dict[str, Any]) -> None:
        for boxes in self.members:
            if boxes.kind is not Kind.BOXES or not boxes.objects:
                continue
            kept = [
                None if each is None else coordinates.have_area(each) for each in values[boxes.name]
            ]
            for member in self.members:
                if member.objects == boxes.objects:
                    pairs = zip(values[member.name], kept, strict=True)
                    values[member.name] = [_rows_kept(member, *pair) for pair in pairs]


def _present(member: Member, column: Sequence[Any]) -> list[int]:
    """The rows of the samples that have a field."""
    if not member.is_nullable:
        return list(range(len(column)))
    return [row for row, value in enumerate(column) if value is not None]


def _rows_kept(member: Member, value: Any, kept: NDArray[np.bool_] | None) -> Any:
    if value is None or kept is None:
        return value
    if len(value) != len(kept):
        raise DataError(
            f"{member.source!r} has {len(value)} rows for {len(kept)} boxes; if it does not list "
            "the same objects, give its first axis another name in dims"
        )
    return np.asarray(value)[kept]


def _run(
    member: Member, column: Any, keys: Keys, out: NDArray[Any] | None, lead: Lead | None
) -> list[Any]:
    """Run a member's pipeline. Where a sample lacks the field, its result is None."""
    if member.is_deferred:
        geometry = member.pipeline.geometry(codec.sizes_of(column), keys, lead)
        return list(map(Undecoded, column, geometry.table()))
    if not member.is_nullable:
        return member.pipeline.run(column, keys, out, lead)
    rows = _present(member, column)
    results: list[Any] = [None] * len(column)
    if rows:
        if lead:
            lead = Lead(lead.sizes[rows], None if lead.grid is None else lead.grid[rows])
        made = member.pipeline.run([column[row] for row in rows], keys[rows], None, lead)
        for row, result in zip(rows, made, strict=True):
            results[row] = result
    return results
