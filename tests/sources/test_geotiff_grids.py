"""Scenes on another grid than their own."""

import numpy as np
import pytest
from rasterio import Affine
from rasterio.control import GroundControlPoint

from shardkit import DataError, UsageError
from shardkit.sources import GeoTiffs
from tests.support.scenes import GRID, pixels, ramp, scene, warped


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


def swath(path, values, bend):
    """A radar scene, turned and perhaps bent, that only control points place."""
    points = [
        GroundControlPoint(
            row, column, 15 + 1e-3 * column + 2e-4 * row + bend * column**2, 36 - 1e-3 * row
        )
        for row in range(0, 41, 10)
        for column in range(0, 61, 15)
    ]
    return scene(path, values, transform=None, crs="EPSG:4326", gcps=points)


def test_control_points_that_a_transform_fits_leave_the_pixels_as_they_are(tmp_path):
    source = GeoTiffs(swath(tmp_path / "a.tif", ramp((1, 40, 60)), bend=0), tile=20)
    assert np.array_equal(source[0]["image"], ramp((1, 20, 20)))
    assert source[0]["transform"] == pytest.approx([1e-3, 2e-4, 15, 0, -1e-3, 36], abs=1e-12)
    assert source[0]["crs"] == "EPSG:4326"
    assert "control points" in source.notes[0]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("crs", [None, "EPSG:32633"])
def test_a_bent_swath_is_warped_as_gdal_does_and_labels_line_up(tmp_path, crs):
    values = pixels((1, 40, 60))
    path = swath(tmp_path / "a.tif", values, bend=4e-6)
    ground = Affine(2e-3, 0, 14.99, 0, -2e-3, 36.01)
    labels = scene(tmp_path / "l.tif", pixels((40, 60), "uint8"), crs="EPSG:4326", transform=ground)
    (sample,) = GeoTiffs(path, labels=labels, crs=crs, mask=True)
    expected, valid = warped(path, sample, fill=0), sample["mask"]
    assert 0.5 < valid.mean() < 1
    # GDAL approximates to an eighth of a pixel, in a way that depends on the window.
    assert (sample["image"] == expected).mean() > 0.98
    assert (sample["label"] == warped(labels, sample)[0])[valid].mean() > 0.98
    plain = scene(tmp_path / "plain.tif", values, crs=None, transform=None)
    for tile in GeoTiffs(path, labels=plain, crs=crs, tile=16):
        assert np.array_equal(tile["label"].clip(0), tile["image"][0])
    (raw,) = GeoTiffs(path, control_points=False)
    assert np.array_equal(raw["image"], values)
