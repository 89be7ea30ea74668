"""Selection, and what is reported or refused so that nothing is silently wrong."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError
from shardkit.operations.convert.task import ShardTask
from shardkit.sources import ERA5
from shardkit.sources.era5 import planes
from shardkit.sources.era5.arrays import ArrayPiece
from tests.support.cli import shardkit_cli
from tests.support.sources import folder_bytes
from tests.support.weather import frames, frames_of, hours, saved, seconds, times_of, weather


@pytest.fixture
def days(tmp_path):
    return saved(weather(hours(12)), tmp_path / "days.nc")


@pytest.mark.parametrize(
    ("choice", "steps"),
    [
        ({"end": "2020-01-02"}, range(8)),
        ({"start": "2020-01-02", "end": "2020-01-02 06:00"}, [4, 5]),
        ({"start": "20200103", "end": 2020}, range(8, 12)),
        ({"start": "2020-01-03T14:00+02:00"}, [10, 11]),
        ({"step": "1d"}, [0, 4, 8]),
        ({"step": "12h", "start": "2020-01-02T06"}, [5, 7, 9, 11]),
    ],
)
def test_times(days, choice, steps):
    assert times_of(ERA5(days, **choice)) == seconds(hours(12)[list(steps)])


@pytest.mark.parametrize(
    ("choice", "error", "words"),
    [
        ({"start": "2021"}, DataError, "runs from 2020-01-01T00:00:00 to 2020-01-03T18"),
        ({"start": "01/02/2020"}, UsageError, "not a date"),
        ({"step": "9h"}, UsageError, "6h apart"),
        ({"step": "6"}, UsageError, "not a duration"),
        ({"region": (0, 0, 60, 90)}, UsageError, "north, west, south, east"),
        ({"region": (89, 0, 80, 90)}, DataError, "no point in the region"),
        ({"members": [3]}, UsageError, "no member 3"),
    ],
)
def test_mistakes(days, choice, error, words):
    with pytest.raises(error, match=words):
        ERA5(days, **choice)


@pytest.mark.parametrize("convention", [0, 180])
@pytest.mark.parametrize(
    ("west", "east", "longitudes"),
    [
        (-70, 70, [-60, 0, 60]),
        (120, -120, [120, 180, 240]),
        (300, 0, [300, 360]),
        (-180, 180, range(-180, 180, 60)),
    ],
)
def test_regions_across_the_meridian_and_the_date_line(
    tmp_path, convention, west, east, longitudes
):
    data = weather()
    stored = data.assign_coords(longitude=(data.longitude + convention) % 360 - convention).sortby(
        "longitude"
    )
    source = ERA5(saved(stored, tmp_path / "a.nc"), region=(30, west, -10, east))
    assert (source.attrs["latitude"], source.attrs["longitude"]) == ([30, 0], list(longitudes))
    assert np.array_equal(
        frames(source), frames_of(data.sel(latitude=[30, 0], longitude=np.mod(longitudes, 360)))
    )


def test_a_region_that_a_file_stores_in_two_halves_is_joined(tmp_path):
    source = ERA5(saved(weather().sel(longitude=[0, 60, 300]), tmp_path / "a.nc"))
    assert source.attrs["longitude"] == [-60, 0, 60]
    assert np.array_equal(frames(source), frames_of(weather().sel(longitude=[300, 0, 60])))


def test_members_are_selected_or_become_samples(real_data):
    path = real_data / "era5/old_pl_ensemble.nc"
    original = xr.open_dataset(path).t.sel(level=400).astype("f4")
    one, two = (ERA5(path, vars="t_400", members=members) for members in (7, [7, 2]))
    assert list(one.schema) == ["data", "time"]
    assert np.array_equal(frames(one)[:, 0], original.sel(number=7))
    assert [(s["__key__"], s["member"]) for s in two][:2] == [
        (f"2019-08-10T12:00:00_m{m}", m) for m in (2, 7)
    ]
    for window in two.windows(lead="3h"):
        later = np.datetime64(window["time"] + 3 * 3600, "s")
        assert np.array_equal(
            window["targets"][0], original.sel(number=window["member"], time=later)
        )


def test_static_fields_are_stored_once(tmp_path):
    data = weather()
    orography = data.t2m.isel(valid_time=0, drop=True) * 3
    saved(data.assign(land_sea_mask=orography > 850).astype("f4"), tmp_path / "a.nc")
    saved(orography.expand_dims(valid_time=hours(6)).to_dataset(name="z"), tmp_path / "b.nc")
    shardkit.convert(ERA5(f"{tmp_path}/*.nc"), tmp_path / "out")
    found = shardkit.open(tmp_path / "out")
    assert found.schema["data"].channels == ("t2m", "z_500", "z_850")
    assert {name: array.tolist() for name, array in found.static.items()} == {
        "z": orography.values.tolist(),
        "lsm": (orography > 850).values.tolist(),
    }
    window = found.windows(["geopotential_at_surface", "t2m"], "t2m")[2]
    assert np.array_equal(window["inputs"], [orography, data.t2m[2]])
    (tmp_path / "out/static.npz").write_bytes(b"damaged")
    assert "static.npz" in shardkit.verify(tmp_path / "out").findings[0].message


def test_geopotential_with_no_level_axis_is_not_taken_for_orography(tmp_path):
    source = ERA5(saved(weather().sel(pressure_level=500, drop=True), tmp_path / "a.nc"))
    assert (source.schema["data"].channels, source.static) == (("t2m", "z"), {})


@pytest.mark.parametrize(("other_times", "static"), [(1, []), (6, ["z"])])
def test_z_at_one_time_is_orography_only_beside_longer_series(tmp_path, other_times, static):
    saved(weather(hours(other_times))[["t2m"]], tmp_path / "a.nc")
    saved(weather(hours(1))[["z"]].sel(pressure_level=500, drop=True), tmp_path / "b.nc")
    source = ERA5(tmp_path)
    assert (list(source.static), len(source)) == (static, other_times)


def test_gaps_missing_years_and_partial_times_are_reported(tmp_path):
    saved(weather(), tmp_path / "a.nc")
    saved(weather(hours(3, "2022-06-01")), tmp_path / "b.nc")
    saved(weather(hours(2, "2023-01-01"))[["t2m"]], tmp_path / "c.nc")
    assert ERA5(tmp_path).notes == [
        "Left out 2 times that not every channel has, such as 2023-01-01T00:00:00, "
        "which z_500 lacks",
        "1 time gap in the steps of 6h; the longest: 2020-01-02T06:00:00 to 2022-06-01T00:00:00",
        "Missing years: 2021",
    ]


def test_all_nan_steps_are_kept_and_reported_or_become_gaps(real_data, tmp_path):
    path = real_data / "era5/old_sfc_tp_cbh.nc"
    cbh = xr.open_dataset(path).cbh.astype("f4")
    made = shardkit.convert(ERA5(path, vars="t2m,cbh"), tmp_path / "kept")
    assert "all NaN: cbh in 746" in str(made)
    assert made.manifest.stats["data"]["mean"][1] == pytest.approx(
        np.nanmean(cbh.values, dtype="f8"), rel=1e-12
    )

    source = ERA5(path, vars="t2m,cbh", nan_steps="gap")
    assert "Left out 746 samples" in str(shardkit.convert(source, tmp_path / "gaps"))
    expected = seconds(cbh.dropna("time", how="all").time.values)
    assert times_of(shardkit.open(tmp_path / "gaps")) == times_of(source) == expected
    assert times_of(source.windows(lead="2h")) == [
        time for time in expected if time + 7200 in expected
    ]


def test_an_unwritten_zarr_chunk_is_reported(tmp_path):
    store = saved(
        weather(), tmp_path / "a.zarr", zarr_format=2, encoding={"t2m": {"chunks": (2, 4, 6)}}
    )
    (store / "t2m/1.0.0").unlink()
    assert "all NaN: t2m in 2" in str(shardkit.convert(ERA5(store), tmp_path / "out"))


def test_thinning_an_accumulation_needs_a_choice(tmp_path):
    data = weather(hours(25, every=1))[["t2m"]]
    data["tp"] = data.t2m - 280
    path = saved(data, tmp_path / "a.nc")
    with pytest.raises(UsageError, match="tp is accumulated over 1h"):
        ERA5(path, step="6h")
    sampled = ERA5(path, step="6h", accumulate="sample")
    assert np.array_equal(frames(sampled)[:, 1], data.tp[::6])
    assert (sampled.attrs["accumulated_hours"], sampled.notes[0][:22]) == (
        {"tp": 1},
        "tp holds only the 1h b",
    )

    summed = ERA5(path, step="6h", accumulate="sum")
    assert times_of(summed) == seconds(hours(5)[1:])
    assert np.allclose(frames(summed)[:, 1], data.tp.rolling(valid_time=6).sum()[6::6])
    assert np.array_equal(frames(summed)[:, 0], data.t2m[6::6])
    assert (summed.attrs["accumulated_hours"], summed.notes[0][:24]) == (
        {"tp": 6},
        "Left out 1 step whose su",
    )
    assert np.array_equal(
        frames(ERA5(path, step="6h", accumulate="sum", start="2020-01-01T12")), frames(summed)[1:]
    )


def test_a_sum_that_would_miss_hours_is_refused(real_data):
    with pytest.raises(UsageError, match="would miss hours"):
        ERA5(real_data / "era5/old_sfc_tp_cbh.nc", step="6h", accumulate="sum")


@pytest.mark.parametrize(
    ("name", "variable", "words"),
    [("old_pl_gaps.nc", "z", "overflows"), ("new_model_levels.nc", "ciwc", "vanish")],
)
def test_float16_refuses_what_it_would_lose_unless_normalised(
    real_data, tmp_path, name, variable, words
):
    command = ["convert", "era5", real_data / "era5" / name, "-o", tmp_path, "--dtype", "float16"]
    assert words in shardkit_cli(*command, "--vars", variable, status=1).stderr
    shardkit_cli(*command, "--vars", variable, "--normalize")
    data, exact = shardkit.open(tmp_path), frames(ERA5(real_data / "era5" / name, vars=variable))
    assert data[0]["data"].dtype == np.float16
    physical = np.stack([window["inputs"] for window in data.windows(lead="0h")])
    assert (
        np.abs(physical - exact)
        <= 0.01 * exact.std((0, 2, 3), keepdims=True) + 2e-7 * np.abs(exact)
    ).all()
    assert np.array_equal(data.windows(lead="0h", normalize=True)[0]["inputs"], data[0]["data"])


def test_float16_takes_what_fits(days):
    assert np.array_equal(
        frames(ERA5(days, dtype="float16")), frames_of(weather(hours(12))).astype("f2")
    )


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("sizing", [{"shard_size": "20kB"}, {"shard_samples": 7}])
@pytest.mark.parametrize("chunks", [(1, 4, 6), (30, 3, 4), (90, 4, 6)])
def test_each_chunk_is_decoded_once(tmp_path, monkeypatch, chunks, sizing, on_disk):
    data = weather(hours(90))
    encoding = {"t2m": {"chunks": chunks}, "z": {"chunks": (chunks[0], 2, *chunks[1:])}}
    store, decoded, read = (
        saved(data, tmp_path / "a.zarr", encoding=encoding),
        Counter(),
        ArrayPiece.read,
    )

    def counting(piece, box):
        spans = (
            range(s.start // size, (s.stop - 1) // size + 1)
            for s, size in zip(box, piece.chunks, strict=True)
        )
        decoded.update((piece.name, *chunk) for chunk in itertools.product(*spans))
        return read(piece, box)

    monkeypatch.setattr(ArrayPiece, "read", counting)
    if on_disk:
        monkeypatch.setattr(planes, "_MEMORY_BYTES", 600)
        monkeypatch.setattr(planes, "_TILE_BYTES", 1)
    made = shardkit.convert(ERA5(store), tmp_path / "out", workers=1, **sizing)
    assert len(made.manifest.shards) > 5
    assert set(decoded.values()) == {1}
    assert np.array_equal(frames(shardkit.open(tmp_path / "out")), frames_of(data))


def test_shards_that_share_a_chunk_go_to_one_worker(real_data, tmp_path, monkeypatch):
    tasks, write = [], ShardTask.__call__

    def recording(job, plans, report):
        tasks.append((plans[0].start, plans[-1].stop))
        return write(job, plans, report)

    monkeypatch.setattr(ShardTask, "__call__", recording)
    shardkit.convert(
        ERA5(real_data / "era5/global_msl_6h.zarr"), tmp_path, shard_size="1MB", workers=1
    )
    assert tasks == [(0, 90), (90, 180), (180, 270), (270, 360)]


def test_the_bytes_do_not_depend_on_the_workers(real_data, tmp_path):
    for workers in "15":
        options = ["--shard-size", "1MB", "--workers", workers, "--compression", "zstd"]
        splits = ["--split", "train=..2025", "--split", "val=2026-01"]
        done = shardkit_cli(
            "convert",
            "era5",
            real_data / "era5/global_msl_6h.zarr",
            "-o",
            tmp_path / workers,
            *options,
            *splits,
            "--json",
        )
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "5")
    assert {
        name: split["samples"] for name, split in json.loads(done.stdout)["splits"].items()
    } == {"train": 124, "val": 124}
    assert shardkit.verify(tmp_path / "1", workers=1).samples == 248
    with pytest.raises(UsageError, match="holds the splits train, val"):
        shardkit.open(tmp_path / "1")
