"""torchvision, timm and albumentations in a loader."""

import random

import numpy as np
import PIL.Image
import pytest

from shardkit import Array, Image, Scalar, UsageError
from shardkit.loaders import Loader
from shardkit.transforms import (
    CenterCrop,
    Normalize,
    RandomHorizontalFlip,
    ResizeAndPad,
    Torchvision,
)
from tests.support import needs
from tests.support.sources import Listed, picture
from tests.transforms.test_steps import apply
from tests.transforms.test_together import OBJECTS, annotated

needs.extra("torchvision")
albumentations = pytest.importorskip("albumentations")
timm_data = pytest.importorskip("timm.data")

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from shardkit.loaders.torch import TorchLoader

PIXELS = picture(0, 24, 32)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TO_FLOATS = v2.ToDtype(torch.float32, scale=True)


def test_a_transform_is_applied_and_ours_go_on_from_it():
    solarized = np.where(PIXELS >= 128, 255 - PIXELS, PIXELS)[:, ::-1]
    expected = ((solarized / 255 - MEAN) / STD).transpose(2, 0, 1)
    solarize = v2.RandomSolarize(128, p=1)
    for theirs in (solarize, v1.RandomSolarize(128, p=1), v2.Compose([solarize, TO_FLOATS])):
        found = apply([Torchvision(theirs), RandomHorizontalFlip(1), Normalize()], PIXELS)
        np.testing.assert_allclose(found[0], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_whole_recipes_give_what_they_give_alone():
    recipes = [
        timm_data.create_transform(16),
        v1.Compose([v1.Resize(16), v1.ToTensor(), v1.Normalize(MEAN, STD)]),
        v2.Compose([v2.CenterCrop(8), v2.ToTensor()]),
        v2.Compose([v2.CenterCrop(8), v2.ToImage(), TO_FLOATS, v2.Normalize(MEAN, STD)]),
    ]
    for recipe in recipes:
        expected = recipe(PIL.Image.fromarray(PIXELS)).numpy()
        assert np.array_equal(apply([Torchvision(recipe)], PIXELS)[0], expected)


def test_an_array_is_handed_over_as_it_is():
    bands = np.random.default_rng(0).random((5, 8, 8), "float32")
    found = apply([Torchvision(v2.RandomVerticalFlip(1))], bands, Array("f4", bands.shape))
    assert np.array_equal(found[0], bands[:, ::-1])


@pytest.mark.parametrize(
    "theirs",
    [
        v2.Compose([v2.RandAugment(), v2.AugMix(), v2.ColorJitter(0.4), TO_FLOATS]),
        v2.Compose([TO_FLOATS, v2.GaussianNoise(), v2.RandomErasing(1, value="random")]),
        timm_data.create_transform(
            16, True, auto_augment="rand-m9-mstd0.5", re_prob=1, re_mode="pixel"
        ),
    ],
    ids=["v2", "noise", "timm"],
)
def test_draws_follow_our_seed_and_leave_the_global_generators_alone(theirs):
    def states():
        return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()  # noqa: NPY002

    before, functions = states(), (random.random, np.random.choice)
    first, again, other = (
        apply([Torchvision(theirs)], PIXELS, copies=12, threads=threads, seed=seed)
        for threads, seed in [(1, 0), (4, 0), (1, 1)]
    )
    assert np.array_equal(first, again)
    assert len(np.unique([*first, *other], axis=0)) == 24
    assert (states(), (random.random, np.random.choice)) == (before, functions)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([v2.ColorJitter(0.9)], "ColorJitter does not act on NumPy arrays"),
        ([v2.Compose([v2.GaussianBlur(3), v2.ToImage()])], "Compose does not act"),
        ([v2.ToImage(), RandomHorizontalFlip()], r"shape \(3, 24, 32\)"),
        ([v1.ToTensor(), CenterCrop(2)], r"shape \(3, 24, 32\)"),
        ([v2.ToImage(), Normalize()], r"take \(height, width, channels\)"),
        ([lambda pixels: pixels / 255, Normalize()], "from 0 to 255"),
        ([Torchvision(v2.ToDtype(torch.float32)), Normalize()], r"must lie in \[0, 1\]"),
        ([Torchvision(v2.FiveCrop(4))], "returned a tuple"),
        ([Torchvision(timm_data.create_transform(16)), Normalize()], "normalises already"),
    ],
)
def test_what_would_give_wrong_pixels_is_an_error_that_is_never_skipped(steps, message):
    with pytest.raises(UsageError, match=message):
        apply(steps, PIXELS, on_error="skip")


def test_bare_transforms_that_were_right_still_run():
    assert apply([v2.ToImage(), v2.CenterCrop(4), TO_FLOATS], PIXELS).shape == (1, 3, 4, 4)
    for pixels in (PIXELS, np.ones_like(PIXELS)):
        floats = apply([lambda each: each.astype("f4"), Normalize()], pixels)
        np.testing.assert_allclose(floats, apply([Normalize()], pixels), atol=1e-6)


def test_floats_in_the_unit_range_are_padded_and_normalised_on_their_own_scale():
    padding = [ResizeAndPad(32, fill=114), Normalize()]
    expected = apply(padding, PIXELS)
    assert apply([Torchvision(TO_FLOATS), *padding], PIXELS) == pytest.approx(expected, abs=1e-4)
    to_suit = Normalize(np.divide(MEAN, 255), np.divide(STD, 255))
    found = apply([lambda pixels: pixels / 255, to_suit], PIXELS)
    assert found == pytest.approx(expected[..., :24, :], abs=1e-4)


def test_libraries_draw_apart_and_can_be_seeded_to_draw_alike():
    def draw(sample, rng):
        first = [random.random(), np.random.random(), torch.rand(()).item()]  # noqa: NPY002
        twice = []
        for _ in range(2):
            random.seed(1), np.random.seed(1), torch.manual_seed(1)  # noqa: NPY002
            twice.append([random.random(), np.random.random(), torch.rand(()).item()])  # noqa: NPY002
        return {"first": np.array(first), "twice": np.array(twice)}

    before = torch.get_rng_state()
    (batch,) = Loader(Listed({"n": Scalar()}, [{"n": 0}] * 4), 4, sample_transform=draw)
    assert len(np.unique(batch["first"])) == 12
    assert np.array_equal(batch["twice"][:, 0], batch["twice"][:, 1])
    assert torch.equal(torch.get_rng_state(), before)


def test_their_geometry_is_refused_where_other_fields_must_follow():
    source = Listed(OBJECTS, [annotated(1)]).select("image", "mask")
    Loader(source, 1, transforms={("image", "mask"): Torchvision(v2.ColorJitter(0.4))})
    with pytest.raises(UsageError, match="cannot follow"):
        Loader(source, 1, transforms={("image", "mask"): Torchvision(v2.RandAugment())})


def test_albumentations_gets_the_whole_sample():
    def augment(sample, rng):
        parameters = albumentations.BboxParams("pascal_voc", label_fields=["labels"])
        steps = [albumentations.RandomCrop(30, 30), albumentations.HorizontalFlip()]
        theirs = albumentations.Compose(steps, parameters, seed=int(rng.integers(2**31)))
        return theirs(**sample) | {"noise": np.random.rand()}  # noqa: NPY002

    mask = np.zeros((40, 50), "uint8")
    mask[12:28, 21:29] = 255
    sample = {
        "image": np.dstack([mask] * 3),
        "mask": mask,
        "bboxes": [[21, 12, 29, 28]],
        "labels": [7],
    }
    fields = OBJECTS | {"bboxes": OBJECTS["boxes"]}
    source = Listed({name: fields[name] for name in sample}, [sample] * 8)
    (batch,), (again,) = (
        Loader(
            source, 8, sample_transform=augment, transforms={"image": Normalize(0, 1)}, threads=n
        )
        for n in (1, 3)
    )
    assert np.array_equal(batch["image"][:, 0] * 255, batch["mask"])
    assert all(np.array_equal(batch[name], again[name]) for name in ("mask", "noise"))
    assert (len(set(batch["noise"])), type(batch["bboxes"])) == (8, list)
    for mask, (box,), labels in zip(batch["mask"], batch["bboxes"], batch["labels"], strict=True):
        y, x = np.nonzero(mask)
        assert box == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=1e-3)
        assert labels.tolist() == [7]


def test_mixup_over_the_batch_is_repeatable():
    def mix(batch, rng):
        batch["image"], batch["label"] = v2.MixUp(num_classes=4)(batch["image"], batch["label"])
        return batch

    samples = [{"image": np.full((4, 4, 3), 50 * n, "uint8"), "label": n} for n in range(4)]
    source = Listed({"image": Image(), "label": Scalar()}, samples)
    options = {"transforms": {"image": [CenterCrop(4), Normalize(0, 1)]}, "batch_transform": mix}
    (batch,), (again,) = (TorchLoader(source, 4, **options) for _ in range(2))
    assert torch.equal(batch["label"], again["label"])
    assert 0 < batch["label"].max() < 1
    mixed = batch["label"] @ (torch.arange(4) * 50 / 255)
    assert torch.allclose(batch["image"][:, 0, 0, 0], mixed, atol=1e-6)
