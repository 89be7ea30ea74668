"""Small inputs whose values tell which version of them was read."""

import os
import time

import numpy as np

import shardkit
from shardkit import Array
from tests.support import scenes
from tests.support.foreign import npy, write_tar
from tests.support.sources import Listed
from tests.support.weather import hours, saved, weather

ROW = 25_000  # Ten rows take about a block.


def dated(path, version):
    """Give each version a time of its own, long ago."""
    os.utime(path, (version * 1e8,) * 2)
    return path


def their_tar(path, version, count=30):
    members = {f"{n:02}.npy": npy(np.full(ROW, version, "float32")) for n in range(count)}
    return dated(write_tar(path, members), version)


def our_shards(path, version, count=30, **options):
    samples = [{"npy": np.full(ROW, version, "float32")}] * count
    source = Listed({"npy": Array("float32", (ROW,))}, samples)
    shardkit.convert(source, path, workers=1, overwrite=True, **options)
    return path


def raster(path, version):
    values = np.full((1, 512, 512), version, "uint16")
    return dated(scenes.scene(path, values, tiled=True), version)


def zarr_store(path, data=None, **options):
    data = weather(hours(4)) if data is None else data
    encoding = {name: {"chunks": (1, *data[name].shape[1:])} for name in data.data_vars}
    return saved(data, path, **{"encoding": encoding, "mode": "w", **options})


def versions_in(samples):
    return {value for sample in samples for value in np.unique(sample["npy"]).tolist()}


def wait_for_the_next_second():
    """HTTP's dates have no fractions."""
    time.sleep(1.02 - time.time() % 1)
