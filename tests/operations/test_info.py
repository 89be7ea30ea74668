import json

import numpy as np
import PIL.Image
import pytest
import rasterio
from rasterio.warp import transform_bounds

import shardkit
from shardkit import UsageError
from shardkit.operations.info.panels import colour_of
from shardkit.sources import ERA5, Coco, GeoTiffs
from tests.support import scenes
from tests.support.cli import shardkit_cli
from tests.support.foreign import write_tar
from tests.support.sources import Numbers
from tests.support.weather import saved, weather


def colours(path):
    return {tuple(pixel) for pixel in np.asarray(PIL.Image.open(path)).reshape(-1, 3).tolist()}


def test_photos(photos, real_data, format):
    found = json.loads(shardkit_cli("info", photos[format], "--json").stdout)
    folders = [path for path in (real_data / "photos").iterdir() if path.is_dir()]
    assert found["class_balance"]["counts"] == {
        path.name: len([*path.glob("*.jpg")]) for path in folders
    }
    assert (found["format"], found["samples"], found["shards"]) == (format, 47, 3)
    assert found["source"] == f"ImageFolder(inputs=[{str(real_data / 'photos')!r}])"


def test_tiles_have_a_footprint_and_overlaid_labels(tmp_path):
    values = np.full((2, 20, 30), 7, "uint8")
    values[1] = np.arange(30) >= 10
    path = scenes.scene(tmp_path / "x.tif", values)
    shardkit.convert(
        GeoTiffs(path, tile=10, label_band=2, classes=["sea", "land"]), tmp_path / "out"
    )
    found = shardkit.info(tmp_path / "out", preview=tmp_path / "x.png").splits[""]
    with rasterio.open(path) as scene:
        assert list(found.footprint.values()) == pytest.approx(
            transform_bounds(scene.crs, "EPSG:4326", *scene.bounds)
        )
    assert found.class_balance["counts"] == {"sea": 200, "land": 400}
    assert {(114, 17, 17), (17, 45, 114)} <= colours(tmp_path / "x.png")


def test_weather_splits_have_their_times_and_colour_bars(tmp_path):
    source = ERA5(saved(weather(), tmp_path / "x.nc"))
    shardkit.convert(
        {"train": source.between(None, "2020-01-01"), "val": source.between("2020-01-02")},
        tmp_path / "out",
    )
    shown = shardkit_cli("info", tmp_path / "out", "--preview", tmp_path / "x.png").stdout
    assert "Time: 2020-01-02T00:00:00 to 2020-01-02T06:00:00" in shown
    assert f"t2m: mean {weather().t2m[:4].mean().item():.6g}" in shown
    assert {(38, 24, 95), (255, 240, 120)} <= colours(tmp_path / "x.png")


def test_boxes_are_counted_and_drawn(real_data, tmp_path):
    shardkit.convert(Coco(real_data / "coco"), tmp_path / "out")
    found = shardkit.info(tmp_path / "out", preview=tmp_path / "x.png").splits[""]
    assert sum(found.class_balance["counts"].values()) == 194
    last_drawn = shardkit.open(tmp_path / "out")[0]["labels"][-1]
    assert colour_of(int(last_drawn)) in colours(tmp_path / "x.png")


def test_other_tools_shards_and_nothing_to_draw(tmp_path):
    tar = write_tar(tmp_path / "x.tar", {"a.cls": b"3", "b.cls": b"3", "c.cls": b"1"})
    assert "3: 2 (66.7%)" in str(shardkit.info(tar))
    shardkit.convert(Numbers(1), tmp_path / "out")
    with pytest.raises(UsageError, match="no image or 2D array"):
        shardkit.info(tmp_path / "out", preview=tmp_path / "x.png")
