"""Which bands a file has, and what they mean."""

import numpy as np
import pytest
import rasterio
from rasterio import Affine

from shardkit.sources import GeoTiffs
from tests.support.scenes import moved, paged, pixels, reassembled, scene, tarred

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


@pytest.mark.parametrize("shift", [(-2.5, -2.5), (2.25, -4), (0, 0)])
@pytest.mark.parametrize("cut", [{}, {"tile": 9}])
def test_a_coarse_band_that_ends_short_repeats_its_edge(tmp_path, shift, cut):
    coarse = pixels((6, 6))
    scene(tmp_path / "B2.tif", pixels((36, 36)))
    scene(tmp_path / "B1.tif", coarse, transform=moved(*shift) @ Affine.scale(6))
    source = GeoTiffs(tmp_path, mask=True, **cut)
    columns, rows = (((np.arange(36) + 0.5 - by) // 6).astype(int).clip(0, 5) for by in shift)
    with rasterio.open(tmp_path / "B2.tif") as fine:
        assert np.array_equal(reassembled(source, fine)[0][0], coarse[rows][:, columns])
        assert reassembled(source, fine, "mask")[0].all()
    assert ("repeat their last pixels" in " ".join(source.notes)) == any(shift)


def test_masking_by_alpha_is_reported_and_can_be_switched_off(tmp_path):
    values = pixels((4, 20, 30), "uint8")
    values[3, :8] = 0
    path = scene(tmp_path / "a.tif", values)  # GDAL tags the fourth byte as alpha.
    masked = GeoTiffs(path, bands="1..3", mask=True)
    with rasterio.open(path) as original:
        assert np.array_equal(masked[0]["mask"], original.read_masks(1) > 0)
    assert "Band 4 of" in masked.notes[0]
    assert "--no-alpha" in masked.notes[0]
    whole = GeoTiffs(path, alpha=False, label_band=1, bands="1..4", scale=(0, 2))
    assert np.array_equal(whole[0]["image"], values / 2)
    assert np.array_equal(whole[0]["label"], values[0])
    assert whole.notes == []


def test_apply_scale_says_which_files_declare_none(tmp_path):
    path = scene(tmp_path / "a.tif", edit=lambda file: setattr(file, "scales", [0.5] * 3))
    assert GeoTiffs(path, apply_scale=True).notes == []
    scene(tmp_path / "b.tif")
    (note,) = GeoTiffs(tmp_path, apply_scale=True).notes
    assert note.startswith("With no declared scale")
    assert note.endswith(f"1 of 2 scenes, such as {tmp_path}/b.tif")
