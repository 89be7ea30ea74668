"""Bicubic resizing, padding and the sizes of detection recipes, against Pillow and NumPy."""

import numpy as np
import PIL.Image
import pytest

from shardkit import Array, SampleError, UsageError
from shardkit.transforms import (
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomShortestSize,
    Resize,
    ResizeAndPad,
)
from tests.support.sources import encoded, picture, pillow_pixels
from tests.transforms.test_steps import apply

FILTERS = {"bicubic": PIL.Image.Resampling.BICUBIC, "nearest": PIL.Image.Resampling.NEAREST}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("side", [37, 150])
def test_other_filters_equal_pillow(name, side):
    file = encoded(picture(0, 91, 91), quality=90)
    resized = PIL.Image.fromarray(pillow_pixels(file)).resize((side, side), FILTERS[name])
    corner = round((side - 31) / 2)
    expected = np.asarray(resized)[corner : corner + 31, corner : corner + 31][:, ::-1]
    steps = [Resize(side, interpolation=name), CenterCrop(31), RandomHorizontalFlip(1)]
    assert np.abs(apply(steps, file)[0].astype(int) - expected).max() <= 1
    normalised = apply([*steps, Normalize(0, 1)], file)[0]
    assert np.abs(normalised.transpose(1, 2, 0) * 255 - expected).max() < 1.01


def test_a_cubic_does_not_wrap_integer_bands_around():
    edge = np.repeat(np.array([0, 65535], "u2"), 4)[None, None].repeat(8, 1)
    field = Array("u2", edge.shape, channels=["red"])
    row = apply([Resize(24, interpolation="bicubic")], edge, field)[0, 0, 0].astype(int)
    assert (np.diff(row) >= 0).all()


def crops_of(padded, height, width):
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width, 3))
    return {window.tobytes() for window in windows.reshape(-1, height, width, 3)}


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
@pytest.mark.parametrize("as_array", [False, True])
def test_padded_crops_are_all_those_of_the_padded_picture(mode, as_array):
    pixels = np.random.default_rng(0).integers(10, 255, (6, 7, 3), "uint8")
    field = Array("u1", pixels.shape, ("y", "x", "channel")) if as_array else None
    crop = RandomCrop((6, 7), padding=(1, 2, 3, 0), fill=9, padding_mode=mode)
    options = {"constant_values": 9} if mode == "constant" else {}
    padded = np.pad(pixels, [(2, 0), (1, 3), (0, 0)], mode, **options)
    found = apply([crop, RandomHorizontalFlip(1)], pixels, field, copies=200)
    assert {each[:, ::-1].tobytes() for each in found} == crops_of(padded, 6, 7)


def test_padding_folds_with_the_steps_around_it():
    steps = [RandomQuarterTurn(), RandomCrop(9, 3), RandomQuarterTurn(), CenterCrop(7), Resize(14)]
    apart = [each for step in steps for each in (step, lambda pixels: pixels)]
    pixels = picture(0, 8, 11)
    assert np.array_equal(apply(steps, pixels, copies=30), apply(apart, pixels, copies=30))


def test_a_small_picture_is_padded_only_if_asked():
    pixels = picture(0, 3, 9)
    padded = np.pad(pixels, [(2, 2), (0, 0), (0, 0)])
    found = apply([RandomCrop(5, pad_if_needed=True)], pixels, copies=200)
    assert {each.tobytes() for each in found} == crops_of(padded, 5, 5)
    with pytest.raises(SampleError, match="does not fit"):
        apply([RandomCrop(6, padding=1)], pixels)
    with pytest.raises(UsageError, match="nothing but padding"):
        RandomCrop(4, padding=4)
    with pytest.raises(UsageError, match="less than half"):
        RandomCrop(4, padding=2, padding_mode="reflect")


@pytest.mark.parametrize(("center", "top"), [(False, 0), (True, 5)])
def test_resize_and_pad_keeps_the_shape(center, top):
    pixels = picture(0, 30, 60)
    expected = PIL.Image.new("RGB", (20, 20), (1, 2, 3))
    expected.paste(PIL.Image.fromarray(pixels).resize((20, 10), PIL.Image.BILINEAR), (0, top))
    found = apply([ResizeAndPad(20, fill=(1, 2, 3), center=center)], pixels)[0]
    assert np.abs(found.astype(int) - expected).max() <= 1


def test_a_random_shorter_side_keeps_to_the_longest():
    found = apply([RandomShortestSize([10, 20, 40], max_size=50)], picture(0, 30, 60), copies=40)
    assert {each.shape[:2] for each in found} == {(10, 20), (20, 40), (25, 50)}
