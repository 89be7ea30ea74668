"""What a join of different sources keeps, and what it refuses."""

import numpy as np
import pytest
import xarray as xr

import shardkit
from shardkit import DataError, UsageError
from shardkit.series import split_by_date
from shardkit.sources import ERA5, Arrays, GeoTiffs
from tests.support import scenes
from tests.support.weather import frames_of, hours, saved, weather

JANUARY, FEBRUARY = weather(hours(8)), weather(hours(8, "2020-02-01"))


def converted(folder, data, land=None):
    """The first day is for training, and the second for validation."""
    if land is not None:
        data = data.assign(lsm=xr.full_like(data.t2m.isel(valid_time=0, drop=True), land))
    first, second = np.unique(data.valid_time.values.astype("datetime64[D]"))
    source = ERA5(saved(data, folder.with_suffix(".nc")))
    splits = split_by_date(source, {"train": (first, first), "val": (second, second)})
    shardkit.convert(splits, folder, workers=1)
    return folder


@pytest.fixture(params=["open", "concat"])
def join(request):
    if request.param == "open":
        return shardkit.open
    return lambda folders: shardkit.concat(map(shardkit.open, folders))


def test_static_fields_are_kept_unless_they_differ(tmp_path, join):
    a, b = converted(tmp_path / "a", JANUARY), converted(tmp_path / "b", FEBRUARY, land=1)
    assert join([a / "val", b / "val"]).static["lsm"].tolist() == [[1] * 6] * 4
    other = converted(tmp_path / "other", JANUARY, land=0)
    with pytest.raises(DataError, match="static 'lsm' differ"):
        dict(join([a / "val", other / "val", b / "val"]).static)


def test_training_splits_pool_their_statistics_and_others_are_told_how(tmp_path, join):
    a, b = converted(tmp_path / "a", JANUARY, land=1), converted(tmp_path / "b", FEBRUARY)
    train, val = (join([a / name, b / name]) for name in ("train", "val"))
    trained_on = np.concatenate([frames_of(JANUARY)[:4], frames_of(FEBRUARY)[:4]]).astype("f8")
    mean, std = (each(trained_on, (0, 2, 3))[:, None, None] for each in (np.mean, np.std))
    with pytest.raises(UsageError, match=r"training splits differ; pass normalize=train"):
        val.windows(normalize=True)
    for pairs, step in ((train.windows(normalize=True), 0), (val.windows(normalize=train), 4)):
        assert pairs[0]["inputs"] == pytest.approx((frames_of(JANUARY)[step] - mean) / std, 1e-4)
    assert train.windows(["lsm"], normalize=True)[0]["inputs"].max() == 0


def test_splits_are_joined_by_name_and_a_part_with_none_is_refused(tmp_path):
    for name, value in {"a/train": 1, "a/val": 2, "b/train": 3, "b/test": 4, "c/x": 5}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / f"{name}.npz", x=[value])
    a, b, c = (Arrays(tmp_path / name / "*.npz") for name in "abc")
    shardkit.convert(a + b, tmp_path / "out", workers=1)
    splits = shardkit.open_splits(tmp_path / "out")
    found = {name: [sample["x"] for sample in split] for name, split in splits.items()}
    assert found == {"train": [1, 3], "val": [2], "test": [4]}
    with pytest.raises(UsageError, match=r"source 2 \(Arrays\) has none; say where"):
        shardkit.convert(a + c, tmp_path / "other")
    shardkit.convert({**a.splits, "train": a.splits["train"] + c}, tmp_path / "other", workers=1)
    assert len(shardkit.open(tmp_path / "other/train")) == 2


def test_joined_scenes_are_written_unit_by_unit_in_a_mixed_order(tmp_path):
    names = "abcdefgh"
    joined = shardkit.concat(GeoTiffs(scenes.scene(tmp_path / f"{n}.tif"), tile=10) for n in names)
    shardkit.convert(joined, tmp_path / "out", workers=1)
    written = "".join(sample["scene"] for sample in shardkit.open(tmp_path / "out"))
    assert written == "".join(name * 6 for name in written[::6])
    assert sorted(written[::6]) == list(names) != list(written[::6])
