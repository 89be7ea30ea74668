"""The usual way to make a batch: column by column, from the stored values."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from typing_extensions import override

from shardkit.core.fields import Array, Field, Text
from shardkit.core.kinds import Kind
from shardkit.core.schema import KEY, Columns, as_array, as_list
from shardkit.core.source import Source
from shardkit.loaders.assembly import Assembler, Batch, Draft, row_bytes, stack_if_alike
from shardkit.loaders.buffers import BufferPool
from shardkit.transforms.arrangement import Arrangement
from shardkit.transforms.coordinates import CROP_TERMS
from shardkit.transforms.finishing import MIRRORS, MIRRORS_ROW, Finishing, Unfinished
from shardkit.transforms.groups import Group, Member
from shardkit.transforms.images import require_decodable
from shardkit.transforms.pipeline import Dense

_BYTES_AT_ONCE = 4 << 20  # Arrays are transformed while they are still in the CPU's cache.
_BYTES_OF_VARYING_FRAME = _BYTES_AT_ONCE // 8  # A guess, since only reading tells.
_SMALLEST_CROPPED_PLANE = 1 << 14
_MOST_SCRATCH_BUFFERS = 64


class ColumnAssembler(Assembler):
    """Reads each stored field once: straight into the batch, or for the groups that take it.

    It reads from `stored`, which has the source's fields and the parts of any stored forms.
    """

    def __init__(
        self, source: Source, arrangement: Arrangement, skips: bool, stored: Source
    ) -> None:
        super().__init__(source, arrangement, skips)
        self._stored, self._finishings = stored, self.finishings
        self._members = {member.name: member for member in arrangement.members}
        self._scratch = BufferPool(_MOST_SCRATCH_BUFFERS)

        self.delivered = {KEY: None}
        for name, field in source.schema.items():
            if name not in arrangement.replaced:
                self.delivered[name] = field.dense
        self.delivered |= {name: member.dense for name, member in self._members.items()}
        for group in arrangement.groups:
            self.delivered |= dict.fromkeys(group.crops, ((len(CROP_TERMS),), np.dtype("float64")))
        for finishing in self._finishings.values():
            self.delivered |= self._further_columns(finishing)

        fields = (KEY, *stored.schema)
        as_stored = [n for n in fields if n in self.delivered and n not in self._members]
        self._groups = [g for g in arrangement.groups if not self._only_copies(g, as_stored)]
        self._takers: dict[str, list[Member]] = {}
        self._direct: dict[str, str] = {}
        """For each field that is read straight into the batch, its column there."""
        for group in arrangement.groups:
            for member in group.members:
                if group in self._groups:
                    self._takers.setdefault(member.source, []).append(member)
                else:
                    self._direct[member.source] = member.name
        self._direct |= {name: name for name in as_stored if name not in self._takers}
        # A field that a view takes may still be delivered as it is stored.
        self._copied = [name for name in as_stored if name in self._takers]

    def _further_columns(self, finishing: Finishing) -> dict[str, Dense | None]:
        """The parts of an unfinished column that are not members themselves."""
        return {
            name: MIRRORS_ROW if part == MIRRORS else self._stored.schema[name].dense
            for part, name in finishing.columns.items()
            if name not in self._members
        }

    def _only_copies(self, group: Group, as_stored: list[str]) -> bool:
        """Whether all that a group would do is to copy arrays that nothing else takes."""
        uses = [*as_stored, *(member.source for member in self._members.values())]
        return not group.crops and all(
            member.kind is Kind.PIXELS
            and member.dense
            and isinstance(member.pipeline.field, Array)
            and not (member.pipeline.steps.salted or member.pipeline.normalize)
            and uses.count(member.source) == 1
            for member in group.members
        )

    @override
    def stays_a_list(self, name: str) -> bool:
        may_stack = name in self._members and self._members[name].may_stack
        return not (self.delivered.get(name, True) or may_stack)

    @cached_property
    def _croppable(self) -> list[str]:
        """The array fields of which a source may be asked for only the part that is needed."""
        return [
            name
            for name, members in self._takers.items()
            if name not in self._copied
            and all(
                each.pipeline.steps.starts_with_geometry and not each.objects for each in members
            )
            and _has_large_planes(self._stored.schema[name])
        ]

    @override
    def reads_little_of_each_sample(self) -> bool:
        stored = needed = 0.0
        for name, field in self._stored.schema.items():
            if name not in self._direct and name not in self._takers:
                continue
            if not field.dense and field != Text():
                return False  # Its size is unknown, and may be most of the sample.
            stored += row_bytes(field.dense)
            needed += row_bytes(field.dense) * self._share_read(name)
        return needed < stored / 2

    def _share_read(self, name: str) -> float:
        if not (name in self._croppable and self._stored.read_lazily(name, np.arange(1))):
            return 1
        taking = [g for g in self._groups if any(m.source == name for m in g.members)]
        return sum(group.leader.pipeline.share_of_rows_read() for group in taking)

    @override
    def _fill(self, draft: Draft, rows: slice) -> None:
        unread: dict[str, list[Any]] = {}
        for name in self._croppable:
            arrays = self._stored.read_lazily(name, draft.step.indices[rows])
            if arrays:
                unread[name] = arrays
        to_read = [name for name in self._takers if name not in unread]
        at_once = self._rows_at_once(to_read) or (rows.stop - rows.start)
        for start in range(rows.start, rows.stop, at_once):
            piece = slice(start, min(start + at_once, rows.stop))
            stored = self._read(to_read, draft, piece)
            for name, arrays in unread.items():
                stored[name] = arrays[piece.start - rows.start : piece.stop - rows.start]
            if self.skips:
                self._check_deferred(stored)
            for group in self._groups:
                self._transform(group, stored, draft, piece)

    def _rows_at_once(self, names: list[str]) -> int | None:
        """How many samples' arrays to hold while they wait for their groups, if that matters."""
        size = sum(self._held_bytes[name] for name in names)
        return max(1, _BYTES_AT_ONCE // size) if size else None

    @cached_property
    def _held_bytes(self) -> dict[str, int]:
        """For each field that a group takes, the bytes of one sample's array; 0 for no array."""
        sizes = dict.fromkeys(self._takers, 0)
        for name, (member, *_) in self._takers.items():
            pipeline = member.pipeline
            if isinstance(pipeline.field, Array):
                guess = _BYTES_OF_VARYING_FRAME if pipeline.steps.starts_with_geometry else 0
                sizes[name] = pipeline.field.nbytes or guess
        return sizes

    def _read(self, for_groups: list[str], draft: Draft, rows: slice) -> Columns:
        """Read the fields that no group takes into the draft, and return those named."""
        count = rows.stop - rows.start
        direct = {name: draft.columns[column][rows] for name, column in self._direct.items()}
        waiting = self._stored.schema.columns(count, for_groups, self._scratch.allocate)
        self._stored.read_into(draft.step.indices[rows], direct | waiting, np.arange(count))
        for name, column in direct.items():
            if isinstance(column, list):  # A slice of a list is a copy.
                draft.columns[self._direct[name]][rows] = column
        for name in self._copied:
            draft.columns[name][rows] = waiting[name]
        return waiting

    def _check_deferred(self, stored: Columns) -> None:
        """Raise for a damaged image while it can still be skipped. DALI would fail, or fill it."""
        for name in {member.source for member in self._members.values() if member.is_deferred}:
            require_decodable(as_list(stored[name]))

    def _transform(self, group: Group, stored: Columns, draft: Draft, rows: slice) -> None:
        dense = [member.name for member in group.members if member.dense]
        outs = {name: as_array(draft.columns[name])[rows] for name in dense}
        for name, values in group.run(stored, draft.step.keys[rows], outs).items():
            draft.columns[name][rows] = values

    @override
    def _batch_of(self, columns: Columns) -> Batch:
        batch: Batch = dict(columns)
        for name, member in self._members.items():
            if member.may_stack:
                batch[name] = stack_if_alike(as_list(columns[name]))
        return _with_parts_joined(batch, self._finishings) if self._finishings else batch


def _with_parts_joined(batch: Batch, finishings: dict[str, Finishing]) -> Batch:
    """A batch in which the columns of each unfinished field are one `Unfinished`."""
    parts = {column for finishing in finishings.values() for column in finishing.columns.values()}
    joined = {}
    for name, column in batch.items():
        if name in finishings:
            columns = finishings[name].columns
            joined[name] = Unfinished(**{part: batch[columns[part]] for part in columns})
        elif name not in parts:
            joined[name] = column
    return joined


def _has_large_planes(field: Field) -> bool:
    """Whether reading an array plane by plane is worth a system call for each."""
    if not isinstance(field, Array):
        return False
    if not field.dense:
        return True
    shape, dtype = field.dense
    axes = 3 if field.channel_axis == len(shape) - 1 else 2
    return math.prod(shape[-axes:]) * dtype.itemsize >= _SMALLEST_CROPPED_PLANE
