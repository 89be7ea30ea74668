"""Time steps back in xarray, by `to_xarray` and by the engine."""

import pickle
from unittest import mock

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError
from shardkit.datasets.xarray_engine import Engine
from shardkit.series import Normalization, split_by_date, stored_as
from shardkit.sources import ERA5
from tests.support import needs
from tests.support.steps import HOUR, stamps, steps
from tests.support.weather import hours, saved, weather

DAYS = {"train": (None, "2020-01-01"), "val": ("2020-01-02", None)}


@pytest.fixture(scope="module")
def data():
    data = weather(hours(7)).rename(valid_time="time", pressure_level="level").sortby("level")
    data["lsm"] = ("latitude", "longitude"), np.random.default_rng(0).random((4, 6), "f4")
    return data


@pytest.fixture(scope="module")
def source(data, tmp_path_factory):
    return ERA5(saved(data, tmp_path_factory.mktemp("input") / "in.nc"))


@pytest.fixture(scope="module")
def folder(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    shardkit.convert(source, folder, shard_samples=3, workers=1)
    return folder


@pytest.mark.parametrize("format", ["tar", "tfrecord", "beton"])
def test_a_converted_dataset_equals_its_input(data, source, format, tmp_path):
    shardkit.convert(source, tmp_path, format, shard_samples=3, shuffle=True, workers=1)
    back = pickle.loads(pickle.dumps(shardkit.open(tmp_path).to_xarray()))
    xr.testing.assert_equal(back, data)
    assert (back.t2m.units, back.z.units, back.latitude.units) == (
        "K",
        data.z.units,
        "degrees_north",
    )
    assert (back.z.dtype, back.time.dtype) == (data.z.dtype, data.time.dtype)


@pytest.mark.parametrize(
    "chosen",
    [
        {"time": 2},
        {"time": [5, 0, 5], "level": 1, "longitude": [4, 1]},
        {"time": slice(None, None, -2), "latitude": slice(3, 0, -1), "longitude": -1},
        {"time": -1, "level": 0, "latitude": 2, "longitude": 3},
        {"time": slice(0), "latitude": []},
        {"latitude": xr.DataArray([3, 0], dims="at"), "longitude": xr.DataArray([1, 5], dims="at")},
    ],
)
def test_any_selection_equals_that_of_the_input(data, source, folder, chosen):
    for each in (source, shardkit.open(folder)):
        xr.testing.assert_equal(each.to_xarray().isel(chosen), data.isel(chosen))


def test_only_what_is_indexed_is_read(folder):
    from shardkit.core.lazy import ArrayInFile

    read = ArrayInFile.crop_channels
    with mock.patch.object(ArrayInFile, "crop_channels", autospec=True, side_effect=read) as spy:
        back = shardkit.open(folder).to_xarray().sortby("latitude").copy(deep=True)
        chosen = back.z.sel(time="2020-01-02T06", level=850, latitude=slice(0, 30))
        assert "z" in repr(back)
        assert not spy.called
        chosen.load()
    ((_, channels, rows, _),) = (call.args for call in spy.call_args_list)
    assert (channels.tolist(), rows) == ([2], slice(1, 3))


def test_frames_stored_normalised_come_back_physical(data, source):
    halved = stored_as(source, "float16", Normalization.of(source, workers=1))
    xr.testing.assert_allclose(halved.to_xarray(), data, atol=1, rtol=0)
    with pytest.raises(UsageError, match="stored normalised, and map"):
        halved.map(dict).to_xarray()


def test_members_and_levels_that_are_absent_are_nan(data, tmp_path):
    members = data[["z"]] + xr.DataArray(np.float32([0, 1]), {"number": [3, 7]})
    members["t"] = members.z / 2
    members = members.transpose("time", "number", ...)
    source = ERA5(saved(members, tmp_path / "in.nc"), vars=["z", "t_850"])
    back = source.subset(slice(1, None)).to_xarray()
    members["t"] = members.t.where(members.level == 850)
    members = members.where((members.time > members.time[0]) | (members.number == 7))
    xr.testing.assert_equal(back, members)


def test_the_orography_has_a_name_apart_from_the_levels():
    source = steps([0], ["z_500", "t2m", "wind", "wind_100"])
    source.static = {"z": np.ones((3, 4), "f4")}
    others = ["wind_at_surface", "wind", "geopotential_at_surface"]
    assert list(source.to_xarray()) == ["z", "t2m", *others]
    assert list(source.to_xarray(names="long")) == ["geopotential", "2m_temperature", *others]


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "standard"])
def test_dates_are_in_their_calendar(calendar):
    source = steps(stamps([(2300, 2, 28), (2300, 3, 1)], calendar), calendar=calendar)
    time = source.to_xarray().time
    assert time.dt.strftime("%F").values.tolist() == ["2300-02-28", "2300-03-01"]
    assert time.dt.calendar == calendar.replace("standard", "proleptic_gregorian")


def test_the_engine_joins_splits_or_opens_one(data, source, folder, tmp_path):
    xr.testing.assert_equal(xr.open_dataset(folder, engine=Engine), data)
    shardkit.convert(split_by_date(source, DAYS), tmp_path, workers=1)
    xr.testing.assert_equal(xr.open_dataset(tmp_path, engine=Engine), data)
    val = xr.open_dataset(tmp_path, engine=Engine, group="val", drop_variables="lsm")
    xr.testing.assert_equal(val, data.drop_vars("lsm").sel(time="2020-01-02"))
    with pytest.raises(UsageError, match=r"no split 'test'.* train, val"):
        xr.open_dataset(tmp_path, engine=Engine, group="test")


def test_dask_reads_a_step_at_a_time(data, folder):
    needs.extra("dask")
    chunked = xr.open_dataset(folder, engine=Engine, chunks={})
    assert chunked.z.chunks == ((1,) * 7, (2,), (4,), (6,))
    xr.testing.assert_equal(chunked.max("time").compute(), data.max("time"))


def test_real_files_equal_what_xarray_reads(real_data):
    path = real_data / "era5/old_pl_ensemble.nc"
    with xr.open_dataset(path) as given:
        expected = given.isel(time=[0, -1]).sortby("level").astype("f4")
        xr.testing.assert_equal(ERA5(path).to_xarray().isel(time=[0, -1]), expected)


def test_what_is_not_one_series_is_refused():
    source = steps([0, 6 * HOUR])
    with pytest.raises(DataError, match="comes twice"):
        (source + source).to_xarray()
    with pytest.raises(UsageError, match="needs time steps"):
        source.windows().to_xarray()
    with pytest.raises(UsageError, match="'short' or 'long', not 'cf'"):
        source.to_xarray(names="cf")
