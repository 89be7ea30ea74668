"""Fields that move together, against torchvision, rasterio and NumPy."""

import warnings

import numpy as np
import pytest
import rasterio

import shardkit
from shardkit import Array, Image, Nullable, SampleError, UsageError
from shardkit.loaders import Loader
from shardkit.sources import Coco, GeoTiffs
from shardkit.transforms import (
    CenterCrop,
    CropOf,
    From,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    ResizeAndPad,
    Seeded,
)
from tests.support import needs, scenes
from tests.support.sources import Listed, picture, rows

FLIPS = [RandomHorizontalFlip(), RandomVerticalFlip()]
OBJECTS = {
    "image": Image(),
    "mask": Array("uint8", (None, None), ("y", "x")),
    "boxes": Array("float32", (None, 4), ("object", "ltrb")),
    "labels": Array("int64", (None,), ("object",)),
    "keypoints": Array("float32", (None, 2, 2), ("object", "point", "xy")),
}
TOGETHER = ("image", "mask", "boxes", "keypoints")


def annotated(number):
    rng = np.random.default_rng(number)
    height, width, count = 40 + number % 7, 61 - number % 5, number % 6
    corners = np.sort(rng.random((count, 2, 2)) * (width, height), axis=1).astype("f4")
    return {
        "__key__": str(number),
        "image": picture(number, height, width),
        "mask": rng.integers(0, 9, (height, width), "uint8"),
        "boxes": corners.reshape(-1, 4),
        "labels": np.arange(count),
        "keypoints": (rng.random((count, 2, 2)) * (width, height)).astype("f4"),
    }


def load(source, transforms, **options):
    return rows(Loader(source, 8, transforms=transforms, **options))


def by_torchvision(sample, steps):
    """Apply torchvision's functions, and drop the objects whose boxes have no area left."""
    import torch
    from torchvision import tv_tensors

    size = sample["mask"].shape
    values = {
        "image": tv_tensors.Image(sample["image"].transpose(2, 0, 1)),
        "mask": tv_tensors.Mask(sample["mask"]),
        "boxes": tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=size),
        "keypoints": tv_tensors.KeyPoints(torch.tensor(sample["keypoints"]), canvas_size=size),
    }
    for step in steps:
        values = {name: step(value) for name, value in values.items()}
    found = {name: value.numpy() for name, value in values.items()} | {"labels": sample["labels"]}
    kept = (found["boxes"][:, 2:] > found["boxes"][:, :2]).all(1)
    return found | {name: found[name][kept] for name in ("boxes", "keypoints", "labels")}


@pytest.fixture(scope="module")
def v2():
    needs.extra("torchvision")
    from torchvision.transforms.v2 import functional

    return functional


def resizing(v2, size):
    """The tests' sizes put no centre of a new pixel on an edge, where two old ones are as near."""

    def resize(value):
        is_mask = type(value).__name__ == "Mask"
        mode = v2.InterpolationMode.NEAREST_EXACT if is_mask else v2.InterpolationMode.BILINEAR
        return v2.resize(value, size, mode)

    return resize


@pytest.mark.parametrize(
    ("first", "size"),
    [(RandomResizedCrop((64, 32), scale=(0.1, 1)), (64, 32)), (RandomCrop(24, padding=9), None)],
)
def test_all_kinds_equal_torchvisions_for_the_same_crop(v2, first, size):
    source = Listed(OBJECTS, [annotated(number) for number in range(60)])
    dropped = 0
    for found in load(source, {TOGETHER: [first, *FLIPS], "at": CropOf("image")}):
        sample = annotated(int(found["__key__"]))
        top, left, height, width, flip_y, flip_x, _ = found["at"].astype(int).tolist()
        inside = np.clip([top, left, top + height, left + width], 0, sample["mask"].shape * 2)
        margins = np.abs(inside - [top, left, top + height, left + width])[[1, 0, 3, 2]].tolist()
        region = [*inside[:2].tolist(), *(inside[2:] - inside[:2]).tolist()]
        steps = [lambda x, at=region: v2.crop(x, *at), lambda x, by=margins: v2.pad(x, by)]
        steps += [resizing(v2, size)] if size else []
        steps += [v2.vertical_flip] * flip_y + [v2.horizontal_flip] * flip_x
        expected = by_torchvision(sample, steps)
        assert np.abs(found["image"].transpose(2, 0, 1).astype(int) - expected["image"]).max() <= 2
        assert np.array_equal(found["mask"], expected["mask"])
        assert np.array_equal(found["labels"], expected["labels"])
        for name in ("boxes", "keypoints"):
            np.testing.assert_allclose(found[name], expected[name], atol=1e-3)
        dropped += len(sample["labels"]) - len(found["labels"])
    assert dropped > 10


def test_a_flip_before_a_resize_and_padding_equals_torchvisions(v2):
    steps = [RandomHorizontalFlip(1), CenterCrop((30, 40)), ResizeAndPad(64), Resize(128)]
    (found,) = load(Listed(OBJECTS, [annotated(5)]), {TOGETHER: steps})
    theirs = [v2.horizontal_flip, lambda x: v2.crop(x, 8, 10, 30, 40), resizing(v2, (48, 64))]
    theirs += [lambda x: v2.pad(x, [0, 0, 0, 16]), resizing(v2, (128, 128))]
    expected = by_torchvision(annotated(5), theirs)
    for name in ("mask", "boxes", "keypoints", "labels"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)


def test_boxes_and_points_stay_on_their_pixels_through_turns():
    mask = np.zeros((20, 30), "uint8")
    mask[3:9, 11:25], mask[3, 11] = 1, 2
    fields = {
        "mask": OBJECTS["mask"],
        "bboxes": Array("i4", (None, 4)),
        "points": Array("f4", (1, 3)),
    }
    source = Listed(
        fields, [{"mask": mask, "bboxes": [[11, 3, 25, 9]], "points": [[11, 3, 2]]}] * 60
    )
    steps = [RandomQuarterTurn(), RandomCrop(14), RandomHorizontalFlip(), RandomQuarterTurn()]
    visible = []
    for found in load(source, {tuple(fields): steps}):
        y, x = np.nonzero(found["mask"])
        box = [[x.min(), y.min(), x.max() + 1, y.max() + 1]] if len(y) else []
        assert found["bboxes"].tolist() == box
        x, y, visibility = found["points"][0].astype(int)
        assert np.argwhere(found["mask"] == 2).tolist() == ([[y, x]] if visibility else [])
        visible.append(visibility)
    assert set(visible) == {0, 2}


@pytest.mark.parametrize("order", [("coarse", "fine"), ("fine", "coarse")])
@pytest.mark.parametrize("factor", [3, 4])
def test_another_resolution_lines_up_exactly(order, factor, tmp_path):
    coarse = np.random.default_rng(0).random((2, 40, 50), "float32")
    fine = coarse.repeat(factor, 1).repeat(factor, 2)
    fields = {"coarse": Array("f4", coarse.shape), "fine": Array("f4", fine.shape)}
    shardkit.convert(Listed(fields, [{"coarse": coarse, "fine": fine}] * 8), tmp_path, workers=1)
    side = 6 if order[0] == "coarse" else 6 * factor
    steps = [RandomCrop(side), RandomQuarterTurn(), RandomHorizontalFlip()]
    (batch,) = Loader(shardkit.open(tmp_path), 8, transforms={order: steps})
    assert batch["coarse"].shape == (8, 2, 6, 6)
    assert np.array_equal(batch["fine"], batch["coarse"].repeat(factor, 2).repeat(factor, 3))
    assert np.isin(batch["coarse"], coarse).all()
    assert len(np.unique(batch["coarse"], axis=0)) == 8


def test_a_tiles_transform_still_places_its_pixels(tmp_path):
    numbered = np.arange(32 * 48).reshape(1, 32, 48).astype("int32")
    scene = scenes.scene(tmp_path / "a.tif", np.concatenate([numbered, numbered % 2]))
    tiles = GeoTiffs(scene, tile=16, label_band=2)
    steps = [RandomQuarterTurn(), RandomCrop(12, 3), Resize(24, interpolation="nearest"), *FLIPS]
    found = load(shardkit.concat([tiles] * 5), {("image", "label", "transform"): steps})
    for tile in found:
        real = np.nonzero(tile["label"] != -1)  # Padding is ignored, and is no class.
        x, y = rasterio.transform.xy(rasterio.Affine(*tile["transform"]), *real)
        under = rasterio.transform.rowcol(scenes.GRID, x, y)
        assert np.array_equal(tile["image"][0][real], numbered[0][under])
        assert np.array_equal(tile["label"][real], numbered[0][under] % 2)
    assert any((tile["label"] == -1).any() for tile in found)


def test_stored_coco_loses_labels_with_its_boxes(real_data, tmp_path):
    shardkit.convert(Coco(real_data / "coco", clip_boxes=True), tmp_path, workers=1)
    data = shardkit.open(tmp_path)
    stored = {sample["__key__"]: sample for sample in data.select("boxes", "labels")}
    transforms = {("image", "boxes"): RandomCrop(64, pad_if_needed=True), "at": CropOf("image")}
    for found in load(data, transforms | {"labels": lambda labels: labels + 100}):
        sample, (top, left) = stored[found["__key__"]], found["at"][:2]
        boxes = (sample["boxes"] - [left, top, left, top]).clip(0, 64)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
        np.testing.assert_allclose(found["boxes"], boxes[kept], atol=1e-3)
        assert found["labels"].tolist() == (sample["labels"][kept] + 100).tolist()
        assert len(found["crowd"]) == kept.sum()


def test_functions_and_normalize_go_to_images_alone():
    fields = {"image": Image(), "other": Image(), "mask": Nullable(Array("f4", (8, 8)))}
    pixels, mask = picture(0, 8, 8), np.eye(8, dtype="f4")
    samples = [{"image": pixels, "other": pixels, "mask": mask if n else None} for n in (0, 1)]
    dim = Seeded(lambda pixels, rng: pixels // rng.integers(2, 5, dtype="uint8"))
    steps = [dim, Resize(5), Normalize()]
    (batch,) = Loader(Listed(fields, samples), 2, transforms={tuple(fields): steps}, shuffle=False)
    assert batch["image"].shape == (2, 3, 5, 5)
    assert np.array_equal(batch["image"], batch["other"])
    assert (batch["mask"][0], batch["mask"][1].tolist()) == (None, np.eye(5).tolist())


def test_views_are_independent_stacked_and_read_once(tmp_path):
    class Counted(Listed):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    source = Counted({"image": Image()}, [{"image": picture(0, 40, 40)}] * 8)
    steps = [RandomCrop(8), Seeded(lambda pixels, rng: pixels)]
    views = {
        "a": From("image", steps),
        "b": From("image", steps),
        "small": From("image", Resize((4, 4))),
    }
    (batch,) = Loader(source, 8, transforms=views)
    assert (source.reads, list(batch)) == (8, ["__key__", "a", "b", "small", "__valid__"])
    assert (batch["a"].shape, batch["small"].shape) == ((8, 8, 8, 3), (8, 4, 4, 3))
    assert len(np.unique([*batch["a"], *batch["b"]], axis=0)) == 16
    (with_whole,) = Loader(source, 8, transforms=views | {"image": []})
    assert np.array_equal(with_whole["image"][0], picture(0, 40, 40))
    assert np.array_equal(with_whole["b"], batch["b"])


def test_a_view_can_have_its_own_boxes():
    names = ("image", "boxes", "labels")
    source = Listed(OBJECTS, [annotated(5)]).select(names)
    flipped = From(names, RandomHorizontalFlip(1))
    (found,) = load(source, {("x", "x_boxes", "x_labels"): flipped, "boxes": []})
    assert np.array_equal(found["boxes"], annotated(5)["boxes"])
    np.testing.assert_allclose(found["x_boxes"][:, 0], 61 - found["boxes"][:, 2], atol=1e-4)


def test_boxes_that_stay_behind_give_a_warning():
    source = Listed(OBJECTS, [annotated(1)])
    with pytest.warns(
        UserWarning, match=r"'boxes' stays behind.*\('image', 'boxes', 'keypoints'\)"
    ):
        Loader(source, 1, transforms={"image": RandomHorizontalFlip()})
    with warnings.catch_warnings(action="error"):
        Loader(source, 1, transforms={"image": Normalize()})
        Loader(source, 1, transforms={TOGETHER: RandomHorizontalFlip()})


@pytest.mark.filterwarnings("ignore:the transforms move")
@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ({"image": FLIPS, "boxes": FLIPS}, r"in one tuple, as in \{\('image', 'boxes'\)"),
        ({("boxes", "image"): FLIPS}, "holds coordinates"),
        ({("image", "table"): FLIPS}, "declare its dims"),
        ({("image", "mask"): FLIPS, "mask": FLIPS}, "'mask' twice"),
        ({("image", "mask"): lambda pixels: pixels[1:]}, "changed a picture's size"),
        ({"mask": From("image")}, "a field 'mask' already"),
        ({"at": CropOf("labels")}, "a field that has transforms"),
    ],
)
def test_mistakes(transforms, message):
    fields = OBJECTS | {"table": Array("f4", (None, 5))}
    with pytest.raises(UsageError, match=message):
        load(Listed(fields, [annotated(1) | {"table": np.ones((1, 5), "f4")}]), transforms)


def test_rows_that_do_not_match_the_boxes_are_an_error():
    source = Listed(OBJECTS, [annotated(3) | {"labels": [1]}])
    with pytest.raises(SampleError, match="'labels' has 1 rows for 3 boxes"):
        load(source, {TOGETHER: FLIPS})


def test_a_mask_that_is_stored_as_an_image_keeps_its_classes():
    mask = np.random.default_rng(0).choice([0, 20], (9, 9, 1)).astype("uint8").repeat(3, 2)
    source = Listed({"image": Image(), "mask": Image()}, [{"image": mask, "mask": mask}])
    steps = [ResizeAndPad((20, 24), fill={"mask": 255}), Normalize()]
    (found,) = load(source, {("a", "m"): From(("image", "mask"), steps)})
    assert (found["a"].shape, np.unique(found["m"]).tolist()) == ((3, 20, 24), [0, 20, 255])


def test_unnamed_instance_masks_and_undeclared_labels_follow_the_boxes():
    masks = np.zeros((2, 8, 12), "uint8")
    masks[0, :, :2], masks[1, :, 3:5] = 1, 1
    sample = {"image": picture(0, 8, 12), "boxes": [[0, 0, 2, 8], [3, 0, 5, 8]]}
    sample |= {"instance_masks": masks, "class_labels": [5, 6], "other": [1, 2]}
    fields = {"image": Image(), "boxes": Array("f4", (None, 4))}
    fields |= {"instance_masks": Array("u1", (None,) * 3), "class_labels": Array("i8", (None,))}
    source = Listed(fields | {"other": Array("i8", (None,))}, [sample])
    with pytest.warns(UserWarning, match="'other' keeps all its rows"):
        (found,) = load(source, {("image", "boxes"): [CenterCrop(8), RandomHorizontalFlip(1)]})
    assert (found["boxes"].tolist(), found["class_labels"].tolist()) == ([[5, 0, 7, 8]], [6])
    assert np.array_equal(found["instance_masks"], masks[1:, :, 9:1:-1])


def test_a_view_may_not_leave_labels_or_boxes_behind():
    source = Listed(OBJECTS, [annotated(1)]).select("image", "boxes", "labels")
    with pytest.raises(UsageError, match="'labels' would keep their rows"):
        load(source, {("a", "b"): From(("image", "boxes"), FLIPS)})
    with pytest.warns(UserWarning, match="'boxes' stays behind"):
        load(source, {"a": From("image", FLIPS)})


def test_masks_at_a_rounded_quarter_are_stacked_and_transposed_ones_refused():
    samples = [annotated(number) for number in range(8)]
    source = Listed(OBJECTS, [each | {"mask": each["mask"][::4, ::4]} for each in samples])
    transforms = {("image", "mask"): RandomResizedCrop(128)}
    (batch,) = Loader(source.select("image", "mask"), 8, transforms=transforms)
    assert batch["mask"].shape == (8, 32, 32)
    turned = Listed(OBJECTS, [samples[0] | {"mask": samples[0]["mask"].T}])
    with pytest.raises(SampleError, match="the other way round"):
        load(turned.select("image", "mask"), transforms)


def test_a_sample_transform_may_leave_out_rows_that_no_tuple_names():
    def without_labels(sample, rng):
        return {name: value for name, value in sample.items() if name != "labels"}

    source = Listed(OBJECTS, [annotated(2)])
    (found,) = load(source, {TOGETHER: FLIPS}, sample_transform=without_labels)
    assert ("labels" in found, len(found["boxes"])) == (False, 2)
