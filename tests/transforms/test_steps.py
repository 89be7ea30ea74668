import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardkit import Array, Image, SampleError, UsageError
from shardkit.loaders import Loader
from shardkit.pixels import resample
from shardkit.transforms import (
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    Seeded,
)
from tests.support.sources import Listed, encoded, picture, pillow_pixels

BILINEAR = PIL.Image.Resampling.BILINEAR


def apply(transforms, value, field=None, copies=1, **options):
    source = Listed({"x": field or Image()}, [{"x": value}] * copies)
    (batch,) = Loader(source, copies, transforms={"x": transforms}, **options)
    return batch["x"]


def coordinates(height, width):
    return np.indices((height, width)), Array("int64", (2, height, width))


@pytest.mark.parametrize("simd", [True, False])
def test_resize_and_centre_crop_equal_pillow(simd, monkeypatch):
    if not simd:
        monkeypatch.setenv("SHARDKIT_KERNEL", "0")
        monkeypatch.setattr(resample, "simd", None)
    pixels = np.random.default_rng(0).integers(0, 255, (211, 333, 3), "uint8")
    expected = PIL.Image.fromarray(pixels).resize((101, 64), BILINEAR).crop((22, 4, 78, 60))
    assert np.abs(apply([Resize(64), CenterCrop(56)], pixels)[0].astype(int) - expected).max() <= 1
    cropped_first = PIL.Image.fromarray(pixels).crop((116, 56, 216, 156)).resize((30, 20), BILINEAR)
    found = apply([CenterCrop(100), Resize((20, 30))], pixels)[0]
    assert np.abs(found.astype(int) - cropped_first).max() <= 1


@pytest.mark.parametrize(
    "options",
    [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}, {"restart_marker_blocks": 3}],
)
def test_crops_of_a_jpeg_are_exact_though_the_rows_below_are_not_decoded(options):
    noise = np.random.default_rng(0).integers(0, 255, (150, 40, 3), "uint8")
    file, crop = encoded(noise, **options), [RandomCrop((9, 30))]
    assert np.array_equal(
        apply(crop, file, copies=300), apply(crop, pillow_pixels(file), copies=300)
    )


def test_random_resized_crop_keeps_to_its_scale_and_ratio():
    boxes = apply([RandomResizedCrop(400, scale=(0.1, 0.5))], *coordinates(150, 200), copies=60)
    low, high = boxes.min((2, 3)), boxes.max((2, 3)) + 1
    heights, widths = (high - low).T
    areas, ratios = heights * widths / 30_000, widths / heights
    assert 0.095 < areas.min() < 0.15
    assert 0.45 < areas.max() < 0.51
    assert 0.73 < ratios.min() < 0.82
    assert 1.22 < ratios.max() < 1.36
    assert np.abs(((low + high) / 2).mean(0) - (75, 100)).max() < 10


def test_a_strip_falls_back_to_the_central_crop():
    (box,) = apply([RandomResizedCrop(12, scale=(0.9, 1))], *coordinates(3, 100))
    assert (box.min((1, 2)).tolist(), box.max((1, 2)).tolist()) == ([0, 48], [2, 51])


STEPS = [
    (RandomHorizontalFlip(1), lambda x: x[..., ::-1]),
    (RandomVerticalFlip(1), lambda x: x[..., ::-1, :]),
    (RandomHorizontalFlip(0), lambda x: x),
]


@settings(max_examples=60)
@given(st.permutations([RandomCrop((9, 7)), RandomQuarterTurn(), *(step for step, _ in STEPS)]))
def test_folded_steps_equal_the_steps_one_by_one(steps):
    apart = [each for step in steps for each in (step, lambda x: x)]
    together, one_by_one = (apply(each, *coordinates(12, 15), copies=6) for each in (steps, apart))
    assert all(np.array_equal(a, b) for a, b in zip(together, one_by_one, strict=True))


@pytest.mark.parametrize(("step", "expected"), STEPS)
def test_flips(step, expected):
    pixels = picture(0, 5, 7)
    assert np.array_equal(
        apply([step], pixels)[0].transpose(2, 0, 1), expected(pixels.transpose(2, 0, 1))
    )


def test_quarter_turns_are_the_four_rotations():
    pixels = picture(0, 4, 6)
    found = {turned.tobytes() for turned in apply([RandomQuarterTurn()], pixels, copies=40)}
    assert found == {np.rot90(pixels, turns).tobytes() for turns in range(4)}


def test_one_list_moves_an_image_and_its_mask_alike():
    pixels = picture(0, 30, 40)
    schema = {"image": Image(), "mask": Array("uint8", (30, 40))}
    moves = [RandomCrop(16), RandomHorizontalFlip(), RandomQuarterTurn()]
    source = Listed(schema, [{"image": pixels, "mask": pixels[..., 0]}] * 20)
    (batch,) = Loader(source, 20, transforms={"image": moves, "mask": moves})
    assert np.array_equal(batch["image"][..., 0], batch["mask"])
    assert len(np.unique(batch["mask"], axis=0)) > 15


def test_resizing_makes_no_new_class_codes_and_interpolates_floats():
    codes = np.random.default_rng(0).choice([0, 9], (20, 20))
    assert set(np.unique(apply([Resize((7, 33))], codes, Array("int64", (20, 20))))) == {0, 9}
    floats = codes.astype("float32")
    expected = PIL.Image.fromarray(floats).resize((33, 7), BILINEAR)
    assert np.allclose(apply([Resize((7, 33))], floats, Array("float32", (20, 20)))[0], expected)


def test_normalize_follows_the_channel_axis_of_an_array():
    values = np.random.default_rng(0).random((3, 2, 4, 5), "float32")
    field = Array("float32", values.shape, dims=("time", "channel", "y", "x"))
    expected = (values - np.array([1, 300])[:, None, None]) / np.array([2, 4])[:, None, None]
    assert np.allclose(apply([Normalize([1, 300], [2, 4])], values, field)[0], expected)


def test_functions_and_seeded_functions():
    noisy = [Resize((4, 4)), lambda pixels: pixels.mean(2), Seeded(lambda x, rng: x + rng.random())]
    first, again = (apply(noisy, picture(0, 9, 9), copies=5, threads=n) for n in (1, 4))
    assert first.shape == (5, 4, 4)
    assert np.array_equal(first, again)
    assert len(set(first[:, 0, 0])) == 5


def test_mistakes():
    pixels = picture(0, 9, 9)
    with pytest.raises(SampleError, match="put a Resize before it"):
        apply([CenterCrop(10)], pixels)
    for transforms, words in [
        ([Normalize([124, 116, 104], [58, 57, 57])], "divide these by 255"),
        ([Normalize([0.5, 0.5], 0.5)], "3 channels"),
        ([Normalize(), CenterCrop(4)], "last"),
        ([RandomHorizontalFlip], "give an instance"),
    ]:
        with pytest.raises(UsageError, match=words):
            apply(transforms, pixels)


def test_arrays_are_not_mistaken_for_images():
    with pytest.raises(UsageError, match="its own units"):
        apply([Normalize()], np.zeros((3, 9, 9), "uint8"), Array("uint8", (3, 9, 9)))
    with pytest.raises(UsageError, match="declare dims"):
        apply([RandomCrop(2)], np.zeros((9, 9, 3)), Array("float64", (9, 9, 3)))
    declared = Array("float64", (9, 9, 3), dims=("y", "x", "channel"))
    assert apply([RandomCrop(2)], np.zeros((9, 9, 3)), declared).shape == (1, 2, 2, 3)


def test_integer_bands_are_antialiased():
    stripes = np.tile(np.array([0, 1000], "uint16"), (1, 64, 32))
    resized = apply([Resize(16)], stripes, Array("uint16", stripes.shape, channels=["red"]))
    assert set(resized[..., 1:-1].ravel()) == {500}


def test_shrinking_and_enlarging_again_blurs():
    pixels = picture(0, 64, 64)
    expected = PIL.Image.fromarray(pixels).resize((8, 8), BILINEAR).resize((64, 64), BILINEAR)
    assert np.abs(apply([Resize(8), Resize(64)], pixels)[0].astype(int) - expected).max() <= 2


def test_a_functions_stop_iteration_is_an_error():
    with pytest.raises(SampleError, match="StopIteration"):
        apply([lambda _: next(iter(()))], picture(0, 4, 4))
