"""Forming one group: what is done to each of its fields, and what form the results have."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from shardkit.base.callers import warn_user
from shardkit.base.errors import UsageError
from shardkit.core import kinds, layout
from shardkit.core.fields import Array, Field, Image, Nullable, plain
from shardkit.core.kinds import Kind
from shardkit.core.source import Source
from shardkit.transforms import coordinates
from shardkit.transforms.geometry import scaled_lengths
from shardkit.transforms.groups import Group, Member
from shardkit.transforms.pipeline import FieldPipeline, Subject
from shardkit.transforms.steps import Steps, Transform
from shardkit.transforms.torchvision import moves_pixels


class _AsGiven:
    """The first step of every list after a `sample_transform`, whose results can be anything."""

    def __call__(self, value: object) -> object:
        return value


class GroupFormer:
    """Forms the groups of one source. `lists` are the entries of `transforms` for stored fields."""

    def __init__(
        self, source: Source, lists: Mapping[tuple[str, ...], object], fast: bool, is_decoded: bool
    ) -> None:
        self._source, self._lists, self._fast, self._is_decoded = source, lists, fast, is_decoded

    def _steps(self, given: object) -> Steps:
        listed = _as_list(given)
        return Steps([_AsGiven(), *listed] if self._is_decoded else listed)

    def group(self, names: Sequence[str], sources: Sequence[str], given: object) -> Group:
        """The group that makes the columns `names` of the stored fields `sources`, by one list."""
        steps = self._steps(given)
        subject = self._subject(sources[0])
        if steps.has_geometry and kinds.coordinates_in(sources[0], subject.field):
            raise UsageError(
                f"{sources[0]!r} holds coordinates, which can only follow a picture; name them "
                f"after it in one tuple, as in {{('image', {sources[0]!r}): [...]}}"
            )
        unknown = steps.fill_names - self._source.schema.keys()
        if unknown:
            raise UsageError(f"fill names {min(unknown)!r}; it takes the names of stored fields")
        if len(names) > 1:
            subject = dataclasses.replace(subject, is_mask=kinds.is_named_as_mask(subject.name))
        pipeline = FieldPipeline(subject, steps, steps.output_size(subject.size), self._fast)
        leader = self._member(names[0], Kind.PIXELS, pipeline)
        if len(names) == 1:
            return Group([leader])
        self.require_able_to_lead(leader)
        leader.follows = True
        followers = [
            self._follower(leader, *pair) for pair in zip(names[1:], sources[1:], strict=True)
        ]
        group = Group([leader, *followers])
        _let_objects_vanish(group, self._source)
        return group

    def require_able_to_lead(self, leader: Member) -> None:
        """Raise unless other fields can follow what is done to this one."""
        if (
            leader.is_nullable
            or kinds.kind_in_tuple(leader.source, leader.pipeline.field) is not Kind.PIXELS
        ):
            raise UsageError(
                f"{leader.source!r} cannot set the geometry; name first a picture that every "
                "sample has"
            )
        moving = [step for step in leader.pipeline.steps.functions if moves_pixels(step)]
        if moving:
            raise UsageError(
                f"{moving[0]!r:.60} moves the pixels of {leader.source!r} in a way that other "
                "fields cannot follow; use shardkit's own crops and flips, or a sample_transform"
            )

    def _subject(self, source: str) -> Subject:
        declared = self._source.schema[source]
        field = plain(declared)
        image_size = self._source.fixed_image_size(source) if isinstance(declared, Image) else None
        fill = self._source.attrs.get("ignore") if source in ("label", "mask") else None
        is_for_labels = isinstance(field, Array) and field.dtype.kind in "iu"
        return Subject(
            source,
            field,
            layout.known_size(field, image_size),
            fill=fill if is_for_labels else None,
        )

    def _member(self, name: str, kind: Kind, pipeline: FieldPipeline) -> Member:
        source = pipeline.subject.name
        member = Member(name, source, kind, pipeline)
        member.is_nullable = isinstance(self._source.schema[source], Nullable)
        if not member.is_nullable:
            member.dense, member.may_stack = pipeline.dense, pipeline.steps.has_functions
        return member

    def _follower(self, leader: Member, name: str, source: str) -> Member:
        subject, steps = self._subject(source), leader.pipeline.steps
        kind = kinds.kind_in_tuple(source, subject.field)
        if kind is not Kind.PIXELS:
            return self._unpictured(subject, name, kind, Steps([]))
        is_mask = kinds.is_named_as_mask(source)
        if is_mask or isinstance(subject.field, Array):
            subject = dataclasses.replace(subject, is_mask=is_mask, fill=subject.fill or 0)
            steps = steps.only_geometric(by_nearest=is_mask)
        size = None if self._is_decoded else _following_size(leader.pipeline, subject.size)
        member = self._member(name, kind, FieldPipeline(subject, steps, size, self._fast))
        member.follows = True
        if not (member.dense or member.is_nullable):
            member.may_stack = bool(leader.dense) or leader.may_stack
        return member

    def _unpictured(self, subject: Subject, name: str, kind: Kind, steps: Steps) -> Member:
        """A member of coordinates or of rows, which no resampling touches."""
        field = subject.field
        if kind is not Kind.ROWS and isinstance(field, Array):
            field = Array(coordinates.dtype_for(field.dtype), field.shape, field.dims)
        subject = dataclasses.replace(subject, field=field)
        pipeline = FieldPipeline(subject, steps, steps.output_size(subject.size), self._fast)
        return self._member(name, kind, pipeline)

    def attach_rows(self, group: Group, taken: set[str]) -> None:
        """Add the fields that list the same objects as a group's boxes, to lose the same rows."""
        axes = {member.objects for member in group.members if member.kind is Kind.BOXES} - {None}
        for name, field in self._source.schema.items():
            if name in taken or not axes:
                continue
            if kinds.object_axis(name, field) in axes:
                group.members += self._attached(group.leader, name, field)
            elif kinds.may_list_objects(field):
                warn_user(
                    f"{name!r} keeps all its rows when boxes are dropped; if it has one for each "
                    "box, name it in the tuple, and if not, declare its dims"
                )
        _let_objects_vanish(group, self._source)

    def _attached(self, leader: Member, name: str, field: Field) -> list[Member]:
        steps = Steps(_as_list(self._lists.get((name,))))
        is_coordinates = kinds.coordinates_in(name, field) is not None
        if is_coordinates and steps.has_geometry:
            return []  # It is refused as a group of its own.
        if kinds.has_planes(field) and not is_coordinates and not steps.has_geometry:
            if steps.runs or steps.normalize:
                raise UsageError(f"{name!r} must move with the boxes; name it in their tuple")
            member = self._follower(leader, name, name)
        else:
            member = self._unpictured(self._subject(name), name, Kind.ROWS, steps)
        member.is_attached = True
        member.is_nullable |= self._is_decoded  # A sample_transform may leave it out.
        return [member]


def _as_list(given: object) -> Sequence[Transform]:
    if isinstance(given, Sequence):
        return given
    return [given] if given else []  # type: ignore[list-item]


def _following_size(leader: FieldPipeline, own: layout.Size | None) -> layout.Size | None:
    """The size of a follower's results, if it is known: the leader's, in its own resolution."""
    before = leader.subject.size
    after = leader.steps.output_size(before)
    if not (own and before and after):
        return None
    ratios = np.divide(own, before)
    # Otherwise rounding, or a turn, may make it differ from run to run or from sample to sample.
    is_certain = ratios[0] == ratios[1] and (len(leader.steps.runs) == 1 or ratios[0] % 1 == 0)
    is_resized = any(getattr(step, "resizes", False) for step, _ in leader.steps.salted)
    height, width = np.maximum(scaled_lengths(after, own, before, is_resized), 1).tolist()
    return (height, width) if is_certain else None


def _let_objects_vanish(group: Group, source: Source) -> None:
    """Mark the members that list the objects of a group's boxes. Their lengths then vary."""
    axes: dict[str, str | None] = {}
    for member in group.members[1:]:
        field: Field = source.schema[member.source]
        default = kinds.OBJECTS if member.kind is Kind.ROWS else None
        axes[member.name] = kinds.object_axis(member.source, field) or default
    of_boxes = {axes[member.name] for member in group.members if member.kind is Kind.BOXES}
    for member in group.members[1:]:
        if axes[member.name] and axes[member.name] in of_boxes:
            member.objects, member.dense, member.may_stack = axes[member.name], None, False
