"""The processes that share an epoch. torch is used only if the program has imported it."""

import os
import sys
from typing import Any, NamedTuple

from shardkit.base.errors import UsageError


class Group(NamedTuple):
    """A torch process group as plain values, which can be pickled as the group cannot."""

    rank: int
    """This process's place among the members."""
    members: tuple[int, ...]
    """Their ranks in the whole job."""

    @property
    def ranks(self) -> tuple[int, int]:
        """The rank and world size of a loader in this group."""
        return self.rank, len(self.members)


def running_distributed() -> Any:
    """`torch.distributed` if it has been started, and otherwise None."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def as_group(process_group: Any) -> Group:
    """A `ProcessGroup`, or a `DeviceMesh` of one dimension. Anything else raises UsageError."""
    if getattr(process_group, "ndim", None) == 1 and hasattr(process_group, "get_group"):
        process_group = process_group.get_group()
    distributed = running_distributed()
    if not distributed or not isinstance(process_group, distributed.ProcessGroup):
        raise UsageError(
            f"process_group is {process_group!r}; give the data-parallel group that this process "
            "belongs to, such as mesh['dp'], after torch.distributed has started"
        )
    members = distributed.get_process_group_ranks(process_group)
    return Group(distributed.get_rank(process_group), tuple(members))


def whole_job() -> Group | None:
    """The group of all processes, if `torch.distributed` has been started."""
    distributed = running_distributed()
    return as_group(distributed.group.WORLD) if distributed else None


def ranks_of_job() -> tuple[int, int]:
    """The rank and world size from `torch.distributed`, or before it starts from torchrun."""
    distributed = running_distributed()
    if distributed:
        return distributed.get_rank(), distributed.get_world_size()
    if os.environ.get("RANK") and os.environ.get("WORLD_SIZE"):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1
