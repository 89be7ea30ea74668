"""Rasters however they are saved, and every form of nodata."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio import Affine
from rasterio.enums import ColorInterp

import shardkit
from shardkit import DataError, UsageError
from shardkit.sources import GeoTiffs
from tests.support.cli import shardkit_cli
from tests.support.scenes import GRID, moved, pixels, reassembled, scene, tarred

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

REAL = """RGB.byte RGB2.byte RGBA.uint16 all-nodata cogeo float_nan float_raster_with_nodata rgb1
rgb1_fake_nir_epsg3857 rgb2 rotated"""


@pytest.mark.parametrize("name", REAL.split())
def test_every_real_file_is_put_back_together_by_its_transforms(real_data, tmp_path, name):
    path = real_data / "geotiff" / f"{name}.tif"
    with rasterio.open(path) as original:
        side = max(2, min(original.shape) * 2 // 7)
        shardkit.convert(GeoTiffs(path, tile=side, edge="pad", mask=True), tmp_path, workers=1)
        tiles, values = shardkit.open(tmp_path), original.read()
        image, covered = reassembled(tiles, original)
        assert covered.all()
        assert image.tobytes() == values.tobytes()
        valid = (original.read_masks() > 0) & np.isfinite(values)
        if ColorInterp.alpha in original.colorinterp:
            valid &= values[-1] > 0
        assert np.array_equal(reassembled(tiles, original, "mask")[0], valid.all(0))
        crs = tiles[0]["crs"]
        assert rasterio.CRS.from_user_input(crs) == original.crs if original.crs else crs == ""
    stats, real = tiles.stats["image"], np.ma.array(values, "f8", mask=~valid)
    assert stats["count"] == valid.sum((1, 2)).tolist()
    for key in ("mean", "std", "min", "max"):
        expected = getattr(real.reshape(len(real), -1), key)(1).filled(np.nan)
        assert stats[key] == pytest.approx(expected, rel=1e-10, nan_ok=True)


@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("uint8", {}),
        ("int8", {"compress": "packbits"}),
        ("int16", {"compress": "deflate", "predictor": 2, "interleave": "band"}),
        ("uint32", {"tiled": True, "blockxsize": 16, "blockysize": 32, "compress": "zstd"}),
        ("int64", {"bigtiff": "yes", "endianness": "big"}),
        ("float32", {"driver": "COG", "blocksize": 128}),
        ("float64", {"compress": "lzw", "predictor": 3, "transform": GRID @ Affine.rotation(30)}),
        ("complex64", {}),
        ("uint16", {"crs": None, "transform": None}),
        ("uint16", {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}),
    ],
)
def test_layouts(tmp_path, dtype, profile):
    values = pixels((2, 70, 90), dtype)
    path = scene(tmp_path / ("a.jp2" if "quality" in profile else "a.TIF"), values, **profile)
    shardkit.convert(GeoTiffs(tmp_path, tile=32, edge="shift"), tmp_path / "out", workers=1)
    with rasterio.open(path) as original:
        image, _ = reassembled(shardkit.open(tmp_path / "out"), original)
    assert image.dtype == dtype
    assert np.array_equal(image, values)


def test_a_crs_that_only_resembles_a_code_is_kept_exactly(tmp_path):
    crs = rasterio.CRS.from_proj4("+proj=utm +zone=33 +ellps=GRS80 +units=m")
    with rasterio.open(scene(tmp_path / "a.tif", crs=crs)) as original:
        assert rasterio.CRS.from_user_input(GeoTiffs(tmp_path)[0]["crs"]) == original.crs


def test_sidecars_and_the_parts_of_a_vrt_are_not_scenes(tmp_path):
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(scene(tmp_path / "a.tif"), "r+") as file:
        file.build_overviews([2])
    (tmp_path / "README.txt").write_text("scenes")
    rasterio.shutil.copy(scene(tmp_path / "part.tif"), tmp_path / "mosaic.vrt", driver="VRT")
    assert (tmp_path / "a.tif.ovr").exists()
    for given in (tmp_path, tmp_path / "*"):
        source = GeoTiffs(given)
        assert [sample["__key__"] for sample in source] == ["a", "mosaic"]
        assert np.array_equal(source[1]["image"], pixels())
        assert "1 other file, such as README.txt" in source.notes[0]


def test_scenes_of_several_sizes_and_one_stem(tmp_path, format):
    scene(tmp_path / "in/a.tif"), scene(tmp_path / "in/a.tiff", pixels((3, 5, 7)))
    shardkit.convert(GeoTiffs(tmp_path / "in"), tmp_path / "out", format)
    found = {sample["__key__"]: sample["image"] for sample in shardkit.open(tmp_path / "out")}
    assert np.array_equal(found["a.tif"], pixels())
    assert np.array_equal(found["a.tiff"], pixels((3, 5, 7)))


@pytest.fixture
def members(tmp_path):
    return [scene(tmp_path / f"files/{n}.tif", pixels((3, 40, 40), seed=n)) for n in range(4)]


def test_tars_by_brace_pattern_plain_or_gzip_with_their_sidecars(tmp_path, members):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(members[3], "r+") as file:
        file.write_mask(np.eye(40, dtype=bool))
    tarred(tmp_path / "s-0.tar", members[:2])
    tarred(tmp_path / "s-1.tar.gz", members[2:3], "w:gz")
    tarred(tmp_path / "s-2.tar", [members[3], members[3].with_suffix(".tif.msk")])
    before = set(tmp_path.iterdir())
    source = GeoTiffs(f"{tmp_path}/s-{{0..2}}.tar*", mask=True)
    assert [sample["scene"] for sample in source] == ["s-0/0", "s-0/1", "s-1/2", "s-2/3"]
    assert all(
        np.array_equal(s["image"], pixels((3, 40, 40), seed=n)) for n, s in enumerate(source)
    )
    assert np.array_equal(source[3]["mask"], np.eye(40))
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("beyond", [0, 100, 3000])
def test_a_cut_tar_is_named_and_skip_keeps_its_whole_members(tmp_path, members, beyond):
    import tarfile

    path = tarred(tmp_path / "cut.tar", members)
    with tarfile.open(path) as tar:
        path.write_bytes(path.read_bytes()[: tar.getmembers()[2].offset + beyond])
    with pytest.raises(DataError, match=r"cut\.tar is cut short(.|\n)*--on-error skip"):
        shardkit.convert(GeoTiffs(path), tmp_path / "out")
    with pytest.raises(DataError, match=r"cut\.tar is cut short"):
        GeoTiffs(path)[0]
    done = shardkit.convert(GeoTiffs(path), tmp_path / "out", on_error="skip")
    assert sorted(sample["scene"] for sample in shardkit.open(tmp_path / "out")) == [
        "cut/0",
        "cut/1",
    ]
    assert "cut.tar" in done.manifest.skipped[0]


def test_damaged_scenes_are_named_or_skipped(tmp_path, members):
    members[1].write_bytes(members[1].read_bytes()[:5000])
    members[2].write_bytes(b"")
    command = "convert", "geotiff", tmp_path / "files", "-o", tmp_path / "out"
    assert "2.tif is damaged" in shardkit_cli(*command, status=1).stderr
    assert "1.tif is damaged" in shardkit_cli(*command, "--on-error", "skip").stdout
    assert sorted(sample["scene"] for sample in shardkit.open(tmp_path / "out")) == ["0", "3"]


def test_bands_by_description_are_found_in_each_scene(tmp_path):
    scene(tmp_path / "a.tif", descriptions=["red", "green", "nir"])
    scene(tmp_path / "b.tif", pixels()[::-1], descriptions=["nir", "green", "red"])
    source = GeoTiffs(tmp_path, bands=["nir", "red"])
    assert source.schema["image"].channels == ("nir", "red")
    assert all(np.array_equal(sample["image"], pixels()[[2, 0]]) for sample in source)
    for bands in (None, [1, 2]):
        with pytest.raises(DataError, match=r"a\.tif has \['red'.*b\.tif has \['nir'"):
            GeoTiffs(tmp_path, bands=bands)
    with pytest.raises(UsageError, match="no band 'blue'; it has 1 red, 2 green, 3 nir"):
        GeoTiffs(tmp_path, bands="blue")


@pytest.mark.parametrize(
    "other",
    [
        {"values": pixels((4, 20, 30))},
        {"values": pixels(dtype="float32")},
        {"edit": lambda file: setattr(file, "offsets", [-1000] * 3)},
    ],
)
def test_scenes_that_disagree_are_both_named(tmp_path, other):
    scene(tmp_path / "a.tif"), scene(tmp_path / "b.tif", **other)
    with pytest.raises(DataError, match=r"a\.tif has .*b\.tif has"):
        GeoTiffs(tmp_path)


@pytest.mark.parametrize(
    "pattern",
    ["T33_{day}_{band}.tif", "{day}/{band}.tif", "{day}.SAFE/R{size}m/T33_{band}_{size}m.tif"],
)
def test_one_file_for_each_band_is_stacked_on_the_finest_grid(tmp_path, pattern):
    fine, coarse = pixels((2, 20, 30)), pixels((2, 10, 15), seed=1)
    for day in ("0601", "0602"):
        for band, values in zip(("B02", "B08", "B11", "SCL"), (*fine, *coarse), strict=True):
            size = 300 // values.shape[1]
            path = tmp_path / pattern.format(day=day, band=band, size=size)
            values = values.astype("uint8") if band == "SCL" else values
            scene(path, values, transform=GRID @ Affine.scale(size / 10))
    widened = coarse.repeat(2, 1).repeat(2, 2)
    source = GeoTiffs(tmp_path)
    assert (len(source), source.schema["image"].channels) == (2, ("B02", "B08", "B11"))
    assert np.array_equal(source[0]["image"], [*fine, widened[0]])
    tile = GeoTiffs(tmp_path, bands=[11, "B02"], label_band="SCL", tile=7, clip="11=0:50")[1]
    assert np.array_equal(tile["image"], [widened[0, :7, 7:14].clip(0, 50), fine[0, :7, 7:14]])
    assert np.array_equal(tile["label"], widened[1, :7, 7:14])
    path.unlink()
    with pytest.raises(DataError, match="no file for band SCL"):
        GeoTiffs(tmp_path, label_band="SCL")[0]


def test_neighbours_named_like_bands_are_not_stacked_silently(tmp_path):
    scene(tmp_path / "cell_B1.tif", pixels()[0])
    scene(tmp_path / "cell_B2.tif", pixels()[0], transform=moved(30))
    with pytest.raises(DataError, match="--no-stack"):
        GeoTiffs(tmp_path)
    assert len(GeoTiffs(tmp_path, stack=False)) == 2


HOLE = np.zeros((20, 30), bool)
HOLE[3:9, 5:11] = True


def holed(marker, dtype):
    return np.where(HOLE, marker, pixels()).astype(dtype)


def _alpha(file):
    file.colorinterp = [ColorInterp.gray, *[ColorInterp.undefined] * 3, ColorInterp.alpha]


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ({"values": holed(-9999, "int16"), "nodata": -9999}, {}),
        ({"values": holed(-9999.9, "float32"), "nodata": -9999.9}, {}),
        ({"values": holed(-9999.9, "float32")}, {"nodata": -9999.9}),
        ({"values": holed(np.finfo("f4").min, "float32")}, {"nodata": -3.40282e38}),
        ({"values": holed(-3.402823e38, "float32")}, {"nodata": -3.40282e38}),
        ({"values": holed(np.nan, "float32")}, {}),
        ({"values": holed(-np.inf, "float32"), "nodata": -1}, {}),
        ({"values": holed(np.inf, "float64")}, {}),
        ({"edit": lambda file: file.write_mask(~HOLE)}, {}),
        (
            {"values": np.array([*pixels(), pixels()[0], ~HOLE], "int16"), "edit": _alpha},
            {"bands": "1..3"},
        ),
    ],
)
def test_nodata_in_every_form(tmp_path, saved, options):
    source = GeoTiffs(scene(tmp_path / "a.tif", **saved), mask=True, fill=7, **options)
    assert np.array_equal(source[0]["mask"], ~HOLE)
    assert np.array_equal(source[0]["image"], np.where(HOLE, 7, pixels()))


ARCGIS, ISIS = -3.4028230607370965e38, -3.4028226550889045e38


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("nodata", [ARCGIS, ISIS, -ARCGIS, -3.40282e38, -9999, 1e-30])
def test_validity_equals_gdals_mask_around_a_float_nodata(tmp_path, dtype, nodata):
    near = nodata * (1 - np.array([0, 1e-7, 3e-7, 6e-7, 1e-4, 0.5]))
    values = np.array([[*near, np.finfo("f4").min, np.finfo("f4").max, 0, 1]], dtype)
    path = scene(tmp_path / "a.tif", values, nodata=nodata)
    source = GeoTiffs(path, mask=True)
    with rasterio.open(path) as original:
        assert np.array_equal(source[0]["mask"], original.read_masks(1) > 0)
        assert source.attrs["nodata"] == pytest.approx(original.nodata, rel=2e-6)
    assert source[0]["mask"][0, [0, -1]].tolist() == [False, True]


@pytest.mark.parametrize(
    "saved",
    [
        {"values": holed(1, "uint8"), "nodata": 1.5},
        {"values": holed(-1 + 2j, "complex64"), "nodata": -1},
        {"values": holed(0, "uint8"), "edit": lambda f: f.update_tags(NODATA_VALUES="0 0 0")},
    ],
)
def test_validity_equals_gdals_mask_for_unusual_declarations(tmp_path, saved):
    with rasterio.open(scene(tmp_path / "a.tif", **saved)) as original:
        expected = original.read_masks().all(0)
    assert not expected[HOLE].any()
    assert np.array_equal(GeoTiffs(tmp_path, mask=True)[0]["mask"], expected)


def test_a_mask_for_each_band(tmp_path):
    masks = np.array([~HOLE, HOLE | ~HOLE, HOLE | ~HOLE], "uint8") * 255
    flags = {f"INTERNAL_MASK_FLAGS_{band}": 0 for band in (1, 2, 3)}
    scene(tmp_path / "a.tif.msk", masks, edit=lambda file: file.update_tags(**flags))
    path = scene(tmp_path / "b.tif").rename(tmp_path / "a.tif")
    assert np.array_equal(GeoTiffs(path, fill=0)[0]["image"], pixels() * (masks > 0))
    assert np.array_equal(GeoTiffs(path, mask=True)[0]["mask"], ~HOLE)
    assert GeoTiffs(path, mask=True, missing_in="all")[0]["mask"].all()


def test_emptier_tiles_are_left_out_and_counted(tmp_path):
    source = GeoTiffs(
        scene(tmp_path / "a.tif", holed(0, "uint8"), nodata=0), tile=10, min_valid=0.94
    )
    done = shardkit.convert(source, tmp_path / "out")
    assert "Left out 1 sample with under 94% valid pixels" in str(done)
    expected = ["a_0_10", "a_0_20", "a_10_0", "a_10_10", "a_10_20"]
    assert [sample["__key__"] for sample in source] == expected
    assert sorted(sample["__key__"] for sample in shardkit.open(tmp_path / "out")) == expected


def test_scale_offset_clip_and_range(tmp_path):
    def declare(file):
        file.scales, file.offsets = [0.5] * 3, [-10] * 3

    path = scene(tmp_path / "a.tif", holed(0, "uint16"), nodata=0, edit=declare)
    assert "--apply-scale" in GeoTiffs(path).notes[0]
    source = GeoTiffs(path, apply_scale=True, clip={2: (0, 20)}, scale="1..2=0:20")
    true = np.where(HOLE, np.nan, pixels() * 0.5 - 10)
    expected = np.array([true[0] / 20, true[1].clip(0, 20) / 20, true[2]], "float32")
    assert source[0]["image"].tobytes() == expected.tobytes()


def test_clipping_does_not_turn_missing_into_real(tmp_path):
    path = scene(tmp_path / "a.tif", holed(-np.inf, "float32"))
    assert np.array_equal(np.isnan(GeoTiffs(path, clip=(0, 50))[0]["image"][0]), HOLE)


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        (holed(300, "uint16"), "uint8", "300"),
        (holed(-1, "int16"), "uint16", "-1"),
        (holed(0.5, "float32"), "int16", "0.5"),
        (holed(np.nan, "float32"), "uint8", "--fill"),
        (holed(7e4, "float32"), "float16", "overflows"),
        (holed(4097, "uint16"), "float16", "4097"),
    ],
)
def test_a_dtype_refuses_what_it_cannot_hold(tmp_path, values, dtype, message):
    path = scene(tmp_path / "a.tif", values)
    with pytest.raises(DataError, match=rf"band_1 of .*a\.tif .*{message}"):
        GeoTiffs(path, dtype=dtype)[0]
    image = GeoTiffs(path, dtype=dtype, nodata=values[0, 4, 6], fill=0)[0]["image"]
    assert (image.dtype, image.tolist()) == (dtype, holed(0, dtype).tolist())


@pytest.mark.parametrize(
    "options",
    [
        {"nodata": -9999},
        {"fill": -1},
        {"stride": 4},
        {"scale": "9=0:1"},
        {"clip": "5:1"},
        {"class_map": "1=0"},
        {"label_band": 3, "class_map": "1=0,1=2"},
        {"label_band": 3, "class_map": "1=water"},
        {"label_band": 3, "label_dtype": "uint8"},
    ],
)
def test_mistakes(tmp_path, options):
    with pytest.raises(UsageError):
        GeoTiffs(scene(tmp_path / "a.tif"), **options)
