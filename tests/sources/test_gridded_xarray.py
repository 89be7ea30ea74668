"""xarray Datasets as input."""

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError
from shardkit.sources import ERA5, Gridded
from tests.support.cli import python
from tests.support.weather import frames, frames_of, hours, packed, saved, weather


def in_files(data, folder):
    for name, part in (("a.nc", np.s_[:5]), ("b.nc", np.s_[5:])):
        saved(data.isel(valid_time=part), folder / name)
    return xr.open_mfdataset(f"{folder}/*.nc")


def in_zarr(data, folder, **options):
    store = saved(data, folder / "a.zarr", mode="w", encoding={"t2m": {"chunks": (4, 4, 6)}})
    return xr.open_dataset(store, consolidated=False, **options)


OPENERS = {
    "memory": lambda data, folder: data,
    "netcdf": lambda data, folder: xr.open_dataset(saved(data, folder / "a.nc")),
    "zarr": in_zarr,
    "files with dask": in_files,
    "zarr with dask": lambda data, folder: in_zarr(data, folder, chunks={}),
}


@pytest.mark.parametrize("kind", OPENERS)
def test_a_dataset_is_resumed_only_while_it_is_the_same(tmp_path, kind):
    def convert(data, **options):
        with OPENERS[kind](data, tmp_path) as opened:
            return [
                shardkit.convert(
                    ERA5(each), tmp_path / "out", shard_samples=4, workers=1, **options
                )
                for each in (opened, opened.copy(deep=True))
            ]

    data = weather(hours(12))
    _, again = convert(data)
    assert "already" in str(again)
    assert np.array_equal(frames(shardkit.open(tmp_path / "out")), frames_of(data))
    data.t2m[6, 2, 3] = 0  # Neither the first nor the last of its shard.
    with pytest.raises(UsageError, match="would differ"):
        convert(data)


@pytest.mark.parametrize("kind", ["netcdf", "zarr", "files with dask", "zarr with dask"])
def test_opening_the_files_again_gives_the_same_state(tmp_path, kind):
    def state(data):
        return ERA5(data).input_state(np.arange(4))

    OPENERS[kind](weather(hours(12)), tmp_path).close()
    options = {"consolidated": False} if "zarr" in kind else {}
    open_dataset = xr.open_mfdataset if "dask" in kind else xr.open_dataset
    files = sorted(tmp_path.iterdir()) if "dask" in kind else next(tmp_path.iterdir())
    first, second = (open_dataset(files, **options) for _ in range(2))
    assert state(first) == state(second)
    assert state(first * 2) == state(second * 2) != state(first * 3)
    assert state(first) != state(first.assign_coords(latitude=-first.latitude))


def test_statistics_describe_what_was_derived_and_it_comes_back_equal(tmp_path):
    data = in_files(weather(hours(12)), tmp_path).coarsen(longitude=2).mean()
    data = xr.Dataset({"geopotential": data.z, "log_1": np.log(data.t2m)})
    shardkit.convert(Gridded(data), tmp_path / "out", workers=1)
    stored = shardkit.open(tmp_path / "out")
    assert stored.stats["data"]["mean"][0] == pytest.approx(float(data.log_1.mean()), rel=1e-6)
    expected = data.rename(valid_time="time", pressure_level="level").sortby("level")
    xr.testing.assert_equal(stored.to_xarray().load(), expected.load())
    unknown = shardkit.verify(tmp_path / "out", against_source=True, workers=1)
    assert "against_source=source" in unknown.findings[0].message
    assert not shardkit.verify(tmp_path / "out", against_source=Gridded(data), workers=1).findings


def test_each_chunk_is_computed_alone_and_only_when_read():
    computed = []

    def counting(block):
        computed.append(block.shape)
        return block

    data = weather(hours(12)).t2m.chunk(valid_time=4)
    source = ERA5(data.copy(data=data.data.map_blocks(counting, meta=data.data)))
    assert not computed
    assert np.array_equal([source[n]["data"][0] for n in range(8)], data[:8])
    assert computed == [(4, 4, 6)] * 2


def test_undecoded_datasets_lists_and_mistakes(tmp_path):
    path = saved(weather(), tmp_path / "a.nc", encoding=packed(weather()))
    raw = xr.open_dataset(path, decode_cf=False)
    assert np.array_equal(frames(ERA5(raw)), frames(ERA5(path)))
    assert np.array_equal(frames(ERA5([weather().z, weather()[["t2m"]]])), frames_of(weather()))
    for wrong in (weather().t2m.rename(None), [weather(), path]):
        with pytest.raises(UsageError, match="expected an xarray Dataset"):
            ERA5(wrong)
    data = weather().t2m.chunk()
    failing = data.copy(data=data.data.map_blocks(lambda _: {}["key"], meta=data.data))
    with pytest.raises(DataError, match="t2m in the Dataset cannot be read"):
        ERA5(failing)[0]


IN_WORKERS = """
import sys, numpy as np, xarray as xr, shardkit
from shardkit.sources import ERA5

lazy = xr.open_dataset(sys.argv[1] + "/a.nc", cache=False)
for name, data in (("lazy", lazy), ("loaded", lazy.compute())):
    shardkit.convert(ERA5(data), f"{sys.argv[1]}/{name}", shard_samples=25, workers=4)
"""


def test_forked_workers_do_not_share_an_open_file(tmp_path):
    values = np.random.default_rng(0).random((200, 90, 90), "f4")
    axes = {"time": hours(200), "lat": 89.5 - np.arange(90), "lon": np.arange(90.0)}
    data = xr.Dataset({"t2m": (tuple(axes), values)}, axes)
    saved(data, tmp_path / "a.nc", format="NETCDF3_64BIT", engine="netcdf4")
    python("-c", IN_WORKERS, tmp_path)
    for name in ("lazy", "loaded"):
        assert np.array_equal(frames(shardkit.open(tmp_path / name))[:, 0], values)
