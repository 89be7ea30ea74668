"""Whole loading pipelines: with shardkit, with its peers, and as it is done by hand today."""

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardkit import sources
from shardkit.core.source import Source
from shardkit.datasets import opening
from shardkit.loaders import Loader
from shardkit.operations.bench.contenders.ours import epoch_of_keys
from shardkit.operations.bench.suite.inputs import (
    BRIGHTEST,
    IMAGE_BANDS,
    LABEL_BAND,
    LAND_COVER,
    PATCH,
)
from shardkit.operations.bench.suite.streamers import litdata_epochs, streaming_epochs
from shardkit.operations.bench.workload import BATCH_SIZE, CROP, Epoch
from shardkit.transforms import train_transforms
from shardkit.transforms.arrangement import Transforms
from shardkit.transforms.normalize import FloatType

_PAIRS, _PATCHES = 4, 32


def _ours(
    source: Source, batch_size: int, threads: int, transforms: Transforms | None = None
) -> Epoch:
    loader = Loader(
        source, batch_size, transforms=transforms, threads=threads, last_batch="partial"
    )
    return epoch_of_keys(loader)


def _for_training(dtype: FloatType, path: str, threads: int) -> Epoch:
    transforms = {"image": train_transforms(CROP, dtype=dtype)}
    return _ours(opening.open(path), BATCH_SIZE, threads, transforms=transforms)


def _in_workers(samples: Any, threads: int, **options: Any) -> Epoch:
    from torch.utils.data import DataLoader

    loader = DataLoader(samples, num_workers=threads, persistent_workers=True, **options)
    return lambda: (inputs for inputs, _ in loader)


class _XarrayPairs:
    def __init__(self, folder: str) -> None:
        import xarray

        self._data = xarray.open_mfdataset(sorted(Path(folder).iterdir()), engine="zarr")

    def __len__(self) -> int:
        return self._data.sizes["time"] - 1

    def __getitem__(self, step: int) -> tuple[Any, ...]:
        return tuple(self._data.isel(time=at).to_dataarray().values for at in (step, step + 1))


def _cut_patches(samples: Iterable[dict[str, Any]]) -> Iterator[tuple[Any, Any]]:
    import rasterio

    classes = np.full(max(LAND_COVER) + 1, -1)
    classes[list(LAND_COVER)] = range(len(LAND_COVER))
    for sample in samples:
        with rasterio.MemoryFile(sample["tif"]) as memory, memory.open() as raster:
            bands = raster.read()
        _, height, width = bands.shape
        for row, column in np.ndindex(height // PATCH, width // PATCH):
            top, left = row * PATCH, column * PATCH
            patch = bands[:, top : top + PATCH, left : left + PATCH]
            image = (patch[:IMAGE_BANDS] - 1) / (BRIGHTEST - 1)
            image[np.isinf(image)] = 0
            yield image, classes[np.maximum(patch[LABEL_BAND - 1], 0).astype(np.intp)]


def _supertiles(folder: str, threads: int) -> Epoch:
    import webdataset

    samples = webdataset.DataPipeline(
        webdataset.SimpleShardList(sorted(map(str, Path(folder).iterdir()))),
        webdataset.split_by_worker,
        webdataset.tarfile_to_samples(),
        _cut_patches,
        webdataset.batched(_PATCHES),
    )
    return _in_workers(samples, threads, batch_size=None)


def _pairs_from_shards(path: str, threads: int) -> Epoch:
    return _ours(opening.open(path).windows(), _PAIRS, threads)


def _pairs_from_zarr(path: str, threads: int) -> Epoch:
    return _ours(sources.ERA5(path).windows(), _PAIRS, threads)


def _pairs_from_xarray(path: str, threads: int) -> Epoch:
    pairs = _XarrayPairs(path)
    return _in_workers(
        pairs, threads, batch_size=_PAIRS, shuffle=True, multiprocessing_context="spawn"
    )


def _patches_from_shards(path: str, threads: int) -> Epoch:
    return _ours(opening.open(path), _PATCHES, threads)


PIPELINES: dict[str, Callable[[str, int], Epoch]] = {
    "shardkit from shards": _pairs_from_shards,
    "shardkit from Zarr": _pairs_from_zarr,
    "xarray + DataLoader": _pairs_from_xarray,
    "shardkit from patches": _patches_from_shards,
    "webdataset + rasterio": _supertiles,
    "shardkit float32": functools.partial(_for_training, "float32"),
    "shardkit float16": functools.partial(_for_training, "float16"),
    "LitData": litdata_epochs,
    "Streaming": streaming_epochs,
}
