"""Splits of scenes that share ground and differ in their CRS, against pyproj and shapely."""

import numpy as np
import pytest
from rasterio import Affine

from shardkit.sources import GeoTiffs
from tests.support import needs
from tests.support.scenes import pixels, scene

SIDE, TILE = 160, 8


def projected(x, y, source, target):
    needs.package("pyproj")
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True).transform(x, y)


def around(folder, longitude, latitude, systems):
    """A scene of about 1.6 km in each CRS, each a little further east than the one before."""
    for number, crs in enumerate(systems):
        x, y = projected(longitude + 0.005 * number, latitude, "EPSG:4326", crs)
        pixel = 1e-4 if crs == "EPSG:4326" else 10
        transform = Affine(pixel, 0, x, 0, -pixel, y)
        scene(folder / f"{number}.tif", pixels((1, SIDE, SIDE)), crs=crs, transform=transform)
    return folder


def ground_of(tiles, crs):
    needs.extra("vector")
    import shapely

    samples = list(tiles.select("transform", "crs"))
    corners = np.array([[0, TILE, TILE, 0], [0, 0, TILE, TILE]])
    polygons = []
    for own in {sample["crs"] for sample in samples}:
        rings = [Affine(*each["transform"]) @ corners for each in samples if each["crs"] == own]
        x, y = projected(*np.swapaxes(rings, 0, 1), own, crs)
        polygons += list(shapely.polygons(np.stack([x, y], axis=-1)))
    return shapely.union_all(polygons)


@pytest.mark.parametrize(
    ("longitude", "latitude", "systems"),
    [
        (17.99, 52, ["EPSG:32633", "EPSG:32634"]),
        (17.99, 0.005, ["EPSG:32633", "EPSG:32734", "EPSG:4326"]),
        (179.99, -17, ["EPSG:32760", "EPSG:32701"]),
        (179.993, -17, ["EPSG:4326", "EPSG:32701"]),
    ],
)
def test_no_ground_is_in_two_splits(tmp_path, longitude, latitude, systems):
    source = GeoTiffs(around(tmp_path, longitude, latitude, systems), tile=TILE)
    splits = source.split({"train": 0.6, "val": 0.4}, "block", block_size=40)
    metric = next(crs for crs in systems if crs != "EPSG:4326")
    train, val = (ground_of(tiles, metric) for tiles in splits.values())
    assert not train.buffer(-0.05).intersects(val)  # In metres, of which a pixel has 10.
    kept = sum(map(len, splits.values()))
    assert kept > 0.8 * len(source)
    assert len(splits["train"]) / kept == pytest.approx(0.6, abs=0.07)
    assert "share ground" in source.split({"train": "0", "val": "*"})["val"].notes[-1]


def test_the_same_numbers_in_another_crs_are_other_ground(tmp_path):
    local = 'LOCAL_CS["site",UNIT["metre",1]]'
    for number, crs in enumerate(["EPSG:32633", "EPSG:32634", "EPSG:32703", local, None]):
        scene(tmp_path / f"{number}.tif", pixels((1, 32, 32)), crs=crs)
    source = GeoTiffs(tmp_path, tile=TILE)
    splits = source.split({"train": 0.5, "val": 0.5}, "block", block_size=16)
    assert [len(tiles) for tiles in splits.values()] == [40, 40]
    assert "share ground" not in str(source.split({"train": "0", "val": "*"})["val"].notes)
