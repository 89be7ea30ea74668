"""`info --footprints`, read back by OGR and compared with pyproj."""

import json

import numpy as np
import pytest
from rasterio import Affine

import shardkit
from shardkit import Array, UsageError
from shardkit.sources import GeoTiffs
from tests.support import needs
from tests.support.cli import shardkit_cli
from tests.support.scenes import GRID, pixels, scene
from tests.support.sources import Listed, Numbers


def features(path):
    """The geometries in a file, and its columns by name."""
    needs.extra("vector")
    import pyogrio.raw
    import shapely

    about, _, geometries, columns = pyogrio.raw.read(path)
    assert about["crs"] == "EPSG:4326"
    return shapely.from_wkb(geometries), dict(zip(about["fields"], columns, strict=True))


def footprints_of(source, folder):
    shardkit.convert(source, folder / "tiles", workers=1)
    shardkit.info(folder / "tiles", footprints=folder / "tiles.geojson")
    return features(folder / "tiles.geojson")


def test_each_tile_of_each_split_has_its_outline(tmp_path):
    needs.package("pyproj")
    import pyproj

    grids = {"a": ("EPSG:32633", GRID), "b": ("EPSG:32736", GRID @ Affine.scale(1, -1))}
    for name, (crs, transform) in grids.items():
        scene(tmp_path / f"in/{name}.tif", crs=crs, transform=transform)
    splits = GeoTiffs(tmp_path / "in", tile=16, edge="pad").split({"train": "a", "val": "b"})
    shardkit.convert(splits, tmp_path / "tiles", workers=1)
    shardkit_cli("info", tmp_path / "tiles", "--footprints", tmp_path / "maps/tiles.geojson")
    polygons, table = features(tmp_path / "maps/tiles.geojson")
    assert list(table["split"]) == ["train"] * 4 + ["val"] * 4
    assert list(table["scene"]) == [*"aaaabbbb"]
    assert (
        shardkit.open(tmp_path / "tiles/val")[int(table["index"][6])]["__key__"] == table["key"][6]
    )
    for polygon, key in zip(polygons, table["key"], strict=True):
        name, top, left = key.split("_")
        (crs, transform), top, left = grids[name], int(top), int(left)
        corners = np.meshgrid([left, min(left + 16, 30)], [top, min(top + 16, 20)])
        to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        expected = np.reshape(to_degrees.transform(*transform @ corners), (2, 4)).T.tolist()
        assert np.allclose(sorted(polygon.exterior.coords[:-1]), sorted(expected), 0, 1e-7)
        assert polygon.is_valid
        assert polygon.exterior.is_ccw


def test_the_antimeridian_a_pole_and_no_crs(tmp_path, caplog):
    scene(tmp_path / "in/fiji.tif", crs="EPSG:4326", transform=Affine(0.1, 0, 179, 0, -0.1, -16))
    scene(tmp_path / "in/pole.tif", crs="EPSG:3031", transform=Affine(1e4, 0, -1e5, 0, -1e4, 1e5))
    scene(tmp_path / "in/plain.tif", crs=None)
    geometries, table = footprints_of(GeoTiffs(tmp_path / "in"), tmp_path)
    by_key = dict(zip(table["key"], geometries, strict=True))
    halves = sorted(half.bounds for half in by_key["fiji"].geoms)
    assert halves == [(-180, -18, -178, -16), (179, -18, 180, -16)]
    assert by_key["pole"].bounds[:3] == (-180, -90, 180)
    assert "leaves out 1 tile" in caplog.text


def test_dates_and_scene_labels(tmp_path):
    tiles = GeoTiffs(scene(tmp_path / "a.tif", pixels((3, 20, 20))), tile=20)
    schema = {**tiles.schema, "image": Array("uint16", (2, 3, 20, 20)), "label": shardkit.Scalar()}
    sample = tiles[0] | {"image": np.stack([tiles[0]["image"]] * 2), "label": 1}
    dated, table = footprints_of(Listed(schema, [sample], {"classes": ["sea", "land"]}), tmp_path)
    assert list(table["label"]) == ["land"]
    assert json.loads((tmp_path / "tiles.geojson").read_text())["type"] == "FeatureCollection"
    assert dated[0] == footprints_of(tiles, tmp_path / "plain")[0][0]


def test_other_data_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(UsageError, match="need map tiles"):
        footprints_of(Numbers(3), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tiles"]
    with pytest.raises(UsageError, match=r"must be a \.geojson"):
        shardkit.info(tmp_path / "tiles", footprints=tmp_path / "tiles/manifest.json")
