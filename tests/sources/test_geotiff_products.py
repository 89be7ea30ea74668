"""Sentinel-2 and Landsat products as they come, their reflectance, and their quality bands."""

import shutil

import numpy as np
import pytest

import shardkit
from shardkit import DataError, UsageError
from shardkit.sources import GeoTiffs
from tests.support.products import (
    landsat,
    landsat_values,
    read,
    safe,
    safe_band,
    safe_reflectance,
)
from tests.support.scenes import pixels, scene, tarred

DEFAULT = ["B01", "B02", "B03", "B04", "B08", "B8A", "B11"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    folder = tmp_path_factory.mktemp("safes")
    return safe(folder, "20210601", "03.00"), safe(folder, "20230601", "05.09")


def test_a_safe_is_one_scene_of_its_finest_files(products):
    source = GeoTiffs(products[1])
    assert list(source.schema["image"].channels) == DEFAULT
    (sample,) = source
    np.testing.assert_array_equal(sample["image"], [safe_band(products[1], b) for b in DEFAULT])
    assert "Recognised 1 Sentinel-2 Level-2A product" in source.notes
    assert any("digital numbers" in note for note in source.notes)


def test_each_baseline_gets_its_own_offset(products):
    source = GeoTiffs(products[0].parent, reflectance=True)
    for sample, root in zip(source, products, strict=True):
        assert_close(sample["image"], safe_reflectance(root, DEFAULT))


def test_bands_that_are_no_reflectance(products):
    source = GeoTiffs(products[1], bands="AOT,SCL", reflectance=True)
    thickness, classes = safe_band(products[1], "AOT"), safe_band(products[1], "SCL")
    assert_close(source[0]["image"], [np.where(thickness, thickness / 1000, np.nan), classes])
    assert "With no factors for reflectance, and left as stored: SCL" in source.notes


def test_products_as_the_dates_of_one_place(products):
    pattern = "**/{scene:T?????}_{date}_{band}_??m.jp2"
    options = {"bands": "B04,B11", "reflectance": True, "mask_where": {"SCL": [3, 9]}}
    (sample,) = GeoTiffs(products[0].parent, pattern=pattern, **options)
    for image, root in zip(sample["image"], products, strict=True):
        hidden = np.isin(safe_band(root, "SCL"), [3, 9])
        assert_close(image, np.where(hidden, np.nan, safe_reflectance(root, ["B04", "B11"])))


def test_a_product_as_a_layer(products, tmp_path):
    radar = scene(tmp_path / "radar.tif", pixels((2, 24, 24)))
    sample = GeoTiffs(radar, layer={"optical": products[1]}, reflectance=True)[0]
    assert_close(sample["optical"], safe_reflectance(products[1], DEFAULT))
    assert_close(sample["image"], read(radar))


def test_level_1c(tmp_path):
    root = safe(tmp_path, level="1C")
    assert_close(GeoTiffs(root, reflectance=True)[0]["image"], safe_reflectance(root, DEFAULT[1:3]))


def test_a_folder_of_zips_equals_their_unpacked_folders(products, tmp_path):
    for root in products:
        shutil.make_archive(tmp_path / root.name, "zip", root.parent, root.name)
    zipped, unpacked = (GeoTiffs(each, reflectance=True) for each in (tmp_path, products[0].parent))
    assert zipped.keys() == unpacked.keys()
    assert_close(zipped[1]["image"], safe_reflectance(products[1], DEFAULT))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "is missing"),
        (lambda text: text[:300], "gives no scale and offset"),
        (lambda text: text.replace("BOA_ADD", "OTHER"), "lists no offsets"),
    ],
)
def test_faulty_metadata_is_refused(products, tmp_path, damage, message):
    metadata = shutil.copytree(products[1], tmp_path / products[1].name) / "MTD_MSIL2A.xml"
    metadata.write_text(damage(metadata.read_text())) if damage else metadata.unlink()
    with pytest.raises(DataError, match=f"MTD_MSIL2A.xml.*{message}"):
        GeoTiffs(tmp_path, reflectance=True)


@pytest.mark.parametrize("bands", ["B2,B3,QA_PIXEL", "SR_B2,SR_B3,QA_PIXEL", "2,3,QA_PIXEL"])
def test_the_spellings_of_landsats_bands(tmp_path, bands):
    start = landsat(tmp_path)
    expected = [read(f"{start}{band}.TIF")[0] for band in ("SR_B2", "SR_B3", "QA_PIXEL")]
    np.testing.assert_array_equal(GeoTiffs(tmp_path, bands=bands)[0]["image"], expected)


def test_landsat_in_its_tar_with_temperature(tmp_path):
    start = landsat(tmp_path / "files")
    tar = tarred(tmp_path / "product.tar", sorted((tmp_path / "files").iterdir()))
    image = GeoTiffs(tar, bands="B4,B10", reflectance=True)[0]["image"]
    assert_close(image[:1], landsat_values(start, ["SR_B4"]))
    assert_close(image[1:], landsat_values(start, ["ST_B10"], 0.00341802, 149))


def test_landsat_level_1_is_corrected_for_the_sun(tmp_path):
    start = landsat(tmp_path, level=1)
    image = GeoTiffs(tmp_path, bands="B1,B2", reflectance=True)[0]["image"]
    assert_close(image, landsat_values(start, ["B1", "B2"], 2e-5, -0.1) / np.sin(np.radians(30)))


def test_changed_metadata_is_noticed(tmp_path):
    landsat(tmp_path / "in")

    def converted():
        source = GeoTiffs(tmp_path / "in", reflectance=True)
        shardkit.convert(source, tmp_path / "out", workers=1, overwrite=True)
        return shardkit.open(tmp_path / "out")[0]["image"]

    before, (metadata,) = converted(), (tmp_path / "in").glob("*MTL.txt")
    metadata.write_text(metadata.read_text().replace("= -0.2", "= -0.25"))
    np.testing.assert_allclose(converted(), before - 0.05, atol=1e-6)


def test_reflectance_needs_factors_in_every_scene(tmp_path):
    for band in ("B1", "B2"):
        scene(tmp_path / f"plain_{band}.tif", pixels((12, 12)))
    with pytest.raises(UsageError, match="declares no scale"):
        GeoTiffs(tmp_path, reflectance=True)
    landsat(tmp_path)
    with pytest.raises(DataError, match=r"plain_B1\.tif lacks a scale"):
        GeoTiffs(tmp_path, bands="B1,B2", reflectance=True)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_quality_band_of_the_scene_masks_and_leaves_the_image(tmp_path, dtype):
    values = pixels(dtype=dtype)
    path = scene(tmp_path / "a.tif", values, descriptions=["red", "nir", "QA60"])
    options = {"mask_where": ["QA60=bits:1,4", "3=64"], "mask": True, "fill": 999}
    shardkit.convert(GeoTiffs(path, **options), tmp_path / "out", workers=1)
    dataset, quality = shardkit.open(tmp_path / "out"), values[2].astype(int)
    clear = (quality & 0b10010 == 0) & (quality != 64)
    np.testing.assert_array_equal(dataset[0]["mask"], clear)
    np.testing.assert_array_equal(dataset[0]["image"], np.where(clear, values[:2], 999))
    assert_close(dataset.stats["image"]["mean"], values[:2, clear].mean(axis=1))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("QA_PIXEL", "takes a band with its values"),
        ("QA_PIXEL=cloud", "takes a band with its values"),
        ("QA_PIXEL=3,4", "write QA_PIXEL=bits:3,4"),
        ("QA_PIXEL=bits:16", "has no bit 16"),
        ("QA_PIXEL=70000", "has no value 70000"),
        ("SCL=3", "has no file for band SCL"),
    ],
)
def test_conditions_that_cannot_be_meant(tmp_path, given, message):
    landsat(tmp_path)
    with pytest.raises((UsageError, DataError), match=message):
        GeoTiffs(tmp_path, mask_where=given)


@pytest.mark.parametrize(
    ("bands", "end"), [(None, "T1_SR"), ("B2,B3", "T1_SR"), ("SR_B2,SR_B3", "T1")]
)
def test_landsats_keys_are_those_that_the_first_release_stored(tmp_path, bands, end):
    landsat(tmp_path)
    (key,) = GeoTiffs(tmp_path, bands=bands).keys()
    assert key.endswith(f"LC08_L2SP_023032_20210622_20210629_02_{end}")


def test_exports_with_scalings_of_their_own_are_joined_when_the_user_says_so(tmp_path):
    parts = []
    for offset in (0, 1000):
        path = scene(tmp_path / f"{offset}.tif", np.full((1, 4, 4), 2000 + offset, "uint16"))
        parts.append(GeoTiffs(path, scale=f"{offset}:{10000 + offset}"))
    with pytest.raises(DataError, match=r"map\(dict, fields='image'"):
        shardkit.concat(parts)
    alike = [part.map(dict, fields="image", attrs={"band_scaling": None}) for part in parts]
    assert np.allclose([sample["image"] for sample in shardkit.concat(alike)], 0.2)
