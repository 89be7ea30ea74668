"""Weather side by side: more channels on one grid, and two grids under two names."""

from unittest import mock

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError, merge
from shardkit.series import Normalization, area_weights, split_by_date
from shardkit.sources import ERA5
from tests.support.weather import LATITUDE, frames, frames_of, hours, saved, weather


def noisy(data):
    rng = np.random.default_rng(0)
    for variable in data.data_vars.values():
        variable += rng.normal(0, 5, variable.shape).astype("f4")
    land = xr.ones_like(data.t2m.isel(valid_time=0, drop=True)).cumsum("longitude")
    return data.assign(lsm=land.assign_attrs(units="1"))


WEATHER = noisy(weather(hours(8)))
FRAMES = frames_of(WEATHER)
DAYS = {"train": ("2020-01-01", "2020-01-01"), "val": ("2020-01-02", "2020-01-02")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("weather")
    fine = saved(WEATHER, root / "fine.nc")
    coarse = saved(WEATHER.isel(latitude=[0, 2], longitude=[0, 2, 4]), root / "coarse.nc")
    half = {"dtype": "float16", "normalize": True}
    for name, source in {
        "t2m": ERA5(fine, vars="t2m,lsm"),
        "z": ERA5(fine, vars="z"),
        "t2m half": ERA5(fine, vars="t2m,lsm", **half),
        "z half": ERA5(fine, vars="z", **half),
        "all": ERA5(fine),
        "coarse": ERA5(coarse, **half),
    }.items():
        shardkit.convert(split_by_date(source, DAYS), root / name, workers=1)
    return root


def split(root, name, part="train"):
    return shardkit.open(root / name / part)


def values(windows, name):
    return np.stack([sample[name] for sample in windows])


@pytest.mark.parametrize("on", ["time", "__key__"])
def test_channels_join_as_if_converted_together(root, on):
    merged, together = merge([split(root, "t2m"), split(root, "z")], on=on), split(root, "all")
    assert np.array_equal(frames(merged), FRAMES[:4])
    assert merged.schema == together.schema
    assert merged.attrs.keys() == together.attrs.keys()
    assert merged.attrs["units"] == {"t2m": "K", "z_500": "m**2 s**-2", "z_850": "m**2 s**-2"}
    assert np.array_equal(merged.static["lsm"], WEATHER.lsm)
    assert merged.stats["data"].keys() == together.stats["data"].keys()
    stats, wide = merged.stats["data"], FRAMES[:4].astype("f8")
    assert np.allclose(stats["mean"], wide.mean((0, 2, 3)))
    assert np.allclose(stats["diff_std"], np.diff(wide, axis=0).std((0, 2, 3)))


@pytest.mark.parametrize("names", [("t2m", "z"), ("t2m half", "z half"), ("t2m half", "z")])
def test_windows_are_physical_or_normalised_as_each_side_alone(root, names):
    sides = [split(root, name, "val") for name in names]
    merged = merge(sides, on="time")
    assert np.allclose(values(merged.windows(), "targets"), FRAMES[5:], atol=0.05, rtol=0)
    alone = [values(side.windows(normalize=True), "targets") for side in sides]
    pairs = merged.windows(inputs=["z_850", "lsm", "t2m"], normalize=True)
    assert np.allclose(values(pairs, "targets"), np.concatenate(alone, axis=1), atol=1e-4)
    medians = np.array(merged.stats["data"]["percentiles"])[:, 50]
    assert np.allclose((frames(merged) < medians[:, None, None]).mean((0, 2, 3)), 0.5, atol=0.05)
    assert np.allclose(
        [*Normalization.of(merged).std.values()][:3], FRAMES[4:].std((0, 2, 3)), 1e-3
    )
    unread = pairs.read_lazily("inputs", np.array([1]))[0]
    assert np.array_equal(unread.crop(1, slice(1, 3), slice(2, 5)), pairs[1]["inputs"][:, 1:3, 2:5])


def test_the_training_statistics_are_those_of_the_training_frames(root):
    merged = merge([split(root, "t2m", "val"), split(root, "z", "val")], on="time")
    mean, std = (f(FRAMES[:4].astype("f8"), (0, 2, 3), keepdims=True) for f in (np.mean, np.std))
    found = values(merged.windows(normalize=True), "inputs")
    assert np.allclose(found, (FRAMES[4:7] - mean) / std, atol=1e-4)


def test_residuals_are_scaled_by_the_training_differences_over_the_merged_step(root, tmp_path):
    t2m = split(root, "t2m", "val")
    merged = merge([t2m, split(root, "z half", "val")], on="time")
    deviations = np.diff(FRAMES[:4].astype("f8"), axis=0).std((0, 2, 3), keepdims=True)
    found = values(merged.windows(normalize=True, residual=True), "targets")
    assert np.allclose(found, np.diff(FRAMES[4:], axis=0) / deviations, atol=0.01)

    twice_daily = split_by_date(ERA5(root / "fine.nc", vars="z", step="12h"), DAYS)
    shardkit.convert(twice_daily, tmp_path, workers=1)
    thinned = merge([t2m, shardkit.open(tmp_path / "val")], "time", "inner")
    with pytest.raises(UsageError, match="deviation of the differences of 't2m'"):
        thinned.windows(lead="12h", normalize=True, residual=True)


def test_a_side_with_no_training_split_is_not_left_unnormalised(root):
    merged = merge([split(root, "t2m"), ERA5(root / "fine.nc", vars="z")], "time", "inner")
    with pytest.raises(UsageError, match="no mean and std for 'z_500'"):
        merged.windows(normalize=True)
    assert not merged.stats


def test_only_the_side_with_a_wanted_channel_is_read(root):
    t2m, z = split(root, "t2m"), split(root, "z")
    pairs = merge([t2m, z], on="time").windows("z_850", "z_500")
    with mock.patch.object(t2m, "read_channels", side_effect=AssertionError):
        assert np.array_equal(pairs[0]["targets"], FRAMES[1, 1:2])


def test_joined_channels_are_converted_and_verified(root, tmp_path):
    raw = ERA5(root / "fine.nc", vars="z", nan_steps="gap", dtype="float16", normalize=True)
    merged = merge([ERA5(root / "fine.nc", vars="t2m"), raw], on="time")
    shardkit.convert(split_by_date(merged, DAYS), tmp_path, shard_samples=3, workers=1)
    val = shardkit.open(tmp_path / "val")
    assert np.allclose(frames(val), FRAMES[4:], atol=0.05, rtol=0)
    assert np.allclose(val.stats["data"]["mean"], FRAMES[4:].mean((0, 2, 3)))
    assert np.allclose(val.stats["data"]["diff_std"], np.diff(frames(val), axis=0).std((0, 2, 3)))
    assert shardkit.verify(tmp_path, against_source=True, workers=1).ok


def test_two_grids_under_two_names_keep_all_that_is_known_of_each(root, tmp_path):
    sides = {"coarse": split(root, "coarse"), "fine": split(root, "all")}
    merged = merge([side.rename({"data": name}) for name, side in sides.items()], on="time")
    shardkit.convert(merged, tmp_path, workers=1)
    assert shardkit.verify(tmp_path, against_source=True, workers=1).ok
    assert "coarse" in str(shardkit.info(tmp_path, preview=tmp_path / "sheet.png"))
    for pairs in (merged, shardkit.open(tmp_path)):
        assert np.array_equal(pairs[2]["fine"], FRAMES[2])
        assert not pairs.attrs.keys() & {"latitude", "longitude", "stored_normalization"}
        assert pairs.attrs["field_attrs"]["coarse"]["latitude"] == [60, 0]
        assert sorted(pairs.static) == ["coarse/lsm", "fine/lsm"]
        for name, side in sides.items():
            alone = pairs.select(name, "time").rename({name: "data"})
            assert (alone.attrs, alone.stats) == (side.attrs, side.stats)
            assert list(alone.static) == ["lsm"]
            assert np.array_equal(alone.static["lsm"], side.static["lsm"])


def test_the_field_called_data_keeps_its_grid_beside_another(root):
    fine = split(root, "all")
    merged = merge([split(root, "coarse").rename({"data": "coarse"}), fine], on="time")
    assert np.array_equal(area_weights(merged), area_weights(fine))
    assert np.array_equal(merged.windows(["t2m", "lsm"])[0]["inputs"], [FRAMES[0, 0], WEATHER.lsm])
    assert merged.select("coarse").attrs["latitude"] == [60, 0]

    flipped = merged.map(lambda sample: {"coarse": sample["coarse"][:, ::-1]}, fields="coarse")
    assert flipped.attrs["latitude"] == LATITUDE.tolist()
    assert list(flipped.static) == ["lsm"]
    assert not flipped.select("coarse").attrs.keys() & {"latitude", "units"}
    kept = merged.map(dict, fields="coarse", keep="stored_normalization").select("coarse")
    assert "stored_normalization" in kept.attrs


def test_joining_pairs_needs_the_same_grids(root):
    def pairs(coarse, part):
        low = split(root, coarse, part).rename({"data": "coarse"})
        return merge([low, split(root, "all", part).rename({"data": "fine"})], on="time")

    joined = pairs("coarse", "train") + pairs("coarse", "val")
    assert joined.select("coarse").attrs["latitude"] == [60, 0]
    moved = pairs("coarse", "val")
    moved.attrs["field_attrs"]["coarse"]["latitude"] = [59, 1]
    with pytest.raises(DataError, match="their 'latitude' differ"):
        pairs("coarse", "train") + moved


def test_what_cannot_be_one_field_is_refused(root):
    t2m, z = split(root, "t2m"), split(root, "z")

    def with_attrs(source, **attrs):
        view = source.select(source.schema)
        view.attrs |= attrs
        return view

    for other, cause in [
        (split(root, "coarse"), r"different grids: \(4, 6\) .* rename"),
        (with_attrs(z, latitude=[61, 30, 0, -30]), "their 'latitude' differ"),
        (with_attrs(z, grid={"kind": "rotated"}), "only one states its 'grid'"),
        (split(root, "all"), "with the channels t2m"),
        (with_attrs(z, calendar="noleap"), "standard calendar and .* the noleap one"),
        (z.subset([0, 1, 2]), "1 time that .* lacks, namely 2020-01-01T18:00:00"),
    ]:
        with pytest.raises(DataError, match=cause):
            merge([t2m, other], on="time")
    later = z.map(lambda sample: {"time": sample["time"] + 1}, fields="time")
    with pytest.raises(DataError, match="differ in 'time' for 4 keys"):
        merge([t2m, later])


def test_steps_and_members_are_those_that_all_have(tmp_path):
    def ensemble(name, every, members):
        data = weather(hours(24 // every, every=every))[[name]]
        data = data + xr.DataArray(np.float32(members), {"number": members}) * 1000
        return ERA5(saved(data, tmp_path / f"{name}.nc"))

    merged = merge([ensemble("t2m", 3, [0, 1, 2]), ensemble("z", 6, [1, 2])], "time", "inner")
    assert (merged.attrs["step_seconds"], merged.attrs["members"]) == (6 * 3600, [1, 2])
    expected = frames_of(weather(hours(4))).repeat(2, axis=0)
    assert np.allclose(frames(merged), expected + np.tile([1000, 2000], 4)[:, None, None, None])
