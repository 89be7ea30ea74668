"""A pinned `DataLoader` as it is written by hand, on loose files.

It is the fast way to write one: workers give the stored type, which is normalised on the device.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from typing_extensions import override

from shardkit.operations.bench.contenders.pillow import pillow_decode
from shardkit.operations.bench.feeding.task import MEANS, STDS, Pairs, Task
from shardkit.operations.bench.suite.writers import labelled
from shardkit.transforms.normalize import IMAGENET_MEAN, IMAGENET_STD

_Pair = tuple[Any, Any]


class _Photos(Dataset[_Pair]):
    mean = tuple(255 * mean for mean in IMAGENET_MEAN)
    std = tuple(255 * std for std in IMAGENET_STD)

    def __init__(self, task: Task) -> None:
        self._labelled = labelled(Path(task.files))

    def __len__(self) -> int:
        return len(self._labelled)

    @override
    def __getitem__(self, index: int) -> _Pair:
        path, label = self._labelled[index]
        crop = pillow_decode(["image"], ["image"], {"image": Path(path).read_bytes()})["image"]
        if random.random() < 0.5:
            crop = crop[:, ::-1]
        return crop.transpose(2, 0, 1).copy(), label


class _Frames(Dataset[_Pair]):
    mean, std = tuple(MEANS.values()), tuple(STDS.values())

    def __init__(self, task: Task) -> None:
        self._files = task.frame_files()

    def __len__(self) -> int:
        return len(self._files) - 1

    @override
    def __getitem__(self, index: int) -> _Pair:
        return np.load(self._files[index]), np.load(self._files[index + 1])


def start(task: Task) -> Pairs:
    """Epochs from a `DataLoader` with a lasting worker for each of the task's threads."""
    samples = _Photos(task) if task.inputs == "photos" else _Frames(task)
    loader = DataLoader(
        samples,
        task.batch_size,
        shuffle=True,
        num_workers=task.threads,
        persistent_workers=True,
        pin_memory=task.device == "cuda",
    )
    mean, std = (
        torch.tensor(figures, dtype=torch.float32, device=task.device)[:, None, None]
        for figures in (samples.mean, samples.std)
    )

    def normalized(stored: torch.Tensor) -> torch.Tensor:
        return stored.float().sub_(mean).div_(std)

    def epoch() -> Iterator[_Pair]:
        for batch in loader:
            inputs, targets = (tensor.to(task.device, non_blocking=True) for tensor in batch)
            yield normalized(inputs), normalized(targets) if task.inputs == "frames" else targets

    return epoch
