"""Libraries' settings for the whole process stay as the user has them."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import PIL.Image
import pytest
import rasterio
from numcodecs import blosc
from rasterio.env import get_gdal_config

import shardkit
from shardkit import DataError
from shardkit.formats import compression
from shardkit.loaders import Loader
from shardkit.pixels import codec, opening
from shardkit.sources import GeoTiffs, ImageFolder
from shardkit.sources.geotiff.gdal import gdal_settings
from tests.support.cli import python
from tests.support.scenes import pixels, scene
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


@pytest.mark.parametrize("use_threads", [None, True, False])
@pytest.mark.parametrize(("name", "inner"), [("blosc", ("lz4", 5)), ("zstd", ("zstd", 3))])
def test_compressed_bytes_are_those_of_one_thread(use_threads, name, inner, monkeypatch):
    rng = np.random.default_rng(0)
    arrays = np.zeros((6, 1_500_001), "int32")
    arrays[:5, :300_000] = rng.integers(0, 999, (5, 300_000))  # The first blocks take the longest.
    arrays[5] = rng.integers(-(2**31), 2**31, arrays.shape[1])
    monkeypatch.setattr(blosc, "use_threads", False)
    expected = [blosc.Blosc(*inner, shuffle=blosc.SHUFFLE).encode(array) for array in arrays]

    monkeypatch.setattr(blosc, "use_threads", use_threads)
    assert compression.compress(arrays, name) == expected
    unpacked = np.empty_like(arrays[0])
    compression.decompress_into(expected[0], unpacked)
    np.testing.assert_array_equal(unpacked, arrays[0])
    assert blosc.use_threads is use_threads


def test_bloscs_variables_do_not_change_the_bytes(monkeypatch):
    arrays = np.arange(4000).reshape(2, -1)
    monkeypatch.setattr(blosc, "use_threads", None)
    expected = compression.compress(arrays, "blosc")
    monkeypatch.setenv("BLOSC_CLEVEL", "0")
    assert compression.compress(arrays, "blosc") == expected


def test_the_start_method_signals_logging_and_environment_stay(tmp_path):
    script = """
import logging, multiprocessing, os, signal, sys, threading

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    logs = list(logging.root.handlers), logging.root.level
    return handlers, logs, dict(os.environ), threading.enumerate()

before = state()
import shardkit, shardkit.loaders
from tests.support.cli import python
from tests.support.sources import Numbers

shardkit.convert(Numbers(50), sys.argv[1], workers=2, shard_samples=10, progress=True)
list(shardkit.loaders.Loader(shardkit.open(sys.argv[1]), 4, threads=2))
assert state() == before
multiprocessing.set_start_method("spawn")
"""
    python("-c", script, tmp_path / "out")


@pytest.mark.parametrize("users_env", [nullcontext, rasterio.Env])
def test_gdals_cache_gets_its_size_back(users_env, tmp_path):
    source = GeoTiffs(scene(tmp_path / "a.tif", pixels((1, 256, 256))), tile=8)
    before = get_gdal_config("GDAL_CACHEMAX")
    with users_env():
        source[0]
        for _ in Loader(source, 16, threads=4):
            pass
    assert get_gdal_config("GDAL_CACHEMAX") == before


def test_gdals_cache_keeps_our_size_until_the_last_reader_ends():
    before, ours = get_gdal_config("GDAL_CACHEMAX"), 123_456_789
    with ThreadPoolExecutor(1) as other_thread:
        second = gdal_settings(ours)
        with gdal_settings(ours):
            other_thread.submit(second.__enter__).result()
        meanwhile = get_gdal_config("GDAL_CACHEMAX")
        other_thread.submit(second.__exit__, None, None, None).result()
    assert (meanwhile, get_gdal_config("GDAL_CACHEMAX")) == (ours, before)
