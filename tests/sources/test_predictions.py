"""Predictions put back into GeoTIFFs, which rasterio then reads."""

import sys

import numpy as np
import PIL.Image
import pytest
import rasterio
from rasterio import Affine

from shardkit import DataError, UsageError
from shardkit.loaders import Loader
from shardkit.sources.geotiff import GeoTiffs, write_predictions
from shardkit.transforms import Resize
from tests.support.cli import python
from tests.support.scenes import GRID, pixels, scene

RAMP = np.arange(48 * 64, dtype="float32").reshape(1, 48, 64)


@pytest.fixture
def ramp(tmp_path):
    return scene(tmp_path / "ramp.tif", RAMP)


@pytest.fixture
def predict(tmp_path):
    """Run a model on the batches of some tiles, and give the file's values and transform."""

    def run(tiles, model=lambda image: image, transforms=None, **options):
        batches = Loader(tiles, 5, transforms=transforms)
        results = ((batch, model(batch["image"])) for batch in batches)
        (path,) = write_predictions(results, tmp_path / "out/p.tif", **options)
        with rasterio.open(path) as file:
            return file.read(masked=True), file.transform

    return run


def halved(image):
    return image[..., ::2, ::2]


def doubled(image):
    return image.repeat(2, -1).repeat(2, -2)


@pytest.mark.parametrize(
    ("cut", "model", "resize"),
    [
        ({"tile": 16}, halved, None),
        ({"tile": 16}, doubled, None),
        ({"tile": 16}, np.copy, 32),
        ({"tile": 16}, np.copy, 14),
        ({"tile": 14, "edge": "shift"}, np.copy, 12),
        ({"tile": 16, "stride": 12}, lambda image: image[..., 2:-2, 2:-2], None),
        ({}, halved, None),
        ({}, np.copy, 96),
    ],
)
def test_another_size_is_refused_without_a_fit(ramp, predict, tmp_path, cut, model, resize):
    transforms = {"image": [Resize(resize)]} if resize else None
    with pytest.raises(UsageError, match="fit='resize'"):
        predict(GeoTiffs(ramp, **cut), model, transforms)
    assert not list((tmp_path / "out").iterdir())


def test_a_stated_tile_size_needs_no_evidence(ramp, predict):
    values, _ = predict(GeoTiffs(ramp, tile=8, stride=16), tile=8)
    assert values.count() == 12 * 64
    assert np.array_equal(values.compressed(), RAMP[~values.mask])
    with pytest.raises(UsageError, match="18 x 18 does not fit its tile of 16 x 16"):
        predict(GeoTiffs(ramp, tile=16), transforms={"image": [Resize(18)]}, tile=16)


def test_some_of_the_tiles_are_not_taken_for_resized_ones(ramp, predict):
    tiles = GeoTiffs(ramp, tile=8)
    for chosen in (np.arange(0, 48, 2), [0, 18], [0, 7, 40, 47, 9]):
        values, _ = predict(tiles.subset(chosen))
        assert values.count() == 64 * len(chosen)


@pytest.mark.parametrize("cut", [{"tile": 16}, {}])
def test_a_prediction_that_was_resized_back_needs_no_option(ramp, predict, cut):
    larger = {"image": [Resize(2 * cut.get("tile", 48))]}
    values, transform = predict(GeoTiffs(ramp, **cut), halved, larger)
    assert transform == GRID
    assert np.abs(values - RAMP).max() < 64  # Within a row.


def test_resizing_is_bilinear_for_scores_and_nearest_for_classes(ramp, predict):
    values, transform = predict(GeoTiffs(ramp, tile=16), halved, fit="resize")
    small = PIL.Image.fromarray(halved(RAMP[0, 16:32, 32:48]))
    assert np.array_equal(values[0, 16:32, 32:48], small.resize((16, 16), PIL.Image.BILINEAR))
    assert transform == GRID
    classes, _ = predict(GeoTiffs(ramp, tile=16), lambda x: halved(x).astype("i2"), fit="resize")
    assert np.array_equal(classes, doubled(halved(RAMP)))
    larger = {"image": [Resize(32)]}
    values, _ = predict(GeoTiffs(ramp, tile=16), transforms=larger, tile=16, fit="resize")
    assert np.abs(values - RAMP).max() < 64
    with pytest.raises(UsageError, match="Pass tile="):
        predict(GeoTiffs(ramp, tile=16), transforms=larger, fit="resize")


@pytest.mark.parametrize(("model", "pixel"), [(halved, 2), (doubled, 0.5)])
def test_native_keeps_the_predictions_pixels(ramp, predict, model, pixel):
    values, transform = predict(GeoTiffs(ramp, tile=20, edge="pad"), model, fit="native")
    assert np.array_equal(values, model(RAMP))
    assert transform == GRID @ Affine.scale(pixel)


def test_a_trimmed_prediction_goes_in_the_middle(ramp, predict):
    tiles = GeoTiffs(ramp, tile=16, stride=8, mask=True)
    values, _ = predict(tiles, lambda x: x[..., 4:-4, 4:-4], fit="center", keep_nodata=True)
    assert np.array_equal(values[:, 4:-4, 4:-4].filled(-1), RAMP[:, 4:-4, 4:-4])
    assert values.count() == 40 * 56


def test_a_moved_transform_is_refused(ramp, predict):
    with pytest.raises(DataError, match="without moving their `transform`"):
        predict(GeoTiffs(ramp, tile=16), transforms={("image", "transform"): [Resize(32)]})


def test_blending_fades_from_tile_to_tile_before_the_best_class_is_taken(tmp_path):
    left, right = GeoTiffs(scene(tmp_path / "a.tif", pixels((1, 8, 12))), tile=8, stride=4)
    scores = np.array([[1, 0, 0.75], [0, 1, 0.75]], "float16")[..., None, None] * np.ones((8, 8))
    results = [(left, scores[0].astype("float16")), (right, scores[1].astype("float16"))]

    def middle_row(**options):
        with rasterio.open(*write_predictions(results, tmp_path / "p.tif", **options)) as file:
            return file.read()[:, 4], file.dtypes[0]

    fading = np.array([1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2, 0, 0, 0, 0])
    blended, dtype = middle_row(blend=True)
    assert np.allclose(blended, [fading, 1 - fading, np.full(12, 0.75)])
    assert dtype == "float32"
    classes, dtype = middle_row(blend=True, argmax=True)
    assert (classes.tolist(), dtype) == ([[0] * 5 + [2] * 2 + [1] * 5], "uint8")
    classes, dtype = middle_row(argmax=True, nodata=-1)
    assert (classes.tolist(), dtype) == ([[0] * 6 + [1] * 6], "int16")
    results[0][1][0, :, 4:] = np.nan  # The other tile stands in for missing scores.
    assert np.allclose(middle_row(blend=True)[0][0], [1] * 4 + [0] * 8)


@pytest.mark.parametrize("options", [{"keep_nodata": True}, {"keep_nodata": 0, "nodata": 255}])
def test_nodata_stays_nodata_in_a_cog(tmp_path, options):
    image = pixels((2, 600, 1100))
    image[:, 100:300, 500:1050] = 0
    path = scene(tmp_path / "a.tif", image, nodata=0)
    batches = Loader(GeoTiffs(path, tile=256, stride=200, edge="pad", mask=True), 4)
    results = ((batch, 3 * (batch["image"] > 60).astype("float32")) for batch in batches)
    write_predictions(results, tmp_path / "p.tif", blend=True, argmax=True, cog=True, **options)
    with rasterio.open(path) as original, rasterio.open(tmp_path / "p.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert file.overviews(1) == [2, 4]
        assert (file.crs, file.transform) == (original.crs, original.transform)
        assert np.array_equal(file.dataset_mask(), original.dataset_mask())
        classes = file.read(1, masked=True)
    assert np.array_equal(classes.compressed(), (image > 60).argmax(0)[~classes.mask])


def test_with_several_dates_a_pixel_needs_one_of_them(ramp, tmp_path):
    def with_dates(tile):
        dates = np.stack([tile["image"]] * 3).repeat(2, axis=1)
        dates[:, 1, 0], dates[0, :, 1] = np.nan, np.nan
        return tile | {"image": dates}, np.ma.masked_equal(tile["image"], 70)

    results = map(with_dates, GeoTiffs(ramp, tile=16))
    with rasterio.open(*write_predictions(results, tmp_path / "p.tif", keep_nodata=np.nan)) as file:
        values = file.read(masked=True)
    expected = np.where((RAMP // 64 % 16 == 0) | (RAMP == 70), -1, RAMP)
    assert np.array_equal(values.filled(-1), expected)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (lambda x: x > 5, {"blend": True}, "pass the scores"),
        (np.copy, {"argmax": True}, "a band of scores for each class"),
        (lambda x: x.repeat(3, 1), {"argmax": True, "nodata": 0}, "one of the 3 classes"),
        (np.copy, {"keep_nodata": True}, "converted with --mask"),
        (doubled, {"fit": "center"}, "same margin"),
        (halved, {"fit": "native"}, "do not line up"),
        (halved, {"fit": "stretch"}, "not 'stretch'"),
    ],
)
def test_mistakes(ramp, predict, model, options, words):
    with pytest.raises(UsageError, match=words):
        predict(GeoTiffs(ramp, tile=16, stride=15), model, **options)


LARGE_SCENE = """
import re, sys
import numpy as np
from shardkit.sources.geotiff import write_predictions

def peak_after(side):
    def tile(row, column):
        place = np.array([1, 0, column, 0, -1, -row]), np.array([row, column, side, side])
        return {"scene": "a", "crs": "EPSG:32633", "transform": place[0], "position": place[1]}

    starts, scores = range(0, side, 256), np.ones((4, 256, 256), "float32")
    results = ((tile(row, column), scores) for row in starts for column in starts)
    write_predictions(results, sys.argv[1], blend=True, argmax=True, cog=True)
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

small = peak_after(1024)
assert peak_after(3072) - small < 60e6, "the scratch files hold 190 MB"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_memory_does_not_grow_with_the_scene(tmp_path):
    python("-c", LARGE_SCENE, tmp_path)
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.shape == (3072, 3072)
