"""Zarr's fill values, and chunks that were never written."""

import numpy as np
import pytest
import xarray as xr
import zarr

from shardkit import DataError
from shardkit.sources import ERA5
from tests.support.weather import LATITUDE, frames, hours, saved, seconds, times_of, weather


def stored(data, path, version=3, fill=np.nan, **encoding):
    encoding |= {"chunks": (2, 4, 3), "fill_value" if version == 3 else "_FillValue": fill}
    return saved(data[["t2m"]], path, zarr_format=version, encoding={"t2m": encoding})


@pytest.mark.parametrize("fill", [np.nan, 0, -999])
@pytest.mark.parametrize(("version", "key"), [(2, "1.0.1"), (3, "c/1/0/1")])
def test_a_lost_chunk_is_reported_or_a_gap(tmp_path, version, key, fill):
    store = stored(weather(), tmp_path / "a.zarr", version, fill)
    assert not any("chunk" in note for note in ERA5(store).notes)
    (store / "t2m" / key).unlink()
    note = ERA5(store).notes[0]
    assert f"t2m lacks 1 chunk in {store}, read as the fill value {fill}" in note
    assert "at 2 times from 2020-01-01T12:00:00; --nan-steps gap" in note
    gaps = ERA5(store, nan_steps="gap")
    assert times_of(gaps) == seconds(hours(6)[[0, 1, 4, 5]])
    assert np.array_equal(frames(gaps)[:, 0], weather().t2m[[0, 1, 4, 5]])
    for elsewhere in ({"region": (60, 0, -30, 120)}, {"start": "2020-01-02"}):
        assert not any("chunk" in note for note in ERA5(store, **elsewhere).notes)


def test_a_chunk_that_a_shard_lacks(tmp_path):
    data = weather()
    data.t2m[4:, :, :3] = np.nan
    store = stored(data, tmp_path / "a.zarr", shards=(4, 4, 6))
    assert "lacks 1 chunk" in ERA5(store).notes[0]
    assert times_of(ERA5(store, nan_steps="gap")) == seconds(hours(4))
    (store / "t2m/c/0/0/0").unlink()
    assert "lacks 5 chunks" in ERA5(store).notes[0]


def test_a_mask_that_never_changes_makes_no_gaps(tmp_path):
    data = weather()
    data.t2m[..., :3] = np.nan
    source = ERA5(stored(data, tmp_path / "a.zarr"), nan_steps="gap")
    assert len(source) == 6
    assert source.notes[0].endswith("in the same place at all times")


def test_gaps_that_leave_nothing_are_refused(tmp_path):
    store = stored(weather(hours(4)), tmp_path / "a.zarr", 2)
    for key in ("0.0.0", "1.0.1"):
        (store / "t2m" / key).unlink()
    with pytest.raises(DataError, match="every step lacks a chunk"):
        ERA5(store, nan_steps="gap")


def test_a_static_field_that_lacks_a_chunk(tmp_path):
    data = weather().assign(lsm=weather().t2m.isel(valid_time=0, drop=True))
    store = saved(data, tmp_path / "a.zarr", zarr_format=2)
    (store / "lsm/0.0").unlink()
    assert "lsm lacks 1 chunk" in ERA5(store).notes[-1]


def test_zeros_under_zarrs_default_fill_value_stay(tmp_path):
    wet = np.zeros((3, 4, 2), "f4")
    wet[:, 0] = 3
    arrays = {"time": np.arange(3), "latitude": LATITUDE, "longitude": np.arange(2.0), "snow": wet}
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    for name, values in arrays.items():
        array = group.create_array(name, data=values)
        array.attrs["_ARRAY_DIMENSIONS"] = [*arrays][:3] if name == "snow" else [name]
    group["time"].attrs["units"] = "hours since 2020-01-01"
    source = ERA5(tmp_path / "a.zarr")
    assert np.array_equal(frames(source)[:, 0], wet)
    assert source.attrs["latitude"] == LATITUDE.tolist()
    assert source.notes[0].startswith("Kept the zeros of snow")

    group["snow"].attrs["scale_factor"] = 2.0
    packed = ERA5(tmp_path / "a.zarr")
    by_xarray = xr.load_dataset(tmp_path / "a.zarr", engine="zarr", consolidated=False).snow
    assert np.array_equal(frames(packed)[:, 0], by_xarray, equal_nan=True)
    assert packed.notes[0].startswith("Read the stored zeros of snow as NaN")
