"""Forecast runs, step types, and ERA5T beside final ERA5."""

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError
from shardkit.sources import ERA5
from tests.support.cli import in_process, python
from tests.support.gribs import write_messages
from tests.support.weather import frames, frames_of, hours, saved, seconds, times_of, weather

HOUR = 3600


def keys(times):
    return np.datetime_as_string(times, "s").tolist()


@pytest.fixture
def two_runs(tmp_path):
    """Each value is 100 times its run's hour, plus its lead."""
    messages = [
        ({"shortName": "2t", "dataDate": 20200101, "dataTime": start, "step": lead}, start + lead)
        for start in (0, 1200)
        for lead in (0, 6, 12)
    ]
    return write_messages(tmp_path / "ifs.grib", messages)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("--runs latest", [0, 6, 1200, 1206, 1212]),
        ("--forecast-hours 6..12", [6, 12, 1206, 1212]),
        ("--forecast-hours 12", [12, 1212]),
        ("--forecast-hours 0,6h", [0, 6, 1200, 1206]),
    ],
)
def test_overlapping_runs_can_be_chosen_between(two_runs, tmp_path, options, values):
    in_process(f"convert era5 {two_runs} -o {tmp_path}/out --workers 1 {options}")
    data, zero = shardkit.open(tmp_path / "out"), seconds(hours(1))[0]
    assert frames(data)[:, 0, 0, 0].tolist() == values
    for sample, value in zip(data, values, strict=True):
        start, lead = divmod(value, 100)
        assert (sample["init_time"], sample["lead"]) == (zero + start * HOUR, lead * HOUR)
        assert sample["time"] == zero + (start + lead) * HOUR
    assert len(data.windows(lead="12h"))
    assert "t2m" in data.to_xarray()
    assert not shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings


def test_overlapping_runs_need_a_choice(two_runs):
    with pytest.raises(DataError, match=r"leads of 0h and 12h, in .*ifs\.grib; pass --runs latest"):
        ERA5(two_runs)
    with pytest.raises(UsageError, match="the inputs have 0, 6, 12"):
        ERA5(two_runs, forecast_hours=24)


def test_a_weatherbench_forecast_keeps_its_start_and_lead(tmp_path):
    starts = weather(hours(4))[["t2m"]].rename(valid_time="time")
    leads = np.array([24, 72], "timedelta64[h]")
    forecast = xr.concat([starts, starts + 1], "prediction_timedelta")
    forecast = forecast.assign_coords(prediction_timedelta=leads)
    whole = ERA5(saved(forecast, tmp_path / "a.zarr"), forecast_hours=72)
    one = ERA5(saved(forecast.isel(prediction_timedelta=1), tmp_path / "b.zarr"))
    for source in (whole, one):
        assert times_of(source) == seconds(hours(4, "2020-01-04"))
        assert [(s["init_time"], s["lead"]) for s in source] == [
            (start, 72 * HOUR) for start in seconds(hours(4))
        ]
        assert np.array_equal(frames(source)[:, 0], starts.t2m + 1)


def test_instant_and_averaged_fields_of_one_name(tmp_path):
    rate = {"centre": "kwbc", "parameterCategory": 6, "parameterNumber": 1}
    mean = rate | {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": 0}
    messages = [(rate | {"step": lead}, lead) for lead in (3, 6)]
    messages += [(mean | {"stepRange": f"{lead - 3}-{lead}"}, -lead) for lead in (3, 6)]
    path = write_messages(tmp_path / "gfs.grib", messages)
    with pytest.raises(DataError, match=r"'avg' in .* and 'instant' in .*--step-type"):
        ERA5(path)
    assert frames(ERA5(path, step_type="instant"))[:, 0, 0, 0].tolist() == [3, 6]
    assert frames(ERA5(path, step_type="avg"))[:, 0, 0, 0].tolist() == [-3, -6]


def test_one_name_on_several_kinds_of_surface(tmp_path):
    messages = [({"typeOfLevel": "surface"}, 280), ({"typeOfLevel": "tropopause"}, 210)]
    source = ERA5(write_messages(tmp_path / "gfs.grib", messages))
    assert source.schema["data"].channels == ("t_surface", "t_tropopause")
    assert source[0]["data"][:, 0, 0].tolist() == [280, 210]


def test_monthly_mean_rates_join_the_other_variables(tmp_path):
    months = np.array(["2020-01", "2020-02"], "datetime64[ns]")
    rate = weather(months + np.timedelta64(6, "h"))[["t2m"]].rename(t2m="avg_tprate")
    rate.avg_tprate.attrs["GRIB_stepType"] = "avgid"
    source = ERA5([saved(weather(months), tmp_path / "a.nc"), saved(rate, tmp_path / "b.nc")])
    assert (times_of(source), source.notes) == (seconds(months), [])


def test_final_data_wins_over_era5t_in_new_downloads(tmp_path):
    early = (weather() + 1).assign_coords(expver=("valid_time", ["0005"] * 6))
    saved(early, tmp_path / "a.nc")
    saved(weather(hours(4)).assign_coords(expver="0001"), tmp_path / "b.nc")
    made = shardkit.convert(ERA5(f"{tmp_path}/*.nc"), tmp_path / "out", workers=1)
    data = shardkit.open(tmp_path / "out")
    assert np.array_equal(frames(data), [*frames_of(weather())[:4], *frames_of(early)[4:]])
    assert data.attrs["provisional"] == keys(hours(6)[4:])
    assert "ERA5T, which may still change: 2 samples" in str(made)
    assert "provisional" not in ERA5(tmp_path / "b.nc").attrs


@pytest.mark.parametrize("final_steps", [0, 1, 4, 6])
def test_era5t_in_an_old_download_and_in_arco(tmp_path, final_steps):
    data = weather()[["t2m"]]
    is_final = xr.DataArray(np.arange(6) < final_steps, dims="valid_time")
    old = xr.concat([data.where(~is_final), data.where(is_final)], "expver")
    stop = str(hours(7, "2019-12-31T18")[final_steps])[:13]
    arco = data.assign_attrs(valid_time_stop=stop, valid_time_stop_era5t="2020-01-02")
    for path in (
        saved(old.assign_coords(expver=[5, 1]), tmp_path / "old.nc"),
        saved(arco, tmp_path / "arco.zarr"),
    ):
        assert ERA5(path).attrs.get("provisional", []) == keys(hours(6)[final_steps:])


def test_a_file_with_text_may_be_open_several_times(tmp_path):
    path = saved(weather().assign_coords(expver="0005"), tmp_path / "a.nc")
    program = f"""
from shardkit.sources import ERA5
first = ERA5({str(path)!r})
first[0]
print([len(ERA5({str(path)!r}).attrs["provisional"]) for _ in range(20)][-1])
"""
    assert python("-c", program).stdout == "6\n"


def test_era5t_in_grib(tmp_path):
    messages = [
        ({"marsClass": "ea", "expver": expver, "dataDate": 20200101, "dataTime": time}, int(expver))
        for expver, time in [("0005", 0), ("0005", 600), ("0001", 0)]
    ]
    source = ERA5(write_messages(tmp_path / "a.grib", messages, "regular_ll_sfc_grib1"))
    assert frames(source)[:, 0, 0, 0].tolist() == [1, 5]
    assert source.attrs["provisional"] == ["2020-01-01T06:00:00"]
