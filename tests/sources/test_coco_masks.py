"""COCO's masks and keypoints, against pycocotools."""

import json
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import DataError
from shardkit.loaders import Loader
from shardkit.sources import Coco
from shardkit.transforms import CenterCrop, RandomHorizontalFlip, Resize
from tests.support import needs
from tests.support.detection import converted, marked, white_box, write_files

needs.extra("coco")
from pycocotools import coco, mask

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

OUTLINE = [12, 4, 32, 4, 32, 12, 12, 12]
ON_THE_BOX = {"bbox": [12, 4, 20, 8], "segmentation": [OUTLINE], "keypoints": [13, 5, 2, 0, 0, 0]}


def annotated(root, objects, orientation=1, name="instances.json"):
    content = {
        "images": [{"id": n, "file_name": f"{n}.png", "height": 40, "width": 60} for n in (0, 1)],
        "annotations": [
            {"id": n, "image_id": 0, "category_id": 1, "bbox": [0, 0, 2, 2], "iscrowd": 0} | each
            for n, each in enumerate(objects)
        ],
        "categories": [{"id": 1, "name": "bar", "keypoints": ["head", "tail"]}],
    }
    images = {f"val/{n}.png": marked(orientation) for n in (0, 1)}
    return write_files(root, {name: json.dumps(content), **images})


def test_masks_and_keypoints_equal_pycocotools(tmp_path, format):
    rng = np.random.default_rng(0)
    noise = mask.encode(np.asfortranarray(rng.random((40, 60)) > 0.9, np.uint8))
    segmentations = [
        *([rng.uniform(-5, 65, 12).round(2).tolist() for _ in range(n)] for n in (1, 2, 3)),
        [OUTLINE, [1, 1, 30, 20]],
        {"size": [40, 60], "counts": [0, 7, 1393, 1000]},
        {"size": [40, 60], "counts": noise["counts"].decode()},
    ]
    objects = [{"segmentation": each, "keypoints": [3, 4.5, 1, 0, 0, 0]} for each in segmentations]
    root = annotated(tmp_path / "in", objects, name="annotations/person_keypoints_val.json")
    options = ["--masks", "--keypoints", "--no-shuffle", "--format", format]
    converted("coco", root, *options, "-o", tmp_path / "out")
    data = shardkit.open(tmp_path / "out")
    reference = coco.COCO(root / "annotations/person_keypoints_val.json")
    theirs = reference.loadAnns(reference.getAnnIds(imgIds=0))
    assert np.array_equal(data[0]["masks"], [reference.annToMask(each) for each in theirs])
    assert data[0]["keypoints"].reshape(-1, 6).tolist() == [each["keypoints"] for each in theirs]
    assert (data[1]["masks"].shape, data[1]["keypoints"].shape) == ((0, 40, 60), (0, 2, 3))
    assert data.attrs["keypoint_names"] == {"bar": ["head", "tail"]}
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


@pytest.mark.parametrize(("orientation", "max_side"), [(1, None), *((n, 30) for n in range(1, 9))])
def test_they_follow_a_turn_and_a_resize(tmp_path, orientation, max_side):
    root = annotated(tmp_path, [ON_THE_BOX | {"keypoints": [12, 4, 2, 0, 0, 0]}], orientation)
    sample, _ = Coco(root, masks=True, keypoints=True, max_side=max_side)
    assert np.array_equal(sample["masks"][0], sample["image"][..., 0] > 128)
    (x, y, _), unlabelled = sample["keypoints"][0]
    left, top, right, bottom = white_box(sample["image"])
    assert int(x) == (right - 1 if orientation in (2, 3, 6, 7) else left)
    assert int(y) == (bottom - 1 if orientation in (3, 4, 7, 8) else top)
    assert not unlabelled.any()


def test_they_move_with_the_image_in_a_loader(tmp_path):
    vanishing = {"segmentation": [[0, 0, 2, 0, 2, 2]]}
    source = Coco(annotated(tmp_path, [vanishing, ON_THE_BOX]), masks=True, keypoints=True)
    steps = [CenterCrop(40), RandomHorizontalFlip(1), Resize(20, interpolation="nearest")]
    transforms = {("image", "boxes", "masks", "keypoints"): steps}
    (batch,) = Loader(source, 2, transforms=transforms, shuffle=False)
    image = batch["image"][0]
    assert batch["boxes"][0].tolist() == [white_box(image)]
    assert np.array_equal(batch["masks"][0], [image[..., 0] > 128])
    assert batch["keypoints"][0][0, 0].tolist() == [18, 2.5, 2]
    assert batch["masks"][1].shape == (0, 20, 20)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"segmentation": []}, "no segmentation"),
        ({"segmentation": OUTLINE}, "not a list of polygons"),
        ({"segmentation": {"size": [40, 60], "counts": [5, 5]}}, "do not make 60x40"),
        ({"segmentation": {"size": [60, 40], "counts": [2400]}}, "for 40x60 pixels"),
        ({"keypoints": [1, 2, 2]}, "for the 2 that its category names"),
    ],
)
def test_bad_ones_are_named_only_when_they_are_asked_for(tmp_path, change, words):
    root = annotated(tmp_path / "in", [ON_THE_BOX | change])
    assert not Coco(root).faults
    with pytest.raises(DataError, match=words):
        shardkit.convert(Coco(root, masks=True, keypoints=True), tmp_path / "out", workers=1)


def test_the_summary_says_what_was_there_to_keep(tmp_path):
    notes = " ".join(Coco(annotated(tmp_path, [ON_THE_BOX])).notes)
    assert "--masks keeps them" in notes
    assert "--keypoints keeps them" in notes


def test_they_are_read_from_a_zip(tmp_path):
    root = annotated(tmp_path / "in", [ON_THE_BOX], 6)
    sample, _ = Coco(shutil.make_archive(tmp_path / "coco", "zip", root), masks=True)
    assert np.array_equal(sample["masks"][0], sample["image"][..., 0] > 128)
