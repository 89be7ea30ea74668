"""Layouts that can be read in another way: the summary says so, and its advice works."""

import re

import pytest

import shardkit
from tests.support.cli import in_process
from tests.support.scenes import pixels, scene

COMMAND = "convert geotiff data --workers 1"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_scenes(*names, bands=1):
        for name in names:
            scene(tmp_path / f"data/{name}.tif", pixels((bands, 4, 4)))

    return write_scenes


def follow_advice(about, status=0):
    (advice,) = re.findall(f"{about}.*, pass (.*)", in_process(f"{COMMAND} -o plain", status))
    in_process(f"{COMMAND} {advice} -o out")


@pytest.mark.parametrize(("bands", "status"), [(1, 0), (3, 1)])
@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["images/0", "images/1"], ["masks/0", "masks/1"]),
        (["a/images/0", "b/images/1"], ["a/labels/0", "b/labels/1"]),
        (["0", "1"], ["0-mask", "1-mask"]),
    ],
)
def test_masks_among_the_scenes(write, images, masks, bands, status):
    write(*images, bands=bands)
    write(*masks)
    follow_advice("if they are labels", status)
    assert [sample["label"].shape for sample in shardkit.open("out")] == [(4, 4)] * 2


def test_polarisations(write):
    write("S1A_RTC30_VH", "S1A_RTC30_VV")
    follow_advice("to stack them")
    assert list(shardkit.open("out").schema["image"].channels) == ["VV", "VH"]


def test_class_folders(write):
    write("Forest/1", "River/1")
    follow_advice("for classes")
    assert shardkit.open("out").attrs["classes"] == ["Forest", "River"]


@pytest.mark.parametrize("names", [["0", "1"], ["Forest/0", "River/1"], ["0", "deeper/1"]])
def test_split_folders(write, names):
    write(*(f"{split}/{name}" for split in ("train", "val") for name in names))
    follow_advice("train and val for splits")
    val = shardkit.open("out/val")
    assert sorted(val.keys()) == [f"val/{name}" for name in names]
    assert ("label" in val.schema) == ("Forest/0" in names)


def test_plain_layouts_get_no_hint(write):
    write("a/B02", "a/B03", "b/B02", "b/B03")
    assert ", pass " not in in_process(f"{COMMAND} -o out")
