"""Images in ZIPs and tars give what their unpacked folders give."""

import os
import pickle
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest

import shardkit
from shardkit.base.errors import DataError, StorageError
from shardkit.sources import ImageFolder
from shardkit.storage.reading import read_file
from tests.support.archives import (
    below,
    picture,
    pictures,
    tar_of,
    write,
    write_folder,
    write_tar,
    write_zip,
    zip_of,
)
from tests.support.cli import python

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate name")

PETS = pictures("dog/2.jpg", "cat/1.jpg", "cat/é 3.jpg", f"dog/{'long' * 22}/4.jpg", "cat/unnamed")
CLUTTER = {"__MACOSX/cat/._1.jpg": b"x", "cat/.DS_Store": b"x", "cat/a.txt": b"x", "emu/": b""}
FLAT = pictures("1.jpg", "2.jpg", "3.jpg")


def samples(source):
    parts = source.splits or {"": source}
    return {
        name: (
            part.attrs,
            [{k: str(np.asarray(v).tolist()) for k, v in s.items()} for s in part],
        )
        for name, part in parts.items()
    }


def keys(source):
    return [sample["__key__"] for sample in source]


def shards(source, folder):
    shardkit.convert(source, folder, workers=1, shard_samples=2)
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.tar")}


def zip64_of(files):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        data = zip_of(files)
    assert b"PK\x06\x06" in data
    return data


KINDS = {
    "deflated.zip": zip_of,
    "stored.ZIP": lambda files: zip_of(files, zipfile.ZIP_STORED),
    "64.zip": zip64_of,
    "wrapped.zip": lambda files: zip_of(below("pets", files) | {"__MACOSX/._pets": b"x"}),
    "windows.zip": lambda files: zip_of({n.replace("/", "\\"): d for n, d in files.items()}),
    "gnu.tar": lambda files: tar_of(below(".", files)),
    "ustar.tar": lambda files: tar_of(below("a" * 20, files), format=tarfile.USTAR_FORMAT),
    "pax.tar": lambda files: tar_of(below("a" * 20, files), format=tarfile.PAX_FORMAT),
    "long.tar": lambda files: tar_of(below("a" * 200, files)),
    "a.tar.gz": lambda files: tar_of(files, "w:gz"),
    "a.tar.bz2": lambda files: tar_of(files, "w:bz2"),
    "a.tar.xz": lambda files: tar_of(files, "w:xz"),
}


@pytest.mark.parametrize("name", KINDS)
def test_an_archive_gives_the_shards_of_its_folder(tmp_path, name):
    source = ImageFolder(write(tmp_path / name, KINDS[name](PETS | CLUTTER)))
    unpacked = ImageFolder(write_folder(tmp_path / "pets", PETS | CLUTTER))
    assert source.attrs == {"classes": ["cat", "dog", "emu"]}
    assert source.notes == unpacked.notes
    assert shards(source, tmp_path / "a") == shards(unpacked, tmp_path / "b") != {}
    assert shardkit.verify(tmp_path / "a", against_source=True, workers=1).ok


CLASSES = {"n02": FLAT, "n01": pictures("5.jpg", "4.jpg"), "n01-b": pictures("6.jpg")}
CLASS_TARS = {f"{name}.tar": tar_of(files) for name, files in CLASSES.items()}
UNPACKED = {f"{name}/{n}": data for name, files in CLASSES.items() for n, data in files.items()}


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"all.tar": tar_of(CLASS_TARS)}, "all.tar"),
        ({"all.tgz": tar_of(below("all", CLASS_TARS), "w:gz")}, "all.tgz"),
        ({"all.zip": zip_of(CLASS_TARS)}, "all.zip"),
        ({"all.zip": zip_of(CLASS_TARS, zipfile.ZIP_STORED)}, "all.zip"),
        ({"all.tar": tar_of({"in.zip": zip_of(UNPACKED)})}, "all.tar/in.zip"),
        ({"all.zip": zip_of(below("a/b", UNPACKED))}, "all.zip/a/b"),
        ({"all.zip": zip_of(below("a/b", UNPACKED))}, "all.zip/**/n0*"),
        (CLASS_TARS | {"README": b"x"}, "."),
        ({f"{name}.zip": zip_of(below(name, files)) for name, files in CLASSES.items()}, "."),
        (CLASS_TARS, "*.tar"),
        (below("folder.zip", UNPACKED), "folder.zip"),
    ],
)
def test_an_archive_among_archives_is_a_class(tmp_path, files, given):
    source = ImageFolder(write_folder(tmp_path / "in", files) / given)
    unpacked = ImageFolder(write_folder(tmp_path / "unpacked", UNPACKED))
    assert sorted(map(str, samples(source)[""][1])) == sorted(map(str, samples(unpacked)[""][1]))
    assert source.attrs == {"classes": ["n01", "n01-b", "n02"]}
    if "*" not in given:
        assert keys(source) == keys(unpacked)


def test_archives_named_as_splits_are_splits(tmp_path):
    unpacked = write_folder(tmp_path / "a", below("img_train", UNPACKED) | below("img_val", FLAT))
    expected = samples(ImageFolder(unpacked))
    archives = {"img_train.tar": tar_of(CLASS_TARS), "img_val.tar": tar_of(FLAT)}
    folder = write_folder(tmp_path / "b", archives)
    assert list(expected) == ["img_train", "img_val"]
    assert samples(ImageFolder(folder)) == samples(ImageFolder(folder / "*.tar")) == expected
    val = write_tar(unpacked / "img_val.tar", FLAT)
    assert samples(ImageFolder([unpacked / "img_train", val])) == expected
    assert list(ImageFolder(write_zip(tmp_path / "c.zip", below("train", PETS))).splits) == [
        "train"
    ]
    wrapped = write_zip(tmp_path / "val2017.zip", below("val2017", FLAT))
    assert keys(ImageFolder(wrapped)) == ["1", "2", "3"]


@pytest.mark.parametrize("given", [".", "*"])
def test_a_stray_archive_is_passed_over(tmp_path, given):
    files = pictures("cat/1.jpg", "dog/2.jpg") | {"all.zip": zip_of(PETS), "old/cut.tar": b"x"}
    source = ImageFolder(write_folder(tmp_path, files) / given)
    assert keys(source) == ["cat/1", "dog/2"]
    assert source.attrs == {"classes": ["cat", "dog"]}
    assert source.notes[0] == "Passed over 2 other files, such as all.zip"
    assert source.notes[1].startswith("Did not open 2 archives")


def test_doubtful_classes_are_refused_with_a_way_out(tmp_path):
    write_zip(tmp_path / "part1.zip", pictures("cat/1.jpg", "dog/2.jpg"))
    write_zip(tmp_path / "part2.zip", pictures("cat/3.jpg", "emu/4.jpg"))
    with pytest.raises(DataError, match=r"part1\.zip holds folders.*give the archives themselves"):
        ImageFolder(tmp_path)
    assert ImageFolder(tmp_path / "*.zip").labels.tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize(("name", "more"), [("a-000000.tar", {}), ("a.tar", {"1.cls": b"3"})])
def test_shards_are_not_taken_for_classes(tmp_path, name, more):
    write_tar(tmp_path / name, FLAT | more)
    with pytest.raises(DataError, match="convert shards"):
        ImageFolder(tmp_path)


def test_labels_and_masks_are_read_from_archives(tmp_path):
    masks = {f"{n}.png": picture(n, "PNG", (12, 16)) for n in (1, 2, 3)}
    files = below("train", FLAT) | {"train.csv": b"id,label\n1,cat\n2,dog\n3,cat\n"}
    folder = write_folder(tmp_path / "a", files | below("masks", masks))
    archive, of_masks = write_zip(tmp_path / "a.zip", files), write_tar(tmp_path / "m.tar", masks)
    source = ImageFolder(archive / "train", labels=archive / "train.csv", masks=of_masks)
    unpacked = ImageFolder(folder / "train", labels=folder / "train.csv", masks=folder / "masks")
    assert samples(source) == samples(unpacked)
    assert source.labels.tolist() == [0, 1, 0]


def test_links_stand_for_their_files(tmp_path):
    links = {"a/2.jpg": "a/1.jpg", "b/3.jpg": "../a/2.jpg", "b/4.jpg": "../../x.jpg"}
    archive = write_tar(tmp_path / "a.tar", pictures("a/1.jpg") | links)
    assert read_file(archive / "a/2.jpg") == read_file(archive / "b/3.jpg") == picture(0)
    with pytest.raises(DataError, match=r"b/4\.jpg is a link to a file outside"):
        ImageFolder(archive)[3]


@pytest.mark.parametrize(
    ("written", "extra", "expected"),
    [("é".encode(), False, "é"), (b"\x82\x81", False, "éü"), (b"\x94\x4c", True, "猫")],
)
def test_names_that_are_not_marked_as_utf8(tmp_path, written, extra, expected):
    member = zipfile.ZipInfo("QQ.jpg")
    if extra:
        field = b"\1" + zipfile.crc32(written + b".jpg").to_bytes(4, "little") + "猫.jpg".encode()
        member.extra = b"up" + len(field).to_bytes(2, "little") + field
    data = zip_of([(member, picture(0))]).replace(b"QQ.jpg", written + b".jpg")
    assert keys(ImageFolder(write(tmp_path / "a.zip", data))) == [expected]


def with_byte(data, offset, value):
    return data[:offset] + bytes([value]) + data[offset + 1 :]


ZIP, TAR = zip_of(FLAT), tar_of(FLAT)
TWICE = [("1.jpg", picture(1)), ("./1.jpg", picture(2))]
REFUSED = {
    "cut.zip": (ZIP[:-30], "cut short"),
    "page.zip": (b"<html>Sign in</html>", "not a ZIP"),
    "headless.zip": (ZIP[100:], "lacks the data of 1.jpg"),
    "secret.zip": (with_byte(ZIP, ZIP.index(b"PK\1\2") + 8, 1), "encrypted"),
    "lzma.zip": (zip_of(FLAT, zipfile.ZIP_LZMA), "1.jpg compressed with LZMA"),
    "twice.zip": (zip_of(TWICE), "two different files called 1.jpg"),
    "twice.tar": (tar_of(TWICE), "two different files called 1.jpg"),
    "cut.tar": (TAR[:700], "cut short"),
    "cut-between.tar": (TAR[: TAR.index(b"2.jpg")], "cut short"),
    "empty.tar": (b"", "cut short"),
    "page.tar": (b"<html>" * 200, "is not a tar"),
    "changed.tar": (TAR.replace(b"2.jpg", b"4.jpg"), "damaged header"),
    "joined.tar": (TAR + TAR, "end marker"),
    "linked.tar": (tar_of(below("a", FLAT) | {"b/c": "../a"}), "link to a folder"),
    "cut.tgz": (tar_of(FLAT, "w:gz")[:-5], "cut short"),
    "inner.tar": (tar_of({"n01.tar": TAR[:700]}), "n01.tar is cut short"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unusable_archive_is_refused_by_name(tmp_path, name):
    data, cause = REFUSED[name]
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        ImageFolder(write(tmp_path / name, data))


def test_a_file_that_was_added_twice_counts_once(tmp_path):
    assert keys(ImageFolder(write_zip(tmp_path / "a.zip", [TWICE[0]] * 2))) == ["1"]
    assert keys(ImageFolder(write_tar(tmp_path / "a.tar", [TWICE[0], ("1.jpg", "1.jpg")]))) == ["1"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_member_fails_alone(tmp_path, method):
    data = zip_of(FLAT, method)
    offset = data.index(b"3.jpg") - 100
    source = ImageFolder(write(tmp_path / "a.zip", with_byte(data, offset, data[offset] ^ 1)))
    with pytest.raises(DataError, match=r"a\.zip/2\.jpg fails its CRC"):
        shardkit.convert(source, tmp_path / "out", workers=1)
    shardkit.convert(source, tmp_path / "out", workers=1, on_error="skip")
    assert sorted(keys(shardkit.open(tmp_path / "out"))) == ["1", "3"]


def test_a_damaged_inner_archive_is_refused(tmp_path):
    data = zip_of({"a.tar": TAR})
    offset = data.index(b"PK\1\2") + 16  # Its CRC.
    with pytest.raises(DataError, match=r"a\.zip/a\.tar fails its CRC"):
        ImageFolder(write(tmp_path / "a.zip", with_byte(data, offset, data[offset] ^ 1)))


def test_a_compressed_tar_needs_room(tmp_path, monkeypatch):
    archive = write(tmp_path / "a.tgz", tar_of(FLAT, "w:gz"))
    monkeypatch.setattr(tempfile, "tempdir", "/proc")  # It has no free space.
    with pytest.raises(StorageError, match=r"a\.tgz is compressed as a whole.*TMPDIR"):
        ImageFolder(archive)


def test_a_changed_archive_is_noticed(tmp_path):
    def stop_at_third(content):
        return write_tar(tmp_path / "a.tar", FLAT | {"1.jpg": picture(content), "3.jpg": b"x"})

    options = {"workers": 1, "shard_samples": 1, "shuffle": False}
    with pytest.raises(DataError, match=r"3\.jpg"):
        shardkit.convert(ImageFolder(stop_at_third(7)), tmp_path / "out", **options)
    archive = write_tar(tmp_path / "a.tar", FLAT)
    shardkit.convert(ImageFolder(archive), tmp_path / "out", **options)
    assert picture(0) in (tmp_path / "out/shard-000000.tar").read_bytes()
    assert shardkit.verify(tmp_path / "out", against_source=True).ok

    before = archive.stat()
    write_tar(archive, dict(zip(FLAT, reversed(FLAT.values()), strict=True)))
    os.utime(archive, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert archive.stat().st_size == before.st_size
    assert not shardkit.verify(tmp_path / "out", against_source=True).ok


def test_a_fresh_process_lists_nothing_again(tmp_path):
    masks = {name: picture(1, "PNG", (12, 16)) for name in UNPACKED}
    images = write(tmp_path / "a.tgz", tar_of(CLASS_TARS, "w:gz"))
    source = ImageFolder(images, masks=write_zip(tmp_path / "masks.zip", masks))
    script = """
import pickle, sys
from shardkit.storage.archives import tars, zips
tars.read_directory = zips.read_directory = None
print(sum(int(s["image"].sum() + s["mask"].sum()) for s in pickle.load(open(sys.argv[1], "rb"))))
"""
    done = python("-c", script, write(tmp_path / "source", pickle.dumps(source)))
    assert int(done.stdout) == sum(int(s["image"].sum() + s["mask"].sum()) for s in source)
