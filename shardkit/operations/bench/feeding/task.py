"""The work of feeding a model, which is the same for shardkit's loaders and those written by hand.

Photos become normalised random crops, flipped at random, with their labels. Weather frames, stored
in float16, become normalised pairs six hours apart. Both end as float32 on the device.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Inputs = Literal["photos", "frames"]
Device = Literal["cpu", "cuda"]

Pairs = Callable[[], Iterable[tuple[Any, Any]]]
"""Runs one epoch, and gives each batch as the model's inputs and its targets."""

MEANS = {"t2m": 280, "u500": 7, "v500": 0, "t500": 253, "z500": 54_000, "q500": 1e-3}
STDS = {"t2m": 20, "u500": 11, "v500": 9, "t500": 13, "z500": 2000, "q500": 3e-4}


@dataclass(frozen=True)
class Task:
    """One loader's task, as plain values that can reach its process."""

    inputs: Inputs
    files: str
    """The folder of loose files, which the loaders written by hand read."""
    shards: str
    batch_size: int
    threads: int
    device: Device
    seconds: float

    def frame_files(self) -> list[str]:
        """The `.npy` file of each frame, in time order."""
        return sorted(map(str, Path(self.files).iterdir()))
