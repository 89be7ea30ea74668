"""Generating the photos and frames, each as loose files and as shards."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from shardkit.core.fields import Array, Scalar
from shardkit.core.schema import Schema
from shardkit.core.source import Source
from shardkit.execution.progress import Progress
from shardkit.execution.workers import run_tasks
from shardkit.operations.bench.feeding.task import MEANS, STDS, Inputs
from shardkit.operations.bench.suite.inputs import (
    ORIGINALS,
    cut_images,
    originals_in,
    terrain,
    web_jpegs,
)
from shardkit.operations.convert import convert
from shardkit.sources.images import ImageFolder
from shardkit.storage.paths import PathLike

_STEP_SECONDS = 6 * 3600
_ERA5_GRID = (721, 1440)


class Sizes(NamedTuple):
    """How many samples to generate, and how many make a batch."""

    photos: int
    photos_in_a_batch: int
    frames: int
    pairs_in_a_batch: int
    grid: tuple[int, int]


# An epoch is long enough for its start not to decide the rate.
FOR_A_GPU = Sizes(25_600, 256, 129, 2, _ERA5_GRID)
FOR_THE_CPU = Sizes(3072, 64, 33, 2, _ERA5_GRID)
QUICK = Sizes(16, 4, 5, 2, (32, 64))


class Stored(NamedTuple):
    """One kind of input on disk, and the size of its batches."""

    files: Path
    shards: Path
    batch_size: int


class _Frames(Source):
    """The time steps in a folder of `.npy` files."""

    def __init__(self, folder: Path, grid: tuple[int, int]) -> None:
        self._files = sorted(folder.iterdir())
        data = Array("float16", (len(MEANS), *grid), channels=tuple(MEANS))
        self.schema = Schema(data=data, time=Scalar("int64"))

    @override
    def __len__(self) -> int:
        return len(self._files)

    @override
    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"data": np.load(self._files[index]), "time": index * _STEP_SECONDS}


def make_inputs(
    folder: Path, sizes: Sizes, photos: PathLike | None, progress: bool | None
) -> dict[Inputs, Stored]:
    """Write both kinds of input into `folder`. The photos are cut from `photos`, if it is given."""
    jpegs = web_jpegs(sizes.photos)
    count = min(ORIGINALS, sizes.photos)
    with Progress("Generating", count, "parts", progress) as bar:
        cut = functools.partial(cut_images, folder, originals_in(photos), [jpegs])
        run_tasks(cut, range(count), None, bar.advance)
    images = Stored(folder / jpegs.name, folder / "photo-shards", sizes.photos_in_a_batch)
    convert(ImageFolder(images.files), images.shards, progress=progress)

    frames = Stored(folder / "frames", folder / "frame-shards", sizes.pairs_in_a_batch)
    _write_frames(frames.files, sizes)
    convert(_Frames(frames.files, sizes.grid), frames.shards, progress=progress)
    return {"photos": images, "frames": frames}


def _write_frames(folder: Path, sizes: Sizes) -> None:
    """One weather map, which drifts east from each frame to the next."""
    rng = np.random.default_rng(0)
    planes = [MEANS[name] + STDS[name] * terrain(rng, sizes.grid).clip(-4, 4) for name in MEANS]
    first = np.stack(planes).astype(np.float16)
    folder.mkdir()
    for step in range(sizes.frames):
        np.save(folder / f"{step:05}.npy", np.roll(first, step, axis=-1))
