import json
import pickle

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import DataError
from shardkit.sources import Coco
from tests.support import needs
from tests.support.sources import encoded


def annotated(folder, boxes, orientation=1, size=(40, 60), **changes):
    """One black image with a white first box, and one with no objects."""
    pixels, (left, top, width, height) = np.zeros((40, 60, 3), "uint8"), (12, 4, 20, 8)
    pixels[top : top + height, left : left + width] = 255
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    folder.mkdir(exist_ok=True)
    for name in ("a.png", "b.png"):
        (folder / name).write_bytes(encoded(pixels, "PNG", exif=exif))
    content = {
        "images": [
            {"id": n, "file_name": f"{c}.png", "height": size[0], "width": size[1]}
            for n, c in enumerate("ab")
        ],
        "annotations": [
            {"id": n, "image_id": 0, "category_id": 3, "bbox": box} | changes
            for n, box in enumerate(boxes)
        ],
        "categories": [{"id": 3, "name": "bar"}],
    }
    (folder / "instances.json").write_text(json.dumps(content))
    return folder


def test_the_real_file(real_data, format, tmp_path):
    shardkit.convert(Coco(real_data / "coco"), tmp_path, format)
    content = json.loads((real_data / "coco/instances.json").read_text())
    samples = {sample["__key__"]: sample for sample in shardkit.open(tmp_path)}
    assert len(samples) == len(content["images"]) == 64
    for image in content["images"]:
        own = [each for each in content["annotations"] if each["image_id"] == image["id"]]
        sample = samples[image["file_name"].rpartition(".")[0]]
        corners = [[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in own)]
        assert sample["boxes"] == pytest.approx(np.reshape(corners, (-1, 4)), abs=0.02)
        assert sample["labels"].tolist() == [each["category_id"] for each in own]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("max_side", [None, 30])
def test_boxes_follow_a_turn_and_a_resize(tmp_path, orientation, max_side):
    first, second = Coco(annotated(tmp_path, [[12, 4, 20, 8]], orientation), max_side=max_side)
    rows, columns = np.nonzero(first["image"][..., 0] > 128)
    assert first["boxes"].tolist() == [
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    ]
    assert second["boxes"].shape == (0, 4)


def test_tfrecords_have_normalised_boxes(tmp_path):
    needs.extra("tensorflow")
    import tensorflow as tf

    shardkit.convert(
        Coco(annotated(tmp_path / "in", [[15, 10, 30, 10]])),
        tmp_path / "out",
        "tfrecord",
        shuffle=False,
    )
    records = tf.data.TFRecordDataset(str(tmp_path / "out/shard-000000.tfrecord"))
    first, second = (tf.train.Example.FromString(each.numpy()).features.feature for each in records)
    sides = [
        first[f"image/object/bbox/{side}"].float_list.value[0]
        for side in ("xmin", "ymin", "xmax", "ymax")
    ]
    assert sides == first["image/object/bbox"].float_list.value == [0.25, 0.25, 0.75, 0.5]
    assert first["image/object/class/label"].int64_list.value == [3]
    assert second["image/object/bbox"].WhichOneof("kind") == "float_list"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"category_id": 9}, "lack its id 9"),
        ({"bbox": [1, 2, -3, 4]}, "not x, y"),
        ({"size": (80, 120)}, "120x80 pixels"),
    ],
)
def test_annotations_that_do_not_fit_are_named(tmp_path, options, words):
    with pytest.raises(DataError, match=words):
        shardkit.convert(
            Coco(annotated(tmp_path / "in", [[1, 2, 3, 4]], **options)), tmp_path / "out"
        )


def test_an_image_with_a_malformed_box_is_not_said_to_have_no_entry(tmp_path):
    source = Coco(annotated(tmp_path, [[1, 2, 3]]))
    assert "a.png cannot be used" in source.faults[0]
    assert not any("no entry" in note for note in source.notes)


def test_a_pickle_with_the_former_module_names_loads(tmp_path):
    source = Coco(annotated(tmp_path, [[12, 4, 20, 8]]))
    for entry in source._entries:
        for name in vars(entry).keys() - {"file_name", "size", "objects"}:
            del vars(entry)[name]
    former = pickle.dumps(source, 0).replace(b"detection.coco", b"images.coco")
    former = former.replace(b"detection.objects", b"images.coco_file")
    assert pickle.loads(former)[0]["boxes"].tolist() == [[12, 4, 32, 12]]
