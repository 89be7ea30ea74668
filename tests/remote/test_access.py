"""Stores that cannot be listed, and answer 403 for what is missing."""

import numpy as np
import pytest

import shardkit
from shardkit import StorageError
from shardkit.sources import ERA5, Arrays, GeoTiffs, ImageFolder
from shardkit.storage import absence
from tests.remote import data
from tests.support.foreign import npy
from tests.support.sources import Numbers, encoded, picture
from tests.support.weather import frames, frames_of, hours, saved, weather

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def as_in_a_new_process():
    absence._witnesses.get().clear()
    absence._hiding.get().clear()


@pytest.fixture(params=["bucket", "web, 403", "web, 404"])
def publish(request):
    """From a file or folder to its URL."""
    if request.param == "bucket":
        request.getfixturevalue("proxy").reset(may_list=False)
        upload = request.getfixturevalue("bucket").upload
    else:
        site = request.getfixturevalue("site")
        site.missing = int(request.param[-3:])

        def upload(path):
            (site.root / path.name).symlink_to(path)
            return f"{site.url}/{path.name}"

    def publish(path):
        as_in_a_new_process()
        return upload(path)

    return publish


def test_shards(publish, tmp_path):
    folder = data.our_shards(tmp_path / "ds", 1, count=4, shard_samples=2)
    (folder / "shard-000001.tar.idx").unlink()
    assert data.versions_in(shardkit.open(publish(folder))) == {1}
    theirs = publish(data.their_tar(tmp_path / "a.tar", 2, count=2))
    assert data.versions_in(shardkit.open(theirs)) == {2}


def test_a_raster_and_netcdf_are_converted(publish, tmp_path):
    source = GeoTiffs(publish(data.raster(tmp_path / "x.tif", 7)), tile=256)
    as_in_a_new_process()
    shardkit.convert(source, tmp_path / "out", workers=1)
    assert (shardkit.open(tmp_path / "out")[3]["image"] == 7).all()
    source = ERA5(publish(saved(weather(), tmp_path / "x.nc")))
    assert np.array_equal(frames(source), frames_of(weather()))


@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_zarr_with_a_chunk_that_was_never_written(publish, tmp_path, version):
    values = weather(hours(3))
    values["t2m"][1] = np.nan
    store = data.zarr_store(tmp_path / "x.zarr", values, zarr_format=version, consolidated=True)
    assert not [*store.glob("t2m/1.*"), *store.glob("t2m/c/1/*/*")]
    source = ERA5(publish(store))
    as_in_a_new_process()
    assert np.array_equal(source[1]["data"], frames_of(values)[1], equal_nan=True)
    shardkit.convert(source, tmp_path / "out", workers=1)
    assert np.array_equal(
        frames(shardkit.open(tmp_path / "out")), frames_of(values), equal_nan=True
    )


def test_zarr_that_is_not_consolidated_says_so(publish, tmp_path):
    with pytest.raises(StorageError, match="consolidate_metadata"):
        ERA5(publish(data.zarr_store(tmp_path / "x.zarr")))


@pytest.mark.parametrize(("missing", "denied"), [(403, "."), (404, "t2m/2")])
def test_lost_access_is_never_a_fill_value(site, missing, denied):
    site.missing = missing
    data.zarr_store(site.root / "x.zarr", zarr_format=2, consolidated=True)
    source = ERA5(f"{site.url}/x.zarr")
    site.denies = denied
    with pytest.raises(StorageError, match="access is denied"):
        source[2]


def test_a_chunk_that_may_be_forbidden_is_reported(site, caplog):
    site.missing, site.denies = 403, "t2m/2"
    data.zarr_store(site.root / "x.zarr", zarr_format=2, consolidated=True)
    assert np.isnan(ERA5(f"{site.url}/x.zarr")[2]["data"][0]).all()
    assert "403 for t2m/2.0.0" in caplog.text


def test_presigned_urls(bucket, site, tmp_path):
    def signed(path):
        bucket.upload(path)
        as_in_a_new_process()
        return bucket.presigned(path.name)

    assert data.versions_in(shardkit.open(signed(data.their_tar(tmp_path / "a.tar", 2)))) == {2}
    (tmp_path / "x.npy").write_bytes(npy([[1.5], [2.5]]))
    (tmp_path / "x.png").write_bytes(encoded(picture(0, 8, 8), "PNG"))
    for kind, path in (
        (GeoTiffs, data.raster(tmp_path / "x.tif", 7)),
        (ERA5, saved(weather(), tmp_path / "x.nc")),
        (Arrays, tmp_path / "x.npy"),
        (ImageFolder, tmp_path / "x.png"),
    ):
        remote, local = tmp_path / f"remote{path.suffix}", tmp_path / f"local{path.suffix}"
        shardkit.convert(kind(signed(path)), remote, workers=1)
        shardkit.convert(kind(path), local, workers=1)
        assert (remote / "shard-000000.tar").read_bytes() == (
            local / "shard-000000.tar"
        ).read_bytes()
        assert "X-Amz" not in (remote / "manifest.json").read_text()
    with pytest.raises(StorageError, match="access is denied"):
        shardkit.open(bucket.presigned("a.tar")[:-4] + "0000")


def test_verify_needs_no_listing(bucket, proxy, mixed):
    url = bucket.upload(mixed["tar"])
    proxy.reset(may_list=False)
    found = shardkit.verify(url, workers=1)
    assert (found.findings, found.samples) == ([], 23)


def test_a_finished_dataset_that_may_not_be_written_is_nothing_to_do(bucket, proxy):
    shardkit.convert(Numbers(3), bucket.url("out"), workers=1)
    proxy.reset(fault_rate=1, faults=[403], only="/lock")
    assert "Nothing to do" in str(shardkit.convert(Numbers(3), bucket.url("out"), workers=1))
    with pytest.raises(shardkit.ShardkitError, match="read-only"):
        shardkit.convert(Numbers(4), bucket.url("out"), workers=1, overwrite=True)


def test_a_presigned_image_leaves_no_signature_in_the_shards(bucket, tmp_path):
    bucket.put("photos/a.jpg", encoded(picture(0, 8, 8)))
    shardkit.convert(ImageFolder(bucket.presigned("photos/a.jpg")), tmp_path, "tfrecord", workers=1)
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (b"a.jpg" in written, b"Signature" in written) == (True, False)
