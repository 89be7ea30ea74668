"""Labels that are colours, the targets of a regression, or about whole scenes."""

import json
import re

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import shardkit
from shardkit.sources import GeoTiffs
from tests.support.cli import in_process
from tests.support.scenes import pixels, scene

COLOURS = np.array([(255, 255, 255), (0, 0, 255), (0, 255, 255), (255, 0, 0)], "uint8")
CLASSES = pixels((20, 30)) % len(COLOURS)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def colour_mask(tmp_path):
    scene(tmp_path / "a.tif")
    scene(tmp_path / "mask.tif", COLOURS[CLASSES].transpose(2, 0, 1))


def test_the_advice_for_a_colour_mask_keeps_its_classes_apart(colour_mask):
    command = "convert geotiff a.tif --labels mask.tif -o out --workers 1"
    (advice,) = re.findall(r"--class-map '.*?'", in_process(command, status=2))
    in_process(f"{command} {advice}")
    label = shardkit.open("out")[0]["label"]
    assert len(set(zip(label.ravel(), CLASSES.ravel(), strict=True))) == len(np.unique(label)) == 4


def test_colours_in_either_notation(colour_mask):
    mapping = "#FFFFFF=0,0/0/255=1,#00ffff=2,#ff0000=ignore"
    label = GeoTiffs("a.tif", labels="mask.tif", class_map=mapping)[0]["label"]
    np.testing.assert_array_equal(label, np.array([0, 1, 2, -1])[CLASSES])
    with pytest.raises(shardkit.DataError, match="has the colour #ff0000"):
        GeoTiffs("a.tif", labels="mask.tif", class_map=mapping.rpartition(",")[0])[0]


def test_one_band_of_a_colour_mask_gets_a_note(colour_mask):
    notes = GeoTiffs("a.tif", labels="mask.tif", label_band=1).notes
    assert any("merges some of the 4 colours" in note for note in notes)


def test_missing_targets_are_nan_and_stay_out_of_the_statistics(tmp_path):
    heights = pixels((20, 30), "float32") / 7 - 1
    heights[:4] = -9999
    scene(tmp_path / "a.tif")
    scene(tmp_path / "heights.tif", heights, nodata=-9999)
    command = "convert geotiff a.tif --labels heights.tif --tile 10 --workers 1"
    assert "--ignore nan" in in_process(f"{command} --label-dtype float32 -o noted")
    in_process(f"{command} --ignore nan -o out")
    dataset = shardkit.open("out")
    first = next(sample for sample in dataset if sample["__key__"] == "a_0_0")
    np.testing.assert_array_equal(
        first["label"], np.where(heights < -99, np.nan, heights)[:10, :10]
    )
    stats = dataset.stats["label"]
    assert stats["ignored"] == 4 * 30
    np.testing.assert_allclose(
        [stats["mean"], stats["std"]], [[heights[4:].mean()], [heights[4:].std()]], 1e-5
    )
    assert "values" in in_process("info out")


ROWS = {"a": ["water"], "b": ["forest", "water"], "c": ["urban"]}


@pytest.mark.parametrize("labels", ["labels.csv", "labels.parquet", "records"])
def test_scenes_take_their_classes_from_tables(tmp_path, labels):
    (tmp_path / "records").mkdir()
    for name, classes in ROWS.items():
        scene(tmp_path / f"scenes/{name}.tif")
        (tmp_path / f"records/{name}.json").write_text(json.dumps({"labels": classes}))
    lines = [f"{name},{' '.join(classes)}\n" for name, classes in ROWS.items()]
    (tmp_path / "labels.csv").write_text("".join(["scene,labels\n", *lines]))
    table = pyarrow.table({"scene": list(ROWS), "labels": list(ROWS.values())})
    pyarrow.parquet.write_table(table, "labels.parquet")
    in_process(
        f"convert geotiff scenes --labels {labels} --multi-label --tile 15 -o out --workers 1"
    )
    dataset = shardkit.open("out")
    assert len(dataset) == 6
    for sample in dataset:
        assert [dataset.attrs["classes"][n] for n in sample["label"]] == ROWS[sample["scene"]]
    in_process("verify out --against-source --workers 1")
