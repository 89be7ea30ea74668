"""shardkit's own loaders, set up for a workload."""

from collections.abc import Iterable
from typing import Literal, TypedDict

from shardkit.core.schema import KEY
from shardkit.datasets.dataset import Dataset
from shardkit.loaders import Loader
from shardkit.loaders.assembly import Batch
from shardkit.operations.bench.workload import CROP, Epoch, Workload
from shardkit.order import LastBatch
from shardkit.transforms import RandomResizedCrop
from shardkit.transforms.arrangement import Transforms


class _SharedOptions(TypedDict):
    transforms: Transforms
    threads: int
    last_batch: LastBatch


def start_loader(
    data: Dataset, work: Workload, fast: bool = False, processes: bool = False
) -> Epoch:
    """Epochs of NumPy batches from `Loader`."""
    loader = Loader(data, work.batch_size, fast=fast, processes=processes, **_options(work))
    return epoch_of_keys(loader)


def start_torch_loader(data: Dataset, work: Workload, device: str = "cpu") -> Epoch:
    """Epochs from `TorchLoader`, with the tensors on `device`."""
    from shardkit.loaders.torch import TorchLoader

    return epoch_of_keys(TorchLoader(data, work.batch_size, device=device, **_options(work)))


def start_dali_loader(
    data: Dataset, work: Workload, device: Literal["cpu", "gpu"] = "cpu"
) -> Epoch:
    """Epochs from `DaliLoader`, decoded on `device`."""
    from shardkit.loaders.dali import DaliLoader

    return epoch_of_keys(DaliLoader(data, work.batch_size, device=device, **_options(work)))


def epoch_of_keys(loader: Iterable[Batch]) -> Epoch:
    """One pass over a loader whose batches have keys, giving the keys of each batch."""
    return lambda: (batch[KEY] for batch in loader)


def _options(work: Workload) -> _SharedOptions:
    transforms = {name: [RandomResizedCrop(CROP)] for name in work.cropped}
    return {"transforms": transforms, "threads": work.threads, "last_batch": "partial"}
