"""A reader gives the data that it opened, or an error."""

import pickle
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import DataError, StorageError
from shardkit.sources import ERA5, Arrays, GeoTiffs
from tests.remote import data
from tests.support import needs, scenes
from tests.support.weather import frames, frames_of, hours, saved, weather


def replaced():
    return pytest.raises(StorageError, match="was replaced or removed after it was opened")


def elsewhere(source):
    """The source as a worker gets it, with nothing open."""
    return pickle.loads(pickle.dumps(source))


@pytest.mark.parametrize("stamp", ["ETag", "Last-Modified"])
def test_another_tools_shard_on_a_web_server(site, stamp):
    site.stamps, url = [stamp], f"{site.url}/a.tar"
    data.their_tar(site.root / "a.tar", 1)
    opened = shardkit.open(url)
    assert data.versions_in([opened[0]]) == {1}
    data.their_tar(site.root / "a.tar", 2)
    with replaced():
        opened[29]
    with replaced():
        elsewhere(opened)[0]
    assert data.versions_in(shardkit.open(url)) == {2}
    (site.root / "a.tar").unlink()
    with replaced():
        opened[29]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_blocks_are_not_kept_for_a_server_that_shows_no_change(site, has_ranges, caplog):
    site.stamps, site.has_ranges = [], has_ranges
    for version in (1, 2):
        data.their_tar(site.root / "a.tar", version)
        assert data.versions_in(shardkit.open(f"{site.url}/a.tar")) == {version}
    assert caplog.text.count("neither ETag nor Last-Modified") == 1


def test_another_tools_shard_in_a_bucket(bucket, tmp_path):
    url = bucket.upload(data.their_tar(tmp_path / "a.tar", 1))
    opened = shardkit.open(url)
    opened[0]
    bucket.upload(data.their_tar(tmp_path / "a.tar", 2))
    with replaced():
        opened[29]
    assert data.versions_in(shardkit.open(url)) == {2}


def test_our_shards_go_by_their_content(site):
    folder = data.our_shards(site.root / "ds", 1)
    opened = shardkit.open(f"{site.url}/ds")
    opened[0]
    data.dated(folder / "shard-000000.tar", 5)
    assert data.versions_in([opened[15]]) == {1}
    data.our_shards(folder, 2)
    with pytest.raises(DataError, match="was replaced"):
        opened[29]
    assert data.versions_in(shardkit.open(f"{site.url}/ds")) == {2}


@pytest.mark.parametrize("name", ["x.tif", "x.tar", "x.vrt"])
def test_a_raster(site, tmp_path, name):
    import rasterio.shutil

    def write(version):
        scene = data.raster(site.root / "x.tif", version)
        data.dated(scenes.tarred(site.root / "x.tar", [scene]), version)

    write(1)
    rasterio.shutil.copy(site.root / "x.tif", site.root / "x.vrt", driver="VRT")
    source = GeoTiffs(f"{site.url}/{name}", tile=256)
    assert (source[0]["image"] == 1).all()
    write(2)
    for reader in (source, elsewhere(source)):
        with replaced():
            reader[3]
    with replaced():
        shardkit.convert(source, tmp_path / "out", on_error="skip", workers=1)
    assert (GeoTiffs(f"{site.url}/{name}", tile=256)[3]["image"] == 2).all()


def test_netcdf(site):
    data.dated(saved(weather(), site.root / "x.nc"), 1)
    source = ERA5(f"{site.url}/x.nc")
    data.dated(saved(weather() + 1, site.root / "x.nc"), 2)
    assert np.array_equal(frames(source), frames_of(weather()))  # From its copy.
    with replaced():
        elsewhere(source)[0]


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5"])
def test_arrays(site, name):
    needs.extra("hdf5")
    import h5py

    def write(version):
        values = np.full((4, 3), version)
        np.save(site.root / "x.npy", values)
        np.savez(site.root / "x.npz", x=values)
        with h5py.File(site.root / "x.h5", "w") as file:
            file["x"] = values
        data.dated(site.root / name, version)

    write(1)
    source = Arrays(f"{site.url}/{name}", samples="rows")
    write(2)
    with replaced():
        source[0]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr(site):
    sources = []
    for version in (2, 3):
        data.zarr_store(site.root / f"{version}.zarr", zarr_format=version, consolidated=True)
        sources.append(ERA5(f"{site.url}/{version}.zarr"))
        sources[-1][0]
    data.wait_for_the_next_second()
    for version, source in zip((2, 3), sources, strict=True):
        path = site.root / f"{version}.zarr"
        data.zarr_store(path, weather(hours(4)) + 1, zarr_format=version, consolidated=True)
        with replaced():
            source[1]
        shutil.rmtree(path)
        with replaced():  # And not the fill value.
            source[2]


def test_the_shard_of_a_zarr_array(site):
    import zarr

    def write(version):
        layout = {"shape": (4, 1 << 20), "chunks": (1, 1 << 20), "shards": (4, 1 << 20)}
        zarr.create_array(site.root / "x.zarr", dtype="f4", overwrite=True, **layout)[:] = version

    write(1)
    source = Arrays(f"{site.url}/x.zarr")
    source[0]
    write(2)
    with replaced():
        source[3]
