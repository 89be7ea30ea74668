"""Scenes on another grid than their own."""

import numpy as np
import pytest
from rasterio import Affine

from shardkit import DataError, UsageError
from shardkit.sources import GeoTiffs
from tests.support.scenes import GRID, pixels, scene, warped


def assert_tiles_equal(whole, tiles, field="image"):
    for tile in tiles:
        row, column = tile["position"][:2]
        height, width = tile[field].shape[-2:]
        expected = whole[field][..., row : row + height, column : column + width]
        np.testing.assert_allclose(tile[field], expected, rtol=1e-6)


@pytest.mark.parametrize("resolution", [4, 25])
@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic", "average", "max"])
def test_a_resolution_equals_gdals_warp_in_any_tile(tmp_path, method, resolution):
    values = pixels((2, 20, 30), "float32")
    values[:, 4:9, 3:12] = -1
    path = scene(tmp_path / "a.tif", values, nodata=-1)
    options = {"resolution": resolution, "resampling": method}
    (whole,) = GeoTiffs(path, **options)
    assert Affine(*whole["transform"]) == GRID @ Affine.scale(resolution / 10)
    assert whole["image"].shape == (2, 200 // resolution, 300 // resolution)
    np.testing.assert_allclose(whole["image"], warped(path, whole, method, -1), rtol=1e-5)
    assert_tiles_equal(whole, GeoTiffs(path, tile=100 // resolution, **options))


def test_scenes_of_two_zones_get_one_crs_and_their_labels_follow(tmp_path):
    paths = []
    for zone, west in ((33, 700_000), (34, 290_000)):
        place = {"crs": f"EPSG:326{zone}", "transform": Affine(10, 0, west, 0, -10, 5_800_000)}
        paths.append(scene(tmp_path / f"{zone}.tif", pixels((2, 20, 30)), **place))
    source = GeoTiffs(tmp_path, crs=32633, label_band=2, mask=True)
    for path, sample in zip(paths, source, strict=True):
        assert sample["crs"] == "EPSG:32633"
        assert (sample["transform"] % 10 == 0).all()
        assert sample["transform"][0] == 10
        image, label = warped(path, sample, fill=-1)
        assert np.array_equal(sample["label"], label)
        assert np.array_equal(sample["mask"], image >= 0)
        assert np.array_equal(sample["image"][0], image.clip(0))
        assert abs(sample["mask"].sum() - 600) < 6
    assert "Resampled onto a new grid: 1 scene" in " ".join(source.notes)


def test_mixed_resolutions_get_a_note_whose_advice_works(tmp_path):
    scene(tmp_path / "a.tif"), scene(tmp_path / "b.tif", transform=GRID @ Affine.scale(3))
    assert "pixels are 10 in" in GeoTiffs(tmp_path).notes[0]
    source = GeoTiffs(tmp_path, resolution=10)
    assert "differ in resolution" not in " ".join(source.notes)
    assert np.array_equal(source[1]["image"], pixels().repeat(3, 1).repeat(3, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crs": "EPSG:4326", "resolution": 10}, "give it in those units"),
        ({"resolution": 0.0001}, "give it in those units"),
        ({"resolution": -1}, "above 0"),
        ({"crs": "somewhere"}, "is no CRS"),
        ({"resampling": "smooth"}, "one of nearest"),
        ({"resampling": "label=cubic"}, "only for image"),
    ],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        GeoTiffs(scene(tmp_path / "a.tif"), **options)


def test_a_scene_with_no_crs_cannot_be_projected(tmp_path):
    with pytest.raises(DataError, match="leave out --crs"):
        GeoTiffs(scene(tmp_path / "a.tif", crs=None), crs="EPSG:4326")
