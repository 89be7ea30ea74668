"""An epoch from S3 with 30 ms added to each request, against the local rate.

python -m benchmarks.remote DATASET_OF_PHOTOS
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import shardkit
from shardkit.loaders import Loader
from shardkit.transforms import RandomResizedCrop
from tests.remote import servers


def serve(upstream, ports):
    proxy = servers.Proxy(upstream)
    proxy.reset(latency=0.03)
    ports.put(proxy.port)
    time.sleep(3600)


def rates(data):
    loader = Loader(data, 128, transforms={"image": [RandomResizedCrop(224)]})
    for _ in range(2):
        started, cpu = time.perf_counter(), time.process_time()
        count = sum(len(batch["label"]) for batch in loader)
        yield count / (time.perf_counter() - started), (time.process_time() - cpu) / count * 1000


def main(dataset):
    with tempfile.TemporaryDirectory() as folder, servers.seaweed(Path(folder)) as (port, client):
        for path in dataset.iterdir():
            client.put_object(Bucket="data", Key=f"photos/{path.name}", Body=path.read_bytes())
        ports = multiprocessing.Queue()
        multiprocessing.Process(target=serve, args=(port, ports), daemon=True).start()
        os.environ.update(servers.s3_environment(ports.get()))
        for run in range(3):
            _, (local, local_cpu) = rates(shardkit.open(dataset))
            remote = shardkit.open("s3://data/photos", cache_dir=f"{folder}/cache{run}")
            (first, first_cpu), (second, _) = rates(remote)
            print(
                f"local {local:,.0f}/s; first epoch {first / local:.2f}x, "
                f"second {second / local:.2f}x; "
                f"the loader's CPU ms a sample: {local_cpu:.2f} local, {first_cpu:.2f} first"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
