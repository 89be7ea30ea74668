"""Other tools' shards that are replaced, and a cache that is stale, damaged or full."""

import gzip
import os
import pickle
import shutil
import struct
import tarfile
import tempfile

import pytest
from crc32c import crc32c

import shardkit
from shardkit import DataError, Scalar, StorageError, UsageError
from shardkit.datasets.content import fingerprint_by_content
from shardkit.formats import FORMATS
from shardkit.storage import derived, pinning
from shardkit.storage.reading import OpenFile
from tests.support import needs
from tests.support.foreign import write_tar
from tests.support.sources import Listed, encoded, picture


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home := tmp_path_factory.mktemp("home")))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))
    return home / "shardkit"


def write(path, labels):
    """A tar whose size and time of modification are the same for as many labels."""
    members = {f"{n:04}.cls": b"%d" % label for n, label in enumerate(labels)}
    write_tar(path, members, tarfile.USTAR_FORMAT)
    os.utime(path, (1e9, 1e9))
    return path


def labels(data):
    return [sample["cls"] for sample in data]


def test_a_shard_replaced_with_equal_size_and_time_is_looked_at_again(tmp_path):
    """Only one size differs, and not in a header by which the index beside it is spot-checked."""
    old, new = [1] * 200, [1] * 101 + [234] + [1] * 98
    shard = write(tmp_path / "x.tar", old)
    assert labels(shardkit.open(shard)) == old
    shardkit.convert(shardkit.open(shard), out := tmp_path / ".out")
    assert labels(shardkit.open(write(shard, new))) == new
    with pytest.raises(UsageError, match="other inputs"):
        shardkit.convert(shardkit.open(shard), out)


@pytest.mark.parametrize("schema", [None, {"cls": Scalar()}])
def test_an_open_shard_may_be_touched_and_copied_but_not_changed(tmp_path, schema, caplog):
    shard = write(tmp_path / "x.tar", [1, 2])
    data, unread = (shardkit.open(shard, schema=schema) for _ in range(2))
    assert labels(data) == [1, 2]
    shard.touch()
    assert labels(data) == [1, 2]
    write(shard, [1, 2])
    assert labels(data) == labels(pickle.loads(pickle.dumps(data))) == [1, 2]
    assert not caplog.records
    write(shard, [1, 3])
    for each in (data, unread, pickle.loads(pickle.dumps(data))):
        with pytest.raises(StorageError, match=r"x\.tar was replaced or changed"):
            labels(each)


def test_a_large_shard_that_was_never_read_whole_is_known_by_spots(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pinning, "_LARGEST_READ_WHOLE", 0)
    data = shardkit.open(shard := write(tmp_path / "x.tar", [1] * 1100), schema={"cls": Scalar()})
    shard.touch()
    assert data[0]["cls"] == 1
    assert "64 spots in it are the same" in caplog.text
    write(shard, [2] * 1100)
    with pytest.raises(StorageError, match="was replaced or changed"):
        data[0]


def test_a_replaced_lmdb_gives_the_records_that_were_opened(tmp_path):
    needs.extra("lmdb")
    from recipes.imagenet_readers import legacy

    jpeg = encoded(picture(0, 8, 8))
    for label, name in enumerate(("old", "new")):
        legacy.write_lmdb(tmp_path / name, [(jpeg, label)] * 2, False)
    data, unread = shardkit.open(tmp_path / "old"), shardkit.open(tmp_path / "old")
    assert data[0]["label"] == 0
    (tmp_path / "new/data.mdb").replace(tmp_path / "old/data.mdb")
    assert [data[1]["label"], shardkit.open(tmp_path / "old")[1]["label"]] == [0, 1]
    with pytest.raises(StorageError, match="was replaced or changed"):
        unread[0]


def test_verify_trusts_no_cache(tmp_path):
    shard = write(tmp_path / "x.tar", [123, 456])
    shardkit.convert(shardkit.open(shard), out := tmp_path / "out")
    wrong, _ = FORMATS["tar"].indexing.make(OpenFile(write(tmp_path / "y.tar", [1, 4])))
    derived.CacheEntry("index", derived.state_in_cache(shard)).write(wrong)
    assert labels(shardkit.open(shard)) == [1, 4]
    (ranges,) = shardkit.verify(shard, deep=True).fields.values()
    assert (ranges["cls"]["min"], ranges["cls"]["max"]) == (123, 456)
    assert shardkit.verify(out, against_source=True).findings == []


def test_content_tells_apart_shards_of_equal_names_and_counts(tmp_path):
    def fingerprints(folder, values):
        (tmp_path / folder).mkdir()
        view = shardkit.open(write(tmp_path / folder / "x.tar", values)).subset([1, 0])
        return view.fingerprint(), fingerprint_by_content(view.fingerprint)

    first, copy, other = map(fingerprints, "abc", ([1, 2], [1, 2], [1, 3]))
    assert first == copy
    assert (first[0] == other[0], first[1] == other[1]) == (True, False)


@pytest.mark.parametrize("damage", [lambda old: old[:5], lambda old: old.replace(b"3", b"1")])
def test_a_damaged_cache_is_made_again(tmp_path, cache, damage):
    shard = write(tmp_path / "x.tar", [123, 456, 789])
    shardkit.open(shard, streaming=True)
    for_dali = derived.derived([shard], "a test", lambda: b"123456")
    for entry in cache.glob("?" * 16):
        entry.write_bytes(damage(entry.read_bytes()))
    assert for_dali.read_bytes() != b"123456"
    assert labels(shardkit.open(shard)) == [123, 456, 789]
    assert derived.derived([shard], "a test", lambda: b"123456").read_bytes() == b"123456"


def test_an_unusable_cache_folder_gives_way_to_temporary_files_and_then_memory(tmp_path, cache):
    shard = write(tmp_path / "x.tar", [123])
    cache.touch()
    assert derived.derived([shard], "a test", lambda: b"1").parent == derived.private_folder()
    shutil.rmtree(temporary := derived.private_folder())
    temporary.touch()
    assert derived.derived([shard], "a test", lambda: b"2").read_bytes() == b"2"
    assert labels(shardkit.open(shard)) == [123]
    shardkit.convert(source := Listed({"x": Scalar()}, [{"x": 1}]), tmp_path / "out")
    assert "Nothing to do" in str(shardkit.convert(source, tmp_path / "out"))


def vast_member(flavour, size):
    first, vast = tarfile.TarInfo("a.cls"), tarfile.TarInfo("b.bin")
    first.size, vast.size = 1, size
    return first.tobuf(flavour) + b"1".ljust(512, b"\0") + vast.tobuf(flavour)


def vast_record(size):
    crc = crc32c(length := struct.pack("<Q", size))
    return length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@pytest.mark.parametrize(
    "start",
    [
        vast_member(tarfile.USTAR_FORMAT, 6 << 30),
        vast_member(tarfile.GNU_FORMAT, 9 << 30),
        vast_member(tarfile.PAX_FORMAT, 9 << 30),
        vast_record(6 << 30),
    ],
    ids=["ustar", "gnu", "pax", "tfrecord"],
)
def test_a_vast_claim_in_a_gzip_file_is_refused_before_it_is_unpacked(tmp_path, start, monkeypatch):
    monkeypatch.setenv("SHARDKIT_LIMITS", "unpacked_bytes=2e6")  # Reading on would trip this one.
    (shard := tmp_path / "x.gz").write_bytes(gzip.compress(start + bytes(4 << 20)))
    with pytest.raises(DataError, match="past the limit sample_bytes"):
        shardkit.open(shard, streaming=True)
    assert "past the limit sample_bytes" in shardkit.verify(shard).findings[0].message
