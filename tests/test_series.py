"""Windows, statistics and normalisation of time steps."""

import json
import tarfile

import numcodecs
import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import Array, DataError, Scalar, UsageError
from shardkit.loaders import Loader
from shardkit.series import Normalization, area_weights, split_by_date, time_features
from shardkit.sources import ERA5
from tests.support import needs, peers
from tests.support.cli import shardkit_cli
from tests.support.sources import Listed, bytes_read, rows
from tests.support.weather import frames, frames_of, hours, saved, seconds, times_of, weather

TIMES = np.delete(hours(20), [7, 15, 16])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    saved(weather(TIMES[:10]), folder / "a.nc")
    saved(weather(TIMES[10:]), folder / "b.zarr")
    return folder


@pytest.fixture(params=["direct", "tar", "tfrecord", "beton", "compressed", "joined"])
def steps(request, files, tmp_path):
    source = ERA5(files)
    if request.param == "direct":
        return source
    if request.param == "joined":
        return source.between("2020-01-03") + source.between(None, "2020-01-02")
    options = (
        {"compression": "blosc"} if request.param == "compressed" else {"format": request.param}
    )
    shardkit.convert(source, tmp_path, shard_samples=3, workers=1, **options)
    return shardkit.open(tmp_path)


def at(time, offset):
    return frames_of(weather(np.array([time + 3600 * offset], "datetime64[s]")))[0]


def test_windows_cross_shards_and_files_but_no_gap(steps):
    pairs, have = steps.windows(inputs=["z_850", "2m_temperature"], targets=["z"]), seconds(TIMES)
    assert times_of(pairs) == [time for time in have if time + 6 * 3600 in have]
    assert pairs.schema["targets"].channels == ("z_500", "z_850")
    for row in rows(Loader(pairs, 4)):
        assert np.array_equal(row["inputs"], at(row["time"], 0)[[2, 0]])
        assert np.array_equal(row["targets"], at(row["time"], 6)[1:])


def test_lists_add_a_time_axis_and_may_span_a_gap(steps):
    pairs, have = steps.windows(targets="t2m", history=["12h", "0h"], lead=["24h"]), seconds(TIMES)
    assert times_of(pairs) == [t for t in have if t - 12 * 3600 in have and t + 24 * 3600 in have]
    for row in rows(Loader(pairs, 3)):
        assert np.array_equal(row["inputs"], [at(row["time"], -12), at(row["time"], 0)])
        assert np.array_equal(row["targets"], [at(row["time"], 24)[:1]])


@pytest.mark.parametrize("extra", ["torch", "dali"])
def test_windows_under_the_other_loaders(steps, extra):
    needs.extra(extra)
    if extra == "dali":
        from shardkit.loaders.dali import DaliLoader as Other
    else:
        from shardkit.loaders.torch import TorchLoader as Other
    pairs = steps.windows(targets="t2m")
    for found, expected in zip(Other(pairs, 4, device="cpu"), Loader(pairs, 4), strict=True):
        assert all(np.array_equal(found[name], expected[name]) for name in expected)


def test_finding_windows_reads_no_frames_and_loading_only_the_channels_asked_for(format, tmp_path):
    schema = {"data": Array("float32", (10, 100, 250), channels="abcdefghij"), "time": Scalar()}
    samples = [{"data": np.zeros((10, 100, 250), "f4"), "time": n * 21600} for n in range(6)]
    shardkit.convert(Listed(schema, samples), tmp_path, format)
    data, start = shardkit.open(tmp_path), bytes_read()
    pairs = data.windows(["c", "h"], ["a"])
    assert bytes_read() - start < 100_000
    assert len(list(pairs)) == 5
    assert bytes_read() - start < 5 * 3 * 100_000 + 250_000


def test_mistakes(files):
    source = ERA5(files)
    with pytest.raises(UsageError, match="no channel 'u'; there are t2m, z_500, z_850"):
        source.windows(["u"])
    with pytest.raises(DataError, match=r"no window has .* 6h apart"):
        source.windows(lead="1h")
    with pytest.raises(DataError, match="comes twice"):
        (source + source).windows()
    with pytest.raises(UsageError, match="'train' split"):
        source.windows(normalize=True)
    with pytest.raises(UsageError, match="overlap"):
        split_by_date(source, {"train": (None, "2020-01-03"), "val": ("2020-01-03", None)})
    with pytest.raises(UsageError, match="before windows"):
        source.windows().between("2020")


@pytest.mark.parametrize("shard_samples", [1, 7, 25])
@pytest.mark.parametrize("name", ["old_pl_ensemble.nc", "old_pl_gaps.nc"])
def test_statistics_equal_numpy_however_the_shards_fall(real_data, tmp_path, name, shard_samples):
    path = real_data / "era5" / name
    shardkit.convert(
        ERA5(path, vars="z", levels=[400, 600]), tmp_path, shard_samples=shard_samples, workers=1
    )
    z = xr.open_dataset(path).z.sel(level=[400, 600]).astype("f4").astype("f8")
    steps = z.time.diff("time")
    changes = z.diff("time").where(steps == steps.min(), drop=True)
    rest, stats = [dim for dim in z.dims if dim != "level"], shardkit.open(tmp_path).stats["data"]
    for key in ("mean", "std", "min", "max"):
        assert stats[key] == pytest.approx(getattr(z, key)(rest).values, rel=1e-11)
    assert stats["diff_count"] == changes.count(rest).values.tolist()
    assert stats["diff_std"] == pytest.approx(changes.std(rest).values, rel=1e-11)


def test_every_split_is_normalised_by_the_training_split_and_it_can_be_undone(files, tmp_path):
    splits = split_by_date(
        ERA5(files), {"val": ("2020-01-04", None), "train": (None, "2020-01-03")}
    )
    shardkit.convert(splits, tmp_path, workers=1)
    train = frames_of(weather(TIMES[:11])).astype("f8")
    mean, std = train.mean((0, 2, 3))[:, None, None], train.std((0, 2, 3))[:, None, None]
    assert max(times_of(shardkit.open(tmp_path / "train").windows())) == seconds(TIMES)[9]
    for pairs in (
        shardkit.open(tmp_path / "val").windows(targets="z_500", normalize=True),
        splits["val"].windows(targets="z_500", normalize=splits["train"]),
    ):
        window = pairs[0]
        assert np.allclose(window["inputs"], (at(window["time"], 0) - mean) / std, atol=1e-4)
        assert np.allclose(pairs.denormalize(window["targets"]), at(window["time"], 6)[1:2])


def test_undoing_works_on_tensors():
    needs.extra("torch")
    import torch

    undone = Normalization({"z": 5e4}, {"z": 2e4}).undo(
        torch.ones(2, 1, 3, 3, dtype=torch.float16), ["z"]
    )
    assert undone.unique().tolist() == [7e4]


def write_json_pair(path, figures):
    path.write_text(
        json.dumps(dict(zip(["t2m", "z_500", "z_850"], figures, strict=True))), "utf-16"
    )


def write_npy(path, figures):
    with path.open("wb") as file:
        np.save(file, np.reshape(figures, (1, 3, 1, 1)))


def write_npz(path, figures):
    with path.open("wb") as file:
        names = ["2m_temperature", "geopotential_500", "geopotential_850"]
        np.savez(file, **{name: [figure] for name, figure in zip(names, figures, strict=True)})


def write_netcdf(path, figures):
    variables = {"2m_temperature": figures[0], "geopotential": ("level", figures[:0:-1])}
    xr.Dataset(variables, {"level": [850, 500]}).to_netcdf(path)


@pytest.mark.parametrize("write", [write_json_pair, write_npy, write_npz, write_netcdf])
def test_users_own_statistics(tmp_path, write):
    write(tmp_path / "mean", [280.0, 5000, 8500])
    write(tmp_path / "std", [2.0, 4, 8])
    channels = ["t2m", "z_500", "z_850"]
    found = Normalization.from_files(tmp_path / "mean", tmp_path / "std", channels).figures(
        channels
    )
    assert np.array_equal(found, [[280, 5000, 8500], [2, 4, 8]])


@pytest.mark.parametrize(
    "content",
    ['{"t2m": {"mean": 280, "std": 2}}', '\ufeff{"mean": {"t2m": 280}, "std": {"t2m": 2}}'],
)
def test_one_json_file_with_both(tmp_path, content):
    (tmp_path / "stats.json").write_text(content)
    assert Normalization.from_files(tmp_path / "stats.json") == Normalization(
        {"t2m": 280}, {"t2m": 2}
    )


def test_area_weights_and_time_features(real_data):
    weights = area_weights(ERA5(real_data / "era5/global_msl_6h.zarr"))
    assert weights.shape == (73, 1)
    assert weights.mean() == pytest.approx(1)
    assert weights[1:-1, 0] / weights[36] == pytest.approx(
        np.cos(np.radians(np.arange(-87.5, 90, 2.5))), rel=1e-5
    )
    assert weights[0] > 0
    moments = seconds(
        np.array(["2021-01-01T00", "2021-04-02T06", "2020-07-02T00"], "datetime64[s]")
    )
    assert np.allclose(
        time_features(moments), [[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, 0, -1]], atol=1e-6
    )


def test_pairs_written_from_the_command_line_are_read_by_plain_tensorflow(files, tmp_path):
    needs.extra("tensorflow")
    pairs = [
        "--inputs",
        "z",
        "--targets",
        "t2m",
        "--history",
        "6h,0h",
        "--lead",
        "12h",
        "--time-features",
    ]
    shardkit_cli("convert", "era5", files, "-o", tmp_path, "--format", "tfrecord", *pairs)
    samples = peers.with_tensorflow(tmp_path)
    assert len(samples) == 9
    for sample in samples:
        time = int(sample["time"])
        assert np.array_equal(sample["inputs"], [at(time, -6)[1:], at(time, 0)[1:]])
        assert np.array_equal(sample["targets"], at(time, 12)[:1])
        assert sample["time_features"][1] == pytest.approx(
            np.cos(time / 86400 * 2 * np.pi), abs=1e-6
        )


@pytest.mark.parametrize("compression", ["blosc", "zstd"])
def test_compression_is_lossless_smaller_and_plain_blosc(real_data, format, tmp_path, compression):
    source = ERA5(real_data / "era5/global_msl_6h.zarr", end="2025-12-05")
    made = shardkit.convert(source, tmp_path, format, compression=compression)
    assert made.manifest.size < 0.75 * frames(source).nbytes
    assert frames(shardkit.open(tmp_path)).tobytes() == frames(source).tobytes()
    assert shardkit.verify(tmp_path).ok
    if format == "tar":
        with tarfile.open(tmp_path / "shard-000000.tar") as tar:
            member = tar.extractfile("2025-12-01T00:00:00.data").read()
        assert numcodecs.Blosc().decode(member) == source[0]["data"].tobytes()
