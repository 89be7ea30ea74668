"""Windows, dates and time features in every calendar, by months, and on cells."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError
from shardkit.loaders import Loader
from shardkit.series import Normalization, split_by_date, stored_as
from tests.support.sources import rows
from tests.support.steps import HOUR, stamps, steps
from tests.support.weather import times_of

CALENDARS = ["standard", "noleap", "all_leap", "360_day", "julian"]


def dated(calendar, start, count, freq="D"):
    dates = xr.date_range(start, periods=count, freq=freq, calendar=calendar, use_cftime=True)
    times = cftime.date2num(list(dates), "seconds since 1970-01-01", calendar).tolist()
    return dates, steps(times, **({} if calendar == "standard" else {"calendar": calendar}))


@pytest.mark.parametrize("calendar", CALENDARS)
def test_dates_and_windows_follow_the_calendar(calendar):
    dates, source = dated(calendar, "2000-01-25", 45)
    assert len(source.windows(lead=[f"{days}d" for days in range(1, 6)])) == 40
    times = np.array(times_of(source))
    assert times_of(source.between("2000-02", "2000-02")) == times[dates.month == 2].tolist()
    assert times_of(source.between(dates[35], dates[36])) == times[35:37].tolist()
    splits = split_by_date(source, {"a": (None, "2000-02"), "b": ("2000-03-01T00:00Z", 2000)})
    assert times_of(splits["b"]) == times[dates.month == 3].tolist()

    angles = 2 * np.pi * (dates.dayofyear - 1) / xr.DataArray(dates).dt.days_in_year.values
    features = [window["time_features"] for window in source.windows(lead="0h", time_features=True)]
    assert np.allclose(np.array(features)[:, 2:].T, [np.sin(angles), np.cos(angles)], atol=1e-6)


def test_days_that_only_some_calendars_have():
    _, source = dated("360_day", "0850-02-25", 10)
    assert times_of(source.between("0850-02-30", "0850-02-30")) == stamps([(850, 2, 30)], "360_day")
    assert len(source.between(850, 850)) == 10
    with pytest.raises(UsageError, match=r"360_day calendar, where that month has 30 .* 0850-03 "):
        source.between(None, "0850-03-31")
    with pytest.raises(DataError, match="run from 0850-02-25T00:00:00 to 0850-03-04T00:00:00"):
        source.between(900)
    with pytest.raises(DataError, match="0850-02-25T00:00:00 comes twice"):
        (source + source).windows()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("stamp", ["start", "middle", "end"])
def test_months_as_leads_wherever_a_month_is_stamped(calendar, stamp):
    edges = np.array(stamps([(1999 + n // 12, n % 12 + 1, 1) for n in range(21)], calendar))
    times = {"start": edges[:-1], "middle": (edges[:-1] + edges[1:]) // 2}
    present = [month for month in range(20) if month != 9]
    times = times.get(stamp, edges[1:] - 24 * HOUR)[present]
    source = steps(times.tolist(), calendar=calendar)
    pairs = source.windows(history=["1mo", "0h"], lead=["1 month", "3mo"])
    starts = [n for n in present if {n - 1, n + 1, n + 3} <= set(present)]
    for window, n in zip(pairs, starts, strict=True):
        frames = source.frames[[present.index(n + offset) for offset in (-1, 0, 1, 3)]]
        assert np.array_equal([*window["inputs"], *window["targets"]], frames)
    assert (pairs.attrs["history_months"], pairs.attrs["lead_months"]) == ([1, 0], [1, 3])
    assert len(source.windows(lead="1y")) == 8
    with pytest.raises(DataError, match="'1mo' for monthly data"):
        source.windows()


def test_a_month_after_a_day_is_the_same_day_if_there_is_one():
    dates, source = dated("standard", "2001-01-27", 60)
    pairs = source.windows(lead="1mo")
    assert times_of(pairs)[:3] == stamps([(2001, 1, 27), (2001, 1, 28), (2001, 2, 1)])
    assert np.array_equal(pairs[2]["targets"], source.frames[dates.get_loc("2001-03-01")][0])


@pytest.mark.parametrize(
    "lead",
    [
        np.array([6, 12], "timedelta64[h]"),
        np.array([6, 12], "timedelta64[h]").astype("timedelta64[ns]"),
        pd.to_timedelta(["6h", "12h"]),
        xr.DataArray(pd.to_timedelta(["6h", "12h"])),
        [np.timedelta64(360, "m"), pd.Timedelta(hours=12)],
    ],
)
def test_numpy_durations(lead):
    source = steps(range(0, 48 * HOUR, 6 * HOUR))
    pairs = source.windows(lead=lead)
    assert pairs.attrs["lead_seconds"] == [6 * HOUR, 12 * HOUR]
    assert np.array_equal(pairs[0]["targets"], source.frames[1:3])
    assert pairs.origin.to_json()["arguments"]["lead"] == ["21600s", "43200s"]


def test_numpy_months_are_recorded_as_months():
    source = steps(stamps([(2001, month, 1) for month in range(1, 5)]))
    pairs = source.windows(lead=np.timedelta64(2, "M"))
    assert np.array_equal(pairs[1]["targets"], source.frames[3])
    assert pairs.origin.to_json()["arguments"]["lead"] == "2mo"


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ({"history": ["6h", "0h", "-6h"]}, "'6h' and '-6h' name the same time"),
        ({"history": ["12h", "-6h"]}, "both signs"),
        ({"history": ["1d", "24h"]}, "history names 24h twice"),
        ({"history": ["1y", "12mo"]}, "history names 12mo twice"),
        ({"lead": ["6h", "1mo"]}, "mixes months"),
        ({"lead": []}, "lead is empty"),
        ({"lead": np.array([6, 12])}, "is not a duration"),
        ({"lead": np.timedelta64(6)}, "is not a duration"),
        ({"lead": np.timedelta64("NaT", "h")}, "is not a duration"),
    ],
)
def test_times_that_are_refused(times, message):
    with pytest.raises(UsageError, match=message):
        steps(range(0, 96 * HOUR, 6 * HOUR)).windows(**times)


def test_frames_of_cells_are_stored_normalised_and_restored(tmp_path):
    source = steps(range(0, 48 * HOUR, 6 * HOUR), plane=(7,), dims=["cell"], step_seconds=6 * HOUR)
    source.static = {"height": np.arange(7, dtype="f4")}
    halved = stored_as(source, "float16", Normalization.of(source, workers=1))
    shardkit.convert({"train": halved}, tmp_path, workers=1)
    pairs = shardkit.open(tmp_path / "train").windows(["b", "height"], "b", normalize=True)
    for number, row in enumerate(rows(Loader(pairs, 3, shuffle=False))):
        inputs = pairs.denormalize(row["inputs"], "inputs")
        assert np.allclose(inputs, [source.frames[number, 1], np.arange(7)], atol=0.01)
        assert np.allclose(
            pairs.denormalize(row["targets"]), source.frames[number + 1, 1], atol=0.01
        )
    with pytest.raises(UsageError, match=r"\(3, 7\) does not have 2 channels"):
        pairs.denormalize(np.zeros((3, 7)), "inputs")
