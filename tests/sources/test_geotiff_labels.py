"""Labels: where they come from, how they are aligned, and what their codes become."""

import numpy as np
import PIL.Image
import pytest
import rasterio
import rasterio.warp
from rasterio import Affine

import shardkit
from shardkit import DataError, UsageError
from shardkit.loaders import Loader
from shardkit.sources import GeoTiffs
from shardkit.sources.geotiff import ByBand
from shardkit.transforms import RandomHorizontalFlip, RandomQuarterTurn, RandomVerticalFlip
from tests.support.scenes import GRID, moved, pixels, reassembled, scene, tarred

CODES = pixels((20, 30), "uint8", seed=5)


def test_a_band_of_the_scene_is_the_label_and_no_input(tmp_path):
    (sample,) = GeoTiffs(scene(tmp_path / "a.tif", pixels(dtype="float32")), label_band=2)
    assert np.array_equal(sample["image"], pixels()[[0, 2]])
    assert sample["label"].dtype == np.int16
    assert np.array_equal(sample["label"], pixels()[1])


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("in/{}.tif", "masks/{}.tif"),
        ("in/area_{}_S2.tif", "masks/area_{}_label.tif"),
        ("in/area_{}.tif", "masks/area_{}_label.TIFF"),
        ("in/img{}.tif", "masks/mask{}.tif"),
        ("in/ROI_s2_{}_p.tif", "masks/ROI_lc_{}_p.tif"),
        ("in/{}/image.tif", "masks/{}/truth.tif"),
        ("in/deep/{}.tif", "masks/{}.png"),
    ],
)
def test_pairs_by_name(tmp_path, image, label):
    for number in (1, 2, 10, 11):
        path = tmp_path / label.format(number)
        if path.suffix == ".png":
            path.parent.mkdir(exist_ok=True)
            PIL.Image.fromarray(CODES * 0 + number).save(path)
        else:
            scene(path, CODES * 0 + number)
        if number < 11:
            scene(tmp_path / image.format(number), pixels() * 0 + number)
    source = GeoTiffs(tmp_path / "in", labels=tmp_path / "masks")
    found = sorted((sample["image"].max(), sample["label"].max()) for sample in source)
    assert found == [(1, 1), (2, 2), (10, 10)]
    assert "No scene goes with 1 label file" in source.notes[0]


def test_labels_among_the_scenes_in_a_folder_or_a_tar(tmp_path):
    files = [scene(tmp_path / f"in/{n}_S2.tif", pixels() * 0 + n) for n in (1, 2)]
    files += [scene(tmp_path / f"in/{n}_label.tif", CODES * 0 + n) for n in (1, 2)]
    for source in (
        GeoTiffs(tmp_path / "in", labels=tmp_path / "in/*_label.tif"),
        GeoTiffs(tarred(tmp_path / "s.tar", files), label_suffix="_label"),
    ):
        assert [(s["image"].max(), s["label"].max()) for s in source] == [(1, 1), (2, 2)]


def test_no_partner_no_overlap_and_colour_masks_are_errors(tmp_path):
    for name in ("in/a", "in/b", "in/c", "masks/b", "masks/c"):
        scene(tmp_path / f"{name}.tif", CODES)
    with pytest.raises(DataError, match=r"a\.tif has no label file"):
        shardkit.convert(GeoTiffs(tmp_path / "in", labels=tmp_path / "masks"), tmp_path / "out")
    with pytest.raises(DataError, match=r"far\.tif does not overlap .*a\.tif"):
        GeoTiffs(tmp_path / "in", labels=scene(tmp_path / "far.tif", CODES, transform=moved(30)))
    with pytest.raises(UsageError, match="--label-band"):
        GeoTiffs(tmp_path / "in", labels=scene(tmp_path / "colours.tif"))


@pytest.mark.parametrize(
    ("transform", "shape", "crs"),
    [
        (moved(0.03, -0.04), (20, 30), "EPSG:32633"),
        (moved(4, -3), (20, 30), "EPSG:32633"),
        (moved(-50, -70), (200, 200), "EPSG:32633"),
        (moved(0.7, 0.3), (20, 30), "EPSG:32633"),
        (moved(1.2, 0.1) @ Affine.scale(3), (6, 9), "EPSG:32633"),
        (moved(0.001, 0.001) @ Affine.scale(0.01), (2000, 2900), "EPSG:32633"),
        (moved(5.1, -5.2) @ Affine.rotation(20), (30, 30), "EPSG:32633"),
        (Affine(3e-4, 0, 13.5315, 0, -2e-4, 52.3412), (12, 20), "EPSG:4326"),
    ],
)
def test_each_pixel_gets_the_label_under_its_centre(tmp_path, transform, shape, crs):
    codes = pixels(shape, "uint8")
    labels = scene(tmp_path / "labels.tif", codes, transform=transform, crs=crs, nodata=9)
    source = GeoTiffs(scene(tmp_path / "a.tif"), labels=labels, tile=24, edge="pad")
    x, y = GRID @ tuple(np.indices((20, 30))[::-1].reshape(2, -1) + 0.5)
    x, y = map(np.array, rasterio.warp.transform("EPSG:32633", crs, x, y))
    column, row = np.floor(~transform @ (x, y)).astype(int)
    inside = (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])
    expected = np.where(inside, codes[row * inside, column * inside].astype(int), -1)
    with rasterio.open(tmp_path / "a.tif") as original:
        found = reassembled(source, original, "label")[0].ravel()
    assert inside.mean() > 0.3
    assert np.array_equal(found, np.where(expected == 9, -1, expected))
    assert (source[1]["label"][20:] == -1).all()
    assert (source[1]["label"][:, 6:] == -1).all()


def test_a_real_raster_in_another_crs_equals_gdals_warp(real_data):
    image, labels = (real_data / f"geotiff/rgb1{end}.tif" for end in ("", "_fake_nir_epsg3857"))
    (sample,) = GeoTiffs(image, labels=labels, label_band=1, mask=True)
    with rasterio.open(image) as ours, rasterio.open(labels) as theirs:
        expected = np.zeros(ours.shape, "uint8")
        options = {"dst_transform": ours.transform, "dst_crs": ours.crs}
        rasterio.warp.reproject(rasterio.band(theirs, 1), expected, **options)
    known = sample["label"] >= 0
    assert known.mean() > 0.5
    assert (sample["label"] == expected)[known].mean() > 0.999


def test_class_map_histogram_and_ignore(tmp_path, format):
    image, codes = pixels(), np.resize(np.array([1, 2, 3, 9, 255], "uint8"), (20, 30))
    image[0, :2] = 0
    options = {"labels": scene(tmp_path / "l.tif", codes, nodata=255), "tile": 16, "edge": "pad"}
    path = scene(tmp_path / "a.tif", image, nodata=0)
    source = GeoTiffs(path, class_map="1=0, 2..3=1, 7=2, 9=ignore", **options)
    shardkit.convert(source, tmp_path / "out", format, shard_samples=1, workers=1)
    shardkit.convert(shardkit.open(tmp_path / "out"), tmp_path / "again")
    expected = np.select([image[0] == 0, codes == 1, codes <= 3], [-1, 0, 1], -1)
    for data in map(shardkit.open, (tmp_path / "out", tmp_path / "again")):
        with rasterio.open(path) as original:
            assert np.array_equal(reassembled(data, original, "label")[0], expected)
        assert data.stats["label"] == {
            "histogram": {"0": (expected == 0).sum(), "1": (expected == 1).sum(), "2": 0},
            "ignored": 4 * 256 - (expected >= 0).sum(),
        }
        assert data.stats["image"]["count"] == [540, 600, 600]
    with pytest.raises(DataError, match=r"l\.tif has the code 3, 9, which the class map lacks"):
        GeoTiffs(path, class_map={1: 0, 2: 1}, **options)[0]


def test_views_keep_nodata_out_of_the_statistics(tmp_path):
    source = GeoTiffs(scene(tmp_path / "a.tif", nodata=5), tile=10)
    done = shardkit.convert((source + source).select("image"), tmp_path / "out")
    assert done.manifest.stats["image"]["count"] == (2 * (pixels() != 5).sum((1, 2))).tolist()


@pytest.mark.parametrize(
    "class_map",
    [
        "1=0,7=band 2(10-13=6,missing=6,30=7),missing=9",
        {1: 0, 7: ByBand(2, {range(10, 14): 6, "missing": 6, 30: 7}), "missing": 9},
    ],
)
def test_another_band_can_split_a_class(tmp_path, class_map):
    gone = -np.inf
    bands = [[[1, 1, 1, 1, 1, gone]], [[99, 11, 30, gone, 30, 30]], [[1, 7, 7, 7, gone, 7]]]
    path = scene(tmp_path / "a.tif", np.array(bands, "float32"))
    (sample,) = GeoTiffs(path, label_band=3, class_map=class_map)
    assert sample["label"].tolist() == [[0, 6, 7, 6, 9, -1]]
    assert len(sample["image"]) == 1


def test_fractions_are_not_rounded_into_classes(tmp_path):
    path = scene(tmp_path / "a.tif", pixels(dtype="float32") + 0.5)
    with pytest.raises(DataError, match="--label-dtype, such as float32"):
        GeoTiffs(path, label_band=1)[0]
    with pytest.raises(DataError, match=r"code 1\.5"):
        GeoTiffs(path, label_band=1, class_map="0..200=1")[0]
    (sample,) = GeoTiffs(path, label_band=1, label_dtype="float32")
    assert np.array_equal(sample["label"], pixels()[0] + 0.5)


def test_flips_and_turns_move_image_and_label_alike(tmp_path):
    source = GeoTiffs(scene(tmp_path / "a.tif"), bands=1, label_band=1, tile=3)
    moves = [RandomHorizontalFlip(), RandomVerticalFlip(), RandomQuarterTurn()]
    (batch,) = Loader(source, 60, shuffle=False, transforms={"image": moves, "label": moves})
    assert np.array_equal(batch["image"][:, 0], batch["label"])
    assert sum((a != b["label"]).any() for a, b in zip(batch["label"], source, strict=True)) > 40


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("ours", "other", "profile"),
    [
        ("2020", "2023", {}),
        ("train", "test", {}),
        ("train", "test", {"crs": None, "transform": None}),
        ("north", "south", {}),
    ],
)
def test_a_scene_does_not_take_the_labels_of_its_namesake(tmp_path, ours, other, profile, count):
    for number in range(count):
        for folder in (f"in/{ours}", f"in/{other}", f"masks/{ours}"):
            scene(tmp_path / f"{folder}/t{number}.tif", CODES + number, **profile)
    source = GeoTiffs(tmp_path / "in", labels=tmp_path / "masks")
    assert len(source.faults) == count
    assert all(f"in/{other}/t" in fault and "no label file" in fault for fault in source.faults)
    if other != "south":
        with pytest.raises(DataError, match="no label file"):
            GeoTiffs(tmp_path / "in" / other, labels=tmp_path / "masks")


def test_dates_may_share_their_labels_and_the_summary_says_so(tmp_path):
    for name in ("in/2020/a", "in/2023/a", "in/2020/b", "masks/a", "masks/b"):
        scene(tmp_path / f"{name}.tif", CODES)
    source = GeoTiffs(tmp_path / "in", labels=tmp_path / "masks")
    assert len(source) == 3
    assert source.notes[0].startswith("Paired 2 label files with the scenes by name, such as")
    assert "as 2020/a and 2023/a do" in source.notes[1]


def test_label_files_of_other_names_are_found_by_footprint_and_joined(tmp_path):
    codes = pixels((20, 60), "uint8")
    for name, left in (("west", 0), ("east", 30)):
        scene(tmp_path / f"in/{name}.tif", transform=moved(left))
    for number, left in enumerate((0, 20, 40)):
        scene(tmp_path / f"masks/sheet{number}.tif", codes[:, left:][:, :20], transform=moved(left))
    scene(tmp_path / "masks/far.tif", codes, transform=moved(900))
    source = GeoTiffs(tmp_path / "in", labels=tmp_path / "masks")
    assert np.array_equal(np.hstack([source[1]["label"], source[0]["label"]]), codes)
    assert "Paired 3 label files with the scenes by footprint" in source.notes[1]
    with pytest.raises(DataError, match="no label file"):
        GeoTiffs(tmp_path / "in", labels=tmp_path / "masks", pair_by="name")


def test_two_label_files_on_the_same_ground_are_joined_only_when_asked(tmp_path):
    path = scene(tmp_path / "in/a.tif")
    scene(tmp_path / "masks/early.tif", np.where(CODES < 50, 0, CODES), nodata=0)
    scene(tmp_path / "masks/late.tif", CODES + 100)
    with pytest.raises(DataError, match=r"may be of two dates.*--pair-by label=footprint"):
        GeoTiffs(path, labels=tmp_path / "masks")
    (sample,) = GeoTiffs(path, labels=tmp_path / "masks", pair_by="label=footprint")
    assert np.array_equal(sample["label"], np.where(CODES < 50, CODES + 100, CODES))
