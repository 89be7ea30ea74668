"""The kernel's pixels are Pillow's, in both of its forms. A declined file fails these tests."""

import io
import random

import numpy as np
import PIL.Image
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from shardkit.transforms.geometry import Geometry
from tests.support import needs
from tests.support.jpegs import CHROMAS, END, ODDITIES, cjpeg, cut, jpeg, noise
from tests.support.sources import encoded, picture, pillow_pixels

kernel = needs.kernel()

BILINEAR = PIL.Image.Resampling.BILINEAR
UNCHANGED = (0, 0, 0), (1, 1, 1), False
SIDES = st.integers(1, 9) | st.integers(1, 150)


def rendered(image, geometry, fast=False):
    """The pixels, on which both forms agree, or None if the image is declined."""
    results = []
    for use_vectors in (False, True):
        out = np.empty((1, *geometry.shape[0], 3), "uint8")
        declined = kernel.render([image], geometry.table(), out, *UNCHANGED, fast, use_vectors)
        results.append(None if declined else out[0])
    assert np.array_equal(*results)
    return results[0]


def crop(size, rows=None, columns=None):
    rows, columns = rows or (0, size[0]), columns or (0, size[1])
    geometry = Geometry([size[:2]])
    geometry.crop((rows[0], columns[0]), (rows[1] - rows[0], columns[1] - columns[0]))
    return geometry


def spans(side):
    return st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted)


def blocky(seed, height, width):
    """Black and white patches, which ring past the range of a pixel."""
    patches = noise(seed, height // 3 + 1, width // 3 + 1) // 128 * 255
    return patches.repeat(3, 0).repeat(3, 1)[:height, :width].copy()


@st.composite
def jpegs(draw):
    make = draw(st.sampled_from([noise, picture, blocky]))
    pixels = make(draw(st.integers(0, 999)), draw(SIDES), draw(SIDES))
    options = {
        "optimize": draw(st.booleans()),
        "restart_marker_blocks": draw(st.sampled_from([0, 0, 1, 2, 5, 17])),
    }
    if draw(st.integers(0, 4)):
        options["quality"] = draw(st.integers(1, 100))
    else:  # Steps over 255 take two bytes, and another kind of frame.
        steps = np.random.default_rng(draw(st.integers(0, 99))).integers(1, 300, (3, 64))
        options["qtables"] = steps.tolist()
    return jpeg(pixels, draw(st.sampled_from(CHROMAS)), **options)


@settings(max_examples=1500)
@given(jpegs(), st.data())
def test_any_box_of_any_jpeg_is_exact(file, data):
    whole = pillow_pixels(file)
    assert np.array_equal(rendered(file, crop(whole.shape)), whole)
    rows, columns = (data.draw(spans(side)) for side in whole.shape[:2])
    found = rendered(file, crop(whole.shape, rows, columns))
    assert np.array_equal(found, whole[slice(*rows), slice(*columns)])


def test_real_photographs_are_exact(real_data):
    files = [path.read_bytes() for path in sorted(real_data.glob("photos/*/*.jpg"))]
    baseline = [f for f in files if "progressive" not in PIL.Image.open(io.BytesIO(f)).info]
    assert len(baseline) > 10
    for file in baseline:
        whole = pillow_pixels(file)
        assert np.array_equal(rendered(file, crop(whole.shape)), whole)
        found = rendered(file, crop(whole.shape, (101, 250), (77, 301)))
        assert np.array_equal(found, whole[101:250, 77:301])


def test_tables_that_change_within_a_call_and_a_damaged_file_between():
    files = [
        jpeg(noise(n, 40, 40), CHROMAS[n % 4], quality=10 + 4 * n, optimize=n % 3 > 0)
        for n in range(20)
    ]
    files[7] = cut(files[7])
    out = np.empty((20, 40, 40, 3), "uint8")
    assert kernel.render(files, None, out, *UNCHANGED, False) == [7]
    assert all(np.array_equal(out[n], pillow_pixels(files[n])) for n in range(20) if n != 7)


@pytest.mark.parametrize("oddity", ["JFIF 2", "fill before a marker", "zeros in the scan header"])
def test_common_oddities_stay_in_the_kernel(oddity):
    good = jpeg(noise(0, 20, 30))
    assert np.array_equal(rendered(ODDITIES[oddity](good), crop((20, 30))), pillow_pixels(good))


def test_grey_with_sampling_factors():
    file = cjpeg(noise(0, 21, 35), "-grayscale", "-sample", "2x2")
    assert np.array_equal(rendered(file, crop((21, 35))), pillow_pixels(file))


def test_other_kinds_are_declined():
    pixels = noise(0, 32, 32)
    flags = ("-progressive", "-arithmetic", "-rgb", "-sample 1x2", "-sample 4x1", "-sample 1x1,2x2")
    others = [cjpeg(pixels, *each.split()) for each in flags]
    others += [encoded(PIL.Image.fromarray(pixels).convert("CMYK")), encoded(pixels, "PNG"), b""]
    others += [pixels[::-1], pixels.astype("int16"), "text", None]
    out = np.empty((len(others), 32, 32, 3), "uint8")
    assert kernel.render(others, None, out, *UNCHANGED, False) == list(range(len(others)))


def test_restart_markers_are_used_to_jump_and_must_all_be_there():
    good = jpeg(noise(0, 64, 64), "4:4:4", restart_marker_blocks=2)
    bottom, first = crop((64, 64), (40, 64)), good.index(b"\xff\xd0")
    spoilt_above = good[: first - 30] + good[first:]
    assert rendered(spoilt_above, crop((64, 64))) is None
    assert np.array_equal(rendered(spoilt_above, bottom), pillow_pixels(good)[40:])
    eight_lost = good[:first] + good[good.index(b"\xff\xd0", first + 2) :]
    assert rendered(eight_lost, crop((64, 64), (16, 24))) is None


@pytest.mark.parametrize("chroma", CHROMAS)
def test_a_changed_file_is_declined_or_decoded_as_libjpeg_does_with_no_warning(chroma):
    rng, decoded = random.Random(chroma), 0
    for number in range(1500):
        good = jpeg(picture(number % 9, 24, 40), chroma, restart_marker_blocks=number % 3)
        file, at = bytearray(good), rng.randrange(good.index(b"\xff\xdb"), len(good) - len(END))
        file[at] = rng.choice([file[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
        found = np.empty((1, 24, 40, 3), "uint8")
        if not kernel.render([bytes(file)], None, found, *UNCHANGED, False):
            decoded += 1
            assert np.array_equal(found[0], pillow_pixels(bytes(file)))
            scan = good.index(b"\xff\xda")
            if not scan <= at < scan + 14:  # libjpeg warns of the scan header's unused bytes.
                simplejpeg.decode_jpeg(bytes(file))
    assert decoded > 200


@settings(max_examples=400)
@given(st.sampled_from([noise, blocky]), SIDES, SIDES, SIDES, SIDES, st.data())
def test_any_resize_is_within_one_level(make, height, width, new_height, new_width, data):
    pixels, geometry = make(0, height, width), Geometry([(height, width)])
    geometry.resize((new_height, new_width))
    (top, bottom), (left, right) = data.draw(spans(new_height)), data.draw(spans(new_width))
    geometry.crop((top, left), (bottom - top, right - left))  # A box between pixels.
    expected = np.asarray(PIL.Image.fromarray(pixels).resize((new_width, new_height), BILINEAR))
    assert (
        np.abs(rendered(pixels, geometry) - expected[top:bottom, left:right].astype(int)).max() <= 1
    )


@pytest.mark.parametrize("size", [(3, 2), (62, 63), (64, 60), (224, 224), (2100, 17)])
def test_strong_shrinking_is_within_one_level_and_keeps_flat_colours(size):
    geometry = Geometry([(2000, 2000)])
    geometry.resize(size)
    pixels = blocky(0, 2000, 2000)
    expected = PIL.Image.fromarray(pixels).resize(size[::-1], BILINEAR)
    assert np.abs(rendered(pixels, geometry).astype(int) - expected).max() <= 1
    for colour in ((0, 128, 255), (1, 127, 254)):
        assert (rendered(np.full((2000, 2000, 3), colour, "uint8"), geometry) == colour).all()


@pytest.mark.parametrize("chroma", CHROMAS)
@pytest.mark.parametrize("shrink", [1.9, 2, 3, 4.5, 9])
def test_scaling_in_the_dct_domain_is_close_and_only_for_shrinking_by_two(chroma, shrink):
    smooth = PIL.Image.fromarray(noise(0, 12, 12)).resize((611, 603), PIL.Image.Resampling.BICUBIC)
    file, geometry = jpeg(np.asarray(smooth), chroma, quality=95), crop((603, 611), (37, 603))
    geometry.resize((int(566 / shrink), int(611 / shrink)))
    error = np.abs(rendered(file, geometry, fast=True) - rendered(file, geometry).astype(int))
    assert error.any() == (shrink >= 2)
    assert error.mean() < 2.5
    assert np.quantile(error, 0.99) <= 10


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("channels_first", [False, True])
def test_normalised_and_turned_pixels_have_numpys_bits(dtype, channels_first):
    pixels, geometry = noise(0, 37, 53), Geometry([(37, 53)] * 8)
    geometry.mirror([(n & 1 > 0, n & 2 > 0) for n in range(8)])
    geometry.transpose(np.arange(8) >= 4)
    mean, std = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
    expected = []
    for n in range(8):
        moved = pixels[:: -1 if n & 1 else 1, :: -1 if n & 2 else 1]
        values = (((moved.swapaxes(0, 1) if n >= 4 else moved) - mean) / std).astype(dtype)
        expected.append(values.transpose(2, 0, 1) if channels_first else values)
    for use_vectors in (False, True):
        out = [np.empty(each.shape, dtype) for each in expected]
        finish = mean.tolist(), std.tolist(), channels_first
        assert kernel.render([pixels] * 8, geometry.table(), out, *finish, False, use_vectors) == []
        assert all(map(np.array_equal, out, expected))


def test_wrong_arguments_are_refused_and_cuts_that_do_not_fit_are_declined():
    pixels, table, out = noise(0, 8, 8), crop((8, 8)).table(), np.empty((1, 8, 8, 3), "uint8")
    for cuts, targets in [
        (table[:, :12].copy(), out),
        (table, out.repeat(2, 0)),
        (table, out.astype("int32")),
        (table, out[:, ::2]),
        (table, [out]),
    ]:
        with pytest.raises(ValueError, match=r"cuts|target|array"):
            kernel.render([pixels], cuts, targets, *UNCHANGED, False)
    for column in range(10):
        for value in (-1, 9, np.nan, np.inf):
            spoilt = table.copy()
            spoilt[0, column] = value
            assert kernel.render([pixels], spoilt, out, *UNCHANGED, False) == [0]
