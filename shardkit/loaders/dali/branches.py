"""Which columns of a batch go through DaliLoader's graph, and by which branch."""

from shardkit.core.fields import Array, Scalar
from shardkit.loaders.assembly import Assembler
from shardkit.loaders.dali.arrays import ArrayBranch, FinishingBranch
from shardkit.loaders.dali.graph import ImageBranch
from shardkit.transforms.groups import Member
from shardkit.transforms.handover import Abilities

Branches = dict[str, ImageBranch | ArrayBranch | FinishingBranch]

DALI_ABILITIES = Abilities(mirrors=True)


def branches_of(assembler: Assembler) -> Branches:
    """The branch of the graph for each column that goes through it."""
    members = {member.name: member for member in assembler.arrangement.members}
    parts = {name for each in assembler.finishings.values() for name in each.columns.values()}
    branches: Branches = {}
    for name, dense in assembler.delivered.items():
        member = members.get(name)
        field = member.pipeline.field if member else assembler.source.schema.get(name)
        if member and member.is_deferred:
            branches[name] = ImageBranch(member.pipeline, member.stacks_when_decoded)
        elif member and member.finishing:
            branches[name] = FinishingBranch(member.finishing, bool(dense) or member.may_stack)
        elif name in parts:
            continue
        elif isinstance(field, Array | Scalar) and (member is None or _gives_plain_arrays(member)):
            branches[name] = ArrayBranch(bool(dense), field.dtype.kind == "c")
    return branches


def _gives_plain_arrays(member: Member) -> bool:
    """Whether a column is sure to be of one form that DALI can take, in every batch."""
    normalize = member.pipeline.normalize
    can_vary = member.may_stack or member.is_nullable or member.pipeline.steps.has_functions
    return not (can_vary or (normalize and normalize.is_bfloat16))
