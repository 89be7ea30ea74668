"""A rank's share of its node: its threads and its GPU.

Both follow from the variables that the launcher sets, so no rank waits for another. torch is used
only if the program has imported it.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from shardkit.execution.workers import usable_cores
from shardkit.loaders.groups import running_distributed

if TYPE_CHECKING:
    import torch

_MOST_THREADS_BY_DEFAULT = 16

_RANK_AND_COUNT_VARIABLES = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),  # torchrun, and Accelerate through it
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
)


class _Place(NamedTuple):
    """This process among those that one launcher started on the node."""

    rank: int
    ranks: int
    variable: str
    """The one that gave the rank."""


def default_threads() -> int:
    """A loader's threads unless it is told otherwise: this rank's share of the cores, up to 16."""
    return min(own_cores(), _MOST_THREADS_BY_DEFAULT)


def own_cores() -> int:
    """This rank's share of the cores that the node's ranks have between them.

    It is a share of the launcher's cores, so a rank that was bound to its own keeps them all.
    """
    place = _place()
    if place is None:
        return usable_cores()
    return max(1, min(usable_cores(), _cores_of_launcher(place.variable) // place.ranks))


def own_gpu() -> int:
    """This rank's GPU: the one that the program made current, or else that of its local rank."""
    import torch

    count = torch.cuda.device_count()
    if count <= 1:  # Slurm can show each rank only its own GPU, whatever its local rank.
        return 0
    current, place = torch.cuda.current_device(), _place()
    has_chosen = current != 0
    return current if has_chosen or place is None else place.rank % count


def on_own_gpu(device: "torch.device") -> "torch.device":
    """Plain "cuda" as this rank's GPU, if the node has several ranks. Other devices are kept."""
    import torch

    if device == torch.device("cuda") and _place():
        return torch.device("cuda", own_gpu())
    return device


def _place() -> _Place | None:
    """The place from the innermost launcher that started several ranks here, if one did."""
    return next((place for place in _places() if place.ranks > 1), None)


def _places() -> Iterator[_Place]:
    """What each launcher says. `srun` comes after the others, since it may have started them."""
    for rank_variable, count_variable in _RANK_AND_COUNT_VARIABLES:
        rank, ranks = _number(rank_variable), _number(count_variable)
        if rank is not None and ranks:
            yield _Place(rank, ranks, rank_variable)
    rank = _number("SLURM_LOCALID")
    if rank is not None:
        yield _Place(rank, max(rank + 1, _tasks_of_slurm_step()), "SLURM_LOCALID")
    rank = _number("LOCAL_RANK")
    if rank is not None and _number("LOCAL_WORLD_SIZE") is None:
        yield _Place(rank, max(rank + 1, _ranks_under_lightning()), "LOCAL_RANK")


def _tasks_of_slurm_step() -> int:
    """The tasks that `srun` started on this node, from a list by node such as "4(x2),3".

    A batch script is one process, however many tasks its job may start, and has no such list.
    """
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    by_node = []
    for tasks, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        by_node += [int(tasks)] * int(repeats or 1)
    node = _number("SLURM_NODEID") or 0
    return by_node[node] if node < len(by_node) else 1


def _ranks_under_lightning() -> int:
    """Lightning's launchers give only the whole job's size. A node has at most a rank a GPU."""
    distributed = running_distributed()
    in_job = distributed.get_world_size() if distributed else _number("WORLD_SIZE") or 1
    gpus = sys.modules["torch"].cuda.device_count() if sys.modules.get("torch") else 0
    return min(in_job, gpus) if gpus else in_job


def _cores_of_launcher(rank_variable: str) -> int:
    """The cores that a launcher had to deal out on this node."""
    import psutil

    cores_of_step = _number("SLURM_CPUS_ON_NODE")
    if rank_variable == "SLURM_LOCALID" and cores_of_step:
        return cores_of_step
    if hasattr(os, "sched_getaffinity"):
        with suppress(psutil.Error, OSError):
            # Scripts may lie between the launcher and the rank. They too began with the variable.
            for process in (psutil.Process(), *psutil.Process().parents()):
                if rank_variable not in process.environ():
                    return len(os.sched_getaffinity(process.pid))
    return usable_cores()


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
