"""A part of a JPEG has exactly the pixels that Pillow finds there in the whole."""

import numpy as np
import PIL.Image
import pytest

from shardkit import DataError
from shardkit.pixels.preparing import Preparation
from shardkit.pixels.regions import decode_region
from tests.support.sources import encoded, picture, pillow_pixels


@pytest.mark.parametrize("chroma", ["4:4:4", "4:2:2", "4:2:0", "grey"])
@pytest.mark.parametrize("interval", [0, 1, 2, 5])
def test_any_region(chroma, interval):
    rng, smaller = np.random.default_rng(interval), 0
    for size in rng.integers(1, 170, (40, 2)).tolist():
        image = PIL.Image.fromarray(rng.integers(0, 256, (*size, 3), "uint8"))
        options = {} if chroma == "grey" else {"subsampling": chroma}
        jpeg = encoded(
            image if options else image.convert("L"), restart_marker_blocks=interval, **options
        )
        whole = pillow_pixels(jpeg)
        for _ in range(12):
            rows, columns = (
                slice(*np.sort(rng.choice(side + 1, 2, False)).tolist()) for side in size
            )
            pixels, top, left = decode_region(jpeg, rows, columns, fast=False)
            found = pixels[
                rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
            ]
            assert np.array_equal(found, whole[rows, columns])
            smaller += pixels.size < whole.size
    assert smaller > 20


def test_new_jpegs_get_markers_that_are_used():
    jpeg = Preparation(max_side=400, quality=90).prepare(encoded(picture(0, 300, 500))).stored
    region = decode_region(jpeg, slice(100, 130), slice(200, 230), fast=False)
    assert (region.pixels.shape[0], region.top, region.left) == (48, 96, 192)


def test_a_lost_marker_is_an_error():
    jpeg = encoded(picture(0, 64, 64), restart_marker_blocks=1).replace(b"\xff\xd3", b"", 1)
    with pytest.raises(DataError, match="damaged"):
        decode_region(jpeg, slice(40, 50), slice(40, 50), fast=False)
