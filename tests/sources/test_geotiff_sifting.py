"""Keeping the tiles in an area, and those with enough labelled pixels."""

import numpy as np
import pytest
import shapely

import shardkit
from shardkit.base.errors import DataError, UsageError
from shardkit.sources import GeoTiffs
from tests.support.scenes import moved, pixels, scene
from tests.support.vectors import UTM, pixel_box, placed, projected, rasterized, write_geojson


def corners(tiles):
    return sorted(tuple(tile["position"][:2].tolist()) for tile in tiles)


def shares_by_corner(is_marked, side):
    shares = is_marked.reshape(len(is_marked) // side, side, -1, side).mean(axis=(1, 3))
    return {(side * row, side * column): each for (row, column), each in np.ndenumerate(shares)}


def test_an_area_keeps_its_tiles_and_makes_the_rest_invalid(tmp_path):
    image = scene(tmp_path / "a.tif", pixels((2, 40, 40)))
    drawn = [placed(shapely.Polygon([(2, 2), (27, 2), (2, 27)])), pixel_box(30, 30, 40, 40)]
    area = write_geojson(tmp_path / "area.geojson", projected(drawn, UTM, "EPSG:4326"), None)
    inside = (
        rasterized(image, projected(projected(drawn, UTM, "EPSG:4326"), "EPSG:4326", UTM), [1, 1])
        > 0
    )
    shares = shares_by_corner(inside, 10)
    tiles = GeoTiffs(image, tile=10, aoi=area, mask=True, label_band=2)
    assert corners(tiles) == [corner for corner, share in shares.items() if share]
    assert f"Left out 9 tiles outside the area in {area}" in tiles.notes
    for tile in tiles:
        row, column = tile["position"][:2]
        assert np.array_equal(tile["mask"], inside[row : row + 10, column : column + 10])
        assert np.array_equal(tile["label"] != -1, tile["mask"])
    shardkit.convert(GeoTiffs(image, tile=10, aoi=area, min_valid=1), tmp_path / "out", workers=1)
    assert corners(shardkit.open(tmp_path / "out")) == [(30, 30)]
    assert shardkit.verify(tmp_path / "out", against_source=True).ok


def test_an_area_keeps_the_stated_splits(tmp_path):
    scene(tmp_path / "in/train/a.tif")
    scene(tmp_path / "in/val/b.tif", transform=moved(30))
    area = write_geojson(tmp_path / "area.geojson", [pixel_box(10, 0, 40, 10)])
    source = GeoTiffs(tmp_path / "in", pattern="{split}/*", tile=10, aoi=area)
    found = {name: corners(split) for name, split in source.splits.items()}
    assert found == {"train": [(0, 10), (0, 20)], "val": [(0, 0)]}


@pytest.mark.parametrize(
    ("shape", "message"),
    [(pixel_box(90, 0, 99, 9), "no tile reaches"), (pixel_box(0, 0, 9, 9).exterior, "has lines")],
)
def test_an_unusable_area(tmp_path, shape, message):
    shape = shapely.LineString(shape.coords) if shape.geom_type == "LinearRing" else shape
    with pytest.raises(DataError, match=message):
        GeoTiffs(scene(tmp_path / "a.tif"), aoi=write_geojson(tmp_path / "f.geojson", [shape]))


def test_tiles_need_a_share_of_labelled_pixels(tmp_path):
    image, drawn = scene(tmp_path / "a.tif", pixels((1, 40, 40))), [pixel_box(5, 2, 33, 25)]
    burnt = rasterized(image, drawn, [1], dtype="uint8")
    expected = [corner for corner, share in shares_by_corner(burnt, 10).items() if share >= 0.5]
    options = {"tile": 10, "min_labelled": 0.5}
    vectors = write_geojson(tmp_path / "f.geojson", drawn)
    assert corners(GeoTiffs(image, labels=vectors, **options)) == expected
    with_nodata = scene(tmp_path / "nodata.tif", burnt, nodata=0)
    assert corners(GeoTiffs(image, labels=with_nodata, **options)) == expected
    plain = scene(tmp_path / "plain.tif", burnt)
    assert corners(GeoTiffs(image, labels=plain, background=0, **options)) == expected
    unsifted = GeoTiffs(image, labels=plain, **options)
    assert len(unsifted) == 16
    assert "name it with --background" in unsifted.notes[-1]


def test_a_share_of_the_empty_tiles_is_kept(tmp_path):
    image = scene(tmp_path / "a.tif", pixels((1, 30, 30)))
    labels = scene(tmp_path / "b.tif", np.pad(np.ones((1, 1), "uint8"), (0, 29)))
    kept = {
        share: corners(GeoTiffs(image, labels=labels, background=0, tile=2, keep_empty=share))
        for share in (0, 0.2, 0.5)
    }
    assert kept[0] == [(0, 0)]
    assert set(kept[0]) < set(kept[0.2]) < set(kept[0.5])
    assert 30 < len(kept[0.2]) < 60
    assert 90 < len(kept[0.5]) < 135


def test_sifting_needs_labels(tmp_path):
    with pytest.raises(UsageError, match="need labels"):
        GeoTiffs(scene(tmp_path / "a.tif"), min_labelled=0.1)
