"""Every layout in which ERA5 arrives gives the same samples."""

import gc
import os
import pickle
import threading
import zipfile

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError
from shardkit.sources import ERA5
from tests.support import needs
from tests.support.weather import (
    LATITUDE,
    LONGITUDE,
    frames,
    frames_of,
    hours,
    packed,
    saved,
    seconds,
    times_of,
    weather,
)

FILES = [
    *("global_msl_6h.zarr", "new_model_levels.nc", "new_pl_ndrt.nc", "old_pl_ensemble.nc"),
    *(
        "old_pl_gaps.nc",
        "old_pl_ndrt.nc",
        "old_sfc_tp_cbh.nc",
        "members_levels.grib",
        "scalar_time.grib",
    ),
]


@pytest.mark.parametrize("name", FILES)
def test_every_real_file_equals_xarray(real_data, tmp_path, name):
    path, options = real_data / "era5" / name, {"engine": "zarr"} if name.endswith("zarr") else {}
    if name.endswith("grib"):
        needs.extra("grib")
        options = {"engine": "cfgrib", "indexpath": ""}
    shardkit.convert(ERA5(path), tmp_path, "beton", workers=1)
    data, original = shardkit.open(tmp_path), xr.open_dataset(path, **options).load()
    found, time = frames(data), "valid_time" if "valid_time" in original.dims else "time"
    level = next((d for d in original.dims if "level" in d or "isobaric" in d), None)
    expected = {}
    for variable, values in sorted(original.data_vars.items()):
        values = values.transpose(time, "number", ..., missing_dims="ignore")
        for value in sorted(values[level].values) if level else [None]:
            planes = (values.sel({level: value}) if level else values).values.astype("float32")
            expected[f"{variable}_{value:g}" if level else variable] = planes.reshape(
                found[:, 0].shape
            )
    assert data.schema["data"].channels == tuple(expected)
    assert np.array_equal(found, np.stack(list(expected.values()), 1), equal_nan=True)
    members = original.sizes.get("number", 1)
    assert times_of(data) == np.repeat(seconds(original[time].values), members).tolist()
    assert data.attrs["latitude"] == original.latitude.values.tolist()
    assert data.attrs["longitude"] == original.longitude.values.tolist()


def test_old_and_new_downloads_agree_where_they_overlap(real_data):
    both = [real_data / "era5" / name for name in ("old_pl_ndrt.nc", "new_pl_ndrt.nc")]
    choice = {"vars": ["temperature"], "levels": [1000, 600, 850], "region": (43, -88, 41, -86)}
    old, new = (ERA5(path, start="2020-02-23T16", end="2020-02-23T16", **choice) for path in both)
    assert old.schema == new.schema
    assert np.abs(old[0]["data"] - new[0]["data"]).max() < 0.001
    with pytest.raises(DataError, match=r"grids differ: .*new_pl_ndrt.*old_pl_ndrt"):
        ERA5(both)


def old_cds(data):
    old = data.rename(valid_time="time", pressure_level="level").sortby("level")
    return old.assign_coords(level=old.level.astype("i4"), latitude=old.latitude.astype("f4"))


def weatherbench(data):
    renamed = old_cds(data).rename(t2m="2m_temperature", z="geopotential")
    return renamed.sortby("latitude").transpose("time", "level", "longitude", "latitude")


def to_180(data):
    return data.assign_coords(longitude=(data.longitude + 180) % 360 - 180).sortby("longitude")


def new_cds(data, folder):
    expver = ("valid_time", ["0001"] * 4 + ["0005"] * 2)
    saved(data.assign_coords(number=0, expver=expver), folder / "a.nc")


def packed_per_file(data, folder):
    for name, part in (("b.nc", np.s_[:2]), ("a.nc", np.s_[2:])):
        old = old_cds(data).isel(time=part)
        saved(old, folder / name, format="NETCDF3_64BIT", encoding=packed(old))


def zip_named_nc(data, folder):
    with zipfile.ZipFile(folder / "download.nc", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, variable in enumerate(data):
            archive.write(saved(data[[variable]], folder / ".part.nc"), f"data_{number}.nc")


def split_every_way(data, folder):
    for step in range(6):
        saved(data[["t2m"]].isel(valid_time=step), folder / f"a{9 - step}.nc")
    saved(data[["z"]].sel(pressure_level=850), folder / "b.nc")
    saved(to_180(data[["z"]].sel(pressure_level=[500])), folder / "c.zarr")


def expver_dimension(data, folder):
    old = old_cds(data)
    final = old.where(old.time < old.time[4])
    preliminary = old.where(old.time >= old.time[3]) + 99 * (old.time == old.time[3])
    both = xr.concat([preliminary, final], "expver").assign_coords(expver=[5, 1]).astype("f4")
    saved(both.transpose("time", "expver", ...), folder / "a.nc")


def arco(data, folder):
    longer = weatherbench(data).reindex(time=hours(20, "2019-12-31"))
    saved(
        longer.assign_attrs(valid_time_start="2020-01-01", valid_time_stop="2020-01-02T06"),
        folder / "a.zarr",
        zarr_format=2,
    )


def odd_axes(data, folder):
    odd = data.rename(latitude="lat", longitude="lon").isel(valid_time=[3, 0, 5, 1, 2, 4])
    pascals = (odd.pressure_level * 100).assign_attrs(units="Pa")
    saved(
        odd.assign_coords(pressure_level=pascals).transpose("lon", "pressure_level", "lat", ...),
        folder / "a.nc",
    )


def nudged_and_overlapping(data, folder):
    saved(data.isel(valid_time=np.s_[:4]), folder / "a.nc")
    later = old_cds(data).isel(time=np.s_[2:]).assign_coords(longitude=LONGITUDE + 1e-4)
    saved(later, folder / "b.nc", encoding=packed(later))


def in_zarr(chunks=None, **options):
    def write(data, folder):
        encoding = (
            {"t2m": {"chunks": chunks}, "z": {"chunks": (chunks[0], 2, *chunks[1:])}}
            if chunks
            else {}
        )
        saved(data, folder / "store.zarr", encoding=encoding, **options).rename(folder / "store")

    return write


LAYOUTS = [
    *(new_cds, packed_per_file, zip_named_nc, split_every_way, expver_dimension, arco, odd_axes),
    *(nudged_and_overlapping, in_zarr(zarr_format=3), in_zarr((4, 3, 4), zarr_format=2)),
    *(
        in_zarr((1, 4, 6), zarr_format=2, consolidated=True),
        in_zarr(zarr_format=3, consolidated=True),
    ),
]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("write", LAYOUTS)
def test_layouts(tmp_path, write):
    write(weather(), tmp_path)
    given = sorted((path for path in tmp_path.iterdir() if path.name[0] != "."), reverse=True)
    for source in (
        ERA5(tmp_path, vars=["2m_temperature", "z"]),
        pickle.loads(pickle.dumps(ERA5(given, vars="t2m,geopotential"))),
    ):
        assert source.schema["data"].channels == ("t2m", "z_500", "z_850")
        assert times_of(source) == seconds(hours(6))
        assert source.attrs["latitude"] == LATITUDE.tolist()
        assert source.attrs["longitude"] == LONGITUDE.tolist()
        packing = 0.03 if write in (packed_per_file, nudged_and_overlapping) else 0
        assert np.abs(frames(source) - frames_of(weather())).max() <= packing


def test_monthly_means(tmp_path):
    months = np.array(["2019-11", "2019-12", "2020-02"], "datetime64[ns]")
    data = weather(months)
    dates = (
        data[["t2m"]].rename(valid_time="date").assign_coords(date=[20191101, 20191201, 20200201])
    )
    rain = weather(months + np.timedelta64(6, "h"))[["t2m"]].rename(t2m="tp")
    rain.tp.attrs["GRIB_stepType"] = "avgad"
    source = ERA5([saved(dates, tmp_path / "a.nc"), saved(rain, tmp_path / "b.nc")])
    assert times_of(source) == seconds(months)
    assert np.array_equal(frames(source)[:, 0], data.t2m)
    assert [note[:24] for note in source.notes] == ["1 time gap in the months"]


def write_grib(path, messages):
    needs.extra("grib")
    import eccodes

    with path.open("wb") as file:
        for keys, values in messages:
            handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
            corners = {"latitudeOfFirstGridPoint": 1000, "latitudeOfLastGridPoint": 0}
            corners |= {"longitudeOfFirstGridPoint": 0, "longitudeOfLastGridPoint": 2000}
            grid = {
                "Ni": 3,
                "Nj": 2,
                "iDirectionIncrement": 1000,
                "jDirectionIncrement": 1000,
                **corners,
            }
            for key, value in (
                grid | {"bitsPerValue": 16, "bitmapPresent": 1, "missingValue": -1} | keys
            ).items():
                eccodes.codes_set(handle, key, value)
            eccodes.codes_set_values(handle, np.broadcast_to(values, 6).astype(float))
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)
    return path


def test_grib_with_analyses_and_forecast_steps(tmp_path):
    """cfgrib's open_dataset would drop tp here, and leave an index file."""
    analyses = [
        ({"shortName": "2t", "dataDate": 20200101, "dataTime": 100 * h}, [h] * 4 + [9999, -1])
        for h in range(3)
    ]
    forecast = {"shortName": "tp", "dataDate": 20191231, "dataTime": 1800, "stepType": "accum"}
    steps = [(forecast | {"stepRange": f"{step - 1}-{step}"}, step) for step in (8, 7, 6)]
    path = write_grib(tmp_path / "download", analyses + steps)
    source = ERA5(path)
    assert (source.schema["data"].channels, times_of(source)) == (
        ("t2m", "tp"),
        seconds(hours(3, every=1)),
    )
    assert frames(source)[:, :, 0, 0].tolist() == [[0, 6], [1, 7], [2, 8]]
    assert np.array_equal(source[0]["data"][0, 1], [0, 9999, np.nan], equal_nan=True)
    assert ERA5(path, step="2h", accumulate="sum")[0]["data"][:, 0, 0].tolist() == [2, 15]
    assert os.listdir(tmp_path) == ["download"]


def test_a_netcdf_file_with_forecast_steps(tmp_path):
    valid = hours(6).reshape(2, 3)
    values = weather().t2m.values.reshape(2, 3, 4, 6)
    coordinates = {
        "time": valid[:, 0],
        "valid_time": (("time", "step"), valid),
        "lat": LATITUDE,
        "lon": LONGITUDE,
    }
    source = ERA5(
        saved(
            xr.Dataset({"t2m": (("time", "step", "lat", "lon"), values)}, coordinates),
            tmp_path / "a.nc",
        )
    )
    assert np.array_equal(frames(source)[:, 0], weather().t2m)


def test_repeated_times_must_agree(tmp_path):
    data = weather()
    saved(data.isel(valid_time=np.s_[:4]), tmp_path / "a.nc")
    saved(data.isel(valid_time=np.s_[3:]), tmp_path / "b.nc")
    assert "1 repeated time, such as 2020-01-01T18" in ERA5(tmp_path).notes[0]
    data.z[3, 0, 1, 1] += 1
    saved(data.isel(valid_time=np.s_[3:]), tmp_path / "c.nc")
    with pytest.raises(DataError, match=r"z_850 at 2020-01-01T18.* between .*a\.nc and .*c\.nc"):
        ERA5(tmp_path)
    assert len(ERA5(tmp_path, start="2020-01-02")) == 2


def test_different_units_are_refused(tmp_path):
    saved(weather(), tmp_path / "a.nc")
    later = weather(hours(2, "2021-01-01"))
    later.t2m.attrs["units"], later.z.attrs["units"] = "degC", "m2 s-2"
    saved(later, tmp_path / "b.nc")
    assert len(ERA5(tmp_path, vars="z")) == 8
    with pytest.raises(DataError, match="t2m has different units"):
        ERA5(tmp_path)


def test_a_variable_that_cannot_be_used_is_reported(tmp_path):
    data = weather()
    path = saved(data.assign(spectrum=data.t2m.expand_dims(frequency=3)), tmp_path / "a.nc")
    assert "Left out spectrum: it has the unknown dimension 'frequency'" in ERA5(path).notes[0]
    with pytest.raises(DataError, match="frequency"):
        ERA5(path, vars="spectrum")
    with pytest.raises(UsageError, match="no variable 't2'; the inputs have t2m, z"):
        ERA5(path, vars="t2")
    with pytest.raises(UsageError, match="no level 700; it has 500, 850"):
        ERA5(path, levels=[500, 700])


@pytest.mark.parametrize("name", ["old_pl_gaps.nc", "new_pl_ndrt.nc", "members_levels.grib"])
@pytest.mark.parametrize("keep", [0, 300, 30_000, -200])
def test_a_download_that_was_cut_short_is_named(real_data, tmp_path, name, keep):
    needs.extra("grib")
    (tmp_path / name).write_bytes((real_data / "era5" / name).read_bytes()[:keep])
    with pytest.raises(DataError, match=f"{name}.*cut short"):
        ERA5(tmp_path)


def test_a_source_may_be_collected_while_xarray_reads(tmp_path):
    source = ERA5(saved(weather(), tmp_path / "a.nc"))
    assert len(frames(source)) == 6
    sources = [source]
    del source

    def drop_within_a_read():
        with xr.backends.locks.HDF5_LOCK:
            sources.clear()
            gc.collect()

    thread = threading.Thread(target=drop_within_a_read, daemon=True)
    thread.start()
    thread.join(20)
    assert not thread.is_alive()


def test_a_cut_zarr_chunk_is_named(tmp_path):
    store = saved(weather(), tmp_path / "a.zarr", zarr_format=2)
    os.truncate(store / "t2m/0.0.0", 100)
    with pytest.raises(DataError, match=r"a\.zarr is damaged"):
        ERA5(store)[0]
