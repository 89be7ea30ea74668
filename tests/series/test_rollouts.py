"""Forcings, static fields, residual targets and start hours."""

import pickle

import numpy as np
import pytest

import shardkit
from shardkit import UsageError
from shardkit.loaders import Loader
from shardkit.series import Normalization, split_by_date, stored_as
from shardkit.sources import ERA5
from shardkit.transforms import CenterCrop
from tests.support.labelling import run
from tests.support.sources import rows
from tests.support.steps import HOUR, stamps, steps
from tests.support.weather import hours, saved, times_of, weather

ROLLOUT = {"history": ["6h", "0h"], "lead": ["6h", "12h"]}
TRAINING_STEPS = 12


@pytest.fixture(scope="module")
def data():
    data = weather(hours(20))
    rng = np.random.default_rng(0)
    for name, scale in [("t2m", 3), ("z", 200)]:
        data[name].values += rng.normal(0, scale, data[name].shape).astype("f4")
    data["lsm"] = ("latitude", "longitude"), rng.random((4, 6), "f4")
    return data


@pytest.fixture(scope="module")
def direct(data, tmp_path_factory):
    source = ERA5(saved(data, tmp_path_factory.mktemp("rollouts") / "in.nc"))
    return split_by_date(source, {"train": (None, "2020-01-03"), "val": ("2020-01-04", None)})


@pytest.fixture(scope="module", params=["float32", "float16"])
def folder(request, direct, tmp_path_factory):
    figures = Normalization.of(direct["train"], workers=1) if request.param == "float16" else None
    splits = {name: stored_as(split, request.param, figures) for name, split in direct.items()}
    folder = tmp_path_factory.mktemp("converted")
    shardkit.convert(splits, folder, shard_samples=5, workers=1)
    return folder


def around(array, time, offsets):
    moments = np.datetime64(int(time), "s") + np.array(offsets, "timedelta64[h]")
    return array.sel(valid_time=moments).values


def test_forcings_come_at_every_time_and_static_fields_once(data, direct):
    forcings = ["day_cos", "z_850", "land_sea_mask", "local_day_sin"]
    pairs = direct["val"].windows(
        "t2m", "t2m", ["0h", "6h"], ["12h", "6h"], forcings=forcings, static="lsm"
    )
    assert pairs.schema["forcings"].channels == ("day_cos", "z_850", "lsm", "local_day_sin")
    offsets = np.array([0, -6, 12, 6])
    for row in rows(Loader(pickle.loads(pickle.dumps(pairs)), 3)):
        day_cos, z, lsm, local = row["forcings"].swapaxes(0, 1)
        hour = (row["time"] / HOUR + offsets)[:, None, None]
        assert np.allclose(day_cos, np.cos(hour / 12 * np.pi), atol=1e-6)
        assert np.allclose(local, np.sin(np.radians(15 * hour + data.longitude.values)), atol=1e-6)
        assert np.array_equal(z, around(data.z.sel(pressure_level=850), row["time"], offsets))
        assert (lsm == data.lsm.values).all()
        assert np.array_equal(row["static"], [data.lsm])


def test_residuals_are_scaled_by_the_training_differences_and_undone(data, direct, folder):
    z = data.z.sel(pressure_level=[850]).astype("f8")
    deviation = float(z[:TRAINING_STEPS].diff("valid_time").std())
    val, train = shardkit.open(folder / "val"), shardkit.open(folder / "train")
    close = {"rtol": 0, "atol": 0.5 if val.schema["data"].dtype == "float16" else 0.002}
    for normalize in (True, train, Normalization.of(train), direct["train"]):
        pairs = val.windows(targets="z_850", **ROLLOUT, normalize=normalize, residual=True)
        batch = next(iter(Loader(pairs, 4)))
        states = np.array([around(z, time, [0, 6, 12]) for time in batch["time"]])
        changes = states[:, 1:] - states[:, :1]
        assert np.allclose(batch["targets"] * deviation, changes, **close)
        assert np.allclose(pairs.denormalize(batch["targets"]), changes, **close)
        restored = pairs.denormalize(batch["targets"], inputs=batch["inputs"])
        assert np.allclose(restored, states[:, 1:], **close)
        one_step = pairs.denormalize(batch["targets"][:, 1], inputs=batch["inputs"])
        assert np.allclose(one_step, states[:, 2], **close)

    change = np.diff(z[TRAINING_STEPS : TRAINING_STEPS + 2], axis=0)[0]
    assert np.allclose(val.windows(targets="z_850", residual=True)[0]["targets"], change, **close)
    own = val.windows(targets="z_850", residual={"geopotential_850": 4})
    assert np.allclose(own[0]["targets"] * 4, change, **close)


def test_joined_training_splits_pool_their_differences(data, direct, tmp_path):
    for name, split in direct.items():
        shardkit.convert({"train": split}, tmp_path / name, workers=1)
    joined = shardkit.open([tmp_path / name / "train" for name in direct])
    pairs = joined.windows(targets="t2m", normalize=True, residual=True)
    within_splits = np.delete(np.diff(data.t2m.astype("f8"), axis=0), TRAINING_STEPS - 1, axis=0)
    assert pairs.residual_scaling.std["t2m"] == pytest.approx(within_splits.std())


def test_monthly_residuals_are_scaled_by_monthly_differences():
    source = steps(stamps([(2001, month, 15) for month in range(1, 13)]))
    pairs = source.windows(lead=["1mo", "2mo"], normalize=source, residual=True)
    expected = np.diff(source.frames, axis=0).std((0, 2, 3))
    assert list(pairs.attrs["residual_std"].values()) == pytest.approx(expected)


def everything(folder, **changes):
    options = {"forcings": ["tisr", "time_features", "z_500"], "static": "lsm", "residual": True}
    source = shardkit.open(folder / "train")
    return source.windows(targets="t2m", **ROLLOUT, **{"normalize": True, **options, **changes})


def test_normalised_forcings_and_static_fields_are_undone(data, folder):
    pairs = everything(folder)
    plain = pairs.parent.windows(**ROLLOUT, forcings=pairs.schema["forcings"].channels)[0]
    assert abs(pairs[0]["forcings"]).max() < 5
    assert np.array_equal(pairs[0]["forcings"][:, 1:5], plain["forcings"][:, 1:5])
    restored = pairs.denormalize(pairs[0]["forcings"], "forcings")
    assert np.allclose(restored, plain["forcings"], rtol=1e-5, atol=0.5)
    assert np.allclose(pairs.denormalize(pairs[0]["static"], "static"), data.lsm, atol=1e-6)


@pytest.mark.parametrize("forcings", [["tisr", "local_day_cos", "z_500"], ["z_500", "lsm"]])
def test_crops_and_stored_forms_equal_whole_windows(folder, forcings):
    pairs = everything(folder, forcings=forcings)
    whole, second = pairs[1], np.array([1])
    for name in ("inputs", "targets", "forcings", "static"):
        (unread,) = pairs.read_lazily(name, second)
        cropped = unread.crop(whole[name].ndim - 2, slice(1, 3), slice(2, 6))
        assert np.array_equal(cropped, whole[name][..., 1:3, 2:6])

    crops = {("inputs", "targets", "forcings", "static"): [CenterCrop(2)]}
    batch = next(iter(Loader(pairs, 2, shuffle=False, transforms=crops)))
    assert np.array_equal(batch["forcings"][1], whole["forcings"][..., 1:3, 2:4])

    form = pairs.stored_form("forcings")
    assert (form is None) == ("tisr" in forcings)
    if form:
        parts = form[1]
        channels = (parts["values"] - parts["mean"]) / parts["std"]
        assert np.array_equal(channels, whole["forcings"][:, :1])
        assert np.array_equal(parts["static"][0], whole["forcings"][0, 1:])


def test_start_hours(direct):
    every, chosen = direct["train"].windows(), direct["train"].windows(init_hours=[12, 0])
    assert times_of(chosen) == times_of(every)[::2]
    assert np.array_equal(chosen[1]["targets"], every[2]["targets"])
    assert times_of(direct["train"].windows(init_hours=0)) == times_of(every)[::4]
    assert chosen.fingerprint() != every.fingerprint()


def test_converted_rollouts_are_verified_against_their_source(folder, tmp_path):
    figures = Normalization.of(shardkit.open(folder / "train"))
    shardkit.convert(everything(folder, init_hours=[0, 12], normalize=figures), tmp_path, workers=1)
    assert shardkit.verify(tmp_path, against_source=True, workers=1).ok
    assert shardkit.open(tmp_path).attrs["residual_std"].keys() == {"t2m"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init_hours": [3]}, "no sample is at hour 3 UTC; choose init_hours from 0, 6, 12, 18"),
        ({"init_hours": [24]}, "hours from 0 to 23"),
        ({"init_hours": "00"}, "hours from 0 to 23"),
        ({"forcings": ["sun"]}, "no channel 'sun'.* can be computed: tisr"),
        ({"forcings": ["tisr"], "lead": "1mo"}, "'tisr_24h'"),
        ({"static": ["t2m"]}, "there are lsm. Only static fields"),
        ({"targets": "lsm", "residual": True}, "'lsm' is static"),
        ({"residual": {"t2m": 1}}, "differences of 'z_500'"),
        ({"residual": True, "normalize": Normalization({}, {})}, "pass normalize=train"),
    ],
)
def test_mistakes(direct, options, message):
    with pytest.raises(UsageError, match=message):
        direct["train"].windows(**options)


def test_what_cannot_be_worked_out_is_refused(direct):
    with pytest.raises(UsageError, match=r"no latitude .* keep="):
        steps([0, 6 * HOUR]).windows(forcings="tisr")
    pairs = direct["train"].windows("t2m", "z_500", residual=True)
    with pytest.raises(UsageError, match="targets among the inputs"):
        pairs.denormalize(pairs[0]["targets"], inputs=pairs[0]["inputs"])


def test_the_command_writes_the_same_rollouts(data, tmp_path):
    saved(data, tmp_path / "in.nc")
    flags = "--targets t2m --forcings z_500 --static lsm --residual --init-hours 6,18"
    run(tmp_path, f"era5 in.nc {flags}")
    second = shardkit.open(tmp_path / "out")[1]
    assert np.array_equal(second["targets"][0], data.t2m[4] - data.t2m[3].values)
    assert np.array_equal(second["forcings"][:, 0], data.z.sel(pressure_level=500)[3:5])
    assert np.array_equal(second["static"][0], data.lsm)
