"""Jobs that combine several parts of the product, as a user would write them."""

import json

import numpy as np
import pytest

import shardkit
from shardkit.loaders import Loader
from shardkit.transforms import RandomCrop, RandomHorizontalFlip, RandomVerticalFlip
from tests.support import needs
from tests.support.cli import in_process
from tests.support.scenes import pixels, scene
from tests.support.sources import encoded
from tests.support.weather import hours, saved, weather


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_append_then_merge_then_window(tmp_path):
    whole = weather(hours(12))
    for name, steps in {"early": slice(8), "late": slice(8, None)}.items():
        saved(whole.isel(valid_time=steps), tmp_path / f"{name}.nc")
        in_process(f"convert era5 {name}.nc --vars t2m -o t2m --append --workers 1")
    in_process("convert era5 early.nc late.nc --vars z -o z --format beton --workers 1")

    both = shardkit.merge([shardkit.open("t2m"), shardkit.open("z")], on="time")
    pairs = both.windows(["t2m", "z_500"], "t2m", lead="12h", normalize=both)
    (batch,) = Loader(pairs, len(pairs), shuffle=False)

    t2m = whole.t2m.values
    np.testing.assert_allclose(
        batch["inputs"][:, 0], (t2m[:-2] - t2m.mean()) / t2m.std(), atol=1e-4
    )
    np.testing.assert_allclose(pairs.denormalize(batch["targets"])[:, 0], t2m[2:], rtol=1e-6)


def test_a_filtered_coco_set_with_crops_through_dali(tmp_path):
    needs.extra("dali")
    from shardkit.loaders.dali import DaliLoader

    coco = {"images": [], "annotations": [], "categories": [{"id": 3, "name": "square"}]}
    (tmp_path / "images").mkdir()
    for number in range(8):
        image, corner = np.zeros((64, 64, 3), "uint8"), 16 + number
        if number % 2:
            image[corner : corner + 24, corner : corner + 24] = 255
            box = {"bbox": [corner, corner, 24, 24], "category_id": 3}
            coco["annotations"].append({"id": number, "image_id": number, **box})
        (tmp_path / f"images/{number}.jpg").write_bytes(encoded(image))
        size = {"width": 64, "height": 64}
        coco["images"].append({"id": number, "file_name": f"{number}.jpg", **size})
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    in_process("convert coco boxes.json --images images -o coco --workers 1")

    with_objects = shardkit.open("coco").filter(lambda s: len(s["labels"]), fields="labels")
    steps = {("image", "boxes"): [RandomCrop(40), RandomHorizontalFlip()]}
    (batch,) = DaliLoader(with_objects, 4, transforms=steps, device="cpu")

    assert sorted(batch["__key__"]) == ["1", "3", "5", "7"]
    for image, (box,) in zip(batch["image"], batch["boxes"], strict=True):
        rows, columns = np.nonzero(image.numpy()[..., 0] > 127)
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_layers_and_dates_with_flips(tmp_path):
    dates = pixels((2, 3, 20, 30))
    for date, values in zip(("20200105", "20200610"), dates, strict=True):
        scene(tmp_path / f"scenes/field/{date}.tif", values)
    scene(tmp_path / "dem.tif", dates[0, 0] / 2)
    scene(tmp_path / "labels/field.tif", (dates[1, 2] % 5).astype("uint8"))
    in_process(
        "convert geotiff scenes --pattern {scene}/{date}.tif --layer dem=dem.tif --labels labels "
        "--tile 10 -o tiles --workers 1"
    )

    steps = [RandomCrop(8), RandomHorizontalFlip(), RandomVerticalFlip()]
    moving = ("image", "dem", "label", "transform")
    (batch,) = Loader(shardkit.open("tiles"), 6, transforms={moving: steps})

    assert batch["image"].shape == (6, 2, 3, 8, 8)
    assert np.array_equal(batch["dem"][:, 0], batch["image"][:, 0, 0] / 2)
    assert np.array_equal(batch["label"], batch["image"][:, 1, 2] % 5)
    for image, (a, _, c, _, e, f) in zip(batch["image"], batch["transform"], strict=True):
        column, row = (c + a / 2 - 400_000) // 10, (5_800_000 - f - e / 2) // 10
        assert np.array_equal(image[..., 0, 0], dates[..., int(row), int(column)])
