"""Class-balanced weights for samples that hold several classes."""

import numpy as np
import pytest

from shardkit import Array, UsageError
from shardkit.loaders import Loader, balanced_weights
from shardkit.sources import GeoTiffs
from tests.support.scenes import pixels, scene
from tests.support.sources import Listed


def test_masks_give_each_class_an_equal_share_of_the_pixels(tmp_path):
    mask = np.zeros((40, 40), "uint8")
    mask[:8, :16], mask[8:16, :8], mask[32:] = 1, 2, 255
    labels = scene(tmp_path / "mask.tif", mask, nodata=255)
    tiles = GeoTiffs(scene(tmp_path / "a.tif", pixels((1, 40, 40))), tile=8, labels=labels)
    batches = Loader(tiles, 102, weights=balanced_weights(tiles), epoch_size=102)
    classes, counts = np.unique(next(iter(batches))["label"], return_counts=True)
    assert (classes.tolist(), counts.tolist()) == ([0, 1, 2], [34 * 64] * 3)


def test_a_sample_weighs_its_share_of_each_class():
    lists = [[0, 0, 0], [0, 1], [1, 9], [], [], [9]]
    source = Listed({"labels": Array("int64", (None,))}, [{"labels": each} for each in lists])
    weights = balanced_weights(source, "labels", ignore=9)
    assert weights.tolist() == [3 / 4, 1 / 4 + 1 / 2, 1 / 2, 1 / 2, 1 / 2, 0]


def test_measurements_are_no_classes():
    source = Listed({"label": Array("float32", (2, 2))}, [{"label": np.ones((2, 2))}])
    with pytest.raises(UsageError, match="an Array of integers"):
        balanced_weights(source)
