"""shardkit's loaders, set up for a task with no option that a user would not give."""

from collections.abc import Callable, Iterable
from functools import partial

from shardkit.core.source import Source
from shardkit.datasets import opening
from shardkit.loaders import Loader
from shardkit.loaders.assembly import Batch
from shardkit.operations.bench.feeding.task import MEANS, STDS, Pairs, Task
from shardkit.operations.bench.workload import CROP
from shardkit.series.normalization import Normalization
from shardkit.transforms import train_transforms


def start_loader(task: Task) -> Pairs:
    """Epochs from `Loader`, which stay on the host."""
    return _start(Loader, task)


def start_torch_loader(task: Task) -> Pairs:
    """Epochs from `TorchLoader`."""
    from shardkit.loaders.torch import TorchLoader

    return _start(partial(TorchLoader, device=task.device), task)


def start_dali_loader(task: Task) -> Pairs:
    """Epochs from `DaliLoader`."""
    from shardkit.loaders.dali import DaliLoader

    return _start(partial(DaliLoader, device="gpu" if task.device == "cuda" else "cpu"), task)


def _start(make_loader: Callable[..., Iterable[Batch]], task: Task) -> Pairs:
    source: Source = opening.open(task.shards)
    if task.inputs == "photos":
        inputs, targets = "image", "label"
        transforms = {"image": train_transforms(CROP)}
    else:
        inputs, targets = "inputs", "targets"
        source, transforms = source.windows(normalize=Normalization(MEANS, STDS)), None
    loader = make_loader(source, task.batch_size, transforms=transforms, threads=task.threads)
    return lambda: ((batch[inputs], batch[targets]) for batch in loader)
