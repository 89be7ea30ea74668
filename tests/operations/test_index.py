import bz2
import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import pytest

import shardkit
from shardkit import DataError, UsageError
from tests.support import needs
from tests.support.cli import shardkit_cli


def their_index(tool, shard, tmp_path):
    needs.extra("dali")
    # -S keeps tfrecord2idx from importing TensorFlow.
    start = [sys.executable, "-S"] if tool == "tfrecord2idx" else []
    command = [*start, Path(sys.executable).with_name(tool), shard, tmp_path / "theirs"]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    return (tmp_path / "theirs").read_bytes()


def our_index(shard, tmp_path):
    shardkit.index(shard, tmp_path / "ours")
    return (tmp_path / "ours").read_bytes()


def make_tar(path, names, format=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=format) as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            content = b"" if name.endswith("/") else f"content of {name}".encode() * 30
            member.size, member.type = len(content), tarfile.REGTYPE if content else tarfile.DIRTYPE
            tar.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture
def tfrecord(tmp_path):
    needs.extra("tensorflow")
    import tensorflow as tf

    path = tmp_path / "train-00000-of-00001"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for size in (100, 0, 700, 35):
            writer.write(b"r" * size)
    return path


def test_same_text_as_tfrecord2idx(tfrecord, tmp_path):
    assert our_index(tfrecord, tmp_path) == their_index("tfrecord2idx", tfrecord, tmp_path) != b""
    tfrecord.write_bytes(b"")
    assert our_index(tfrecord, tmp_path) == their_index("tfrecord2idx", tfrecord, tmp_path)


@pytest.mark.parametrize("flavour", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_same_text_as_wds2idx(tmp_path, flavour):
    names = [
        "./d.1/",
        "./d.1/a.jpg",
        "./d.1/a.seg.PNG",
        ".h.x",
        "d/._b.x",
        "é.x",
        "é.y",
        "b.x",
        "é.x",
    ]
    shard = make_tar(tmp_path / "x.bin", names, flavour)
    assert our_index(shard, tmp_path) == their_index("wds2idx", shard, tmp_path)


def test_same_text_as_wds2idx_on_a_real_shard(real_data, tmp_path):
    for shard in (real_data / "shards/mpdata.tar", real_data / "shards/compressed.tar"):
        assert our_index(shard, tmp_path) == their_index("wds2idx", shard, tmp_path)


@pytest.mark.parametrize(("format", "tool"), [("tar", "wds2idx"), ("tfrecord", "tfrecord2idx")])
def test_convert_writes_the_same_index_as_the_tools(mixed, tmp_path, format, tool):
    shard = mixed[format] / f"shard-000001.{format}"
    assert Path(f"{shard}.idx").read_bytes() == their_index(tool, shard, tmp_path)


@pytest.mark.parametrize("flavour", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_dali_reads_what_wds2idx_gets_wrong(tmp_path, flavour):
    needs.extra("dali")
    from nvidia.dali import Pipeline, fn

    samples = ["two words.x", "d" * 80 + "/" + "n" * 60 + ".x", "last.x"]
    shard = make_tar(tmp_path / "x.tar", ["README", "__meta__/z.x", *samples], flavour)
    assert shardkit.index(shard).files[0].samples == 3
    pipeline = Pipeline(3, 1, None)
    with pipeline:
        pipeline.set_outputs(
            fn.readers.webdataset(paths=str(shard), index_paths=f"{shard}.idx", ext="x")
        )
    (batch,) = pipeline.run()
    assert [batch.at(n).tobytes() for n in range(3)] == [
        f"content of {s}".encode() * 30 for s in samples
    ]


def assert_refused(path, words):
    with pytest.raises(DataError, match=words) as caught:
        shardkit.index(path)
    assert path.name in str(caught.value)
    assert "offset" in str(caught.value)
    assert not Path(f"{path}.idx").exists()


def test_a_tfrecord_cut_anywhere_inside_a_record(tfrecord):
    whole = tfrecord.read_bytes()
    for size in set(range(1, len(whole))) - {116, 132, 848}:
        tfrecord.write_bytes(whole[:size])
        assert_refused(tfrecord, "cut")
    tfrecord.write_bytes(whole + b"abc")
    assert_refused(tfrecord, f"offset {len(whole)}")
    tfrecord.write_bytes(whole[:132] + b"\x01" + whole[133:])
    assert_refused(tfrecord, "record 2 fails its CRC.*offset 132")


def test_a_tar_cut_anywhere_or_damaged(tmp_path):
    shard = make_tar(tmp_path / "x.tar", ["a.x", "é.x", "c.x"])
    whole = shard.read_bytes()
    for size in [*range(0, 5120, 256), 511, 1000, 5119, len(whole) - 1]:
        shard.write_bytes(whole[:size])
        assert_refused(shard, "cut|empty")
    for place in (1024 + 3, 1024 + 130):
        shard.write_bytes(whole[:place] + b"7" + whole[place + 1 :])
        assert_refused(shard, "checksum.*offset 1024")
    shard.write_bytes(whole + whole)
    assert_refused(shard, "follows the end marker")
    assert_refused(make_tar(shard, ["a.x", "a.x"]), "twice")
    assert_refused(make_tar(shard, ["README"]), "no samples")
    assert_refused(make_tar(shard, []), "no samples")


@pytest.mark.parametrize(
    ("pack", "words"),
    [
        (lambda data: gzip.compress(data, mtime=0), "gzip"),
        (zlib.compress, "zlib"),
        (bz2.compress, "bzip2"),
        (lambda data: b"plain text\n" * 99, "not a tar"),
    ],
)
def test_compressed_and_foreign_files(tfrecord, pack, words):
    tfrecord.write_bytes(pack(tfrecord.read_bytes()))
    assert_refused(tfrecord, words)


def test_one_bad_file_fails_the_command_but_not_the_others(tfrecord, tmp_path):
    for name in ("tr.0001.tar", "tr.0002.tar"):
        make_tar(tmp_path / name, ["a.x"])
    (tmp_path / "cut.tar").write_bytes((tmp_path / name).read_bytes()[:700])
    (tmp_path / "notes.txt").write_text("not a shard")
    done = shardkit_cli("index", tmp_path, "--json", "--workers", 2, status=1)
    assert "cut.tar" in done.stderr
    assert [file["samples"] for file in json.loads(done.stdout)["files"]] == [0, 1, 1, 4]
    indexes = sorted(path.name for path in tmp_path.glob("*.idx"))
    assert indexes == ["tr.0001.tar.idx", "tr.0002.tar.idx", f"{tfrecord.name}.idx"]


@pytest.mark.parametrize(
    "name", ["train.idx", "train_idx", "idx_files/train-00000-of-00001.idx", "out"]
)
def test_the_old_tools_argument_order_is_explained(tfrecord, tmp_path, name):
    target = tmp_path / name
    for _ in range(2):  # Before the index exists, and after.
        assert f"-o {target}" in shardkit_cli("index", tfrecord, target, status=2).stderr
        shardkit.index(tfrecord, target)


def test_the_output_never_replaces_a_shard(tmp_path):
    first = make_tar(tmp_path / "a.tar", ["a.x"])
    second = shutil.copy(first, tmp_path / "b.tar")
    for files, output in [(first, first), (first, second), ([first, second], tmp_path / "one.idx")]:
        with pytest.raises(UsageError):
            shardkit.index(files, output)
    shardkit.index([first, second], f"{tmp_path}/indexes/", workers=1)
    assert sorted(os.listdir(tmp_path / "indexes")) == ["a.tar.idx", "b.tar.idx"]


def test_the_output_never_replaces_a_pipe_or_a_link(tmp_path):
    shard = make_tar(tmp_path / "a.tar", ["a.x"])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="not an index"):
        shardkit.index(shard, tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path / "real.idx")
    shardkit.index(shard, tmp_path / "link")
    assert (tmp_path / "real.idx").read_text().startswith("v1.2 1")
