"""From the `transforms` argument of a loader to the groups that make a batch's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardkit.base.callers import warn_user
from shardkit.base.errors import UsageError
from shardkit.base.randomness import make_key
from shardkit.core import kinds
from shardkit.core.fields import Image, Nullable
from shardkit.core.kinds import Kind
from shardkit.core.schema import KEY, VALID
from shardkit.core.source import Source
from shardkit.transforms.forming import GroupFormer
from shardkit.transforms.groups import Group, Member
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


class Arrangement:
    """The groups for one source and one `transforms`.

    `is_decoded` says that the values come from a `sample_transform`, and not from storage.
    """

    def __init__(
        self, source: Source, transforms: Transforms | None, fast: bool, is_decoded: bool = False
    ) -> None:
        if not isinstance(transforms, Mapping | None):
            raise UsageError("transforms maps field names to lists, as in {'image': [...]}")
        self._source, self._is_decoded = source, is_decoded
        entries = dict(transforms or {})
        self._lists = {
            _listed(k): v for k, v in entries.items() if not isinstance(v, From | CropOf)
        }
        views = {_listed(k): v for k, v in entries.items() if isinstance(v, From)}
        crops = {k: v for k, v in entries.items() if isinstance(v, CropOf)}
        _require_distinct([name for key in entries for name in _listed(key)])

        self._former = GroupFormer(source, self._lists, fast, is_decoded)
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
        tuples = [self._former.group(n, n, steps) for n, steps in self._lists.items() if len(n) > 1]
        for group in tuples:
            self._former.attach_rows(group, taken={m.name for each in tuples for m in each.members})
        taken = {member.name for group in tuples for member in group.members}
        singles = {n: steps for n, steps in self._lists.items() if steps and n[0] not in taken}
        return tuples + [
            self._former.group(names, names, steps) for names, steps in singles.items()
        ]

    def _groups_of_unnamed(self) -> list[Group]:
        """The fields with no transforms that still need decoding."""
        if self._is_decoded:
            return []
        taken = {member.name for member in self.members} | self.replaced
        return [
            self._former.group((name,), (name,), ())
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
        group = self._former.group(names, sources, view.transforms)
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
        self._former.require_able_to_lead(groups[0].leader)
        groups[0].leader.follows = True
        groups[0].crops.append(name)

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


def _require_distinct(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"transforms names {name!r} twice; for a second view of it, use From")
