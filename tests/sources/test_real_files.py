"""The main job: real files, through the command line, equal to what the usual libraries read."""

import numpy as np
import PIL.Image
import rasterio
import xarray as xr

import shardkit
from tests.support.cli import shardkit_cli


def converted(kind, path, format, folder, *options):
    shardkit_cli(
        "convert", kind, path, "-o", folder, "--format", format, "--shard-size", "4MB", *options
    )
    assert shardkit.verify(folder, workers=1).ok
    return shardkit.open(folder)


def test_photos_equal_pillow(format, real_data, tmp_path):
    root = real_data / "photos"
    data = converted("images", root, format, tmp_path)
    assert data.attrs["classes"] == sorted(path.name for path in root.iterdir() if path.is_dir())
    keys = []
    for sample in data:
        keys.append(key := sample["__key__"])
        assert np.array_equal(sample["image"], PIL.Image.open(root / f"{key}.jpg").convert("RGB"))
        assert data.attrs["classes"][sample["label"]] == key.split("/")[0]
    assert (
        keys != sorted(keys) == sorted(str(p.relative_to(root))[:-4] for p in root.rglob("*.jpg"))
    )


def test_a_scene_and_its_tiles_equal_rasterio(format, real_data, tmp_path):
    path = real_data / "geotiff/RGB.byte.tif"
    (whole,) = converted("geotiff", path, format, tmp_path / "whole")
    tiles = converted("geotiff", path, format, tmp_path / "tiles", "--tile", 128, "--bands", "3,1")
    with rasterio.open(path) as scene:
        assert whole["image"].dtype == np.uint8
        assert np.array_equal(whole["image"], scene.read())
        assert tuple(whole["transform"]) == scene.transform[:6]
        assert rasterio.CRS.from_user_input(whole["crs"]) == scene.crs
        corners = set()
        for tile in tiles:
            column, row = reversed(scene.index(*tile["transform"][[2, 5]], op=round))
            window = (row, row + 128), (column, column + 128)
            assert np.array_equal(tile["image"], scene.read([3, 1], window=window))
            corners.add((row, column))
    assert corners == {(128 * row, 128 * column) for row in range(5) for column in range(6)}


def test_era5_equals_xarray(format, real_data, tmp_path):
    path = real_data / "era5/global_msl_6h.zarr"
    data, original = converted("era5", path, format, tmp_path), xr.open_dataset(path, engine="zarr")
    assert list(data.schema["data"].channels) == ["msl"]
    assert (
        np.stack([sample["data"][0] for sample in data]).tobytes() == original.msl.values.tobytes()
    )
    seconds = original.valid_time.values.astype("datetime64[s]").astype(int)
    assert [sample["time"] for sample in data] == seconds.tolist()
    assert data.attrs["latitude"] == original.latitude.values.tolist()
    assert data.attrs["longitude"] == original.longitude.values.tolist()
