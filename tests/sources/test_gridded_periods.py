"""Accumulations: their periods, running totals, and what is refused when the period is unknown."""

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import UsageError
from shardkit.sources import ERA5
from tests.support.cli import in_process
from tests.support.gribs import write_messages
from tests.support.weather import frames, hours, rain, saved, seconds, since_midnight, times_of


def totals(hourly, length):
    """The total of the hours before every such hour, for as many as are whole."""
    summed = hourly.tp.astype("f8").rolling(valid_time=length).sum().dropna("valid_time")
    return summed[summed.valid_time.dt.hour % length == 0]


def assert_holds(source, expected):
    assert times_of(source) == seconds(expected.valid_time.values)
    assert np.allclose(frames(source)[:, 0], expected, rtol=0, atol=2e-5)


def accumulated(start, first, last, value):
    keys = {"dataDate": 20240101, "dataTime": 100 * start, "productDefinitionTemplateNumber": 8}
    return keys | {"paramId": 228228, "stepRange": f"{first}-{last}"}, value


def amounts(source):
    """By hour since the first run's start."""
    zero = seconds(["2024-01-01"])[0]
    return {(s["time"] - zero) // 3600: round(float(s["data"].mean()), 3) for s in source}


def fallen(first, last):
    """With as many millimetres in each hour as its number."""
    return sum(range(first + 1, last + 1))


@pytest.mark.parametrize(
    "firsts",
    [
        lambda last: [last - 1],
        lambda last: [0],
        lambda last: [(last - 1) // 6 * 6],
        lambda last: {0, (last - 1) // 6 * 6},
    ],
    ids=["hourly", "since the start", "buckets", "both, as in GFS"],
)
@pytest.mark.parametrize("step", [1, 4, 6, 12])
def test_grib_step_ranges(tmp_path, firsts, step):
    ranges = [(first, last) for last in range(1, 13) for first in firsts(last)]
    path = write_messages(tmp_path / "a", [accumulated(0, *r, fallen(*r)) for r in ranges])
    source = ERA5(path, step=f"{step}h", accumulate="sum")
    assert amounts(source) == {t: fallen(t - step, t) for t in range(step, 13, step)}
    assert source.attrs["accumulated_hours"] == {"tp": step}


def test_running_totals_are_kept_unless_asked_and_claim_no_period(tmp_path):
    path = write_messages(tmp_path / "a", [accumulated(0, 0, t, t) for t in range(0, 13, 3)])
    kept = ERA5(path)
    assert amounts(kept) == {t: t for t in range(0, 13, 3)}
    assert "accumulated_hours" not in kept.attrs
    assert "as running totals" in kept.notes[0]
    with pytest.raises(UsageError, match="tp is a running total, so a step of 6h needs a choice"):
        ERA5(path, step="6h")
    assert amounts(ERA5(path, accumulate="sum")) == {3: 3, 6: 3, 9: 3, 12: 3}
    assert amounts(ERA5(path, accumulate="sum", start="2024-01-01T09")) == {9: 3, 12: 3}


def test_a_total_is_never_subtracted_from_that_of_another_run(tmp_path):
    runs = [(0, 1), (6, 100)]
    messages = [accumulated(at, 0, t, t * rate) for at, rate in runs for t in range(0, 13, 3)]
    path = write_messages(tmp_path / "a", messages)
    latest = ERA5(path, accumulate="sum", runs="latest")
    assert amounts(latest) == {3: 3, 6: 3, 9: 300, 12: 300, 15: 300, 18: 300}
    late = ERA5(path, accumulate="sum", forecast_hours="9..12")
    assert amounts(late) == {9: 3, 12: 3, 15: 300, 18: 300}


@pytest.mark.parametrize(("name", "sign"), [("tp", 0), ("sshf", -0.7)])
@pytest.mark.parametrize(("every", "step"), [(1, 1), (1, 6), (3, 6), (1, 24)])
def test_era5_land_on_any_grid(tmp_path, name, sign, every, step):
    hourly = rain(72) + sign
    land = since_midnight(hourly)
    land = land.sel(valid_time=land.valid_time.dt.hour % every == 0).rename(tp=name)
    source = ERA5(saved(land, tmp_path / "a.nc"), step=f"{step}h", accumulate="sum")
    assert_holds(source, totals(hourly, step))
    assert f"Read {name} as accumulated since midnight" in source.notes[-1]
    assert source.attrs["accumulated_hours"] == {name: step}


@pytest.mark.parametrize(("name", "sign"), [("tp", 0), ("sshf", -0.7)])
def test_hourly_amounts_on_the_grid_of_era5_land(tmp_path, name, sign):
    hourly = (rain(48) + sign).assign_coords(latitude=[50.3, 50.2, 50.1, 50.0])
    source = ERA5(saved(hourly.rename(tp=name), tmp_path / "a.nc"), step="6h", accumulate="sum")
    assert_holds(source, totals(hourly, 6))


@pytest.mark.parametrize("is_running", [False, True])
def test_forecast_steps_in_netcdf(tmp_path, is_running):
    hourly = rain(24)
    values = hourly.tp.values.reshape(2, 12, 4, 6)
    leads = np.arange(1, 13) * np.timedelta64(1, "h")
    coordinates = {"time": hours(2, every=12), "step": leads}
    coordinates |= {"latitude": hourly.latitude, "longitude": hourly.longitude}
    stored = values.cumsum(axis=1) if is_running else values
    data = xr.Dataset({"tp": (tuple(coordinates), stored)}, coordinates)
    source = ERA5(saved(data, tmp_path / "a.nc"), step="4h", accumulate="sum")
    assert_holds(source, totals(hourly, 4))


@pytest.mark.parametrize(
    ("make", "period"),
    [
        (lambda hourly: totals(hourly, 3).to_dataset(), "3h"),
        (lambda hourly: totals(hourly, 6).to_dataset(), {"total_precipitation": "6h"}),
        (lambda hourly: hourly.copy(data={"tp": hourly.tp.values.cumsum(0)}), "since-start"),
        (lambda hourly: since_midnight(hourly).isel(valid_time=np.s_[5::6]), "since-midnight"),
    ],
)
def test_an_unknown_period_is_not_claimed_and_a_sum_needs_it(tmp_path, make, period):
    path = saved(make(rain(48)), tmp_path / "a.nc")
    assert "accumulated_hours" not in ERA5(path).attrs
    assert "is not known" in ERA5(path).notes[0]
    with pytest.raises(UsageError, match=r"a\.nc leaves in doubt .* --period"):
        ERA5(path, step="12h", accumulate="sum")
    source = ERA5(path, step="12h", accumulate="sum", period=period, start="2020-01-02")
    assert_holds(source, totals(rain(48), 12)[1:])


def test_the_ensemble_is_three_hourly_and_daily_values_claim_nothing(tmp_path):
    members = totals(rain(48), 3).expand_dims(number=[0, 1]).to_dataset()
    source = ERA5(saved(members, tmp_path / "a.nc"), members=0, step="6h", accumulate="sum")
    assert_holds(source, totals(rain(48), 6))
    daily = ERA5(saved(totals(rain(72), 24).to_dataset(), tmp_path / "b.nc"))
    assert "accumulated_hours" not in daily.attrs


def test_cf_bounds_and_cell_methods(tmp_path):
    data = totals(rain(48), 3).to_dataset(name="pr")
    ends = data.valid_time.values
    data["edges"] = ("valid_time", "two"), np.stack([ends - np.timedelta64(3, "h"), ends], 1)
    data.valid_time.attrs["bounds"] = "edges"
    data.valid_time.encoding["units"] = "hours since 2020-01-01"
    data["tasmax"] = data.pr.assign_attrs(cell_methods="area: mean valid_time: maximum")
    data.pr.attrs["cell_methods"] = "area: valid_time: sum"
    source = ERA5(saved(data, tmp_path / "a.nc"), step="12h", accumulate="sum")
    assert_holds(source, totals(rain(48), 12))
    assert source.attrs["accumulated_hours"] == {"pr": 12}
    assert source.notes == [
        "tasmax is the maximum over only 3h before each time, though the steps are 12h apart"
    ]


@pytest.mark.parametrize(("name", "word"), [("mx2t", "maximum"), ("mtpr", "mean")])
def test_thinning_a_statistic_is_reported(tmp_path, name, word):
    path = saved(rain(12).rename(tp=name), tmp_path / "a.nc")
    assert f"{name} is the {word} over only" in ERA5(path, step="6h").notes[0]
    assert ERA5(path).notes == []


def test_a_step_range_that_the_values_contradict_is_not_trusted(tmp_path):
    messages = [accumulated(0, t - 1, t, t) for t in range(1, 25)]
    messages += [(keys | {"dataDate": 20240102}, value) for keys, value in messages[:6]]
    path = write_messages(tmp_path / "a", messages)
    with pytest.raises(UsageError, match="leaves in doubt"):
        ERA5(path, step="6h", accumulate="sum")
    source = ERA5(path, step="6h", accumulate="sum", period="since-midnight")
    assert amounts(source) == dict.fromkeys(range(6, 31, 6), 6)


def test_the_command_names_a_variable_of_its_own_and_it_is_verified(tmp_path):
    path = saved(since_midnight(rain(24)).rename(tp="RAIN"), tmp_path / "a.nc")
    command = f"convert era5 {path} -o {tmp_path}/out --workers 1 --accumulate sum --period"
    assert "'tp', which is not" in in_process(f"{command} tp=1h", status=2)
    in_process(f"{command} RAIN=since-midnight")
    assert_holds(shardkit.open(tmp_path / "out"), rain(24).tp)
    assert not shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings
