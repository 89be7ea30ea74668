"""Other sensors and elevation, as fields on the scenes' grids."""

import numpy as np
import pytest
import rasterio
from rasterio import Affine

import shardkit
from shardkit import DataError, UsageError
from shardkit.loaders import Loader
from shardkit.sources import GeoTiffs
from shardkit.transforms import RandomCrop, RandomHorizontalFlip, RandomVerticalFlip
from tests.support.cli import in_process
from tests.support.scenes import moved, pixels, ramp, reassembled, scene, warped

DEGREES = Affine(3e-4, 0, 13.53, 0, -2e-4, 52.342)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic"])
def test_sheets_in_another_crs_equal_gdals_warp_of_their_mosaic(tmp_path, method):
    heights = ramp((1, 24, 28))
    whole = scene(tmp_path / "whole.tif", heights, crs="EPSG:4326", transform=DEGREES)
    for left in (0, 14):
        place = {"crs": "EPSG:4326", "transform": DEGREES @ Affine.translation(left, 0)}
        scene(tmp_path / f"dem/E{left}.tif", heights[..., left : left + 14], **place)
    path = scene(tmp_path / "a.tif")
    options = {"layer": {"dem": tmp_path / "dem"}, "resampling": {"dem": method}}
    source = GeoTiffs(path, tile=10, **options)
    with rasterio.open(path) as original:
        found, _ = reassembled(source, original, "dem")
    expected = warped(whole, GeoTiffs(path)[0], method)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, atol=0.05)
    assert "Paired 2 dem files with the scenes by footprint" in source.notes[0]


def test_a_sensor_among_the_scenes_is_paired_by_name_stacked_and_measured(tmp_path, format):
    radar = pixels((2, 2, 20, 30), "float32")
    radar[0, 0, :3] = np.nan
    for number in (0, 1):  # On the same ground, so that only the names can tell.
        scene(tmp_path / f"in/{number}_S2.tif")
        for band, values in zip(("VV", "VH"), radar[number], strict=True):
            scene(tmp_path / f"in/{number}_S1_{band}.tif", values)
    source = GeoTiffs(tmp_path / "in", layer={"s1": tmp_path / "in/*_S1_*"})
    shardkit.convert(source, tmp_path / "out", format, shuffle=False, workers=1)
    data = shardkit.open(tmp_path / "out")
    assert data.schema["s1"].channels == ("VV", "VH")
    np.testing.assert_array_equal([sample["s1"] for sample in data], radar)
    assert data.stats["s1"]["mean"] == pytest.approx(np.nanmean(radar, (0, 2, 3)).tolist())


@pytest.mark.parametrize(
    ("dtype", "nodata", "fill", "marker"),
    [
        ("float32", None, None, np.nan),
        ("int16", -32768, None, -32768),
        ("int16", -32768, 0, 0),
        ("uint8", None, None, 0),
    ],
)
def test_ground_that_a_layer_lacks_is_marked(tmp_path, dtype, nodata, fill, marker):
    values = pixels((1, 20, 30), dtype)
    dem = scene(tmp_path / "dem.tif", values, transform=moved(10), nodata=nodata)
    source = GeoTiffs(scene(tmp_path / "a.tif"), layer={"dem": dem}, mask=True, fill=fill)
    (sample,) = source
    assert sample["dem"].dtype == dtype
    np.testing.assert_array_equal(sample["dem"][..., :10], marker)
    assert np.array_equal(sample["dem"][..., 10:], values[..., :20])
    assert sample["dem_mask"].sum(0).tolist() == [0] * 10 + [20] * 20
    assert sample["mask"].all()
    assert ("that it lacks is 0" in source.notes[0]) == (dtype == "uint8")


def test_layers_are_cropped_and_flipped_with_the_image(tmp_path):
    path = scene(tmp_path / "a.tif")
    source = GeoTiffs(path, layer={"copy": scene(tmp_path / "b.tif", pixels() / 2)}, tile=5)
    steps = [RandomCrop(3), RandomHorizontalFlip(), RandomVerticalFlip()]
    (batch,) = Loader(source, 24, transforms={("image", "copy"): steps})
    assert np.array_equal(batch["image"] / 2, batch["copy"])


def test_a_layer_is_an_input_when_verifying_and_converting_again(tmp_path, monkeypatch):
    scene(tmp_path / "a.tif"), scene(tmp_path / "dem.tif")
    (tmp_path / "job.toml").write_text('workers = 1\n[layer]\ndem = ["dem.tif"]\n')
    monkeypatch.chdir(tmp_path)
    in_process("convert geotiff a.tif --config job.toml -o out")
    monkeypatch.chdir(tmp_path / "out")
    assert shardkit.verify(".", against_source=True, workers=1).ok
    scene(tmp_path / "dem.tif", pixels(seed=1))
    assert not shardkit.verify(".", against_source=True, workers=1).ok
    monkeypatch.chdir(tmp_path)
    in_process("convert geotiff a.tif --layer dem=dem.tif -o out --workers 1 --overwrite")
    assert np.array_equal(shardkit.open("out")[0]["dem"], pixels(seed=1))


def test_mistakes(tmp_path):
    path, other = scene(tmp_path / "a.tif"), scene(tmp_path / "b.tif", transform=moved(99))
    for layer in ({"label": other}, {"a.b": other}, "dem=b.tif"):
        with pytest.raises(UsageError, match="layer"):
            GeoTiffs(path, layer=layer)
    with pytest.raises(DataError, match=r"b\.tif does not overlap"):
        GeoTiffs(path, layer={"dem": other})
    scene(tmp_path / "dem/x.tif", transform=moved(-15))
    scene(tmp_path / "dem/y.tif", pixels(dtype="float32"), transform=moved(15))
    with pytest.raises(DataError, match="cannot form a mosaic"):
        GeoTiffs(path, layer={"dem": tmp_path / "dem"})
