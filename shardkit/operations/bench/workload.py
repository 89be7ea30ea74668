"""The work that every loader is given."""

from dataclasses import dataclass

from shardkit.core.fields import Image
from shardkit.datasets.dataset import Dataset

CROP = 224
BATCH_SIZE = 128


@dataclass(frozen=True)
class Workload:
    """Shuffle, read and decode all fields; the images in `cropped` get a random resized crop."""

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
        sizes = {
            n: data.fixed_image_size(n) for n, field in data.schema.items() if field == Image()
        }
        cropped = [name for name, size in sizes.items() if not size or max(size) > CROP]
        return cls(path, batch_size, threads, seconds, cropped)

    def __str__(self) -> str:
        crop = f", random resized crop to {CROP}" if self.cropped else ""
        return f"{self.path}: shuffled batches of {self.batch_size}{crop}"
