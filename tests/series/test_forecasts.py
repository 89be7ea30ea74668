"""Predictions written as forecasts, and read by xarray."""

import numpy as np
import pytest
import xarray as xr

from shardkit import DataError, UsageError
from shardkit.loaders import Loader
from shardkit.series import Normalization, stored_as, write_forecasts
from shardkit.sources import ERA5
from tests.support.steps import stamps, steps
from tests.support.weather import hours, saved, weather

SUFFIXES = [".zarr", ".nc"]
LEAD = "prediction_timedelta"


@pytest.fixture(scope="module")
def data():
    return weather(hours(9)).rename(pressure_level="level").sortby("level")


@pytest.fixture(scope="module")
def source(data, tmp_path_factory):
    return ERA5(saved(data, tmp_path_factory.mktemp("input") / "in.nc"))


def perfect(pairs, **options):
    """Each batch with its own targets, but for nonsense in the filler rows."""
    for batch in Loader(pairs, 3, **options):
        prediction = batch["targets"].copy()
        prediction[~batch["__valid__"]] = -999
        yield batch, prediction


def assert_true_to(data, forecasts, atol=0):
    valid_time = forecasts.time + forecasts[LEAD]
    assert (forecasts.valid_time == valid_time).all()
    expected = data[list(forecasts)].sel(valid_time=valid_time)
    for name, found in forecasts.items():
        assert np.allclose(
            found, expected[name].transpose(*found.dims), rtol=0, atol=atol, equal_nan=True
        )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_forecasts_are_physical_in_order_and_without_filler(data, source, suffix, tmp_path):
    figures = Normalization.of(source, workers=1)
    pairs = source.windows(lead=["12h", "6h"], normalize=figures)
    path = tmp_path / f"new/forecasts{suffix}"
    assert write_forecasts(pairs, perfect(pairs, shuffle=True), path) == 7
    assert list(path.parent.iterdir()) == [path]
    with xr.open_dataset(path) as forecasts:
        assert forecasts.z.dims == ("time", LEAD, "level", "latitude", "longitude")
        assert forecasts.t2m.dims == ("time", LEAD, "latitude", "longitude")
        assert np.array_equal(forecasts.time, hours(7))
        assert np.array_equal(forecasts[LEAD], np.array([6, 12], "timedelta64[h]"))
        assert (forecasts.level.values.tolist(), forecasts.t2m.units) == ([500, 850], "K")
        assert np.array_equal(forecasts.latitude, data.latitude)
        assert_true_to(data, forecasts, atol=0.001)


def test_residuals_become_states_even_if_the_inputs_lack_the_targets(data, source, tmp_path):
    stored = stored_as(source, "float32", Normalization.of(source, workers=1))
    pairs = stored.windows("z", "t2m", normalize=True, residual={"t2m": 4}, init_hours=[0, 12])
    write_forecasts(pairs, perfect(pairs), tmp_path / "f.nc")
    forecasts = xr.load_dataset(tmp_path / "f.nc")
    assert np.array_equal(forecasts.time, hours(4, every=12))
    assert_true_to(data, forecasts, atol=0.001)

    states = [(batch, np.full_like(batch["targets"], 300)) for batch in Loader(pairs, 3)]
    write_forecasts(pairs, states, tmp_path / "f.nc", physical=True, names="long", overwrite=True)
    assert (xr.load_dataset(tmp_path / "f.nc")["2m_temperature"] == 300).all()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_rank_writes_only_its_starts(data, source, suffix, tmp_path):
    pairs, parts = source.windows(lead=["6h", "12h"]), []
    for rank in range(2):
        path = tmp_path / f"{rank}{suffix}"
        with pytest.warns(UserWarning, match="forecasts for only [34] of the 7 windows"):
            write_forecasts(pairs, perfect(pairs, rank=rank, world_size=2), path)
        parts.append(xr.load_dataset(path))
    forecasts = xr.concat(parts, "time").sortby("time")
    assert np.array_equal(forecasts.time, hours(7))
    assert_true_to(data, forecasts)


def test_members_and_variables_on_other_levels(data, tmp_path):
    members = data[["z"]] + xr.DataArray(np.float32([0, 1]), {"number": [3, 7]})
    members["t"] = members.z / 2
    pairs = ERA5(saved(members, tmp_path / "in.nc")).windows(targets=["t_850", "z"])
    write_forecasts(pairs, perfect(pairs), tmp_path / "f.zarr")
    forecasts = xr.load_dataset(tmp_path / "f.zarr")
    assert forecasts.t.dims == ("time", "number", LEAD, "level", "latitude", "longitude")
    assert_true_to(members.assign(t=members.t.where(members.level == 850)), forecasts)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_months_in_a_models_calendar_on_cells(suffix, tmp_path):
    times = stamps([(2001, month, 16) for month in range(1, 6)], "360_day")
    source = steps(times, plane=(5,), dims=["cell"], calendar="360_day")
    source.static = {"latitude": np.arange(5.0), "longitude": -np.arange(5.0)}
    pairs = source.windows(lead=["1mo", "3mo"])
    write_forecasts(pairs, perfect(pairs), tmp_path / f"f{suffix}")
    forecasts = xr.load_dataset(tmp_path / f"f{suffix}")
    assert (forecasts[LEAD].values.tolist(), forecasts[LEAD].units) == ([1, 3], "months")
    assert forecasts.valid_time.dt.month.values.tolist() == [[2, 4], [3, 5]]
    assert forecasts.time.dt.calendar == "360_day"
    assert np.array_equal(forecasts.b, source.frames[[[1, 3], [2, 4]], 1])
    assert np.array_equal(forecasts.b.longitude, source.static["longitude"])


def test_mistakes_leave_an_earlier_store_as_it_was(data, source, tmp_path):
    pairs, path = source.windows(), tmp_path / "f.zarr"
    good = list(perfect(pairs))
    write_forecasts(pairs, good, path)
    batch, prediction = good[0]
    for given, error, message in [
        ([], DataError, "no prediction"),
        (good * 2, DataError, "has two predictions"),
        ([batch], UsageError, "pairs of a batch and its prediction"),
        ([(prediction, batch)], UsageError, "begin with a batch that has time"),
        ([(batch, prediction[:, :2])], UsageError, r"\(3, 2, 4, 6\), and must .* \(3, 3, 4, 6\)"),
        ([({"time": batch["time"] + 1}, prediction)], DataError, "and these windows do not"),
    ]:
        with pytest.raises(error, match=message):
            write_forecasts(pairs, given, path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert_true_to(data, xr.load_dataset(path))


def test_what_cannot_be_written_is_refused_at_once(source, tmp_path):
    pairs = source.windows()
    (tmp_path / "mine.zarr").mkdir()
    for arguments, message in [
        ((pairs, [], tmp_path / "f.grib"), "ends in .zarr or .nc"),
        ((pairs, [], "memory://f.zarr"), "a local path"),
        ((pairs, [], tmp_path / "mine.zarr"), "exists; pass overwrite=True"),
        ((source, [], tmp_path / "f.nc"), r"what windows\(\) returned"),
        ((source.windows(lead=["6h", "6h"]), [], tmp_path / "f.nc"), "lead names 6h twice"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_forecasts(*arguments)
    with pytest.raises(UsageError, match="no Zarr store"):
        write_forecasts(pairs, [], tmp_path / "mine.zarr", overwrite=True)
