"""How time and memory grow with the input: python -m benchmarks.scale FOLDER_OF_THUMBNAILS"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import shardkit
from shardkit.loaders import Loader
from shardkit.sources import ImageFolder
from tests.support.sources import Numbers


def convert(images, copies, shards, output):
    source = shardkit.concat([ImageFolder(images)] * copies)
    shardkit.convert(source, output, shard_samples=len(source) // shards)


def load(dataset):
    for _ in Loader(shardkit.open(dataset), 128):
        pass


def plan(output):
    shardkit.convert(Numbers(10**7), output, shard_samples=100, shuffle=True, dry_run=True)


def open_only(dataset):
    shardkit.open(dataset)


def timed(action, *arguments):
    multiprocessing.set_start_method("fork", force=True)
    started = time.perf_counter()
    action(*arguments)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter() - started, max(usage.ru_maxrss for usage in usages) / 1000


def report(title, *call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        print("{}: {:.2f} s, {:.0f} MB".format(title, *fresh.submit(timed, *call).result()))


def main(images):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for copies, shards in ((1, 4), (10, 4), (10, 40)):
            title = f"x{copies} in {shards} shards"
            report(f"convert {title}", convert, images, copies, shards, folder / title)
            report(f"load {title}", load, folder / title)
        report("plan 10 million inputs into 100,000 shards", plan, folder / "none")
        shardkit.convert(Numbers(10_000), folder / "many", shard_samples=1)
        report("open 10,000 shards", open_only, folder / "many")


if __name__ == "__main__":
    main(sys.argv[1])
