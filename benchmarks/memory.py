"""What a loader reads and keeps, for many or for large samples: python -m benchmarks.memory"""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import shardkit
from shardkit.core.source import ColumnSource
from shardkit.loaders import Loader
from shardkit.transforms import RandomCrop
from tests.support.sources import Listed, bytes_read

MILLION = 10**6
FRAME = shardkit.Array("float32", (73, 721, 1440))


class Tiny(ColumnSource):
    schema = shardkit.Schema(x=shardkit.Array("int32", (4,)), label=shardkit.Scalar())

    def __len__(self):
        return MILLION

    def read_into(self, indices, columns, slots):
        columns["x"][slots], columns["label"][slots] = 0, indices
        for index, slot in zip(indices.tolist(), slots.tolist(), strict=True):
            columns["__key__"][slot] = f"class{index % 1000:04}/image{index:08}"


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def first_batch(folder):
    data, before, started = shardkit.open(folder), peak_bytes(), time.perf_counter()
    next(iter(Loader(data, 256, rank=0, world_size=64)))
    seconds, added = time.perf_counter() - started, peak_bytes() - before
    return f"first batch after {seconds:.2f} s, {added / MILLION:.0f} bytes a sample"


def crops(folder):
    data, before = shardkit.open(folder).subset([0] * 32 * 8), bytes_read()
    for _ in Loader(data, 32, transforms={"x": [RandomCrop(64)]}):
        pass
    share = (bytes_read() - before) / (len(data) * FRAME.nbytes)
    return f"{peak_bytes() / 1e6:.0f} MB at the peak, {share:.1%} of the bytes read"


def main():
    frame = Listed({"x": FRAME}, [{"x": np.zeros(*FRAME.dense)}])
    for source, measure in ((Tiny(), first_batch), (frame, crops)):
        for format in ("tar", "tfrecord", "beton"):
            with tempfile.TemporaryDirectory() as folder:
                shardkit.convert(source, folder, format)
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    print(f"{format}: {fresh.submit(measure, folder).result()}")


if __name__ == "__main__":
    main()
