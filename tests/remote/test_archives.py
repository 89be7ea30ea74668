"""Archives on a web server and in a bucket are read by ranges."""

import numpy as np
import pytest

import shardkit
from shardkit.base.errors import ShardkitError
from shardkit.sources import ImageFolder
from tests.support.archives import below, picture, pictures, tar_of, write_zip, zip_of

PETS = pictures("cat/1.jpg", "cat/2.jpg", "dog/3.jpg")


def shard(source, folder):
    shardkit.convert(source, folder, workers=1)
    return (folder / "shard-000000.tar").read_bytes()


def test_only_the_wanted_members_of_a_zip_are_fetched(site, tmp_path):
    table = b"id,label\n1,a\n2,b\n3,a\n"
    other = {"other.bin": np.random.default_rng(0).bytes(2_000_000), "labels.csv": table}
    local = write_zip(site.root / "a.zip", below("pets", PETS) | other)
    url = f"{site.url}/a.zip"
    source = ImageFolder(f"{url}/pets?token=secret", labels=f"{url}/labels.csv?token=secret")
    expected = ImageFolder(local / "pets", labels=local / "labels.csv")
    assert shard(source, tmp_path / "a") == shard(expected, tmp_path / "b")
    assert site.sent < 300_000
    assert all(path == "/a.zip?token=secret" for _, path in site.log)
    assert "secret" not in (tmp_path / "a/manifest.json").read_text()


def test_a_replaced_archive_is_not_read_by_its_old_directory(site):
    write_zip(site.root / "a.zip", PETS)
    source = ImageFolder(f"{site.url}/a.zip")
    write_zip(site.root / "a.zip", {"ant/0.jpg": picture(9)} | PETS)
    with pytest.raises(ShardkitError, match="was replaced"):
        source[0]
    assert ImageFolder(f"{site.url}/a.zip")[0]["__key__"] == "ant/0"


def test_archives_in_a_bucket(bucket, tmp_path):
    classes = {
        f"{label}.tar": tar_of({n[4:]: data for n, data in PETS.items() if n.startswith(label)})
        for label in ("cat", "dog")
    }
    files = below("folder", classes) | below("unpacked.zip", PETS)
    for name, data in (files | {"a.zip": zip_of(PETS), "a.tar": tar_of(classes)}).items():
        bucket.put(name, data)
    expected = shard(ImageFolder(write_zip(tmp_path / "a.zip", PETS)), tmp_path / "local")
    inputs = [*map(bucket.url, ("a.zip", "a.tar", "folder", "unpacked.zip"))]
    for number, given in enumerate([*inputs, bucket.presigned("a.tar")]):
        assert shard(ImageFolder(given), tmp_path / str(number)) == expected
