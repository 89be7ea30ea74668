"""The files under a VRT, and a raster's sidecars, are inputs of a conversion."""

import zipfile

import numpy as np
import pytest
import rasterio

import shardkit
from shardkit import UsageError
from shardkit.sources import GeoTiffs
from shardkit.sources.geotiff import parts
from shardkit.sources.geotiff.files import RasterFile
from shardkit.sources.geotiff.rasters import read_headers
from tests.support.scenes import scene
from tests.support.sources import encoded


def vrt(path, *names):
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="{int(name[0] != "/")}">{name}'
        "</SourceFilename><SourceBand>1</SourceBand></SimpleSource>"
        for name in names
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        '<VRTDataset rasterXSize="8" rasterYSize="8">'
        f'<VRTRasterBand dataType="Byte" band="1">{sources}</VRTRasterBand></VRTDataset>'
    )
    return path


def filled(path, value):
    """Its size on disk differs with the value, since a web server gives times in whole seconds."""
    return scene(path, np.full((8, 8 + value), value, "uint8"))


def parts_of(path):
    (raster,) = read_headers([RasterFile(str(path), str(path), "name")], [])
    return sorted(raster.parts)


@pytest.fixture(params=["local", "remote"])
def root(request, tmp_path):
    return request.getfixturevalue("served") if request.param == "remote" else str(tmp_path)


def test_a_change_three_vrts_down_is_noticed(root, tmp_path):
    def convert():
        return shardkit.convert(GeoTiffs(f"{root}/a.vrt", tile=8), tmp_path / "out", workers=1)

    vrt(tmp_path / "a.vrt", "inner/b.vrt")
    vrt(tmp_path / "inner/b.vrt", "c.vrt")
    vrt(tmp_path / "inner/c.vrt", "d.tif")
    filled(tmp_path / "inner/d.tif", 1)
    convert()
    convert()
    filled(tmp_path / "inner/d.tif", 2)
    with pytest.raises(UsageError, match="other inputs"):
        convert()


def test_cycles_missing_parts_and_the_sidecars_of_parts(root, tmp_path):
    vrt(tmp_path / "a.vrt", "inner/b.vrt", "a.vrt", "missing.tif")
    vrt(tmp_path / "inner/b.vrt", "../a.vrt", "../c.tif", "b.vrt")
    filled(tmp_path / "c.tif", 1)
    (tmp_path / "c.tif.aux.xml").write_text("<PAMDataset><SRS>EPSG:4326</SRS></PAMDataset>")
    scene(tmp_path / "c.tif.ovr", np.ones((4, 5), "uint8"))
    names = ["c.tif", "c.tif.aux.xml", "c.tif.ovr", "inner/b.vrt", "missing.tif"]
    assert parts_of(f"{root}/a.vrt") == [f"{root}/{name}" for name in names]


def test_a_cycle_through_a_linked_folder_ends(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    vrt(tmp_path / "b.vrt", "again/b.vrt")
    assert parts_of(vrt(tmp_path / "a.vrt", "b.vrt")) == [f"{tmp_path}/b.vrt"]


def test_a_world_file_counts_and_what_changes_no_sample_does_not(root, tmp_path):
    (tmp_path / "LC08_B4.tif").write_bytes(encoded(np.ones((8, 8), "uint8"), "TIFF"))
    (tmp_path / "LC08_B4.wld").write_text("10\n0\n0\n-10\n5\n5\n")
    (tmp_path / "LC08_MTL.txt").write_text("GROUP = L1_METADATA_FILE\n")
    scene(tmp_path / "LC08_B4.tif.ovr", np.ones((4, 4), "uint8"))
    assert parts_of(f"{root}/LC08_B4.tif") == [f"{root}/LC08_B4.wld"]


def test_the_archive_around_a_part_counts(tmp_path):
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.write(filled(tmp_path / "c.tif", 1), "c.tif")
    found = parts_of(vrt(tmp_path / "a.vrt", f"/vsizip/{tmp_path}/b.zip/c.tif"))
    assert f"{tmp_path}/b.zip" in found


def test_urls_in_a_local_vrt_count_or_are_reported(served, tmp_path, monkeypatch, caplog):
    vrt(tmp_path / "a.vrt", f"/vsicurl/{served}/b.vrt")
    vrt(tmp_path / "b.vrt", "c.tif")
    filled(tmp_path / "c.tif", 1)
    assert parts_of(tmp_path / "a.vrt") == [f"{served}/b.vrt", f"{served}/c.tif"]
    monkeypatch.setattr(parts, "_MOST_URLS", 0)
    parts_of(tmp_path / "a.vrt")
    assert "Cannot tell whether the 1 remote file under" in caplog.text


def test_a_remote_world_file_places_its_raster(served, tmp_path):
    (tmp_path / "a.tif").write_bytes(encoded(np.ones((8, 8), "uint8"), "TIFF"))
    (tmp_path / "a.tfw").write_text("10\n0\n0\n-10\n505\n705\n")
    with rasterio.open(tmp_path / "a.tif") as on_disk:
        expected = list(on_disk.transform[:6])
    assert GeoTiffs(f"{served}/a.tif", tile=8)[0]["transform"].tolist() == expected
