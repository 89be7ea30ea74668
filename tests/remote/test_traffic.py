"""How many requests and bytes things cost, whatever is wrong with the cache or the server."""

import errno
import fcntl
import os

import psutil
import pytest

import shardkit
from shardkit.loaders import Loader
from shardkit.sources import ERA5, GeoTiffs, ImageFolder
from shardkit.storage import retries
from shardkit.storage.block_cache import BlockCache, _in_memory
from shardkit.storage.paths import locate, state_of, states_of
from tests.remote import data
from tests.support.sources import encoded, picture, rows


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return data.our_shards(tmp_path_factory.mktemp("traffic") / "ds", 1, 240, shard_samples=120)


@pytest.fixture
def epoch(site, shards):
    """Runs an epoch, and gives what it downloaded as a multiple of the data."""
    (site.root / "ds").symlink_to(shards)
    _in_memory.get().blocks.clear()

    def run(**options):
        site.sent, opened = 0, shardkit.open(f"{site.url}/ds", **options)
        samples = list(rows(Loader(opened, 16)))
        assert (len(samples), data.versions_in(samples)) == (240, {1})
        return site.sent / opened.size

    return run


def test_a_sound_cache_is_silent(epoch, caplog):
    assert (epoch() < 1.01, epoch() < 0.01, caplog.text) == (True, True, "")


def test_a_sound_cache_is_not_blamed_for_the_downloads_of_others(shards, site, tmp_path, caplog):
    (site.root / "ds").symlink_to(shards)
    for number in range(3):
        list(shardkit.open(f"{site.url}/ds", cache_dir=tmp_path / str(number)))
    assert caplog.text == ""


def test_a_server_that_ignores_ranges(epoch, site, caplog):
    site.has_ranges = False
    assert epoch() < 1.01
    assert caplog.text.count("ignores Range requests") == 1


@pytest.mark.parametrize("size", ["4MB", "100kB"])
def test_a_small_cache(epoch, size, caplog):
    assert epoch(cache_size=size) < 3
    assert caplog.text.count("raise cache_size") == 1


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("fault", ["full", "cut", "read-only", "a file", "tally"])
def test_a_cache_that_cannot_be_written(epoch, tmp_path, monkeypatch, caplog, fault):
    if fault == "full":
        monkeypatch.setattr(os, "writev", failing(errno.ENOSPC))
    elif fault == "cut":
        monkeypatch.setattr(os, "writev", lambda descriptor, parts: os.write(descriptor, b"1"))
    elif fault == "read-only":
        monkeypatch.setenv("SHARDKIT_CACHE_DIR", "/proc/cache")
    elif fault == "a file":
        (tmp_path / "cache").touch()
    else:
        (tmp_path / "cache/shardkit-blocks/tally").mkdir(parents=True)
    assert epoch() < 1.01
    assert caplog.text.count("Cannot write to the cache") == 1
    assert not list(tmp_path.glob("cache/*/*.block"))


def test_without_flock_the_cache_works_and_leaks_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    cache = BlockCache(tmp_path, 1000)
    for number in range(50):
        cache.write(f"{0:016}-{number}", bytes([number]) * 92)
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
    assert BlockCache(tmp_path, 1000).read(f"{0:016}-49", 1, 2) == bytes([49, 49])
    assert sum(path.stat().st_size for path in tmp_path.glob("*/*.block")) <= 1000


def test_damaged_blocks_of_another_tools_shard(site, tmp_path):
    data.their_tar(site.root / "a.tar", 1, count=50)
    opened = shardkit.open(f"{site.url}/a.tar")
    assert data.versions_in(opened) == {1}
    zeroed, cut, swapped, folder, last = sorted(tmp_path.glob("cache/*/*.block"))
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    os.truncate(cut, 999)
    folder.replace(swapped)
    folder.mkdir()
    last.unlink()
    os.mkfifo(last)
    assert data.versions_in(opened) == data.versions_in(shardkit.open(f"{site.url}/a.tar")) == {1}


def test_sidecars_cost_one_listing(bucket, proxy, tmp_path):
    url = bucket.upload(data.raster(tmp_path / "x.tif", 1))
    proxy.reset()
    shardkit.convert(GeoTiffs(url, tile=256), tmp_path / "out", workers=1)
    others = [
        path for _, path, _ in proxy.log if not path.endswith("x.tif") and "x.tif?" not in path
    ]
    assert len(others) == 1, others


def test_sidecars_are_sought_once_on_a_web_server(site, tmp_path):
    data.raster(site.root / "x.tif", 1)
    shardkit.convert(GeoTiffs(f"{site.url}/x.tif", tile=256), tmp_path / "out", workers=1)
    others = [path for _, path in site.log if path != "/x.tif"]
    assert len(others) <= 6, others


def test_images_and_chunks_cost_a_request_each(bucket, proxy, tmp_path):
    for number in range(12):
        bucket.put(f"photos/{number % 2}/{number}.jpg", encoded(picture(number, 8, 8)))
    store = bucket.upload(data.zarr_store(tmp_path / "x.zarr", zarr_format=2))
    for source, part in ((ImageFolder(bucket.url("photos")), ".jpg"), (ERA5(store), ".0.0")):
        proxy.reset()
        shardkit.convert(source, tmp_path / part, shard_samples=2, workers=1)
        assert {method for method, path, _ in proxy.log if path.endswith(part)} == {"GET"}


def test_states_from_a_listing_are_those_of_single_requests(bucket):
    names = ["a/1", "a.b", "a/10", "b é", "c/d/e"]
    for name in names:
        bucket.put(name, name.encode())
    urls = list(map(bucket.url, names))
    assert states_of([*urls, bucket.url("b")]) == [*map(state_of, urls), None]


@pytest.mark.parametrize(("fault", "signed"), [(None, 3), (403, 1), (503, 3)])
def test_further_ranges_go_by_a_signed_url(bucket, proxy, monkeypatch, fault, signed):
    from shardkit.storage.stores import store_for
    from shardkit.storage.stores.signed import SignedRanges

    monkeypatch.setattr(store_for("s3"), "_signed", SignedRanges())
    monkeypatch.setattr(retries, "_PAUSES", (0, 0))
    bucket.put("a+b é", b"0123")
    url = locate(bucket.url("a+b é"))
    proxy.reset(fault_rate=bool(fault), faults=[fault], only="X-Amz-Signature")
    assert url.read_range(0, 1) == b"0"
    if fault == 503:
        with pytest.raises(shardkit.StorageError, match=r"failed 3 times.*503"):
            url.read_range(1, 1)
    else:
        assert [url.read_range(at, 1) for at in (1, 2, 3)] == [b"1", b"2", b"3"]
    passed = [path for _, path, _ in proxy.log if "X-Amz-Signature" in path]
    assert len(passed + proxy.injected) == signed
