"""Which rank a process is, as torch tells it."""

import os

import torch
import torch.distributed

from shardkit.loaders.schedule import Schedule


class RanksFromTorch(Schedule):
    """A schedule whose ranks come from `torch.distributed`, or before it starts from torchrun."""

    def _ranks_of_process(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return 0, 1
