import json
import os
import subprocess
import sys
import time

import pytest

import shardkit
from recipes.demo import run as demo
from shardkit import SampleError
from tests.remote import servers
from tests.support import needs
from tests.support.cli import python, shardkit_cli
from tests.support.sources import Numbers, folder_bytes

needs.extra("dask")

import distributed


class Slow(Numbers):
    def __getitem__(self, index):
        time.sleep(0.002)
        return super().__getitem__(index)


def started(folder):
    return servers.dask_cluster(folder, 2, cwd=needs.ROOT)


@pytest.fixture(scope="module")
def cluster(_store, tmp_path_factory):
    with started(tmp_path_factory.mktemp("dask")) as (address, _):
        yield address


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("make", "name", "options"),
    [
        (demo.make_photos, "photos", "images --format tar"),
        (demo.make_scene, "scene.tif", "geotiff --tile 64 --format beton"),
        (demo.make_weather, "era5.nc", "era5 --format tfrecord"),
    ],
)
def test_from_s3_to_s3_gives_the_local_bytes(cluster, bucket, proxy, tmp_path, make, name, options):
    make(tmp_path / name)
    command = ["convert", *options.split(), "--shard-samples", 16]
    shardkit_cli(*command, tmp_path / name, "-o", tmp_path / "out")
    url = bucket.upload(tmp_path / name)
    proxy.reset(fault_rate=0.05)
    shardkit_cli(*command, url, "-o", bucket.url("out"), "--scheduler", cluster)
    local, remote = folder_bytes(tmp_path / "out"), bucket.contents("out")
    remote["manifest.json"] = remote["manifest.json"].replace(url.encode(), bytes(tmp_path / name))
    assert remote == local
    assert servers.SECRET.encode() not in remote["manifest.json"]
    shardkit_cli("verify", bucket.url("out"), "--deep", "--against-source", "--scheduler", cluster)


def test_a_client_a_failing_sample_and_small_tasks(cluster, tmp_path):
    source = Numbers(50, {33})
    source.listing = os.urandom(10**7)
    with distributed.Client(cluster, set_as_default=False) as client:
        with pytest.raises(SampleError, match="no luck with 33"):
            shardkit.convert(source, tmp_path, shard_samples=1, scheduler=client)
        sent, send = [], client._send_to_scheduler
        client._send_to_scheduler = lambda message: (sent.append(message), send(message))
        made = shardkit.convert(
            source, tmp_path, shard_samples=1, scheduler=client, on_error="skip"
        )
        sizes = [sum(map(len, distributed.protocol.dumps(each))) for each in sent]
        assert 10**7 < sum(sizes) < 1.1 * 10**7
        assert client.status == "running"
    assert (made.manifest.samples, made.to_json()["shards_kept"] > 20) == (49, True)


DRIVER = """
import sys, shardkit
from tests.remote.test_cluster import Slow
print(shardkit.convert(Slow(2000), sys.argv[1], shard_samples=50, scheduler=sys.argv[2]))
"""


def test_a_lost_driver_and_a_lost_worker(tmp_path):
    shardkit.convert(Slow(2000), tmp_path / "local", shard_samples=50)
    output = tmp_path / "out"
    with started(tmp_path) as (address, workers):
        command = [sys.executable, "-c", DRIVER, output, address]
        with servers.running(command, cwd=needs.ROOT):
            wait_for(lambda: len([*output.glob("*.idx")]) > 5)
        with servers.running(command, cwd=needs.ROOT, stdout=subprocess.PIPE) as driver:
            wait_for(lambda: len([*output.glob("*.idx")]) > 20)
            workers[0].kill()
            assert b"shards of an earlier run" in driver.communicate(timeout=120)[0]
    assert folder_bytes(output) == folder_bytes(tmp_path / "local")


def test_a_task_that_runs_twice_or_too_late_does_no_harm(tmp_path, monkeypatch):
    from shardkit.operations.convert.task import ShardTask

    calls, finish = [], ShardTask.finish

    def twice(*arguments):
        calls.append(arguments)
        finish(*arguments)
        return finish(*arguments)

    shardkit.convert(Numbers(4), tmp_path / "once", shard_samples=2, workers=1)
    monkeypatch.setattr(ShardTask, "finish", twice)
    shardkit.convert(Numbers(4), tmp_path / "twice", shard_samples=2, workers=1)
    with pytest.raises(shardkit.StorageError, match="another run"):
        finish(*calls[0])
    assert folder_bytes(tmp_path / "twice") == folder_bytes(tmp_path / "once")


MANY_SHARDS = """
import json, resource, sys, shardkit, shardkit.loaders
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
loader = shardkit.loaders.Loader(shardkit.open(sys.argv[1]), 100, threads=8)
print(json.dumps(sorted(n for batch in loader for n in batch["number"].tolist())))
"""


def test_more_shards_than_descriptors(tmp_path):
    shardkit.convert(Numbers(1200), tmp_path, "tfrecord", shard_samples=2)
    assert json.loads(python("-c", MANY_SHARDS, tmp_path).stdout) == list(range(1200))


def test_planning_ten_million_samples(tmp_path):
    forecast = shardkit.convert(
        Numbers(10**7), tmp_path, shard_samples=100, shuffle=True, dry_run=True
    )
    assert forecast.splits[""]["shards"] == 100_000
