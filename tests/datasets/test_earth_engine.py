"""Images cut into patches as Earth Engine documents it, and written by TensorFlow."""

import json

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

import shardkit
from shardkit import Array, DataError, Text
from shardkit.sources.geotiff import write_predictions
from tests.support.foreign import write_examples

TRANSFORM = Affine(10, 0, 500000, 0, -10, 4000000)
PLACE = {
    "transform": Array("float64", (6,)),
    "crs": Text(),
    "scene": Text(),
    "position": Array("int64", (4,)),
}


def export(folder, prefix="area-", mixer="area-mixer.json", size=(4, 6), buffer=(0, 0), gzip=False):
    """Two rows of three patches, in files of four and two. Returns the image without its buffer."""
    (height, width), (above, beside) = size, buffer
    shape = 2 * height + 2 * above, 3 * width + 2 * beside
    image = np.arange(shape[0] * shape[1], dtype="float32").reshape(shape)
    patches = [
        image[top : top + height + 2 * above, left : left + width + 2 * beside].ravel()
        for top in (0, height)
        for left in (0, width, 2 * width)
    ]
    examples = [
        {"B2": patch.tolist(), "QA": [patch.astype("uint8").tobytes()]} for patch in patches
    ]
    folder.mkdir(exist_ok=True)
    suffix, compression = (".tfrecord.gz", "GZIP") if gzip else (".tfrecord", "")
    for number, part in enumerate([examples[:4], examples[4:]]):
        write_examples(folder / f"{prefix}{number:05}{suffix}", part, compression)
    content = {
        "projection": {"crs": "EPSG:32633", "affine": {"doubleMatrix": TRANSFORM[:6]}},
        "patchDimensions": [width, height],
        "patchesPerRow": 3,
        "totalPatches": 6,
    }
    (folder / mixer).write_text(json.dumps(content))
    return image[above : shape[0] - above, beside : shape[1] - beside]


def assert_makes_the_image(data, image, folder):
    samples = [data[n] for n in range(len(data))]
    (path,) = write_predictions([(sample, sample["B2"]) for sample in samples], folder / "maps")
    with rasterio.open(path) as raster:
        assert (path.name, raster.crs, raster.transform) == ("area.tif", "EPSG:32633", TRANSFORM)
        assert np.array_equal(raster.read(1), image)
        for sample in samples:
            row, column = sample["position"][:2]
            assert Affine(*sample["transform"]) == TRANSFORM @ Affine.translation(column, row)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (4, 5), "buffer": (1, 1), "gzip": True},
        {"prefix": "area", "mixer": "areamixer.json"},
        {"mixer": "area.json"},
        {"mixer": "mixer.json"},
    ],
)
def test_patches_go_back_together(tmp_path, options):
    image = export(tmp_path / "in", **options)
    source = shardkit.open(tmp_path / "in", streaming=True)
    summary = str(shardkit.convert(source, tmp_path / "out", workers=1))
    assert "2 bands in patches of" in summary
    assert ("a buffer of 1 on each side" in summary) == ("buffer" in options)
    data = shardkit.open(tmp_path / "out")
    assert {name: data.schema[name] for name in PLACE} == PLACE
    assert np.array_equal(data[5]["QA"], data[5]["B2"].astype("uint8"))
    assert_makes_the_image(data, image, tmp_path)
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def test_the_place_goes_by_the_files_numbers(tmp_path):
    image = export(tmp_path)
    first, second = sorted(tmp_path.glob("*.tfrecord"))
    assert_makes_the_image(shardkit.open([second, first]), image, tmp_path)
    assert shardkit.open(first)[3]["position"].tolist() == [4, 0, 8, 18]
    later = shardkit.open(second)
    assert list(later.schema) == ["B2", "QA"]
    assert np.array_equal(later[0]["B2"], image[4:, 6:12])
    assert "no transform or CRS: area-mixer.json lists 6 patches" in later.notes[-1]


def test_each_export_in_a_folder_is_a_scene(tmp_path):
    export(tmp_path)
    export(tmp_path / "2020")
    data = shardkit.open(tmp_path)
    assert [data[n]["scene"] for n in (5, 6)] == ["2020/area", "area"]
    assert data[6]["position"].tolist() == [0, 0, 8, 18]
    (tmp_path / "2020/area-mixer.json").unlink()
    assert "area-00000.tfrecord has no mixer" in shardkit.open(tmp_path).notes[-1]


@pytest.mark.parametrize(
    ("buffer", "words"),
    [((2, 2), "4 layers of 4 x 4 or 1 layer of 8 x 8"), ((0, 1), "do not make patches of 4 x 4")],
)
def test_a_doubtful_shape_is_left_to_a_schema(tmp_path, buffer, words):
    image = export(tmp_path, size=(4, 4), buffer=buffer)
    flat = shardkit.open(tmp_path)
    assert flat[0]["B2"].ndim == 1
    assert "mixer is not used" in flat.notes[-1]
    assert words in flat.notes[-1]
    band = Array("float32", (4 + 2 * buffer[0], 4 + 2 * buffer[1]))
    assert_makes_the_image(shardkit.open(tmp_path, schema={"B2": band} | PLACE), image, tmp_path)
    assert list(shardkit.open(tmp_path, schema={"B2": band}).schema) == ["B2"]
    with pytest.raises(DataError, match="5 x 5 is not 4 x 4 with a buffer"):
        shardkit.open(tmp_path, schema={"B2": Array("float32", (5, 5))} | PLACE)


def test_an_array_band_has_its_layers_first(tmp_path):
    export(tmp_path)
    (tmp_path / "area-00001.tfrecord").unlink()
    layers = np.arange(72.0).reshape(3, 4, 6)
    write_examples(tmp_path / "area-00000.tfrecord", [{"B2": layers.ravel().tolist()}])
    assert np.array_equal(shardkit.open(tmp_path)[0]["B2"], layers)


def test_a_mixer_that_changes_changes_the_samples(tmp_path):
    export(tmp_path)
    mixer, rows = tmp_path / "area-mixer.json", np.arange(6)
    before = shardkit.open(tmp_path).input_state(rows)
    mixer.write_text(mixer.read_text().replace("32633", "32634"))
    assert shardkit.open(tmp_path).input_state(rows) != before
    mixer.write_text(mixer.read_text()[:-5])
    assert "area-mixer.json is damaged" in shardkit.open(tmp_path).notes[-1]
