"""Which bands a file has, and what they mean."""

import numpy as np
import pytest
import rasterio

from shardkit.sources import GeoTiffs
from tests.support.scenes import paged, pixels, scene, tarred

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("name", ["a.tif", "a.tar", "a.tar.gz"])
def test_the_pages_of_a_tiff_are_its_bands(tmp_path, name):
    values = pixels((5, 20, 30))
    path = paged(tmp_path / "a.tif", values)
    if name != "a.tif":
        path = tarred(tmp_path / name, [path], "w:gz" if name.endswith("gz") else "w")
    source = GeoTiffs(path)
    assert np.array_equal(source[0]["image"], values)
    assert source.schema["image"].channels[-1] == "band_5"
    assert "pages of a TIFF taken as bands" in " ".join(source.notes)
    tile = GeoTiffs(path, bands=[4, 1], label_band=5, clip="4=0:50", tile=10)[1]
    assert np.array_equal(tile["image"], [values[3, :10, 10:20].clip(0, 50), values[0, :10, 10:20]])
    assert np.array_equal(tile["label"], values[4, :10, 10:20])


def test_overviews_are_no_pages_and_a_thumbnail_is_reported(tmp_path):
    with rasterio.open(scene(tmp_path / "a.tif"), "r+") as file:
        file.build_overviews([2])
    assert GeoTiffs(tmp_path / "a.tif").notes == []
    source = GeoTiffs(paged(tmp_path / "b.tif", [pixels()[0], pixels((4, 6))]))
    assert np.array_equal(source[0]["image"], pixels()[:1])
    assert "pages of another size" in " ".join(source.notes)
