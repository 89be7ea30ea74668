"""Cutting, splitting and shuffling tiles, and putting predictions back."""

import itertools

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine

import shardkit
from shardkit import DataError, UsageError
from shardkit.loaders import Loader
from shardkit.sources import GeoTiffs
from shardkit.sources.geotiff import locality, write_predictions
from tests.support.cli import shardkit_cli
from tests.support.scenes import GRID, moved, pixels, reassembled, scene
from tests.support.sources import bytes_read


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    return scene(tmp_path_factory.mktemp("small") / "a.tif", pixels((1, 37, 90)), **options)


@settings(max_examples=40)
@given(st.integers(4, 45), st.integers(4, 50), st.sampled_from(["drop", "pad", "shift"]))
def test_edges_and_the_count_of_pixels_left_out(small, tile, stride, edge):
    if tile > 37 and edge == "drop":
        with pytest.raises(DataError, match="--edge pad"):
            GeoTiffs(small, tile=tile)
        return
    source = GeoTiffs(small, tile=tile, stride=stride, edge=edge, mask=True)
    tiles = list(source)
    with rasterio.open(small) as original:
        image, covered = reassembled(tiles, original)
    assert np.array_equal(image, pixels((1, 37, 90)) * covered)
    assert len({each["__key__"] for each in tiles}) == len(tiles)
    assert covered.all() or edge == "drop" or stride > tile
    assert all(each["mask"].all() for each in tiles) or edge == "pad" or tile > 37
    assert all(each["mask"].any() for each in tiles)
    said = [note.split()[2] for note in source.notes]
    assert said == [f"{(~covered).sum():,}"] * (not covered.all())


@pytest.mark.parametrize(
    ("layout", "cut"),
    [
        ({"tiled": True, "blockxsize": 32, "blockysize": 32}, {"tile": 64}),
        ({"tiled": True, "blockxsize": 64, "blockysize": 64}, {"tile": 50}),
        ({"tiled": True, "blockxsize": 64, "blockysize": 64}, {"tile": 80, "stride": 40}),
        ({"blockysize": 4}, {"tile": 50}),
    ],
)
def test_each_block_is_read_about_once_though_the_cache_is_small(
    tmp_path, monkeypatch, layout, cut
):
    monkeypatch.setattr(locality, "_POOL_BYTES", 1 << 20)
    values = np.random.default_rng(0).random((2, 1200, 1200), "float32")
    path = scene(tmp_path / "a.tif", values, compress="deflate", zlevel=1, **layout)
    source = GeoTiffs(path, edge="shift", **cut)
    shardkit.convert(GeoTiffs(scene(tmp_path / "warm.tif")), tmp_path / "warm")
    start = bytes_read()
    shardkit.convert(source, tmp_path / "out", shard_size="1MB", workers=1)
    assert bytes_read() - start < 1.35 * path.stat().st_size
    tiles = list(shardkit.open(tmp_path / "out"))
    with rasterio.open(path) as original:
        assert np.array_equal(reassembled(tiles, original)[0], values)
    places = np.array([tile["position"][:2] for tile in tiles])
    assert len(np.unique(places, axis=0)) == len(places) == len(source)
    assert (np.abs(np.diff(places, axis=0)).sum(1) > 80).mean() > 0.7


@pytest.fixture(scope="module")
def countries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("countries")
    for number, (name, n) in enumerate(itertools.product(("chad", "ghana", "mali"), range(5))):
        scene(folder / name / f"{name}_{n}.tif", pixels(seed=number), transform=moved(30 * number))
    return folder


def test_tiles_are_mixed_across_scenes_whatever_the_workers(countries, tmp_path):
    source = GeoTiffs(countries, tile=5)
    done = [
        shardkit.convert(source, tmp_path / str(n), shard_size="100kB", workers=n) for n in (1, 2)
    ]
    assert done[0].manifest == done[1].manifest
    names = [sample["scene"] for sample in shardkit.open(tmp_path / "1")]
    assert len(set(names[:30])) > 8


def scenes_of(splits):
    return {name: {s["scene"] for s in each.select("scene")} for name, each in splits.items()}


def test_splits_by_fraction_keep_scenes_or_groups_whole(countries):
    source = GeoTiffs(countries, tile=10)
    found = scenes_of(source.split({"train": 0.8, "val": 0.2}))
    assert [len(found["train"]), len(found["val"]), len(found["train"] | found["val"])] == [
        12,
        3,
        15,
    ]
    assert found != scenes_of(source.split({"train": 0.8, "val": 0.2}, seed=1))
    for by in ("folder", r"/([a-z]+)_"):
        found = scenes_of(source.split({"train": 0.9, "val": 0.05, "test": 0.05}, by))
        groups = [{name.split("/")[0] for name in each} for each in found.values()]
        assert sorted(itertools.chain(*groups)) == ["chad", "ghana", "mali"]
        assert all(groups)


def test_splits_by_name_from_the_command_line(countries, tmp_path):
    options = "--tile", 10, "--split-by", "folder", "--split", "train=*", "--split", "val=gh*,mali"
    shardkit_cli("convert", "geotiff", countries, "-o", tmp_path, *options)
    found = scenes_of({name: shardkit.open(tmp_path / name) for name in ("train", "val")})
    assert found["train"] == {f"chad/chad_{n}" for n in range(5)}
    assert len(found["val"]) == 10


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"train": "chad", "val": "mali"}, "'ghana' is in no split"),
        ({"train": "*", "val": "malo"}, "there are chad, ghana, mali"),
        ({"train": "*a*", "val": "mali"}, "two splits"),
        ({"train": 0.8, "val": 0.1}, "add up to 1"),
        ({"train": 0.8, "val": "mali"}, "every split"),
    ],
)
def test_split_mistakes(countries, splits, message):
    with pytest.raises(UsageError, match=message):
        GeoTiffs(countries).split(splits, "folder")


@pytest.mark.parametrize(("stride", "edge"), [(8, "drop"), (5, "shift"), (8, "pad")])
def test_no_ground_is_in_two_splits_of_blocks(tmp_path, stride, edge):
    for name, shift in (("june", 0), ("july", 3)):
        scene(tmp_path / f"{name}.tif", pixels((1, 100, 100)), transform=moved(shift, shift))
    source = GeoTiffs(tmp_path, tile=8, stride=stride, edge=edge)
    splits = source.split({"train": 0.7, "val": 0.3}, "block", block_size=32)
    ground = np.zeros((2, 120, 120), bool)
    for plane, tiles in zip(ground, splits.values(), strict=True):
        for tile in tiles.select("transform", "position"):
            column, row = np.round(~GRID @ tuple(tile["transform"][[2, 5]])).astype(int)
            height, width = np.minimum(8, 100 - tile["position"][:2])
            plane[row : row + height, column : column + width] = True
    assert not ground.all(0).any()
    assert ground.any(0).sum() > 8000
    lost = len(source) - sum(map(len, splits.values()))
    assert f"Left out {lost} tiles that would lie in two splits" in splits["val"].notes
    by_scene = source.split({"train": 0.5, "val": 0.5})
    assert "share ground" in by_scene["val"].notes[-1]


@pytest.mark.parametrize(
    "cut", [{}, {"tile": 8, "edge": "pad"}, {"tile": 8, "stride": 5, "edge": "shift"}]
)
def test_predictions_line_up_with_their_scenes(tmp_path, cut):
    scene(tmp_path / "in/a.tif", transform=GRID @ Affine.rotation(25))
    scene(tmp_path / "in/x/b.tif", pixels((3, 17, 9), seed=1), crs="EPSG:32736")
    shardkit.convert(GeoTiffs(tmp_path / "in", **cut), tmp_path / "tiles")
    batches = Loader(shardkit.open(tmp_path / "tiles"), 7)
    written = write_predictions(((batch, batch["image"]) for batch in batches), tmp_path / "out")
    assert sorted(written) == sorted((tmp_path / "out").rglob("*.*"))
    for name in ("a.tif", "x/b.tif"):
        with (
            rasterio.open(tmp_path / "in" / name) as a,
            rasterio.open(tmp_path / "out" / name) as b,
        ):
            assert (b.crs, b.transform, b.shape) == (a.crs, a.transform, a.shape)
            assert np.array_equal(b.read(), a.read())


def test_overlaps_go_to_the_nearer_centre_and_gaps_are_marked(tmp_path):
    source = GeoTiffs(scene(tmp_path / "a.tif", pixels((1, 20, 33))), tile=20, stride=10)
    results = [(tile, np.full((20, 20), n, "int8")) for n, tile in enumerate(source, 1)]
    for nodata in (None, -1):
        (path,) = write_predictions(results[::-1], tmp_path / "p.tif", nodata)
        with rasterio.open(path) as file:
            assert file.read(1, masked=True)[10].tolist() == [1] * 15 + [2] * 15 + [None] * 3
