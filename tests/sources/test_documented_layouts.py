"""Each command in the table of layouts in docs/images.md gives the right labels.

A function here writes one layout as it is downloaded, and returns the values that some fields must
have, by split and key. Where a split must lack the field, it gives None.
"""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import shardkit
from shardkit.sources import ImageFolder
from tests.support import needs
from tests.support.archives import tar_of, zip_of
from tests.support.labelling import PHOTO, mask, run, splits_of, values, write

PAGE = (needs.ROOT / "docs/images.md").read_text()
TABLE = PAGE[PAGE.index("| Layout | Files | Command |") :].split("\n\n")[0]
COMMANDS = dict(re.findall(r"^\| (.+?) \|.*\| `(.+)` \|$", TABLE, re.MULTILINE))
LAYOUTS = {}

TENCH, GOLDFISH, FOX = "n01440764", "n01443537", "n02119789"


def layout(name):
    return lambda make: LAYOUTS.setdefault(name, make)


def filled(value):
    return [[value] * 8] * 8


@layout("Class folders")
def class_folders(root):
    write(root / "data", ["dog/1.jpg", "cat/2.jpg"])
    return {"label": {"": {"dog/1": 1, "cat/2": 0}}}


@layout("Split and class folders")
def split_folders(root):
    write(root / "data", ["train/cat/1.jpg", "train/dog/2.jpg", "val/dog/3.jpg"])
    return {"label": {"train": {"train/cat/1": 0, "train/dog/2": 1}, "val": {"val/dog/3": 1}}}


@layout("Splits within classes")
def splits_within_classes(root):
    write(root / "data", ["cat/train/1.jpg", "dog/train/2.jpg", "dog/val/3.jpg"])
    return {"label": {"train": {"cat/train/1": 0, "dog/train/2": 1}, "val": {"dog/val/3": 1}}}


@layout("Numbered folders, as in ImageNetV2")
def numbered_folders(root):
    write(root / "data", [f"{number}/a.jpeg" for number in (0, 2, 10, 999)])
    return {"label": {"": {f"{number}/a": number for number in (0, 2, 10, 999)}}}


@layout("Classes in file names")
def classes_in_names(root):
    write(root / "data", ["cat.1.jpg", "dog.1.jpg", "dog.20.jpg"])
    return {"label": {"": {"cat.1": 0, "dog.1": 1, "dog.20": 1}}}


@layout("A CSV, such as pandas writes")
def pandas_csv(root):
    labels = {key: int(key) % 5 for key in sorted(map(str, range(12)))}
    write(root / "data", [f"{key}.jpg" for key in labels])
    pd.DataFrame({"id": list(labels), "label": labels.values()}).to_csv(root / "labels.csv")
    return {"label": {"": labels}}


@layout("A list for each split")
def two_lists(root):
    lists = {"train.csv": "id,label\na,bird\nb,dog\n", "val.csv": "id,label\nc,dog\n"}
    write(root, ["data/a.jpg", "data/b.jpg", "data/c.jpg"], lists)
    return {"label": {"train": {"a": 0, "b": 1}, "val": {"c": 1}}}


@layout("A validation set on its own")
def validation_alone(root):
    two_lists(root)
    training = ImageFolder(root / "data", labels=root / "train.csv")
    shardkit.convert(training, root / "train-shards", workers=1)
    return {"label": {"": {"c": 1}}}


@layout("A Kaggle ZIP")
def kaggle_zip(root):
    files = dict.fromkeys(["train/a1.jpg", "train/b2.jpg", "test/c3.jpg"], PHOTO)
    files["train.csv"] = "id,breed\na1,pug\nb2,collie\n"
    files["sample_submission.csv"] = "id,breed\nc3,pug\n"
    write(root, files={"data.zip": zip_of(files)})
    return {"label": {"": {"a1": 1, "b2": 0}}}


@layout("ImageNet's tars")
def imagenet_tars(root):
    needs.extra("matlab")
    import scipy.io

    synsets = [(1, FOX, "kit fox"), (2, TENCH, "tench"), (3, GOLDFISH, "goldfish")]
    titles = [("ILSVRC2012_ID", object), ("WNID", object), ("words", object)]
    scipy.io.savemat(meta := io.BytesIO(), {"synsets": np.array(synsets, titles)[:, None]})
    devkit = {
        "ILSVRC2012_devkit_t12/data/meta.mat": meta.getvalue(),
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": b"3\n1\n1\n",
    }
    classes = {f"{name}.tar": tar_of({f"{name}_7.JPEG": PHOTO}) for _, name, _ in synsets}
    flat = {f"ILSVRC2012_val_{number:08}.JPEG": PHOTO for number in (2, 3, 1)}
    archives = {
        "ILSVRC2012_img_train.tar": tar_of(classes),
        "ILSVRC2012_img_val.tar": tar_of(flat),
        "ILSVRC2012_devkit_t12.tar.gz": tar_of(devkit, "w:gz"),
    }
    write(root, files=archives)
    train, val = "ILSVRC2012_img_train", "ILSVRC2012_img_val"
    of_train = {f"{train}/{name}/{name}_7": n for n, name in enumerate([TENCH, GOLDFISH, FOX])}
    of_val = {f"{val}/ILSVRC2012_val_{n:08}": label for n, label in enumerate([1, 2, 2], 1)}
    return {"label": {train: of_train, val: of_val}}


@layout("ImageNet from Kaggle")
def imagenet_from_kaggle(root):
    train = {f"train/{name}/{name}_7": n for n, name in enumerate([TENCH, GOLDFISH, FOX])}
    val = {"val/ILSVRC2012_val_00000001": 2, "val/ILSVRC2012_val_00000002": 1}
    keys = [*train, *val, "test/ILSVRC2012_test_00000001"]
    write(root / "ILSVRC/Data/CLS-LOC", [f"{key}.JPEG" for key in keys])
    (root / "LOC_val_solution.csv").write_text(
        "ImageId,PredictionString\n"
        f"ILSVRC2012_val_00000002,{GOLDFISH} 1 2 30 40 {GOLDFISH} 5 6 70 80 \n"
        f"ILSVRC2012_val_00000001,{FOX} 85 1 499 272 \n"
    )
    return {"label": {"train": train, "val": val, "test": None}}


@layout("Tiny ImageNet")
def tiny_imagenet(root):
    train = {f"train/{name}/images/{name}_0": n for n, name in enumerate([TENCH, GOLDFISH, FOX])}
    val = {"val/images/val_0": 2, "val/images/val_1": 0}
    texts = {
        "wnids.txt": f"{FOX}\n{TENCH}\n{GOLDFISH}\n",
        f"train/{FOX}/{FOX}_boxes.txt": f"{FOX}_0.JPEG\t0\t10\t63\t58\n",
        "val/val_annotations.txt": f"val_0.JPEG\t{FOX}\t0\t32\t44\t62\n"
        f"val_1.JPEG\t{TENCH}\t52\t55\t57\t59\n",
    }
    images = [f"{key}.JPEG" for key in (*train, *val, "test/images/test_0")]
    write(root / "tiny-imagenet-200", images, texts)
    return {"label": {"train": train, "val": val, "test": None}}


@layout("Lists of tags")
def tags(root):
    write(root, ["data/a.jpg", "data/b.jpg"], {"tags.csv": "name,tags\na,road haze\nb,clear\n"})
    return {"label": {"": {"a": [1, 2], "b": [0]}}}


@layout("Captions or scores in a table")
def captions_in_a_table(root):
    text = 'file,caption,score\na.jpg,A cat,0.9\nb.jpg,"Wet, at night",2\n'
    write(root, ["data/a.jpg", "data/b.jpg"], {"table.csv": text})
    captions = {"a": "A cat", "b": "Wet, at night"}
    return {"caption": {"": captions}, "score": {"": {"a": 0.9, "b": 2}}, "label": {"": None}}


@layout("Captions beside the images")
def sidecars(root):
    write(root / "data", ["a.jpg"], {"a.txt": "A cat", "a.json": '{"width": 8}'})
    return {"txt": {"": {"a": "A cat"}}, "json": {"": {"a": '{"width": 8}'}}}


@layout("Hugging Face's image folder")
def hugging_face(root):
    for split in ("train", "test"):
        row = json.dumps({"file_name": "a.jpg", "text": f"In {split}"})
        write(root / "data" / split, ["a.jpg"], {"metadata.jsonl": row})
    return {"text": {"train": {"train/a": "In train"}, "test": {"test/a": "In test"}}}


@layout("Images and masks")
def images_and_masks(root):
    masks = {"masks/a.png": mask(1), "masks/b.png": mask(2)}
    write(root / "data", ["images/a.jpg", "images/b.jpg"], masks)
    return {"mask": {"": {"images/a": filled(1), "images/b": filled(2)}}, "label": {"": None}}


@layout("Pascal VOC's masks")
def voc_masks(root):
    files = {"ImageSets/Segmentation/train.txt": "2007_1\n2007_3\n"}
    files["ImageSets/Segmentation/val.txt"] = "2007_2\n"
    for number in (1, 2, 3):
        files[f"SegmentationClass/2007_{number}.png"] = mask(number)
        files[f"SegmentationObject/2007_{number}.png"] = mask(9)
        files[f"Annotations/2007_{number}.xml"] = "<annotation/>"
    write(root / "VOC2012", [f"JPEGImages/2007_{number}.jpg" for number in range(5)], files)
    train = {"JPEGImages/2007_1": filled(1), "JPEGImages/2007_3": filled(3)}
    return {"mask": {"train": train, "val": {"JPEGImages/2007_2": filled(2)}}}


@layout("Cityscapes")
def cityscapes(root):
    for number, name in enumerate(["train/ulm/ulm_0_19", "val/lindau/lindau_0_19"]):
        masks = {f"gtFine/{name}_gtFine_{kind}.png": mask(9) for kind in ("color", "instanceIds")}
        masks[f"gtFine/{name}_gtFine_labelIds.png"] = mask(number)
        write(root / "data", [f"leftImg8bit/{name}_leftImg8bit.png"], masks)
    return {"mask": {"train": {"ulm_0_19": filled(0)}, "val": {"lindau_0_19": filled(1)}}}


@layout("Hugging Face's Parquet files")
def parquet(root):
    needs.extra("parquet")
    for split, label in (("train", 1), ("test", 0)):
        rows = pd.DataFrame({"image": [{"bytes": PHOTO, "path": "a.jpg"}], "label": [label]})
        write(root / "data", files={f"{split}-00000-of-00001.parquet": rows.to_parquet()})
    key = "{}-00000-of-00001/000000000".format
    return {"label": {"train": {key("train"): 1}, "test": {key("test"): 0}}}


@layout("YOLO's boxes")
def yolo(root):
    files = {
        "data.yaml": "train: images/train\nval: images/val\nnames: [dog, cat]\n",
        "labels/train/a.txt": "1 0.25 0.5 0.5 0.25\n",
        "labels/val/b.txt": "0 0.5 0.5 1 1\n",
    }
    write(root / "data", ["images/train/a.jpg", "images/val/b.jpg"], files)
    a, b = "images/train/a", "images/val/b"
    return {
        "labels": {"train": {a: [1]}, "val": {b: [0]}},
        "boxes": {"train": {a: [[0, 3, 4, 5]]}, "val": {b: [[0, 0, 8, 8]]}},
    }


@layout("Pascal VOC's boxes")
def voc_boxes(root):
    box = "<bndbox><xmin>2</xmin><ymin>3</ymin><xmax>6</xmax><ymax>8</ymax></bndbox>"
    files = {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"}
    for key, name in (("a", "dog"), ("b", "cat")):
        thing = f"<object><name>{name}</name>{box}</object>"
        files[f"Annotations/{key}.xml"] = f"<annotation>{thing}</annotation>"
    write(root / "VOC2012", ["JPEGImages/a.jpg", "JPEGImages/b.jpg"], files)
    a, b = "JPEGImages/a", "JPEGImages/b"
    return {
        "labels": {"train": {a: [1]}, "val": {b: [0]}},
        "boxes": {"train": {a: [[1, 2, 6, 8]]}, "val": {b: [[1, 2, 6, 8]]}},
    }


@layout("COCO's boxes")
def coco(root):
    content = {
        "images": [{"id": 9, "file_name": "a.jpg", "width": 8, "height": 8}],
        "annotations": [{"id": 1, "image_id": 9, "category_id": 18, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 18, "name": "dog"}],
    }
    files = {"annotations/instances_val2017.json": json.dumps(content)}
    write(root / "data", ["val2017/a.jpg"], files)
    return {"labels": {"": {"a": [18]}}, "boxes": {"": {"a": [[1, 2, 4, 6]]}}}


@pytest.mark.parametrize("name", sorted({*COMMANDS, *LAYOUTS}))
def test_one_command_gives_the_right_labels(tmp_path, name):
    expected = LAYOUTS[name](tmp_path)
    run(tmp_path, COMMANDS[name])
    splits = splits_of(tmp_path / "out")
    for field, by_split in expected.items():
        found = {
            split: values(data, field) if field in data.schema else None
            for split, data in splits.items()
        }
        assert found == by_split
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok
