"""The work that every loader is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from shardkit.core.fields import Image
from shardkit.datasets.dataset import Dataset

CROP = 224
CROP_AREAS = (0.08, 1.0)
"""The least and the greatest share of an image that a random resized crop covers."""
BATCH_SIZE = 128

Epoch = Callable[[], Iterable[Sequence[Any]]]
"""Runs one epoch, and gives for each batch a sequence with one item for each sample.

Where the order is measured, an item is the sample's key, its index, DALI's note of its file and
offset, or None if the loader cannot tell.
"""


@dataclass(frozen=True)
class Workload:
    """One loader's task: shuffle, read and decode all fields, and crop the images in `cropped`."""

    path: str
    batch_size: int
    threads: int
    seconds: float
    cropped: list[str]
    cold: bool = True
    """Whether to measure a cold cache and the order too."""

    @classmethod
    def of(
        cls, data: Dataset, path: str, batch_size: int, threads: int, seconds: float
    ) -> "Workload":
        """The workload for a dataset. Images of mixed sizes, or larger than the crop, get one."""
        images = [name for name, field in data.schema.items() if field == Image()]
        sizes = {name: data.fixed_image_size(name) for name in images}
        cropped = [name for name, size in sizes.items() if not size or max(size) > CROP]
        return cls(path, batch_size, threads, seconds, cropped)

    def __str__(self) -> str:
        crop = f", random resized crop to {CROP}" if self.cropped else ""
        return f"{self.path}: shuffled batches of {self.batch_size}{crop}"
