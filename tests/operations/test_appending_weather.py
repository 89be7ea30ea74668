"""Appending time steps, against one conversion of all of them and against xarray."""

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit.series import Normalization
from shardkit.sources import ERA5
from tests.support.cli import in_process
from tests.support.weather import (
    frames,
    frames_of,
    hours,
    rain,
    saved,
    seconds,
    since_midnight,
    times_of,
    weather,
)

SUMS = "--step 6h --accumulate sum"


def noisy(count):
    data = weather(hours(count))
    random = np.random.default_rng(0)
    return data.map(lambda values: values + random.normal(size=values.shape).astype("f4"))


def in_parts(data, folder, cuts):
    """A file for each stretch of time."""
    parts = np.split(np.arange(data.sizes["valid_time"]), cuts)
    return [saved(data.isel(valid_time=part), folder / f"{part[0]}.nc") for part in parts]


def convert(files, folder, options=""):
    inputs = " ".join(map(str, files))
    return in_process(f"convert era5 {inputs} -o {folder} --workers 1 --shard-samples 3 {options}")


def grown(files, folder, options=""):
    for file in files:
        convert([file], folder, f"{options} --append")
    assert not shardkit.verify(folder, against_source=True, workers=1).findings
    return shardkit.open(folder)


def assert_as_if_converted_at_once(data, files, folder, options=""):
    convert(files, folder / "whole", options)
    whole = shardkit.open(folder / "whole")
    assert data.keys() == whole.keys()
    assert np.array_equal(frames(data), frames(whole))
    assert data.attrs == whole.attrs
    for name in ("mean", "std", "diff_std", "diff_count"):
        assert data.stats["data"][name] == pytest.approx(whole.stats["data"][name], rel=1e-9)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 1, 0)])
def test_steps_stay_in_order_and_differences_cross_the_seams(tmp_path, order):
    original = noisy(12)
    files = in_parts(original, tmp_path, [4, 8])
    data = grown([files[number] for number in order], tmp_path / "out")
    assert times_of(data) == seconds(hours(12))
    assert np.array_equal(frames(data), frames_of(original))
    expected = float(original.t2m.astype("f8").diff("valid_time").std())
    assert data.stats["data"]["diff_std"][0] == pytest.approx(expected, rel=1e-9)
    assert len(data.windows(lead="6h")) == 11
    assert_as_if_converted_at_once(data, files, tmp_path)


def test_an_ensemble(tmp_path):
    original = xr.concat([noisy(6), 2 * noisy(6)], "number").assign_coords(number=[0, 1])
    files = in_parts(original, tmp_path, [2, 4])
    data = grown([files[0], files[2], files[1]], tmp_path / "out")
    expected = original.t2m.transpose("valid_time", "number", ...)
    assert np.array_equal(frames(data)[:, 0], expected.values.reshape(12, 4, 6))
    changes = expected.astype("f8").diff("valid_time")
    assert data.stats["data"]["diff_std"][0] == pytest.approx(float(changes.std()), rel=1e-9)
    assert_as_if_converted_at_once(data, files, tmp_path)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("is_running", [False, True])
def test_sums_cross_the_seams(tmp_path, order, is_running):
    hourly = rain(96)
    files = in_parts(since_midnight(hourly) if is_running else hourly, tmp_path, [39, 63])
    data = grown([files[number] for number in order], tmp_path / "out", SUMS)
    expected = hourly.tp.astype("f8").rolling(valid_time=6).sum()[5::6]
    assert times_of(data) == seconds(expected.valid_time.values)
    assert np.allclose(frames(data)[:, 0], expected, rtol=0, atol=1e-5)
    assert_as_if_converted_at_once(data, files, tmp_path, SUMS)


def test_a_day_that_alone_has_no_whole_sum(tmp_path):
    files = in_parts(rain(95), tmp_path, [71])
    data = grown(files, tmp_path / "out", "--step 1d --accumulate sum")
    assert np.allclose(frames(data)[:, 0], rain(72).tp.coarsen(valid_time=24).sum())


def test_a_step_of_several_days_keeps_its_rhythm(tmp_path):
    files = in_parts(noisy(60), tmp_path, [20, 44])
    assert times_of(grown(files, tmp_path / "out", "--step 2d")) == seconds(hours(60)[::8])


def test_deleted_inputs_leave_a_gap_that_is_reported(tmp_path):
    first, second = in_parts(rain(72), tmp_path, [39])
    convert([first], tmp_path / "out", SUMS)
    first.unlink()
    assert "1 step whose sum would lack" in convert([second], tmp_path / "out", f"{SUMS} --append")
    assert len(shardkit.open(tmp_path / "out")) == 11


def test_final_data_replaces_era5t(tmp_path):
    early = in_parts((rain(72) + 1).assign_coords(expver="0005"), tmp_path, [39])
    (tmp_path / "final").mkdir()
    final = in_parts(rain(72).assign_coords(expver="0001"), tmp_path / "final", [39])
    data = grown([*early, final[0]], tmp_path / "out", SUMS)
    assert data.attrs["provisional"] == data.keys()[6:]
    assert_as_if_converted_at_once(data, [*early, final[0]], tmp_path, SUMS)

    data = grown([final[1], early[0]], tmp_path / "out", SUMS)
    assert "provisional" not in data.attrs
    assert np.allclose(frames(data)[:, 0], rain(72).tp.coarsen(valid_time=6).sum())


def test_splits_keep_the_stored_normalisation_and_their_own_provisional_keys(tmp_path):
    original = noisy(16).assign_coords(expver=("valid_time", ["0001"] * 7 + ["0005"] * 9))
    options = "--normalize --split train=..2020-01-01 --split val=2020-01-02.."
    for file in in_parts(original, tmp_path, [8]):
        convert([file], tmp_path / "out", f"{options} --append")
    train, val = (shardkit.open(tmp_path / "out" / name) for name in ("train", "val"))
    training = original.t2m[:4].astype("f8")
    expected = (original.t2m[4:] - training.mean()) / training.std()
    assert np.allclose(frames(val)[:, 0], expected, atol=1e-5)
    assert (len(train), train.attrs.get("provisional")) == (4, None)
    assert val.attrs["provisional"] == val.keys()[3:]


def test_stored_pairs_keep_their_normalisation(tmp_path):
    original = noisy(12)
    files = in_parts(original, tmp_path, [6])
    data = grown(files, tmp_path / "out", "--normalize --targets t2m --lead 6h")
    first = original.t2m[:6].astype("f8")
    expected = (original.t2m[11] - first.mean()) / first.std()
    assert np.allclose(data[len(data) - 1]["targets"][0], expected, atol=1e-5)


def test_in_python(tmp_path):
    def append(file, normalize):
        source = ERA5(file, step="6h", accumulate="sum", normalize=normalize)
        shardkit.convert(source, tmp_path / "out", append=True, workers=1)

    first, second = in_parts(rain(72), tmp_path, [39])
    append(first, True)
    with pytest.raises(shardkit.DataError, match="stored_normalization"):
        append(second, Normalization({"tp": 0}, {"tp": 1}))
    append(second, True)
    sums = rain(72).tp.astype("f8").coarsen(valid_time=6).sum()
    expected = (sums - sums[:6].mean()) / sums[:6].std()
    assert np.allclose(frames(shardkit.open(tmp_path / "out"))[:, 0], expected, atol=1e-5)
    assert not shardkit.verify(tmp_path / "out", against_source=True, workers=1).findings
