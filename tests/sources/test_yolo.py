import shutil

import numpy as np
import pytest

import shardkit
from shardkit import DataError, UsageError
from shardkit.cli.convert.guessing import likely_command
from shardkit.sources import Coco, Yolo
from tests.support.detection import BOX, converted, marked, white_box, write_files

ROW = f"{22 / 60} 0.2 {20 / 60} 0.2"


def dataset(image, label, **more):
    files = {image.format("train", "empty"): None}
    for split, name, number in (("train", "a", 1), ("val", "b", 0)):
        files[image.format(split, name)] = None
        files[label.format(split, name)] = f"{number} {ROW}\n"
    return files | {name.replace("_", "."): text for name, text in more.items()}


KIND_FIRST = ("images/{}/{}.png", "labels/{}/{}.txt")
SPLIT_FIRST = ("{}/images/{}.png", "{}/labels/{}.txt")
LAYOUTS = {
    "ultralytics": dataset(
        *KIND_FIRST,
        data_yaml="path: ../datasets/x\ntrain: images/train\nval: images/val\ntest:\n"
        "names:\n  1: dog\n  0: no\n",
    ),
    "roboflow": dataset(
        *SPLIT_FIRST,
        data_yaml="train: ../train/images\nval: ../val/images\ntest: ../test/images\n"
        "nc: 2\nnames: ['no', 'dog']\n",
    ),
    "another machine": dataset(
        *KIND_FIRST,
        pets_yml="train: C:\\x\\images\\train\nval: [/content/x/images/val/]\nnames: [no, dog]",
    ),
    "classes.txt": dataset(*KIND_FIRST, classes_txt="no\r\ndog\r\n\r\n") | {"plot.png": None},
    "darknet": dataset(
        "obj/{1}.png",
        "obj/{1}.txt",
        obj_names="no\ndog",
        train_txt="data/obj/a.png\ndata/obj/empty.png\n",
        val_txt="./obj/b.png",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_converts_with_one_command(tmp_path, layout):
    root = write_files(tmp_path / "in", LAYOUTS[layout])
    summary = converted("yolo", root, "-o", tmp_path / "out", "--no-shuffle")
    assert "2 classes: no, dog; the smallest is no with 1 object" in summary
    assert "Splits: train (2 images), val (1 image)" in summary
    assert "Took 1 image in train with no label file as background" in summary
    splits = shardkit.open_splits(tmp_path / "out")
    assert splits["train"].schema == Coco.schema
    assert splits["val"].attrs["classes"] == ["no", "dog"]
    (first, empty), (second,) = splits["train"], splits["val"]
    assert (first["labels"].tolist(), second["labels"].tolist()) == ([1], [0])
    assert first["boxes"].tolist() == [BOX]
    assert empty["boxes"].shape == (0, 4)


def test_it_is_recognised_and_can_be_verified(tmp_path):
    root = write_files(tmp_path / "in", LAYOUTS["roboflow"])
    assert likely_command([str(root)]) == "yolo"
    converted("yolo", root / "data.yaml", "-o", tmp_path / "out")
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok
    (root / "val/labels/b.txt").write_text(f"1 {ROW}")
    assert not shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def one(root, row, image=None, **files):
    named = {name.replace("_", "."): text for name, text in files.items()}
    return write_files(root, {"images/a.png": image, "labels/a.txt": row, **named})


def test_polygons_keypoints_and_classes_with_no_names(tmp_path):
    source = Yolo(one(tmp_path, f"2 0.2 0.1 {32 / 60} 0.2 0.3 0.3\n\n0.0\t{ROW}"))
    assert source[0]["boxes"].tolist() == [BOX, BOX]
    assert source.attrs["classes"] == ["0", "1", "2"]
    assert any("polygons in 1 label file" in note for note in source.notes)
    # Six numbers of keypoints would pass for a polygon.
    one(tmp_path, f"0 {ROW} .9 .9 1 0 0 0", data_yaml="names: [a]\nkpt_shape: [2, 3]")
    assert Yolo(tmp_path)[0]["boxes"].tolist() == [BOX]


@pytest.mark.parametrize(
    ("row", "options"), [(f"0.8 {22 / 60} 0.2 {20 / 60}", {}), (ROW, {"annotated_on": "file"})]
)
def test_boxes_lie_on_the_upright_picture_unless_told(tmp_path, row, options):
    (sample,) = Yolo(one(tmp_path, f"0 {row}", marked(6)), max_side=30, **options)
    np.testing.assert_allclose(sample["boxes"], [white_box(sample["image"])], atol=1e-4)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (f"2 {ROW}", "class 2 is not one of 0 to 1"),
        (f"0 {ROW} 0.93", "5 numbers"),
        ("0 22 8 20 8", "not fractions"),
        ("0 nan .5 .1 .1", "not fractions"),
        ("0 .5 .5 -.1 .1", "negative"),
        (f"dog {ROW}", "'dog'"),
    ],
)
def test_a_bad_row_is_a_fault_with_its_line(tmp_path, row, words):
    one(tmp_path, f"0 {ROW}\n{row}", classes_txt="cat\ndog")
    source = Yolo(write_files(tmp_path, {"images/b.png": None}))
    (fault,) = source.faults
    assert len(source) == 1
    assert "a.txt, line 2" in fault
    assert words in fault


def test_a_validation_split_that_repeats_the_training_split_is_left_out(tmp_path):
    source = Yolo(one(tmp_path, "", data_yaml="train: images\nval: images\nnames: [a]"))
    assert (len(source), source.splits) == (1, {})


def test_doubts_are_refused_with_a_way_out(tmp_path):
    root = one(tmp_path / "a", f"0 {ROW}", classes_txt="cat", obj_names="dog")
    with pytest.raises(DataError, match="choose one with --classes"):
        Yolo(root)
    assert Yolo(root, classes=root / "obj.names").attrs["classes"] == ["dog"]
    one(root, "", x_yaml="names: [x]", y_yaml="names: [y]")
    with pytest.raises(UsageError, match="give one of them"):
        Yolo(root)
    assert Yolo(root / "y.yaml").attrs["classes"] == ["y"]
    with pytest.raises(DataError, match="holds both images/ and labels/"):
        Yolo(root / "images")
    with pytest.raises(DataError, match="nc is 3"):
        Yolo(one(root, "", data_yaml="nc: 3\nnames: [x]"))


def test_given_classes_number_the_names_or_name_the_numbers(tmp_path):
    root = write_files(tmp_path / "in", LAYOUTS["roboflow"])
    converted("yolo", root, "--classes", "dog,cat,no", "-o", tmp_path / "out")
    source = Yolo(root, classes=tmp_path / "out")
    assert source.attrs["classes"] == ["dog", "cat", "no"]
    assert [sample["labels"].tolist() for sample in source] == [[0], [], [2]]
    assert Yolo(root, classes=["nein", "Hund"])[0]["labels"].tolist() == [1]
    with pytest.raises(DataError, match="'no' is not among"):
        Yolo(root, classes=["dog", "cat"])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("within", ["", "pets"])
def test_each_layout_is_read_from_a_zip(tmp_path, layout, within):
    write_files(tmp_path / "in" / within, LAYOUTS[layout])
    source = Yolo(shutil.make_archive(tmp_path / "download", "zip", tmp_path / "in"))
    assert source.attrs["classes"] == ["no", "dog"]
    assert source.splits["val"][0]["boxes"].tolist() == [BOX]
