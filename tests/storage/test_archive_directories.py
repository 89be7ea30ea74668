"""The directories of ZIPs and tars lead to the bytes that the standard library wrote."""

import tarfile
import zipfile

import pytest

from shardkit.storage.archives import tars, zips
from shardkit.storage.reading import OpenFile
from tests.support.archives import tar_of, write, zip_of

FILES = {"b/é.txt": b"b" * 513, "a": b"", f"{'c' * 90}/{'d' * 90}": bytes(range(256)) * 2000}


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar(tmp_path, format):
    file = OpenFile(write(tmp_path / "a.tar", tar_of(FILES, format=format)))
    directory = tars.read_directory(file)
    entries = {name: directory.entry(name) for name in directory.names}
    assert {name: file.read(each.offset, each.size) for name, each in entries.items()} == FILES
    assert directory.names_below("b") == ["é.txt"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip(tmp_path, method):
    file = OpenFile(write(tmp_path / "a.zip", zip_of(FILES, method)))
    directory = zips.read_directory(file)
    read = {name: zips.read_member(file, directory.entry(name), name) for name in directory.names}
    assert read == FILES
