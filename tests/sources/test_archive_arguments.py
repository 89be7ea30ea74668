"""Arguments that name something within an input's archive."""

import json

import pytest

import shardkit
from shardkit.base.errors import UsageError
from shardkit.sources import Coco, ImageFolder
from tests.support.archives import below, pictures, write_folder, write_zip

IMAGES = pictures("1.jpg", "2.jpg")
KAGGLE = below("train", IMAGES) | {"train.csv": b"id,label\n1,dog\n2,cat\n"}


@pytest.mark.parametrize(
    ("wrapper", "given"), [(".", "a.zip"), (".", "a.zip/train"), ("data", "a.zip")]
)
def test_labels_are_found_in_the_archive(tmp_path, monkeypatch, wrapper, given):
    monkeypatch.chdir(tmp_path)
    write_zip(tmp_path / "a.zip", below(wrapper, KAGGLE))
    source = ImageFolder(given, labels="train.csv")
    assert source.labels.tolist() == [1, 0]
    shardkit.convert(source, "out", workers=1)
    monkeypatch.chdir("out")
    assert shardkit.verify(".", against_source=True).ok


def test_the_working_folder_comes_first_and_two_archives_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archives = [write_zip(tmp_path / name, KAGGLE) for name in ("a.zip", "b.zip")]
    with pytest.raises(UsageError, match=r"a\.zip/train\.csv or .*b\.zip/train\.csv"):
        ImageFolder(archives, labels="train.csv")
    (tmp_path / "train.csv").write_text("id,label\n1,5\n2,6\n")
    assert ImageFolder("a.zip", labels="train.csv").labels.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("inputs", "images"),
    [
        (["whole.zip"], None),
        (["annotations.zip", "val2017.zip"], None),
        (["annotations.zip/annotations/instances_val2017.json"], "val2017.zip"),
        (["annotations/instances_val2017.json"], "val2017.zip"),
    ],
)
def test_coco_as_downloaded(tmp_path, monkeypatch, inputs, images):
    monkeypatch.chdir(tmp_path)
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 12, "width": 16} for n in (1, 2)],
        "annotations": [{"id": 1, "image_id": 2, "category_id": 1, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    annotations = {"annotations/instances_val2017.json": json.dumps(content).encode()}
    write_folder(tmp_path, annotations)
    write_zip(tmp_path / "annotations.zip", annotations)
    write_zip(tmp_path / "val2017.zip", below("val2017", IMAGES))
    write_zip(tmp_path / "whole.zip", annotations | below("val2017", IMAGES))
    found = {sample["__key__"]: sample["boxes"].tolist() for sample in Coco(inputs, images=images)}
    assert found == {"1": [], "2": [[1, 2, 4, 6]]}
