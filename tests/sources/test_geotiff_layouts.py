"""Each command in the table of datasets in docs/geotiff.md gives what rasterio reads.

A function here writes a small imitation of one dataset as it is downloaded. It returns, for each
scene, the values that some fields must have.
"""

import json
import re
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import shapely
from rasterio import Affine
from rasterio.enums import ColorInterp

import shardkit
from tests.support import needs, products, vectors
from tests.support.cli import in_process
from tests.support.products import read
from tests.support.scenes import GRID, moved, pixels, scene

PAGE = (needs.ROOT / "docs/geotiff.md").read_text()
TABLE = PAGE[PAGE.index("| Dataset | Files | Arguments |") :].split("\n\n")[0]
ARGUMENTS = dict(re.findall(r"^\| (.+?) \|.*\| `(.+)` \|$", TABLE, re.MULTILINE))
LAYOUTS = {}

DEGREES = {"crs": "EPSG:4326", "transform": Affine(9e-5, 0, -65.5, 0, -9e-5, -14.2)}
METRES = dict.fromkeys(products.S2_BANDS, 20) | {"B01": 60, "B09": 60}
METRES |= dict.fromkeys(["B02", "B03", "B04", "B08"], 10)


def layout(name):
    return lambda make: LAYOUTS.setdefault(name, make)


@layout("EuroSAT")
def eurosat(root):
    expected = {}
    for label, name in enumerate(["Forest", "River"]):
        path = scene(root / f"EuroSAT_MS/{name}/{name}_1.tif", pixels((13, 8, 8), seed=label))
        expected[f"{name}/{name}_1"] = {"image": read(path), "label": label}
    return expected


def bigearthnet_patch(folder):
    """The bands of one patch at their own resolutions, and the image at 10 m."""
    planes = []
    for band in (band for band in products.S2_BANDS if band != "B10"):
        factor = METRES[band] // 10
        values = pixels((12 // factor, 12 // factor), seed=list(f"{folder.name}{band}".encode()))
        grid = GRID @ Affine.scale(factor)
        planes += [
            read(scene(folder / f"{folder.name}_{band}.tif", values, transform=grid), factor)
        ]
    return np.concatenate(planes)


PATCHES = {"26_57": ["Pastures"], "27_55": ["Arable land", "Beaches, dunes, sands"]}
NUMBERS = {"26_57": [2], "27_55": [0, 1]}


@layout("BigEarthNet v1")
def bigearthnet_1(root):
    expected = {}
    for place, labels in PATCHES.items():
        name = f"S2A_MSIL2A_20170613T101031_{place}"
        folder = root / "BigEarthNet-v1.0" / name
        expected[f"{name}/{name}"] = {"image": bigearthnet_patch(folder), "label": NUMBERS[place]}
        record = {"labels": labels, "coordinates": {"ulx": 400000}, "tile_source": "S2A.SAFE"}
        (folder / f"{name}_labels_metadata.json").write_text(json.dumps(record))
    return expected


@layout("BigEarthNet v2")
def bigearthnet_2(root):
    tile, expected, rows = "S2A_MSIL2A_20170613T101031_N9999_R022_T33UUP", {}, []
    for (place, labels), split in zip(PATCHES.items(), ["validation", "train"], strict=True):
        name = f"{tile}_{place}"
        image = bigearthnet_patch(root / "BigEarthNet-S2" / tile / name)
        expected[f"{name}/{name}"] = {"image": image, "label": NUMBERS[place], "split": split}
        other = {"country": "Austria", "s1_name": f"S1B_{place}", "contains_seasonal_snow": False}
        rows.append({"patch_id": name, "labels": labels, "split": split} | other)
    # Cloudy patches are listed in another table.
    bigearthnet_patch(root / "BigEarthNet-S2" / tile / f"{tile}_30_30")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "metadata.parquet")
    return {f"{tile}/{name}": fields for name, fields in expected.items()}


@layout("Sen1Floods11")
def sen1floods11(root):
    expected = {}
    for seed, chip in enumerate(["Bolivia_103757", "Sri-Lanka_85652"]):
        radar = -pixels((2, 8, 8), "float32", seed) / 4
        radar[:, :2] = np.nan
        arrays = {
            "S1Hand": radar,
            "S2Hand": pixels((13, 8, 8), "int16", seed),
            "LabelHand": pixels((8, 8), "int16", seed + 2) % 3 - 1,
        }
        grid = DEGREES | {"transform": DEGREES["transform"] @ Affine.translation(99 * seed, 0)}
        s1, s2, label = (
            read(scene(root / f"{kind}/{chip}_{kind}.tif", values, **grid))
            for kind, values in arrays.items()
        )
        label = np.where(np.isnan(s1[0]), -1, label[0])
        expected[f"{chip}_S1Hand"] = {"image": s1, "s2": s2, "label": label}
    return expected


@layout("OSCD")
def oscd(root):
    start, expected = "Onera Satellite Change Detection dataset - ", {}
    unplaced = {"crs": None, "transform": None}
    for side, city, part in [(8, "abudhabi", "Train"), (6, "brasilia", "Test")]:
        folder, dates = root / f"{start}Images" / city, []
        for date in (1, 2):
            planes = []
            for seed, band in enumerate(products.S2_BANDS):
                values = pixels((side, side), seed=[side, date, seed])
                planes += [read(scene(folder / f"imgs_{date}_rect/{band}.tif", values, **unplaced))]
            dates.append(np.concatenate(planes))
            scene(folder / f"imgs_{date}/S2A_OPER_MSI_L1C_TL_T39QZG_B02.tif", values)
        change, masks = pixels((side, side), "uint8") % 2, root / f"{start}{part} Labels/{city}/cm"
        label = read(scene(masks / f"{city}-cm.tif", change + 1, **unplaced))[0] - 1
        scene(masks / "cm.png", change * 255, driver="PNG", **unplaced)
        expected[city] = {"image": np.stack(dates), "label": label}
    return expected


@layout("SpaceNet")
def spacenet(root):
    start, expected = "SN2_buildings_train_AOI_2_Vegas", {}
    for number, count in [(1, 6), (10, 4), (11, 0)]:
        grid = DEGREES["transform"] @ Affine.translation(30 * number, 0)
        path = root / f"PS-RGB/{start}_PS-RGB_img{number}.tif"
        scene(path, pixels(seed=number), crs="EPSG:4326", transform=grid)
        shapes = list(shapely.force_3d(vectors.blobs(count, 20, 30, number, grid)))
        file = root / f"geojson_buildings/{start}_geojson_buildings_img{number}.geojson"
        vectors.write_geojson(file, shapes, "urn:ogc:def:crs:OGC:1.3:CRS84")
        label = vectors.rasterized(path, shapes, [1] * count) if count else np.zeros((20, 30))
        expected[path.stem] = {"image": read(path), "label": label}
    return expected


@layout("Potsdam")
def potsdam(root):
    def tag_infrared_as_alpha(file):
        file.colorinterp = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]

    colours = 255 * np.array([(1, 1, 1), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 1, 0), (1, 0, 0)])
    expected = {}
    for seed, name in enumerate(["top_potsdam_2_10", "top_potsdam_2_11"]):
        image, classes = pixels((4, 8, 8), "uint8", seed) % 9, pixels((8, 8), seed=seed) % 6
        path, grid = root / f"4_Ortho_RGBIR/{name}_RGBIR.tif", moved(8 * seed)
        scene(path, image, edit=tag_infrared_as_alpha, transform=grid)
        mask = colours[classes].transpose(2, 0, 1).astype("uint8")
        scene(root / f"5_Labels_all/{name}_label.tif", mask, transform=grid)
        expected[path.stem] = {"image": read(path), "label": classes}
    return expected


@layout("Sentinel-2 SAFE")
def sentinel_2(root):
    safe = products.safe(root)
    shutil.make_archive(safe, "zip", root, safe.name)
    image = products.safe_reflectance(safe, ["B02", "B03", "B04", "B08", "B11"])
    image[:, np.isin(products.safe_band(safe, "SCL"), [3, 8, 9, 10])] = np.nan
    granule = "GRANULE/L2A_T33UUP_A032569_20230601T100559"
    return {f"{safe.name}/{granule}/IMG_DATA/T33UUP_20230601T100559": {"image": image}}


@layout("Landsat Collection 2")
def landsat(root):
    start = products.landsat(root / "landsat")
    image = products.landsat_values(start, [f"SR_B{number}" for number in range(1, 8)])
    image[:, ~np.isin(read(f"{start}QA_PIXEL.TIF")[0], [21824, 21952])] = np.nan
    return {"LC08_L2SP_023032_20210622_20210629_02_T1_SR": {"image": image}}


def test_every_row_has_an_imitation():
    assert list(ARGUMENTS) == list(LAYOUTS)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_documented_command(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = LAYOUTS[name](tmp_path)
    in_process(f"convert geotiff {ARGUMENTS[name]} -o out --workers 1")
    found = {}
    for split in {fields.get("split", "") for fields in expected.values()}:
        dataset = shardkit.open(tmp_path / "out" / split)
        found |= {sample["scene"]: sample | {"split": split} for sample in dataset}
    assert found.keys() == expected.keys()
    for key, fields in expected.items():
        assert found[key]["split"] == fields.pop("split", "")
        for field, value in fields.items():
            assert np.shape(found[key][field]) == np.shape(value)
            np.testing.assert_allclose(found[key][field], value, rtol=1e-6, atol=1e-9)
    in_process("verify out --against-source --workers 1")
