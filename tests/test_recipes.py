import re

import numpy as np
import PIL.Image
import pytest
import rasterio
import xarray as xr

import shardkit
from tests.support import needs
from tests.support.cli import python


def test_demo(tmp_path):
    shown = python("recipes/demo/run.py", tmp_path).stdout
    assert shown.count("OK: checked") == 3
    assert "image: uint8 (8, 64, 64, 3)" in shown
    assert [len(shardkit.open(tmp_path / name)) for name in ("photos", "tiles", "weather")] == [
        60,
        12,
        40,
    ]


def test_chunked_betons_learns(tmp_path):
    needs.extra("ffcv")
    needs.extra("lightning")
    shown = python("recipes/chunked_betons/run.py", "--output", tmp_path).stdout
    assert shardkit.open(tmp_path / "train").shard_counts == [64, 64, 64, 8]
    assert float(re.findall(r"validation IoU (\S+)", shown)[-1]) > 0.7


def forecast_errors(*arguments):
    needs.extra("dali")
    shown = python("recipes/era5_forecast/run.py", *arguments).stdout
    scores = np.array(re.findall(r"RMSE (\S+), persistence (\S+)", shown), float)
    from_shards, direct = scores.reshape(2, 2, 2)  # By run, lead and forecast.
    assert from_shards == pytest.approx(direct, rel=0.01)
    return from_shards.T


def test_era5_forecast_learns_generated_waves(tmp_path):
    error, persistence = forecast_errors("--output", tmp_path)
    assert (error < persistence / 2).all()


def test_era5_forecast_beats_persistence_on_real_pressure(real_data, tmp_path):
    store = real_data / "era5/global_msl_6h.zarr"
    error, persistence = forecast_errors("--output", tmp_path, "--data", store)
    msl = xr.open_zarr(store)["msl"][288:].load()
    forecasts = xr.open_zarr(tmp_path / "forecasts.zarr")["msl"].values

    def rmse(forecast, truth):
        weights = np.broadcast_to(np.cos(np.radians(msl.latitude.values))[:, None], truth.shape)
        return np.average((forecast - truth) ** 2, weights=weights) ** 0.5

    for step, truth in enumerate([msl.values[1:-1], msl.values[2:]]):
        assert persistence[step] == pytest.approx(rmse(msl.values[:-2], truth), rel=0.002)
        assert error[step] == pytest.approx(rmse(forecasts[:, step], truth), rel=0.002)
    assert (error < persistence).all()


def test_downscaling_crops_are_aligned_and_beat_interpolation(tmp_path):
    needs.extra("torch")
    shown = python("recipes/downscaling/run.py", "--output", tmp_path).stdout
    assert float(re.search(r"8 and 32 points, aligned to within (\S+)", shown)[1]) < 1e-4
    error, bilinear = map(float, re.search(r"RMSE (\S+), bilinear (\S+)", shown).groups())
    assert error < bilinear / 2


@pytest.mark.parametrize("devices", [1, 2])
def test_landcover_scores_every_patch_and_predicts_on_the_scenes_grid(tmp_path, devices):
    needs.extra("lightning")
    shown = python("recipes/landcover/run.py", "--output", tmp_path, "--devices", devices).stdout
    scores = re.findall(r"accuracy (\S+) on (\d+) patches", shown)
    assert [(float(accuracy) > 0.9, count) for accuracy, count in scores] == [(True, "4")] * 2

    with (
        rasterio.open(f"/vsitar/{tmp_path}/supertiles/malawi-000.tar/000.tif") as scene,
        rasterio.open(tmp_path / "predicted/malawi-000/000.tif") as predicted,
    ):
        assert (predicted.transform, predicted.crs) == (scene.transform, scene.crs)
        bands, classes = scene.read(), predicted.read(1)
    cover = bands[9]
    expected = np.select([cover == code for code in (1, 2, 4, 5, 8, 11)], range(6), -1)
    expected = np.where(cover == 7, np.where(bands[7] > 20, 7, 6), expected)
    assert (classes == expected)[expected >= 0].mean() > 0.9
    (corner,) = (s for s in shardkit.open(tmp_path / "patches/test") if not s["position"][:2].any())
    assert np.array_equal(corner["label"], expected[:250, :250])
    low, high = np.array([(1, 65455)] * 6 + [(-1.5, 193565)]).T[..., None, None]
    scaled = np.nan_to_num((bands[:7, :250, :250] - low) / (high - low), neginf=0)
    assert np.allclose(corner["image"], scaled, rtol=1e-6, atol=0)


def test_imagenet_readers_agree(tmp_path):
    needs.extra("dali")
    needs.extra("lmdb")
    shown = python("recipes/imagenet_readers/run.py", "--output", tmp_path).stdout
    assert shown.count("50 images with the right labels, by rank [16, 17, 17]") == 5


def test_detection_boxes_follow_the_crop(tmp_path):
    needs.extra("dali")
    shown = python("recipes/detection/run.py", "--output", tmp_path).stdout
    assert "20 images with 16 boxes" in shown
    sheet = np.asarray(PIL.Image.open(tmp_path / "batch.png"))
    tiles = sheet.reshape(4, 192, 4, 192, 3).swapaxes(1, 2).reshape(16, 192, 192, 3)
    outlined = [tile for tile in tiles if (tile == (255, 0, 0)).all(2).any()]
    assert len(outlined) > 8
    for tile in outlined:  # No bright pixel lies far outside its box.
        outline, bright = (np.argwhere(each.all(2)) for each in (tile == (255, 0, 0), tile > 200))
        assert ((bright >= outline.min(0) - 3) & (bright <= outline.max(0) + 3)).all()
    assert float(re.search(r"within (\S+) pixels", shown)[1]) < 5


def test_detection_on_real_boxes(real_data, tmp_path):
    needs.extra("dali")
    shown = python("recipes/detection/run.py", "--output", tmp_path, "--data", real_data / "coco")
    assert "64 images with 194 boxes" in shown.stdout
    first, last = map(float, re.search(r"from (\S+) to (\S+);", shown.stdout).groups())
    assert last < first


def test_volumes_and_masks_are_cut_alike(tmp_path):
    needs.extra("dali")
    shown = python("recipes/volumes/run.py", "--output", tmp_path).stdout
    assert "9 patches" in shown
    assert "inside the masks 1.20, outside 0.20" in shown
