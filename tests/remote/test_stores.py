import functools
import http.server
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardkit
from shardkit import Bytes, DataError, Scalar, StorageError, UsageError
from shardkit.loaders import Loader
from shardkit.sources import ERA5, Arrays, GeoTiffs, ImageFolder
from shardkit.storage import locking, retries
from tests.remote import servers
from tests.support import needs, scenes
from tests.support.cli import python, shardkit_cli
from tests.support.foreign import npy, write_tar
from tests.support.sources import (
    Listed,
    Mixed,
    Numbers,
    assert_same_sample,
    encoded,
    folder_bytes,
    picture,
    rows,
)
from tests.support.weather import frames, frames_of, hours, saved, weather


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """64 MB in 32 shards."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("large") / "large"
    samples = [{"n": n, "x": rng.bytes(100_000)} for n in range(640)]
    shardkit.convert(
        Listed({"n": Scalar(), "x": Bytes()}, samples), folder, shard_samples=20, workers=1
    )
    return folder


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "_PAUSES", (0.001,) * 8)


def numbers(batches):
    return [int(row["n"]) for row in rows(batches)]


def test_written_and_read_through_faults(bucket, proxy, mixed, format, quick_retries):
    proxy.reset(fault_rate=0.25)
    shardkit.convert(Mixed(23), bucket.url("out"), format, shard_samples=9, workers=1)
    assert bucket.contents("out") == folder_bytes(mixed[format])
    for number, sample in enumerate(shardkit.open(bucket.url("out"))):
        assert_same_sample(Mixed.schema, sample, Mixed(23)[number])
    assert shardkit.verify(bucket.url("out"), deep=True, workers=1).findings == []
    assert set(proxy.injected) == set(proxy.FAULTS)


def test_resuming_repairing_and_overwriting(bucket):
    url, convert = (
        bucket.url("out"),
        functools.partial(shardkit.convert, shard_samples=2, workers=1),
    )
    with pytest.raises(DataError, match="no luck"):
        convert(Numbers(6, {5}), url)
    with pytest.raises(DataError, match="unfinished"):
        shardkit.open(url)
    assert "Kept 2 shards" in str(convert(Numbers(6, {5}), url, on_error="skip"))
    bucket.put("out/shard-000001.tar", b"cut")
    assert "shard-000001.tar has 3 bytes" in shardkit_cli("verify", url, status=1).stderr
    assert "1 missing shard" in str(convert(Numbers(6, {5}), url))
    convert({"train": Numbers(1)}, url, "beton", overwrite=True)
    assert sorted(bucket.contents("out")) == ["train/manifest.json", "train/shard-000000.beton"]
    assert json.loads(shardkit_cli("info", url, "--json").stdout)["splits"]["train"]["samples"] == 1


def test_a_live_run_blocks_another_and_a_dead_one_does_not(bucket, monkeypatch):
    lock = shardkit.storage.paths.locate(bucket.url("out/.shardkit-staging/lock"))
    with locking.locked(lock, "busy"), pytest.raises(UsageError, match="another conversion"):
        shardkit.convert(Numbers(1), bucket.url("out"))
    bucket.put("out/.shardkit-staging/lock", b"of a run that was killed")
    monkeypatch.setattr(locking, "_SILENT_SECONDS", 0.5)
    shardkit.convert(Numbers(1), bucket.url("out"))
    assert len(bucket.contents("out")) == 3


def test_a_listing_of_over_a_thousand(bucket):
    jpeg = encoded(picture(0, 8, 8))
    for number in range(1050):
        bucket.put(f"photos/{number % 2}/{number} é.jpg", jpeg)
    source = ImageFolder(bucket.url("photos"))
    assert (len(source), source[1049]["__key__"], source[1049]["label"]) == (1050, "1/999 é", 1)


def test_lasting_faults_fail_with_the_url(bucket, proxy, mixed, quick_retries):
    url = bucket.upload(mixed["tar"])
    with pytest.raises(UsageError, match=f"{url}s: no such file"):
        shardkit.open(f"{url}s")
    for fault, words, requests in ((403, "access is denied", 1), (503, "failed 9 times", 9)):
        proxy.reset()
        data = shardkit.open(url)
        proxy.reset(fault_rate=1, faults=[fault], only="shard-")
        with pytest.raises(StorageError, match=f"{url}/shard-000000.tar.*{words}"):
            data.read_columns(np.array([0]))
        assert len(proxy.injected) == requests


def test_wrong_keys_are_refused_and_never_shown(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    shown = shardkit_cli("info", bucket.url("x"), "-v", status=1, allows_traceback=True).stderr
    assert (f"{bucket.url('x')}: access is denied" in shown, "wrong-secret" in shown) == (
        True,
        False,
    )


def test_an_outage_skips_no_sample(bucket, proxy, tmp_path, quick_retries):
    bucket.put("photos/a.jpg", encoded(picture(0, 8, 8)))
    source = ImageFolder(bucket.url("photos"))
    proxy.reset(fault_rate=1, faults=[500])
    with pytest.raises(StorageError):
        shardkit.convert(source, tmp_path / "out", on_error="skip")


def test_other_tools_shards_are_indexed_and_opened(bucket, tmp_path):
    for number in range(2):
        bucket.upload(write_tar(tmp_path / f"{number}.tar", {f"k{number}.cls": b"%d" % number}))
    shardkit.index(bucket.url("*.tar"), workers=1)
    shardkit.index(tmp_path, workers=1)
    assert [sample["cls"] for sample in shardkit.open(bucket.url("{0..1}.tar"))] == [0, 1]
    assert (
        shardkit.storage.paths.locate(bucket.url("1.tar.idx")).read_bytes()
        == (tmp_path / "1.tar.idx").read_bytes()
    )
    bucket.put("arrays/a.npy", npy([1.5]))
    assert Arrays(bucket.url("arrays"))[0]["data"] == [1.5]


def test_a_cog_is_read_by_range_with_its_sidecar(bucket, proxy, tmp_path, quick_retries):
    values = np.random.default_rng(0).integers(1, 2**16, (1, 2048, 2048), "uint16")
    path = scenes.scene(tmp_path / "x.tif", values, tiled=True, compress="deflate")
    bucket.upload(path)
    bucket.put(
        "x.tif.aux.xml",
        b'<PAMDataset><PAMRasterBand band="1">'
        b"<Description>nir</Description></PAMRasterBand></PAMDataset>",
    )
    proxy.reset(fault_rate=0.3)
    source = GeoTiffs(bucket.url("x.tif"), tile=256)
    top, left = (sample := source[9])["position"][:2]
    assert np.array_equal(sample["image"], values[:, top : top + 256, left : left + 256])
    assert source.schema["image"].channels == ("nir",)
    assert proxy.downloaded("x.tif") < path.stat().st_size / 5
    proxy.reset(fault_rate=1, faults=[500])
    with pytest.raises(StorageError):
        source[30]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_scenes_in_a_tar(bucket, tmp_path, mode):
    files = [scenes.scene(tmp_path / f"{n}.tif", scenes.pixels(seed=n)) for n in range(2)]
    source = GeoTiffs(bucket.upload(scenes.tarred(tmp_path / "x.tar", files, mode)))
    assert np.array_equal(source[1]["image"], scenes.pixels(seed=1))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_is_read_by_chunk(bucket, proxy, tmp_path, version, quick_retries):
    data = weather(hours(12))
    encoding = {name: {"chunks": (2, *data[name].shape[1:])} for name in data.data_vars}
    url = bucket.upload(saved(data, tmp_path / "x.zarr", zarr_format=version, encoding=encoding))
    proxy.reset(fault_rate=0.2)
    source = ERA5(url, start="2020-01-03T12")
    assert np.array_equal(frames(source), frames_of(data)[10:])
    assert not [path for _, path, _ in proxy.log if "/t2m/2" in path or "/t2m/c/2" in path]
    proxy.reset()
    source = ERA5(url)
    proxy.reset(fault_rate=1, faults=[403])
    with pytest.raises(StorageError, match="denied"):
        source[5]


def test_ranks_download_their_share_once(bucket, proxy, large, tmp_path):
    url, size, seen = bucket.upload(large), shardkit.open(large).size, []
    for rank in range(2):
        proxy.reset()
        loader = Loader(
            shardkit.open(url, cache_dir=tmp_path / f"node{rank}"), 8, rank=rank, world_size=2
        )
        seen += numbers(loader)
        assert proxy.downloaded(".tar") < 0.55 * size
    assert sorted(seen) == list(range(640))
    numbers(Loader(shardkit.open(url, cache_dir=tmp_path / "node0"), 8))
    proxy.reset()
    assert len(numbers(Loader(shardkit.open(url, cache_dir=tmp_path / "node0"), 8))) == 640
    assert proxy.downloaded(".tar") == proxy.downloaded(".idx")


def test_the_first_batch_comes_early_and_no_thread_stays(bucket, proxy, large):
    url, before = bucket.upload(large), set(threading.enumerate())
    for _ in Loader(shardkit.open(url), 8):
        assert proxy.downloaded(".tar") < 0.5 * shardkit.open(large).size
        break
    started = set(threading.enumerate()) - before
    assert not [thread for thread in started if thread.name.startswith("shardkit")]


RANK = """
import sys, shardkit, shardkit.loaders
data = shardkit.open(sys.argv[1], cache_size="24MB")
loader = shardkit.loaders.Loader(data, 7, rank=int(sys.argv[2]), world_size=2)
for epoch in range(2):
    print([n for batch in loader for n in batch["n"][batch["__valid__"]].tolist()])
"""


def test_two_ranks_share_a_small_cache_through_faults(bucket, proxy, large, tmp_path):
    url, blocks = bucket.upload(large), tmp_path / "cache/shardkit-blocks"
    blocks.mkdir(parents=True)
    (blocks / "precious.block").write_bytes(bytes(10**6))
    proxy.reset(latency=0.005, fault_rate=0.1)
    with ThreadPoolExecutor(2) as pool:
        runs, sizes = [pool.submit(python, "-c", RANK, url, rank) for rank in range(2)], []
        while not all(run.done() for run in runs):
            time.sleep(0.05)
            tally = blocks / "tally"
            sizes.append(int.from_bytes(tally.read_bytes(), "little") if tally.exists() else 0)
    for first, second in zip(
        *(map(json.loads, run.result().stdout.splitlines()) for run in runs), strict=True
    ):
        assert sorted(first + second) == list(range(640))
    assert (
        10**7
        < sum(path.stat().st_size for path in blocks.glob("*-*.block"))
        <= max(sizes)
        <= 24 * 10**6
    )
    assert (blocks / "precious.block").exists()


def test_damage_in_the_cache_is_mended_and_in_the_store_is_refused(bucket, mixed, tmp_path):
    url = bucket.upload(mixed["tar"])
    list(shardkit.open(url))
    first, second, _ = (tmp_path / "cache/shardkit-blocks").glob("*.block")
    first.write_bytes(first.read_bytes()[:999])
    second.write_bytes(bytes(second.stat().st_size))
    assert [sample["label"] for sample in shardkit.open(url)] == list(range(23))
    content = (mixed["tar"] / "shard-000000.tar").read_bytes()
    bucket.put("tar/shard-000000.tar", content[:600] + b"!" + content[601:])
    with pytest.raises(DataError, match="fails its checksum"):
        shardkit.open(url, cache_dir=tmp_path / "other")[0]


def test_a_web_server_with_a_password(mixed, tmp_path):
    needs.extra("http")

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.headers["Authorization"] else self.send_error(401)

        def log_message(self, *arguments):
            pass

    handler = functools.partial(Quiet, directory=mixed["tar"].parent)
    with http.server.ThreadingHTTPServer((servers.HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = servers.HOST
        place = f"{servers.HOST}:{server.server_address[1]}/tar"
        done = shardkit_cli(
            "convert", "shards", f"http://me:hush@{place}?token=hush", "-o", tmp_path / "out"
        )
        assert [sample["label"] for sample in shardkit.open(tmp_path / "out")] == list(range(23))
        assert (
            "hush" not in done.stdout + done.stderr + (tmp_path / "out/manifest.json").read_text()
        )
        assert shardkit.verify(f"http://me:hush@{place}", workers=1).ok
        with pytest.raises(StorageError, match=f"{place}: access is denied"):
            shardkit.open(f"http://{place}")
        server.shutdown()
