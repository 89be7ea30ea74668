"""Libraries' settings for the whole process stay as the user has them."""

import warnings

import numpy as np
import PIL.Image
import pytest

import shardkit
from shardkit import DataError
from shardkit.pixels import codec, opening
from shardkit.sources import ImageFolder
from tests.support.sources import encoded, picture, pillow_pixels

IMAGE_FILES = {
    "jpeg": ("CMYK", "JPEG", {}),
    "png": ("RGBA", "PNG", {}),
    "webp": ("RGB", "WEBP", {}),
    "bmp": ("RGB", "BMP", {}),
    "gif": ("P", "GIF", {"disposal": 2}),
    "jp2": ("RGB", "JPEG2000", {}),
    "ppm": ("RGB", "PPM", {}),
    "tiff": ("RGB", "TIFF", {}),
    "lzw tiff": ("RGB", "TIFF", {"compression": "tiff_lzw"}),
}


def image_file(kind, height=40, width=50):
    mode, format, options = IMAGE_FILES[kind]
    return encoded(PIL.Image.fromarray(picture(0, height, width)).convert(mode), format, **options)


@pytest.mark.parametrize("kind", IMAGE_FILES)
@pytest.mark.parametrize("pillows_limit", [1500, 10], ids=["would warn", "would raise"])
def test_an_image_past_pillows_limit_opens(kind, pillows_limit, monkeypatch):
    data = image_file(kind)
    expected = pillow_pixels(data)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", pillows_limit)
    warnings.simplefilter("error")
    with codec.opened(data):
        assert pillows_limit == PIL.Image.MAX_IMAGE_PIXELS
    np.testing.assert_array_equal(shardkit.Image().check(data), expected)


@pytest.mark.parametrize("kind", IMAGE_FILES)
def test_an_image_past_our_limit_is_refused(kind, monkeypatch):
    monkeypatch.setenv("SHARDKIT_LIMITS", "pixels=1100000")
    with pytest.raises(DataError, match="SHARDKIT_LIMITS=pixels=2420000"):
        shardkit.Image().check(image_file(kind, 1100, 1100))


def test_a_mask_past_pillows_limit_keeps_its_dtype(tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(encoded(picture(0, 40, 50), "PNG"))
    (tmp_path / "a_mask.png").write_bytes(encoded(np.full((40, 50), 300, "uint16"), "PNG"))
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    assert (ImageFolder(tmp_path, mask_suffix="_mask")[0]["mask"] == 300).all()


def test_a_pillow_that_checks_by_another_name_gives_the_way_out(monkeypatch):
    data = image_file("tiff")
    monkeypatch.setattr(opening, "_under_our_limit", lambda reader: reader)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(DataError, match=f"Pillow {PIL.__version__} .* PIL.Image.MAX_IMAGE_PIXELS"):
        shardkit.Image().check(data)
