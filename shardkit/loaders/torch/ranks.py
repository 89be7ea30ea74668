"""Which rank a process is, as torch tells it."""

from typing_extensions import override

from shardkit.loaders.groups import ranks_of_job
from shardkit.loaders.schedule import Schedule


class RanksFromTorch(Schedule):
    """A schedule whose ranks come from `torch.distributed`, or before it starts from torchrun."""

    @override
    def _ranks_of_process(self) -> tuple[int, int]:
        return ranks_of_job()
