import shutil

import pytest

import shardkit
from shardkit import DataError, UsageError
from shardkit.cli.convert.guessing import likely_command
from shardkit.sources import Coco, Voc
from tests.support.detection import BOX, converted, marked, white_box, write_files

CORNERS = (13, 5, 32, 12)


def thing(name, corners=CORNERS, more="", tag="object"):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
    return f"<{tag}>{more}<name>{name}</name><bndbox>{box}</bndbox></{tag}>"


def xml(*objects, size=(60, 40), filename="stale.jpg"):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{stated}{''.join(objects)}</annotation>"


def year(root, first, second):
    head = thing("head", (14, 6, 16, 8), tag="part")
    files = {
        f"Annotations/{first}.xml": xml(
            thing("person", more=head), thing("cat", (1, 1, 60, 40), "<difficult>1</difficult>")
        ),
        f"Annotations/{second}.xml": xml(thing("train")),
        f"Annotations/{first}_unlisted.xml": xml(),
        f"SegmentationClass/{first}.png": None,
        "ImageSets/Main/train.txt": f"{first}\n",
        "ImageSets/Main/val.txt": f"{second}\r\n",
        "ImageSets/Main/trainval.txt": f"{first}\n{second}\n",
        "ImageSets/Main/train_trainval.txt": f"{first} -1\n{second}  1\n",
        "ImageSets/Segmentation/test.txt": f"{first}\n",
    }
    images = {f"JPEGImages/{name}.png": None for name in (first, second, f"{first}_unlisted")}
    return write_files(root, files | images)


def test_the_devkit_converts_with_one_command(tmp_path):
    root = year(tmp_path / "in/VOC2012", "2012.1", "b")
    assert likely_command([str(root)]) == "voc"
    summary = converted("voc", root, "-o", tmp_path / "out")
    assert "3 classes: cat, person, train" in summary
    assert "Left out 1 annotation in no image set" in summary
    splits = shardkit.open_splits(tmp_path / "out")
    assert list(splits) == ["train", "val"]
    assert dict(splits["train"].schema).items() >= dict(Coco.schema).items()
    (sample,), (other,) = splits.values()
    assert sample["boxes"].tolist() == [BOX, [0, 0, 60, 40]]
    assert (sample["labels"].tolist(), other["labels"].tolist()) == ([1, 0], [2])
    assert (sample["difficult"].tolist(), sample["crowd"].any()) == ([False, True], False)
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def test_years_are_joined_and_sets_can_be_chosen(tmp_path):
    year(tmp_path / "VOC2007", "a", "b")
    year(tmp_path / "VOC2012", "b", "a")
    keys = [sample["__key__"] for sample in Voc(tmp_path).splits["val"]]
    assert keys == ["VOC2007/JPEGImages/b", "VOC2012/JPEGImages/a"]
    assert len(Voc(tmp_path, image_sets=["trainval"])) == 4
    assert [s["__key__"] for s in Voc(tmp_path, image_sets=["train_trainval"])] == keys
    with pytest.raises(UsageError, match="it has train, val"):
        Voc(tmp_path, image_sets=["test"])


def test_files_beside_their_images_with_given_classes(tmp_path):
    files = {"train/a.png": None, "train/a.xml": xml(thing("dog")), "names": "dog\ncat"}
    files |= {"valid/a.png": None, "valid/1.xml": xml(thing("cat"), filename="valid/a.png")}
    source = Voc(write_files(tmp_path, files), classes=tmp_path / "names")
    labels = {name: split[0]["labels"].tolist() for name, split in source.splits.items()}
    assert labels == {"train": [0], "valid": [1]}


def one(root, annotation, image=None):
    return write_files(root, {"a.png": image, "a.xml": annotation})


def test_corners_that_count_from_zero(tmp_path):
    root = one(tmp_path, xml(thing("a", (0, 4.5, 32, 12))))
    assert any("--first-pixel 0" in note for note in Voc(root).notes)
    assert Voc(root, first_pixel=0)[0]["boxes"].tolist() == [[0, 4.5, 32, 12]]


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(("way", "corners"), [("scale", (25, 9, 64, 24)), ("ignore", CORNERS)])
def test_a_size_that_disagrees_with_the_image(tmp_path, orientation, way, corners):
    root = one(tmp_path, xml(thing("a", corners), size=(120, 80)), marked(orientation))
    with pytest.raises(DataError, match=rf"120x80.*--wrong-size {way}"):
        Voc(root)[0]
    (sample,) = Voc(root, wrong_size=way)
    assert sample["boxes"].tolist() == [white_box(sample["image"])]


def test_a_size_of_zero_is_no_size(tmp_path):
    assert Voc(one(tmp_path, xml(thing("a"), size=(0, 0))))[0]["boxes"].tolist() == [BOX]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"b.xml": "<annotation>", "b.png": None}, "b.xml cannot be used"),
        ({"b.xml": xml(thing("a", (1, 2, "", 4))), "b.png": None}, "xmax is ''"),
        ({"b.xml": xml(thing("a", (9, 2, 3, 4))), "b.png": None}, "ends before it starts"),
        ({"b.xml": xml()}, "b.xml has no image"),
        ({"b.xml": xml(), "b.png": None, "b.jpg": None}, "fits both"),
        ({"ImageSets/Main/train.txt": "a\nb"}, "b in ImageSets/Main/train.txt has no annotation"),
    ],
)
def test_faults_are_named(tmp_path, files, words):
    source = Voc(write_files(one(tmp_path, xml(thing("a"))), files))
    (fault,) = source.faults
    assert len(source) == 1
    assert words in fault


def test_the_devkit_is_read_from_its_tar(tmp_path):
    year(tmp_path / "in/VOCdevkit/VOC2012", "a", "b")
    archive = shutil.make_archive(tmp_path / "VOCtrainval", "tar", tmp_path / "in")
    converted("voc", archive, "-o", tmp_path / "out")
    assert shardkit.open(tmp_path / "out/val")[0]["boxes"].tolist() == [BOX]
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok
