"""Loaders give Pillow's pixels for every kind of stored image, with the kernel and without it."""

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import Array, DataError, Image, Nullable
from shardkit.loaders import Loader
from shardkit.pixels.preparing import Preparation
from shardkit.transforms import (
    CenterCrop,
    Normalize,
    RandomHorizontalFlip,
    Resize,
    train_transforms,
)
from tests.support import needs
from tests.support.jpegs import CHROMAS, jpeg, noise
from tests.support.sources import Listed, encoded, picture, pillow_pixels

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def every_kind(height, width):
    pixels = picture(1, height, width)
    others = [pixels, encoded(pixels, "PNG"), jpeg(pixels, progressive=True)]
    return [*(jpeg(pixels, chroma) for chroma in CHROMAS), *others]


def load(images, steps, field=None, **options):
    source = Listed({"image": field or Image()}, [{"image": image} for image in images])
    (batch,) = Loader(source, len(images), shuffle=False, transforms={"image": steps}, **options)
    return batch["image"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("between", [[], [lambda pixels: pixels]], ids=["folded", "apart"])
def test_crop_flip_and_normalize(dtype, layout, between):
    images = every_kind(50, 70)
    steps = [CenterCrop((30, 44)), *between, RandomHorizontalFlip(1)]
    found = load(images, [*steps, Normalize(layout=layout, dtype=dtype)])
    pixels = np.stack([pillow_pixels(image)[10:40, 13:57][:, ::-1] for image in images])
    expected = (pixels / 255 - MEAN) / STD
    assert found.dtype == dtype
    found = found.transpose(0, 2, 3, 1) if layout == "CHW" else found
    assert np.abs(found - expected).max() < (1e-5 if dtype == "float32" else 2e-3)


@pytest.mark.parametrize("field", [Image(), Nullable(Image())])
def test_results_of_different_sizes(field):
    images = [*every_kind(40, 60), *every_kind(90, 30)]
    for found, image in zip(load(images, [Resize(20)], field), images, strict=True):
        whole = pillow_pixels(image)
        size = (30, 20) if len(whole) == 40 else (20, 60)
        expected = PIL.Image.fromarray(whole).resize(size, PIL.Image.Resampling.BILINEAR)
        assert np.abs(found.astype(int) - expected).max() <= 1
    assert all(map(np.array_equal, load(images, [], field), map(pillow_pixels, images)))


def test_the_two_paths_agree_on_real_photographs(photos, format, monkeypatch):
    needs.kernel()
    batches = []
    for switch in "10":
        monkeypatch.setenv("SHARDKIT_KERNEL", switch)
        steps = train_transforms(96, mean=0, std=1 / 255)
        batches.append(
            next(iter(Loader(shardkit.open(photos[format]), 32, transforms={"image": steps})))
        )
    assert batches[0]["__key__"] == batches[1]["__key__"]
    difference = np.abs(batches[0]["image"] - batches[1]["image"])
    assert 0 < difference.max() <= 2  # Each is within one level of Pillow, by its own arithmetic.


def test_an_image_of_another_size_than_the_source_says_is_an_error():
    class Mistaken(Listed):
        def fixed_image_size(self, name):
            return 16, 16

    for odd in (jpeg(noise(0, 16, 24)), noise(0, 1, 16)):
        source = Mistaken({"image": Image()}, [{"image": odd}])
        with pytest.raises(DataError, match=r"has shape .*verify --deep"):
            list(Loader(source, 1))


def test_the_limit_on_pixels_holds_for_crops(tmp_path, monkeypatch):
    source = Listed({"image": Image()}, [{"image": jpeg(picture(0, 1100, 1000))}])
    shardkit.convert(source, tmp_path, workers=1)
    Image().check(jpeg(picture(0, 8, 8)))  # Or the large one's header would be remembered as sound.
    monkeypatch.setenv("SHARDKIT_LIMITS", "pixels=1000000")
    with pytest.raises(DataError, match="past the limit pixels"):
        list(Loader(shardkit.open(tmp_path), 1, transforms={"image": [CenterCrop(8)]}))


def test_new_jpegs_get_restart_markers_in_columns():
    file = Preparation(max_side=400, quality=90).prepare(encoded(picture(0, 300, 500))).stored
    at = file.index(b"\xff\xdd\0\4") + 4
    assert int.from_bytes(file[at : at + 2], "big") in (1, 5)  # These divide the row's 25 MCUs.


@pytest.mark.parametrize("stored", ["u1", "i1", "u2", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((3, 5, 11), None),
        ((2, 3, 4, 5), ("time", "channel", "y", "x")),
        ((7, 9, 3), ("y", "x", "channel")),
        ((2, 5, 70), ("y", "x", "channel")),
        ((3,), None),
    ],
)
def test_arrays_are_normalised_by_channel(stored, dtype, shape, dims):
    rng, field = np.random.default_rng(0), Array(stored, shape, dims)
    values = rng.uniform(-100 * (stored[0] != "u"), 100, (4, *shape)).astype(stored)
    mean, std = rng.uniform(1, 50, (2, shape[field.channel_axis]))
    expected = np.moveaxis(
        (np.moveaxis(values, field.channel_axis + 1, -1) - mean) / std, -1, field.channel_axis + 1
    )
    tolerance = 1e-5 if dtype == "float32" else 1e-3
    for before in ([], [lambda array: array]):
        found = load(list(values), [*before, Normalize(mean, std, dtype=dtype)], field)
        assert found.dtype == dtype
        assert np.allclose(found, expected, tolerance, tolerance)
