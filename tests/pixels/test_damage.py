"""A JPEG that has lost pixels is an error, whatever harmless oddity comes before the damage."""

import io

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import DataError, Image
from shardkit.loaders import Loader
from shardkit.pixels.values import read_values
from shardkit.sources import ImageFolder
from shardkit.transforms import CenterCrop
from tests.support.jpegs import END, ODDITIES, cjpeg, cut, jpeg, noise
from tests.support.sources import Listed, encoded, picture, pillow_pixels

PIXELS = noise(0, 64, 64)
DAMAGED = "cut short or damaged"


def decoded(file):
    return Image().decode(Image().check(file))


def upside_down():
    exif = PIL.Image.Exif()
    exif[0x0112] = 3
    return exif


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}, {"chroma": "grey"}])
def test_an_oddity_is_harmless_and_hides_no_cut(oddity, options):
    good, spoil = jpeg(PIXELS, quality=95, **options), ODDITIES[oddity]
    assert np.array_equal(decoded(spoil(good)), pillow_pixels(good))
    for damaged in (cut(good), good[:-300]):
        with pytest.raises(DataError, match=DAMAGED):
            decoded(spoil(damaged))


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_oddity_hides_no_lost_restart_marker(oddity):
    lost = jpeg(PIXELS, restart_marker_blocks=1).replace(b"\xff\xd3", b"", 1)
    with pytest.raises(DataError, match=DAMAGED):
        decoded(ODDITIES[oddity](lost))


def test_padding_after_a_scan_is_harmless_and_hides_no_cut_in_the_next():
    good = jpeg(PIXELS, progressive=True)
    first_scan = good.index(b"\xff\xda")
    padded = good[:first_scan] + good[first_scan:].replace(b"\xff\xc4", bytes(40) + b"\xff\xc4", 3)
    for sound in (padded, jpeg(PIXELS)[:-2] + bytes(40) + END):
        assert np.array_equal(decoded(sound), pillow_pixels(sound))
    with pytest.raises(DataError, match=DAMAGED):
        decoded(cut(padded))


@pytest.mark.parametrize(
    "make",
    [
        lambda: encoded(PIL.Image.fromarray(PIXELS).convert("CMYK")),
        lambda: encoded(PIXELS, exif=upside_down()),
        lambda: encoded(PIXELS, progressive=True),
        lambda: cjpeg(PIXELS, "-sample", "1x4"),
        lambda: cjpeg(PIXELS, "-sample", "3x1"),
        lambda: cjpeg(PIXELS, "-sample", "4x2", "-restart", "1"),
    ],
    ids=["CMYK", "rotated", "progressive", "1x4", "3x1", "4x2 with markers"],
)
def test_files_that_the_library_decodes_are_checked_too(make, tmp_path):
    good = make()
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(good)))
    assert np.array_equal(decoded(good), upright.convert("RGB"))
    with pytest.raises(DataError, match=DAMAGED):
        decoded(cut(good))
    (tmp_path / "a.jpg").write_bytes(cut(good))
    with pytest.raises(DataError, match=rf"a\.jpg.*{DAMAGED}"):
        ImageFolder(tmp_path, decode_all=True)[0]


def test_an_odd_sampling_cut_just_before_a_restart_marker():
    good = cjpeg(PIXELS, "-sample", "4x2", "-restart", "1")
    with pytest.raises(DataError, match=DAMAGED):
        decoded(good[: good.index(b"\xff\xd1")] + END)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
def test_data_lost_in_the_middle_is_an_error_for_a_crop_that_ends_before_the_file_does(options):
    good = jpeg(picture(0, 160, 160), quality=95, **options)
    middle = good.index(b"\xff\xd3") + 50 if options else len(good) // 2
    source = Listed({"image": Image()}, [{"image": good[:middle] + good[middle + 300 :]}])
    with pytest.raises(shardkit.SampleError, match=DAMAGED):
        list(Loader(source, 1, transforms={"image": [CenterCrop(40)]}))


def test_a_cut_mask_is_an_error():
    with pytest.raises(DataError, match=DAMAGED):
        read_values(cut(jpeg(PIXELS, "grey")))


def test_every_command_that_decodes_finds_it(tmp_path, format):
    damaged = ODDITIES["zeros in the scan header"](cut(jpeg(PIXELS, quality=95)))
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jpg").write_bytes(damaged)
    with pytest.raises(DataError, match=DAMAGED):
        shardkit.convert(ImageFolder(tmp_path / "in", decode_all=True), tmp_path / "no", workers=1)
    samples = [{"image": file} for file in (jpeg(PIXELS), damaged)]
    shardkit.convert(Listed({"image": Image()}, samples), tmp_path / "out", format, workers=1)
    (finding,) = shardkit.verify(tmp_path / "out", deep=True, workers=1).findings
    assert DAMAGED in str(finding)
    for transforms in (None, {"image": [CenterCrop(60)]}):
        with pytest.raises(shardkit.SampleError, match=f"sample 1 .*{DAMAGED}"):
            list(Loader(shardkit.open(tmp_path / "out"), 2, transforms=transforms))
