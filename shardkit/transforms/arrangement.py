"""From the `transforms` argument of a loader to the groups that make a batch's columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.base.callers import warn_user
from shardkit.base.errors import UsageError
from shardkit.base.randomness import make_key
from shardkit.core.fields import Array, Field, Image, Nullable
from shardkit.core.schema import KEY, VALID
from shardkit.core.source import Source
from shardkit.transforms import coordinates, kinds, layout
from shardkit.transforms.geometry import scaled_lengths
from shardkit.transforms.groups import Group, Member
from shardkit.transforms.kinds import Kind
from shardkit.transforms.pipeline import FieldPipeline, Subject
from shardkit.transforms.steps import Steps, Transform
from shardkit.transforms.torchvision import moves_pixels

Names = str | tuple[str, ...]
"""One field, or several that move together."""


@dataclass(frozen=True)
class From:
    """A new field made from a stored one, with random draws of its own.

    `{"a": From("image", steps), "b": From("image", steps)}` gives two views of each image, which
    is read once. The stored field is delivered too only if `transforms` names it.
    """

    field: Names
    transforms: Sequence[Transform] | Transform = ()


@dataclass(frozen=True)
class CropOf:
    """A new field that tells where another was cut from its stored picture.

    Its seven numbers are top, left, height and width in stored pixels, and then 1 or 0 for whether
    that box was flipped vertically, flipped horizontally, and after that transposed.
    """

    field: str


Transforms = Mapping[Any, Sequence[Transform] | Transform | From | CropOf]
"""Its keys are `Names`. Declared so, it would not admit a dict whose keys are all strings."""


class _AsGiven:
    """The first step of every list after a `sample_transform`, whose results can be anything."""

    def __call__(self, value: object) -> object:
        return value


class Arrangement:
    """The groups for one source and one `transforms`.

    `is_decoded` says that the values come from a `sample_transform`, and not from storage.
    """

    def __init__(
        self, source: Source, transforms: Transforms | None, fast: bool, is_decoded: bool = False
    ) -> None:
        if not isinstance(transforms, Mapping | None):
            raise UsageError("transforms maps field names to lists, as in {'image': [...]}")
        self._source, self._fast, self._is_decoded = source, fast, is_decoded
        entries = dict(transforms or {})
        self._lists = {
            _listed(k): v for k, v in entries.items() if not isinstance(v, From | CropOf)
        }
        views = {_listed(k): v for k, v in entries.items() if isinstance(v, From)}
        crops = {k: v for k, v in entries.items() if isinstance(v, CropOf)}
        _require_distinct([name for key in entries for name in _listed(key)])

        self.groups = self._groups_of_lists()
        of_views = [self._view(names, view) for names, view in views.items()]
        self.groups += of_views
        self.replaced = {name for view in views.values() for name in _listed(view.field)}
        """The stored fields that are only read for views."""
        self.replaced -= {name for key in entries for name in _listed(key)}
        self.replaced -= {member.name for member in self.members}
        self._require_rows_of_views(of_views)
        self.groups += self._groups_of_unnamed()
        for name, crop in crops.items():
            self._add_crop(name, crop)
        self._warn_of_coordinates_left_behind()

    @property
    def members(self) -> list[Member]:
        """The members of all the groups."""
        return [member for group in self.groups for member in group.members]

    def _groups_of_lists(self) -> list[Group]:
        for names in self._lists:
            self._require_stored(names)
        tuples = [self._group(n, n, steps) for n, steps in self._lists.items() if len(n) > 1]
        for group in tuples:
            self._attach_rows(group, taken={m.name for each in tuples for m in each.members})
        taken = {member.name for group in tuples for member in group.members}
        singles = {n: steps for n, steps in self._lists.items() if steps and n[0] not in taken}
        return tuples + [self._group(names, names, steps) for names, steps in singles.items()]

    def _groups_of_unnamed(self) -> list[Group]:
        """The fields with no transforms that still need decoding."""
        if self._is_decoded:
            return []
        taken = {member.name for member in self.members} | self.replaced
        return [
            self._group((name,), (name,), ())
            for name, field in self._source.schema.items()
            if name not in taken and isinstance(field, Image | Nullable)
        ]

    def _view(self, names: tuple[str, ...], view: From) -> Group:
        sources = _listed(view.field)
        self._require_stored(sources)
        if len(names) != len(sources):
            raise UsageError(f"give one new name for each of {sources}, not {names}")
        for name, source in zip(names, sources, strict=True):
            if name != source:
                self._require_new(name)
        group = self._group(names, sources, view.transforms)
        return Group(group.members, make_key("view", names[0]))

    def _require_stored(self, names: Sequence[str]) -> None:
        try:
            self._source.schema.require(names)
        except UsageError as error:
            if not self._is_decoded:
                raise
            raise UsageError(f"{error}. To transform a new one, add it with map()") from None

    def _require_new(self, name: str) -> None:
        if name in (KEY, VALID, *self._source.schema):
            raise UsageError(f"there is a field {name!r} already; give the new one another name")

    def _add_crop(self, name: Names, crop: CropOf) -> None:
        groups = [group for group in self.groups if group.leader.name == crop.field]
        if not (isinstance(name, str) and groups and groups[0].leader.kind is Kind.PIXELS):
            raise UsageError(
                f"CropOf({crop.field!r}) needs one name of its own, and a field that has "
                "transforms, alone or as the first of a tuple"
            )
        self._require_new(name)
        self._require_able_to_lead(groups[0].leader)
        groups[0].leader.follows = True
        groups[0].crops.append(name)

    # One group

    def _steps(self, given: object) -> Steps:
        listed = _as_list(given)
        return Steps([_AsGiven(), *listed] if self._is_decoded else listed)

    def _group(self, names: Sequence[str], sources: Sequence[str], given: object) -> Group:
        steps = self._steps(given)
        subject = self._subject(sources[0])
        if steps.has_geometry and kinds.coordinates_in(sources[0], subject.field):
            raise UsageError(
                f"{sources[0]!r} holds coordinates, which can only follow a picture; name them "
                f"after it in one tuple, as in {{('image', {sources[0]!r}): [...]}}"
            )
        for name in steps.fill_names - self._source.schema.keys():
            raise UsageError(f"fill names {name!r}; it takes the names of stored fields")
        if len(names) > 1:
            subject = dataclasses.replace(subject, is_mask=kinds.is_named_as_mask(subject.name))
        pipeline = FieldPipeline(subject, steps, steps.output_size(subject.size), self._fast)
        leader = self._member(names[0], Kind.PIXELS, pipeline)
        if len(names) == 1:
            return Group([leader])
        self._require_able_to_lead(leader)
        leader.follows = True
        followers = [
            self._follower(leader, *pair) for pair in zip(names[1:], sources[1:], strict=True)
        ]
        group = Group([leader, *followers])
        _let_objects_vanish(group, self._source)
        return group

    def _require_able_to_lead(self, leader: Member) -> None:
        if (
            leader.is_nullable
            or kinds.kind_in_tuple(leader.source, leader.pipeline.field) is not Kind.PIXELS
        ):
            raise UsageError(
                f"{leader.source!r} cannot set the geometry; name first a picture that every "
                "sample has"
            )
        for step in filter(moves_pixels, leader.pipeline.steps.functions):
            raise UsageError(
                f"{step!r:.60} moves the pixels of {leader.source!r} in a way that other fields "
                "cannot follow; use shardkit's own crops and flips, or a sample_transform"
            )

    def _subject(self, source: str) -> Subject:
        declared = self._source.schema[source]
        field = kinds.plain(declared)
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

    def _attach_rows(self, group: Group, taken: set[str]) -> None:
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

    def _require_rows_of_views(self, views: Sequence[Group]) -> None:
        """Raise if a view drops boxes, and their labels would be left with no boxes to match."""
        for group in views:
            taken = {member.source for member in group.members}
            axes = {
                m.objects
                for m in group.members
                if m.kind is Kind.BOXES and m.source in self.replaced
            }
            for name, field in self._source.schema.items():
                if name not in taken and kinds.object_axis(name, field) in axes - {None}:
                    raise UsageError(
                        f"a view drops boxes, and {name!r} would keep their rows; "
                        "name it in that From too, or select() only what you need"
                    )

    def _warn_of_coordinates_left_behind(self) -> None:
        schema = self._source.schema
        moved = {m.source for m in self.members if m.kind in (Kind.BOXES, Kind.POINTS)}
        staying = [name for name, field in schema.items() if kinds.coordinates_in(name, field)]
        staying = [name for name in staying if name not in moved]
        pictures = [
            member.source
            for member in self.members
            if member.source in (member.name, *self.replaced) and _moves(member.pipeline.steps)
        ]
        if staying and pictures:
            together = (*dict.fromkeys(pictures), *staying)
            warn_user(
                f"the transforms move {pictures[0]!r}, and {staying[0]!r} stays behind; name them "
                f"in one tuple, as in {{{together}: [...]}}, or select() only what you need"
            )


def _moves(steps: Steps) -> bool:
    return steps.has_geometry or any(map(moves_pixels, steps.functions))


def _listed(names: Names) -> tuple[str, ...]:
    if names == ():
        raise UsageError("a tuple in transforms needs at least one field")
    return names if isinstance(names, tuple) else (names,)


def _as_list(given: object) -> Sequence[Transform]:
    if isinstance(given, Sequence):
        return given
    return [given] if given else []  # type: ignore[list-item]


def _require_distinct(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"transforms names {name!r} twice; for a second view of it, use From")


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
