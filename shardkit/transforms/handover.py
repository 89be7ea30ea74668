"""Which work on a batch is left to a device. It is left only where the results stay the same."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from shardkit.core import layout
from shardkit.core.fields import Array, Field, Image
from shardkit.core.kinds import Kind
from shardkit.core.source import Source, as_source
from shardkit.core.stored_forms import MEAN, STATIC, STD, VALUES, WithStoredForms, part_name
from shardkit.transforms.arrangement import Arrangement
from shardkit.transforms.finishing import MIRRORS, Finishing, HostPipeline, Mirroring, Planes
from shardkit.transforms.geometric import RandomQuarterTurn
from shardkit.transforms.groups import Group, Member
from shardkit.transforms.pipeline import FieldPipeline, Subject
from shardkit.transforms.steps import Steps

# The host normalises wider types in float64.
_EXACT_IN_FLOAT32 = frozenset(map(np.dtype, ("u1", "i1", "u2", "i2", "f2", "f4")))


@dataclass(frozen=True)
class Abilities:
    """What a loader's device can do besides casting and normalising."""

    mirrors: bool = False
    """Whether it can flip and turn each sample in its own way."""
    takes_any_type: bool = False
    """Whether a column's type may differ between batches, as it may after a user's function."""


def hand_over(source: Source, arrangement: Arrangement, abilities: Abilities) -> Source:
    """Give a `finishing` to the members that a device can finish, and cut their pipelines short.

    Returns what to read their fields from.
    """
    forms = _stored_forms(source)
    taken = {member.name for member in arrangement.members} | arrangement.replaced
    arrangement.groups += [_untransformed(source, name) for name in forms if name not in taken]
    for group in arrangement.groups:
        for member in list(group.members):
            if member.is_deferred or member.is_nullable or member.kind is not Kind.PIXELS:
                continue
            form = forms.get(member.source) if _only_picks_values(member, group.leader) else None
            _split(member, group, form, abilities)
    return WithStoredForms(source, forms) if forms else source


def _stored_forms(source: Source) -> dict[str, Source]:
    forms = {}
    for name, field in source.schema.items():
        is_float32 = isinstance(field, Array) and field.dense and field.dtype == np.float32
        form = source.stored_form(name) if is_float32 else None
        if form is not None and _is_exact(form.schema[VALUES]):
            forms[name] = as_source(form)
    return forms


def _is_exact(field: Field) -> bool:
    return isinstance(field, Array) and bool(field.shape) and field.dtype in _EXACT_IN_FLOAT32


def _untransformed(source: Source, name: str) -> Group:
    pipeline = FieldPipeline(Subject(name, source.schema[name]), Steps([]), None, fast=False)
    return Group([Member(name, name, Kind.PIXELS, pipeline, dense=pipeline.dense)])


def _only_picks_values(member: Member, leader: Member) -> bool:
    """Whether the steps make no new value and keep channels apart, so that rescaling can wait."""
    pipeline, field = member.pipeline, member.pipeline.field
    if not pipeline.steps.salted:
        return not member.objects
    if not isinstance(field, Array) or member.objects or pipeline.steps.has_functions:
        return False
    if any(step.resizes or step.pads for step, _ in pipeline.steps.salted):
        return False
    plane = range(len(field.shape))[layout.plane_axes(field)]
    # On another grid than the leader's, a crop may fall between pixels.
    return pipeline.subject.size == leader.pipeline.subject.size and field.channel_axis not in plane


def _can_normalize(pipeline: FieldPipeline, abilities: Abilities) -> bool:
    if isinstance(pipeline.field, Image):
        return abilities.takes_any_type or not pipeline.steps.has_functions
    return _is_exact(pipeline.field) and not pipeline.steps.has_functions


def _mirroring(member: Member, abilities: Abilities) -> Mirroring:
    """What is left of the flips and turns. Those of images cost the host's kernel nothing."""
    field, steps = member.pipeline.field, member.pipeline.steps
    is_real_array = isinstance(field, Array) and field.dtype.kind != "c"
    mirroring_steps = [step for step, _ in steps.salted if getattr(step, "only_mirrors", False)]
    if not (abilities.mirrors and is_real_array and mirroring_steps):
        return "none"
    if not (member.dense and steps.is_one_cut):
        return "none"
    # Unless it is square, a sample fits into the batch only once it is turned.
    height, width = member.dense[0][layout.plane_axes(field)]
    has_turns = any(isinstance(step, RandomQuarterTurn) for step in mirroring_steps)
    return "flips and turns" if has_turns and height == width else "flips"


def _split(member: Member, group: Group, form: Source | None, abilities: Abilities) -> None:
    """Leave the end of a member's pipeline to the device, if there is anything that it can do."""
    whole, mirroring = member.pipeline, _mirroring(member, abilities)
    if whole.normalize and not _can_normalize(whole, abilities):
        return
    if form is None and not whole.normalize and mirroring == "none":
        return
    columns, planes = {VALUES: member.name}, []
    if mirroring != "none":
        columns[MIRRORS] = part_name(member.name, MIRRORS)
    if form is None:
        _cut_short(member, whole.field, mirroring)
    else:
        columns |= {part: part_name(member.source, part) for part in (MEAN, STD)}
        if STATIC in form.schema:
            columns[STATIC] = part_name(member.name, STATIC)
            static = dataclasses.replace(
                member, name=columns[STATIC], source=part_name(member.source, STATIC)
            )
            _cut_short(static, form.schema[STATIC], mirroring)
            group.members.append(static)
            planes = _planes(whole.field, form)
        member.source = part_name(member.source, VALUES)
        _cut_short(member, form.schema[VALUES], mirroring)
    member.finishing = _finishing(whole, columns, mirroring, planes)


def _cut_short(member: Member, field: Field, mirroring: Mirroring) -> None:
    member.pipeline = HostPipeline(member.pipeline, field, mirroring)
    if member.dense:
        member.dense = member.pipeline.dense


def _channels(field: Field) -> tuple[str, ...]:
    return (field.channels or ()) if isinstance(field, Array) else ()


def _planes(field: Field, form: Source) -> list[Planes]:
    """Where a field's channels lie in its stored form, in as few runs as there can be."""
    static, stored = (_channels(form.schema[part]) for part in (STATIC, VALUES))
    runs: list[Planes] = []
    for name in _channels(field):
        is_static = name in static
        place = (static if is_static else stored).index(name)
        continues = runs and (runs[-1].is_static, runs[-1].stop) == (is_static, place)
        start = runs.pop().start if continues else place
        runs.append(Planes(is_static, start, place + 1))
    return runs


def _finishing(
    whole: FieldPipeline, columns: dict[str, str], mirroring: Mirroring, planes: list[Planes]
) -> Finishing:
    field, normalize = whole.field, whole.normalize
    shape = field.shape if isinstance(field, Array) else (None, None, 3)
    figures = dtype = None
    if normalize:
        dtype = "bfloat16" if normalize.is_bfloat16 else normalize.dtype.name
        figures = whole.mean, whole.std
        if whole.to_chw:
            figures = whole.mean[:, None, None], whole.std[:, None, None]
    return Finishing(
        columns=columns,
        shape=shape,
        mirroring=mirroring,
        rows_axis=len(shape) + layout.plane_axes(field).start,
        planes=planes,
        channel_axis=field.channel_axis if isinstance(field, Array) else 2,
        to_chw=whole.to_chw,
        figures=figures,
        dtype=dtype,
    )
