"""An epoch from S3 with 30 ms added to each request, against the local rate.

python -m benchmarks.remote DATASET_OF_PHOTOS [ROUNDS]

The loader has half of the cores to itself, and the server and its proxy run on the others. The
first epoch starts with an empty cache, and includes opening the dataset.
"""

import functools
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import shardkit
from shardkit.loaders import Loader
from shardkit.transforms import RandomResizedCrop
from tests.remote import servers

URL = "s3://data/photos"


class Epoch(NamedTuple):
    rate: float
    cpu_ms: float
    """For each sample, in all the threads of the loader's process."""


def serve(upstream, ports):
    proxy = servers.Proxy(upstream)
    proxy.reset(latency=0.03)
    ports.put(proxy.port)
    time.sleep(3600)


def upload(client, path):
    put = functools.partial(client.put_object, Bucket="data", Key=f"photos/{path.name}")
    for _ in range(3):  # SeaweedFS sometimes fails a large upload just after it has started.
        with suppress(client.exceptions.ClientError):
            return put(Body=path.read_bytes())
    return put(Body=path.read_bytes())


def epoch(place, **options):
    started, cpu = time.perf_counter(), time.process_time()
    data = shardkit.open(place, **options)
    loader = Loader(data, 128, transforms={"image": [RandomResizedCrop(224)]})
    count = sum(len(batch["label"]) for batch in loader)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu
    return Epoch(count / seconds, cpu_seconds / count * 1000)


def use_cores(cores):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


def compare(dataset, cache, rounds):
    shardkit.open(URL)  # Imports are not counted.
    epoch(dataset)
    firsts, seconds = [], []
    for _ in range(rounds):
        local, first, second = epoch(dataset), *(epoch(URL, cache_dir=cache) for _ in range(2))
        shutil.rmtree(cache)
        firsts.append(first.rate / local.rate)
        seconds.append(second.rate / local.rate)
        print(
            f"local {local.rate:,.0f}/s; first epoch {firsts[-1]:.2f}x, second {seconds[-1]:.2f}x; "
            f"CPU ms a sample: {local.cpu_ms:.2f}, {first.cpu_ms:.2f}, {second.cpu_ms:.2f}"
        )
    first, second = statistics.median(firsts), statistics.median(seconds)
    print(f"median: first epoch {first:.2f}x, second {second:.2f}x")


def main(dataset, rounds):
    cores = sorted(os.sched_getaffinity(0))
    half = len(cores) // 2
    if not half:
        sys.exit("This needs two cores")
    use_cores(cores[half:])
    with tempfile.TemporaryDirectory() as folder, servers.seaweed(Path(folder)) as (port, client):
        for path in dataset.iterdir():
            upload(client, path)
        ports = multiprocessing.Queue()
        multiprocessing.Process(target=serve, args=(port, ports), daemon=True).start()
        os.environ.update(servers.s3_environment(ports.get()))
        use_cores(cores[:half])
        print(f"The loader has {half} of {len(cores)} cores")
        compare(dataset, f"{folder}/cache", rounds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 5)
