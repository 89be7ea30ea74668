"""Labels from vector files equal what rasterio burns into the whole scene."""

import json
import os
import pickle
import zipfile

import numpy as np
import pytest
import shapely
from rasterio import Affine

import shardkit
from shardkit.base.errors import DataError, UsageError
from shardkit.sources import GeoTiffs
from shardkit.sources.geotiff.vectors import reading, shapes
from tests.support.scenes import GRID, moved, pixels, scene
from tests.support.vectors import (
    UTM,
    blobs,
    label_of,
    pixel_box,
    placed,
    projected,
    rasterized,
    write_geojson,
    write_vectors,
)

SHAPES = blobs(40, 48, 60)
CODES = [number % 7 + 1 for number in range(40)]
THREE = [pixel_box(0, 0, 4, 4), pixel_box(4, 0, 8, 4), pixel_box(8, 0, 12, 4)]


@pytest.fixture
def image(tmp_path):
    return scene(tmp_path / "a.tif", pixels((1, 48, 60)))


def of_three(source):
    """The labels under the three boxes, and under none."""
    return source[0]["label"][0, [0, 4, 8, 12]].tolist()


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3035"])
@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_every_format_and_crs(tmp_path, image, suffix, crs, monkeypatch):
    monkeypatch.setattr(reading, "_FEATURES_IN_A_BATCH", 20)
    stored = projected(SHAPES, UTM, crs)
    file = write_vectors(tmp_path / f"fields.{suffix}", stored, crs, crop=CODES)
    tiles = GeoTiffs(image, labels=file, label_property="crop", tile=16, edge="pad")
    assert tiles.schema["label"].dtype == np.int8
    expected = rasterized(image, projected(stored, crs, UTM), CODES)
    assert np.array_equal(label_of(image, tiles), expected)


@pytest.mark.parametrize("all_touched", [False, True])
@pytest.mark.parametrize(
    "transform",
    [GRID, Affine(0.3, 0, 400_000.1, 0, 0.3, 5_800_000), GRID @ Affine.rotation(20)],
    ids=["north up", "south up", "rotated"],
)
def test_every_kind_of_shape(tmp_path, transform, all_touched):
    image = scene(tmp_path / "a.tif", pixels((1, 48, 60)), transform=transform)
    angles = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    coast = (20 + 9 * np.sin(23 * angles)) * np.array([np.cos(angles), np.sin(angles)])
    on_centres = shapely.box(3.5, 5.5, 40.5, 16.5)
    drawn = [
        shapely.Polygon(coast.T + np.array([30, 24])),
        shapely.MultiPolygon([on_centres, shapely.box(50, 40, 70, 44).reverse()]),
        shapely.LineString([(-5.2, 3.1), (33.3, 41.7), (58.1, 20.2)]),
        shapely.GeometryCollection([shapely.Point(7.2, 44.4), shapely.box(20, 20, 25, 35)]),
    ]
    drawn = [placed(each, transform) for each in drawn]
    file = write_geojson(tmp_path / "f.geojson", drawn, kind=[1, 2, 3, 400])
    options = {"tile": 13, "stride": 9, "edge": "shift", "all_touched": all_touched}
    tiles = GeoTiffs(image, labels=file, label_property="kind", **options)
    expected = rasterized(image, drawn, [1, 2, 3, 400], all_touched=all_touched)
    assert np.array_equal(label_of(image, tiles), expected)


def test_an_edge_that_bends_in_the_scenes_crs(tmp_path):
    wide = shapely.box(12, 52.0, 18, 52.3)  # At 15 degrees its chord lies 4 km further north.
    (chord,) = projected([wide], "EPSG:4326", UTM)
    transform = Affine(200, 0, 497_000, 0, -200, chord.bounds[3] + 1000)
    image = scene(tmp_path / "a.tif", pixels((1, 40, 10)), transform=transform)
    tiles = GeoTiffs(image, labels=write_geojson(tmp_path / "f.json", [wide], None), tile=10)
    assert np.array_equal(label_of(image, tiles), rasterized(image, [chord], [1]))


def test_a_scene_across_the_antimeridian(tmp_path):
    crs, transform = "EPSG:32760", Affine(100, 0, 817_000, 0, -100, 8_120_000)
    image = scene(tmp_path / "a.tif", pixels((1, 8, 48)), crs=crs, transform=transform)
    drawn = [pixel_box(1, 1, 6, 6, transform), pixel_box(40, 2, 46, 7, transform)]
    stored = projected(drawn, crs, "EPSG:4326")
    assert stored[0].bounds[0] > 0 > stored[1].bounds[0]
    tiles = GeoTiffs(image, labels=write_geojson(tmp_path / "f.geojson", stored, None))
    assert np.array_equal(tiles[0]["label"], rasterized(image, drawn, [1, 1]))


NAMES = ["wheat", "maïs", None]


@pytest.mark.parametrize(
    ("values", "options", "labels", "classes"),
    [
        (NAMES, {}, [2, 1, -1, 0], ["background", "maïs", "wheat"]),
        (NAMES, {"background": "ignore"}, [1, 0, -1, -1], ["maïs", "wheat"]),
        (NAMES, {"ignore": 0}, [2, 1, 0, 0], ["maïs", "wheat"]),
        (NAMES, {"classes": ["soil", "wheat", "maïs"]}, [1, 2, -1, 0], ["soil", "wheat", "maïs"]),
        (NAMES, {"classes": ["wheat", "maïs"]}, [0, 1, -1, -1], ["wheat", "maïs"]),
        (NAMES, {"class_map": "wheat=1,maïs=ignore,missing=5"}, [1, -1, 5, 0], None),
        (["011", "4", "300"], {}, [11, 4, 300, 0], None),
        ([3, None, 0], {"background": 255}, [3, -1, 0, 255], None),
        ([3, 4, 9], {"class_map": {(3, 4): 1, 9: 2}}, [1, 1, 2, 0], None),
        ([True, False, True], {}, [1, 0, 1, 0], None),
    ],
)
def test_values_become_labels(tmp_path, image, values, options, labels, classes):
    file = write_geojson(tmp_path / "f.geojson", THREE, crop=values)
    source = GeoTiffs(image, labels=file, label_property="crop", **options)
    assert of_three(source) == labels
    assert source.attrs.get("classes") == classes


def test_the_summary_says_what_was_burnt_in(tmp_path, image):
    file = write_geojson(tmp_path / "f.geojson", [*THREE, None], None, crop=[*NAMES, "maïs"])
    assert GeoTiffs(image, labels=file, label_property="crop").notes == [
        "Burnt in 4 features by crop, as maïs=1, wheat=2",
        "Pixels under no feature are 0; if their class is not known, pass --background ignore",
        f"Took the coordinates of 1 vector file with no CRS to be the scenes', "
        f"such as those of {file}",
        f"With no geometry, and left out: 1 feature, such as in {file}",
        f"With no value, and so with no label: 1 shape, such as in {file}",
    ]


def test_fractions_are_targets(tmp_path, image):
    file = write_geojson(tmp_path / "f.geojson", THREE, tonnes=[2.5, -1.0, None])
    with pytest.raises(DataError, match=r"tonnes in .* has 2\.5.*--ignore nan"):
        GeoTiffs(image, labels=file, label_property="tonnes")
    source = GeoTiffs(image, labels=file, label_property="tonnes", ignore=np.nan)
    assert np.array_equal(of_three(source), [2.5, -1, np.nan, np.nan], equal_nan=True)


def test_missing_and_padded_pixels_are_ignored(tmp_path):
    image = scene(tmp_path / "a.tif", [[5, 0, 5]], nodata=0)
    file = write_geojson(tmp_path / "f.geojson", [pixel_box(1, 0, 9, 9)])
    label = GeoTiffs(image, labels=file, tile=4, edge="pad")[0]["label"]
    assert label[:2].tolist() == [[0, -1, 1, -1], [-1] * 4]


def test_an_open_ring_is_closed(tmp_path, image):
    file = write_geojson(tmp_path / "f.geojson", THREE[:1])
    content = json.loads(file.read_text())
    content["features"][0]["geometry"]["coordinates"][0].pop()
    file.write_text(json.dumps(content))
    assert of_three(GeoTiffs(image, labels=file)) == [1, 0, 0, 0]


def test_a_zipped_shapefile(tmp_path, image):
    write_vectors(tmp_path / "f.shp", projected(THREE, UTM, "EPSG:4326"), "EPSG:4326", c=[3, 4, 5])
    with zipfile.ZipFile(tmp_path / "fields.zip", "w") as archive:
        for part in tmp_path.glob("f.*"):
            archive.write(part, f"fields/{part.name}")
    source = GeoTiffs(image, labels=tmp_path / "fields.zip", label_property="c")
    assert of_three(source) == [3, 4, 5, 0]


def test_a_layer_of_a_geopackage_must_be_chosen(tmp_path, image):
    write_vectors(tmp_path / "f.gpkg", THREE[:1], layer="y2020")
    file = write_vectors(tmp_path / "f.gpkg", THREE[1:], layer="y2021")
    with pytest.raises(UsageError, match="layers y2020, y2021; name one with --label-layer"):
        GeoTiffs(image, labels=file)
    assert of_three(GeoTiffs(image, labels=file, label_layer="y2021")) == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_property": "Crop"}, "no property 'Crop', and has crop"),
        ({"label_property": "crop", "class_map": "wheat=1"}, "has the code maïs"),
        ({"label_property": "crop", "classes": ["wheat"]}, "'maïs' is not among"),
        ({"label_property": "crop", "background": 9}, "--background is 0 or ignore"),
        ({"label_band": 1}, "--label-band needs labels from rasters"),
    ],
)
def test_options_that_do_not_fit_the_file(tmp_path, image, options, message):
    file = write_geojson(tmp_path / "f.geojson", THREE, crop=NAMES)
    with pytest.raises((DataError, UsageError), match=message):
        GeoTiffs(image, labels=file, **options)


@pytest.mark.parametrize("name", ["f.geojson", "f.gpkg", "f.shp", "f.dbf"])
def test_a_cut_file_is_refused(tmp_path, image, name):
    file = write_vectors(tmp_path / name.replace("dbf", "shp"), SHAPES, crop=CODES)
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 2 // 3)
    with pytest.raises(DataError, match=f"{file.name} is damaged"):
        GeoTiffs(image, labels=file, label_property="crop")


def test_features_elsewhere_are_refused(tmp_path, image):
    file = write_geojson(tmp_path / "f.geojson", THREE, "EPSG:32634")
    with pytest.raises(DataError, match=r"no feature of .*32634.* lies on .*32633"):
        GeoTiffs(image, labels=file)


def test_files_are_paired_by_name_or_by_ground(tmp_path):
    for number, name in enumerate("abc"):
        scene(tmp_path / f"in/{name}.tif", pixels((1, 4, 4)), transform=moved(10 * number))
    write_geojson(tmp_path / "named/a_fields.geojson", [pixel_box(0, 0, 14, 4)])
    write_geojson(tmp_path / "named/b_fields.geojson", [])
    write_geojson(tmp_path / "regions/east.geojson", [pixel_box(20, 0, 24, 4)])
    write_geojson(tmp_path / "regions/west.geojson", [pixel_box(0, 0, 4, 4)])

    def corners(labels, **options):
        source = GeoTiffs(tmp_path / "in", labels=tmp_path / labels, **options)
        return [sample["label"][0, 0] for sample in source]

    assert corners("regions") == [1, 0, 1]
    with pytest.raises(DataError, match=r"c\.tif has no vector file of its name"):
        corners("named")
    assert corners("named", pair_by="footprint") == [1, 1, 0]
    write_geojson(tmp_path / "named/c_fields.geojson", [pixel_box(0, 0, 4, 4)])
    with pytest.raises(DataError, match=r"no feature of .*c_fields.* lies on .*c\.tif"):
        corners("named")
    write_geojson(tmp_path / "named/c_fields.geojson", [pixel_box(20, 0, 24, 4)])
    assert corners("named") == [1, 0, 1]
    write_geojson(tmp_path / "regions/all.geojson", [pixel_box(0, 0, 24, 4)])
    with pytest.raises(DataError, match=r"a\.tif fits both"):
        corners("regions")


def test_a_scene_does_not_take_another_years_file(tmp_path):
    for year in ("2020", "2023"):
        scene(tmp_path / f"in/{year}/a.tif")
    write_geojson(tmp_path / "labels/2020/a.geojson", THREE)
    write_geojson(tmp_path / "labels/2021/b.geojson", THREE)
    with pytest.raises(DataError, match=r"2023/a\.tif has no vector file"):
        len(GeoTiffs(tmp_path / "in", labels=tmp_path / "labels"))


def test_a_changed_file_is_noticed(tmp_path, image):
    def convert(codes, **options):
        file = write_vectors(tmp_path / "f.shp", THREE, crop=codes)
        source = GeoTiffs(image, labels=file, label_property="crop")
        shardkit.convert(source, tmp_path / "out", workers=1, **options)

    convert([1, 2, 3])
    assert shardkit.verify(tmp_path / "out", against_source=True).ok
    convert([1, 5, 3], overwrite=True)
    dataset = shardkit.open(tmp_path / "out")
    assert of_three(dataset) == [1, 5, 3, 0]
    assert dataset.stats["label"]["histogram"] == {"0": 48 * 60 - 48, "1": 16, "3": 16, "5": 16}


def test_a_large_file_is_read_again_only_where_its_copy_is_gone(tmp_path, image, monkeypatch):
    monkeypatch.setattr(shapes, "_SMALL_FILE_BYTES", 0)
    source = GeoTiffs(image, labels=write_geojson(tmp_path / "f.geojson", THREE[:1]))
    sent = pickle.dumps(source)
    monkeypatch.setattr(shapes, "_read_again", shapes.ProcessCache(1))
    with monkeypatch.context() as patch:
        patch.setattr(shapes, "read_batches", None)
        assert of_three(pickle.loads(sent)) == [1, 0, 0, 0]
    assert of_three(pickle.loads(sent.replace(b"/proc/", b"/gone/"))) == [1, 0, 0, 0]
