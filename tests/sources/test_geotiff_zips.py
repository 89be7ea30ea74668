"""Scenes in ZIPs, on a disk and on a web server."""

import shutil

import numpy as np
import pytest

from shardkit.sources import GeoTiffs
from tests.support.products import read, safe, safe_reflectance
from tests.support.scenes import scene


@pytest.fixture
def archive(tmp_path):
    scene(tmp_path / "in/set/images/a.tif")
    scene(tmp_path / "in/set/masks/a.tif", np.ones((20, 30), "uint8"))
    return shutil.make_archive(tmp_path / "in/set", "zip", tmp_path / "in", "set")


def test_folders_within_a_zip(archive, tmp_path):
    (sample,) = GeoTiffs(f"{archive}/set/images", labels=f"{archive}/set/masks")
    np.testing.assert_array_equal(sample["image"], read(tmp_path / "in/set/images/a.tif"))
    assert (sample["label"] == 1).all()


def test_a_zip_beside_what_was_unpacked_from_it_stays_shut(archive, tmp_path):
    source = GeoTiffs(tmp_path / "in", labels=tmp_path / "in/set/masks")
    assert len(source) == 1
    assert any(note.startswith("Left 1 ZIP among the rasters unopened") for note in source.notes)


def test_a_zipped_safe_behind_a_url(served, tmp_path):
    """The files have several blocks, which GDAL would decode in threads of its own."""
    root = safe(tmp_path, level="1C", side=96, BLOCKXSIZE=32, BLOCKYSIZE=32)
    shutil.make_archive(tmp_path / "product", "zip", tmp_path, root.name)
    (sample,) = GeoTiffs(f"{served}/product.zip", reflectance=True)
    np.testing.assert_allclose(sample["image"], safe_reflectance(root, ["B02", "B03"]), atol=1e-6)
