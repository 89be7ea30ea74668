"""Axes are found by their CF attributes, in any calendar."""

import cftime
import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError
from shardkit.sources import ERA5, Gridded
from tests.support.cli import shardkit_cli
from tests.support.weather import frames, frames_of, hours, saved, seconds, times_of, weather


def test_axes_are_found_by_their_attributes(tmp_path):
    data = weather().rename(valid_time="a", pressure_level="b", latitude="c", longitude="d")
    data.b.attrs, data.c.attrs = {"units": "millibar"}, {"units": "degree_N"}
    data.d.attrs = {"standard_name": "longitude"}
    data = data.expand_dims(e=[3]).assign_coords(height=((), 2.0, {"axis": "Z", "units": "m"}))
    data.e.attrs = {"standard_name": "realization"}
    data.t2m.attrs["positive"] = "down"
    path = saved(data.transpose("d", "b", ...), tmp_path / "a.nc")
    shardkit_cli("convert", "gridded", path, "--members", "3", "-o", tmp_path / "out")
    found = shardkit.open(tmp_path / "out")
    assert Gridded is ERA5
    assert found.schema["data"].channels == ("t2m", "z_500", "z_850")
    assert times_of(found) == seconds(hours(6))
    assert np.array_equal(frames(found), frames_of(weather()))


@pytest.mark.parametrize("chunks", [None, (1, 5, 4, 6), (2, 3, 2, 6)])
def test_start_times_by_forecast_hours(tmp_path, chunks):
    values = weather(hours(15)).t2m.values
    coordinates = {
        "forecast_initial_time": hours(3, every=5),
        "forecast_hour": ("forecast_hour", np.arange(1, 6), {"units": "hours"}),
        "latitude": weather().latitude,
        "longitude": weather().longitude,
    }
    data = xr.Dataset({"VAR": (tuple(coordinates), values.reshape(3, 5, 4, 6))}, coordinates)
    encoding = {"VAR": {"chunksizes": chunks}} if chunks else {}
    source = Gridded(saved(data, tmp_path / "a.nc", encoding=encoding))
    assert times_of(source) == seconds(hours(15, "2020-01-01T01", every=1))
    assert np.array_equal(frames(source)[:, 0], values)


def in_calendar(calendar, start="2000-02-20", periods=20, freq="D"):
    dates = xr.date_range(start, periods=periods, freq=freq, calendar=calendar, use_cftime=True)
    return weather(hours(periods))[["t2m"]].assign_coords(valid_time=dates)


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap", "julian"])
def test_a_model_calendar_gives_whole_windows(tmp_path, calendar):
    data = in_calendar(calendar)
    shardkit.convert(Gridded(saved(data, tmp_path / "a.nc")), tmp_path / "out", workers=1)
    found, dates = shardkit.open(tmp_path / "out"), data.valid_time.values
    assert (found.attrs["calendar"], list(found.notes)) == (calendar, [])
    assert times_of(found) == cftime.date2num(dates, "seconds since 1970-01-01").tolist()
    assert [sample["__key__"] for sample in found] == [date.isoformat() for date in dates]
    assert len(found.windows(lead="5d")) == 15
    assert f"{dates[-1].isoformat()}, {calendar} calendar" in str(shardkit.info(tmp_path / "out"))


def test_dates_are_those_of_the_calendar(tmp_path):
    path = saved(in_calendar("360_day"), tmp_path / "a.nc")
    assert len(Gridded(path, start="2000-02-29", end="2000-02-30")) == 2
    with pytest.raises(DataError, match=r"calendars differ: 360_day in .*a\.nc and noleap"):
        Gridded([path, saved(in_calendar("noleap", "2001-01-01"), tmp_path / "b.nc")])


def test_means_that_are_stamped_in_the_middle_of_the_month_have_no_gaps(tmp_path):
    data = in_calendar("noleap", "2000-01-01", 15, "MS")
    starts = data.valid_time.values
    data = data.isel(valid_time=np.s_[:-1]).assign_coords(
        valid_time=starts[:-1] + np.diff(starts) / 2
    )
    source = Gridded(saved(data, tmp_path / "a.nc"))
    assert (source.notes, len(source.windows(lead="1mo"))) == ([], 13)


def test_days_in_floating_point_are_rounded_to_the_second(tmp_path):
    days = "valid_time", np.arange(6) / 24 * (1 - 1e-9), {"units": "days since 2020-01-01"}
    path = saved(weather().assign_coords(valid_time=days), tmp_path / "a.nc")
    assert times_of(Gridded(path)) == seconds(hours(6, every=1))


def test_times_that_give_no_dates_are_not_called_damage(tmp_path):
    months = "valid_time", np.arange(6), {"units": "months since 2020-01-01"}
    with pytest.raises(DataError, match="'months since 2020-01-01', which gives no dates"):
        Gridded(saved(weather().assign_coords(valid_time=months), tmp_path / "a.nc"))
