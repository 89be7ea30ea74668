"""Layouts that a pattern states: bands, dates and splits."""

import numpy as np
import pytest

import shardkit
from shardkit import DataError, UsageError
from shardkit.loaders import Loader
from shardkit.sources import GeoTiffs
from shardkit.transforms import Normalize, RandomCrop, RandomHorizontalFlip, RandomQuarterTurn
from tests.support.scenes import moved, pixels, scene, tarred

DAYS = ["2022-12-31", "2023-02-01", "2023-11-05"]
CUBE = pixels((3, 2, 20, 30))


def seconds(*days):
    return np.array(days, "datetime64[s]").astype(int).tolist()


@pytest.mark.parametrize(
    ("layout", "pattern", "name"),
    [
        ("{scene}/{date}_{band}.tif", "{scene}/{date}_{band}.tif", "a"),
        ("{date}/{band}/{scene}.tif", "{date}/{band}/*.tif", "a"),
        ("x/{scene}_{date}_{band}.tif", "**/*_{date}_{band}.tif", "x/a"),
        ("{scene}/{date}/{scene}_{band}.tif", "{scene}/{date}/*.tif", "a"),
        ("{scene}/{date}/{band}.tif", "*/{date}/*", "a"),
    ],
)
def test_the_dates_of_a_place_are_one_sample(tmp_path, layout, pattern, name):
    for place, cube in (("a", CUBE), ("b", CUBE + 1)):
        for day, bands in zip(DAYS, cube, strict=True):
            for band, values in zip(("B8", "B11"), bands, strict=True):
                scene(tmp_path / layout.format(scene=place, date=day, band=band), values)
    source = GeoTiffs(tmp_path, pattern=pattern)
    assert source.schema["image"].dims == ("time", "channel", "y", "x")
    assert source.schema["image"].channels == ("B8", "B11")
    assert (source[0]["scene"], source[0]["time"].tolist()) == (name, seconds(*DAYS))
    assert np.array_equal([sample["image"] for sample in source], [CUBE, CUBE + 1])
    assert "Gathered 2 scenes of 3 dates each" in source.notes


@pytest.mark.parametrize(
    ("texts", "times"),
    [
        (["20230601T100559", "20230601T230000"], ["2023-06-01T10:05:59", "2023-06-01T23:00"]),
        (["2020060", "2020_03_01"], ["2020-02-29", "2020-03-01"]),
        (["2019", "2019-06"], ["2019-01-01", "2019-06-01"]),
        (["t2", "t10"], None),
        (["pre", "post"], None),
    ],
)
def test_spellings_of_dates(tmp_path, texts, times):
    for text, values in zip(texts, CUBE, strict=False):
        scene(tmp_path / f"{text}.tif", values)
    (sample,) = GeoTiffs(tmp_path, pattern="{date}.tif")
    assert np.array_equal(sample["image"], CUBE[:2])
    assert sample["time"].tolist() == seconds(*times) if times else "time" not in sample


@pytest.mark.parametrize(
    ("names", "pattern", "message"),
    [
        (["01-02-2023"], "{date}.tif", "not read as a date"),
        (["20231301"], "{date}.tif", "month must be"),
        (["2023", "t1"], "{date}.tif", "cannot be put in order"),
        (["a_1", "a_2"], "{scene}_*.tif", "both read as scene 'a'"),
        (["a"], "{scene}/{band}.tif", "matches none"),
    ],
)
def test_doubtful_layouts_are_refused(tmp_path, names, pattern, message):
    for name in names:
        scene(tmp_path / f"{name}.tif")
    with pytest.raises(DataError, match=message):
        GeoTiffs(tmp_path, pattern=pattern)


def test_dates_on_other_ground_are_aligned_masked_and_measured(tmp_path, format):
    scene(tmp_path / "in/a/2020.tif", CUBE[0], nodata=0)
    scene(tmp_path / "in/a/2021.tif", CUBE[1], nodata=0, transform=moved(4))
    scene(tmp_path / "in/b/2020.tif", CUBE[2], nodata=0)
    labels = scene(tmp_path / "labels.tif", CUBE[0, 0])
    source = GeoTiffs(tmp_path / "in", pattern="{scene}/{date}.tif", labels=labels, mask=True)
    shardkit.convert(source, tmp_path / "out", format, shuffle=False, workers=1)
    data = shardkit.open(tmp_path / "out")
    expected = np.array([CUBE[0], np.pad(CUBE[1], [(0, 0), (0, 0), (4, 0)])[..., :30]])
    assert np.array_equal(data[0]["image"], expected)
    assert np.array_equal(data[0]["mask"], expected[:, 0] > 0)
    assert np.array_equal(data[0]["label"], CUBE[0, 0])
    assert data[1]["time"].tolist() == seconds("2020-01-01")
    real = np.ma.masked_equal(np.concatenate([expected, CUBE[2:]]), 0)
    assert data.stats["image"]["mean"] == pytest.approx(real.mean((0, 2, 3)).tolist())
    scene(tmp_path / "in/b/2021.tif", CUBE[2], transform=moved(99))
    assert "does not overlap" in GeoTiffs(tmp_path / "in", pattern="{scene}/{date}.tif").faults[0]


def test_dates_are_cropped_flipped_and_normalised_together(tmp_path):
    for day, values in zip(DAYS, CUBE, strict=True):
        scene(tmp_path / f"in/{day}.tif", values)
    labels = scene(tmp_path / "labels.tif", np.arange(600, dtype="int16").reshape(20, 30))
    source = GeoTiffs(tmp_path / "in", pattern="{date}.tif", labels=labels, tile=10, mask=True)
    shardkit.convert(source, tmp_path / "out", workers=1)
    stats = shardkit.open(tmp_path / "out").stats["image"]
    steps = [
        RandomCrop(6),
        RandomHorizontalFlip(),
        RandomQuarterTurn(),
        Normalize(stats["mean"], stats["std"]),
    ]
    together = {("image", "label", "mask", "transform"): steps}
    (batch,) = Loader(shardkit.open(tmp_path / "out"), 6, transforms=together)
    axes = {"axis": (0, 2, 3), "keepdims": True}
    normal = ((CUBE - CUBE.mean(**axes)) / CUBE.std(**axes)).reshape(3, 2, 600)
    for image, places in zip(batch["image"], batch["label"], strict=True):
        np.testing.assert_allclose(image, normal[..., places], atol=1e-5)
    assert (batch["mask"].shape, batch["time"].shape) == ((6, 3, 6, 6), (6, 3))


def test_named_bands_in_a_tar_and_a_scene_that_lacks_one(tmp_path):
    names = ["a_vh", "a_vv", "b_vv", "readme"]
    files = [scene(tmp_path / f"{name}.tif", CUBE[0, 0] + n) for n, name in enumerate(names)]
    source = GeoTiffs(tarred(tmp_path / "s.tar", files), pattern="{scene}_{band}.tif")
    assert source.schema["image"].channels == ("vv", "vh")
    assert "no file for band vh" in source.faults[0]
    assert "1 file not matching the pattern, such as readme.tif" in source.notes[0]
    shardkit.convert(source, tmp_path / "out", on_error="skip", workers=1)
    assert np.array_equal(shardkit.open(tmp_path / "out")[0]["image"], CUBE[0, 0] + [[[1]], [[0]]])


def test_splits_from_the_pattern_and_one_of_them_divided(tmp_path):
    for number, name in enumerate(["train/a", "train/b", "test/a"]):
        scene(tmp_path / f"in/{name}.tif", transform=moved(30 * number))
    source = GeoTiffs(tmp_path / "in", pattern="{split}/{scene}.tif", tile=10)
    shardkit.convert(source, tmp_path / "out", workers=1)
    found = {name: shardkit.open(tmp_path / "out" / name) for name in ("train", "test")}
    assert {sample["scene"] for sample in found["train"]} == {"train/a", "train/b"}
    assert {sample["scene"] for sample in found["test"]} == {"test/a"}
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok
    parts = source.split({"train": 0.5, "val": 0.5})
    assert {name: len(part) for name, part in parts.items()} == {"test": 6, "train": 6, "val": 6}
    with pytest.raises(UsageError, match="name just one"):
        source.split({"train": 0.5, "test": 0.5})
