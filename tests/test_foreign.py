"""Shards with no manifest, written by the real webdataset, TensorFlow and FFCV."""

import gzip
import json
import os
import pickle
import shutil
import struct
import tarfile

import numpy as np
import PIL.Image
import pytest
from crc32c import crc32c

import shardkit
from recipes.imagenet_readers import legacy
from shardkit import Array, Bytes, DataError, Image, Nullable, SampleError, Scalar, Text, UsageError
from shardkit.loaders import Loader
from shardkit.storage import inflating
from shardkit.storage.reading import OpenFile
from tests.support import needs, scenes
from tests.support.cli import shardkit_cli
from tests.support.foreign import npy, write_examples, write_tar, write_webdataset
from tests.support.sources import encoded, picture, pillow_pixels, rows

JPEGS = [encoded(picture(n, 16, 24)) for n in range(6)]


def mask(n):
    return (np.arange(16 * 24).reshape(16, 24) * (n + 1)).astype("uint16")


@pytest.fixture
def tar(tmp_path):
    samples = [
        {
            "__key__": f"dir.1/s {n}",
            "jpg": JPEGS[n],
            "cls": n,
            "json": {"n": n},
            "seg.png": encoded(mask(n), "PNG"),
            "pose.npy": np.full((n, 2), n, "float32"),
            "pkl": pickle.dumps(n),
        }
        | ({"txt": "é"} if n % 2 else {})
        for n in range(6)
    ]
    return write_webdataset(tmp_path / "x.tar", samples)


def assert_is_the_tar(data):
    assert len(data) == 6
    for n, sample in enumerate(data):
        assert (sample["__key__"], sample["cls"], json.loads(sample["json"])) == (
            f"dir.1/s {n}",
            n,
            {"n": n},
        )
        assert (sample["txt"], sample["pkl"]) == ("é" if n % 2 else None, pickle.dumps(n))
        assert np.array_equal(sample["jpg"], pillow_pixels(JPEGS[n]))
        assert np.array_equal(sample["seg.png"], mask(n))
        assert np.array_equal(sample["pose.npy"], np.full((n, 2), n))


def test_a_tar_by_webdataset(tar):
    data = shardkit.open(tar)
    assert_is_the_tar(data)
    assert (data.schema["txt"], data.schema["pose.npy"]) == (
        Nullable(Text()),
        Array("float32", (None, 2)),
    )
    (batch,) = Loader(pickle.loads(pickle.dumps(data)), 6, shuffle=False)
    assert (batch["jpg"].shape, batch["txt"][:2]) == ((6, 16, 24, 3), [None, "é"])


def test_through_every_format_and_back(tar, tmp_path):
    source = tar
    for format in ("tfrecord", "beton", "tar"):
        shardkit_cli(
            "convert", "shards", source, "--format", format, "-o", source := tmp_path / format
        )
        assert_is_the_tar(shardkit.open(source))
    with tarfile.open(source / "shard-000000.tar") as found:
        assert found.extractfile("dir.1/s%203.jpg").read() == JPEGS[3]
        assert found.extractfile("dir.1/s%203.cls").read() == b"3"
    assert not list(tmp_path.glob("*.idx"))


def test_merging_renaming_choosing_and_shuffling(tar, tmp_path):
    other = write_tar(tmp_path / "y.tar", {"k.jpg": JPEGS[0], "k.cls": b"9\n"})
    options = [
        "--fields",
        "jpg,cls",
        "--rename",
        "jpg=image,cls=label",
        "--shuffle",
        "--shard-samples",
        4,
    ]
    shardkit_cli("convert", "shards", tar, other, *options, "-o", tmp_path / "out")
    data = shardkit.open(tmp_path / "out")
    labels = [sample["label"] for sample in data]
    assert (list(data.schema), data.shard_counts) == (["image", "label"], [4, 3])
    assert labels != sorted(labels) == [0, 1, 2, 3, 4, 5, 9]
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


@pytest.mark.parametrize("flavour", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("count", [2, 300])
def test_long_names_in_each_kind_of_tar(tmp_path, flavour, count):
    names = [f"{n}" for n in range(count)] + ["d" * 80 + "/" + "n" * 60]
    data = shardkit.open(
        write_tar(tmp_path / "x.tar", {f"{n}.TXT": n.encode() for n in names}, flavour)
    )
    assert [(sample["__key__"], sample["txt"]) for sample in data] == [(n, n) for n in names]


def test_a_tar_inside_a_tar_is_one_member(tmp_path):
    inner = write_tar(tmp_path / "inner", {f"{n}.x": b"1" for n in range(40)}).read_bytes()
    data = shardkit.open(write_tar(tmp_path / "x.tar", {"a.tar": inner, "b.tar": b""}))
    assert [sample["tar"] for sample in data] == [inner, b""]


def test_tif_members_are_arrays_and_jpg_or_png_one_field(tmp_path):
    values = scenes.pixels((5, 8, 9), "int16")
    tiff = scenes.scene(tmp_path / "x.tif", values).read_bytes()
    png = encoded(picture(0, 8, 8), "PNG")
    data = shardkit.open(
        write_tar(
            tmp_path / "x.tar", {"a.tif": tiff, "a.jpg": JPEGS[0], "b.tif": tiff, "b.png": png}
        )
    )
    assert list(data.schema) == ["tif", "jpg"]
    assert np.array_equal(data[1]["tif"], values)
    assert np.array_equal(data[1]["jpg"], picture(0, 8, 8))
    assert shardkit.open(tmp_path / "x.tar", raw=["tif"])[0]["tif"] == tiff


def test_nothing_is_unpickled(tmp_path):
    content = npy(np.array([{}]))
    path = write_tar(tmp_path / "x.tar", {"a.npy": content})
    assert shardkit.open(path)[0]["npy"] == content
    with pytest.raises(SampleError, match="never unpickled"):
        shardkit.open(path, schema={"npy": Array("int64", (1,))})[0]


def test_the_real_shards(real_data, tmp_path):
    folder = shutil.copytree(real_data / "shards", tmp_path / "in")
    with pytest.raises(DataError, match="convert it first"):
        shardkit.open(folder / "sample.tgz")
    for name in ("sample.tgz", "mpdata.tar", "compressed.tar"):
        shardkit.convert(shardkit.open(folder / name, streaming=True), tmp_path / name)
        with (
            tarfile.open(folder / name) as theirs,
            tarfile.open(tmp_path / name / "shard-000000.tar") as ours,
        ):
            files = [member for member in theirs if member.isfile()]
            assert {m.name: theirs.extractfile(m).read() for m in files} == {
                m.name: ours.extractfile(m).read() for m in ours
            }


def test_members_that_are_not_adjacent_are_regrouped(tmp_path, caplog):
    path = write_tar(
        tmp_path / "x.tar", {"a.txt": b"A", "b.txt": b"B", "a.cls": b"1", "b.cls": b"2"}
    )
    assert "not adjacent" in shardkit.verify(path).findings[0].cause
    assert [(s["txt"], s["cls"]) for s in shardkit.open(path)] == [("A", 1), ("B", 2)]
    assert "regrouped" in caplog.text


EXAMPLES = [
    {
        "image/encoded": [JPEGS[n]],
        "label": [n - 1],
        "boxes": [0.5] * 4 * n,
        "name": [b"n%d" % n],
        "tags": [b"a", b"b"][: 1 + n % 2],
        "raw": [np.arange(4, dtype="<u2").tobytes()],
    }
    | ({"extra": [2.5]} if n == 1 else {})
    for n in range(4)
]
del EXAMPLES[0]["boxes"]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecords_by_tensorflow(tmp_path, compression):
    path = write_examples(tmp_path / "train-00000-of-00001", EXAMPLES, compression)
    if compression:
        with pytest.raises(DataError, match="convert it first"):
            shardkit.open(path)
        shardkit_cli("convert", "shards", path, "-o", path := tmp_path / "out")
    for n, sample in enumerate(data := shardkit.open(path)):
        assert (sample["label"], sample["name"], sample["extra"]) == (
            n - 1,
            f"n{n}",
            2.5 if n == 1 else None,
        )
        assert (sample["boxes"].tolist(), json.loads(sample["tags"])) == (
            [0.5] * 4 * n,
            ["a", "b"][: 1 + n % 2],
        )
        assert np.array_equal(sample["image/encoded"], pillow_pixels(JPEGS[n]))
    assert (len(data), data[3]["__key__"], data.schema["raw"]) == (
        4,
        "train-00000-of-00001:3",
        Bytes(),
    )


def test_a_given_schema_shapes_the_values(tmp_path):
    path = write_examples(tmp_path / "x.tfrecord", EXAMPLES)
    schema = {
        "boxes": Array("float32", (None, 4)),
        "raw": Array("uint16", (2, 2)),
        "extra": Scalar("float32"),
    }
    sample = shardkit.open(path, schema=schema)[1]
    assert (sample["boxes"].shape, sample["raw"].tolist()) == ((1, 4), [[0, 1], [2, 3]])
    with pytest.raises(SampleError, match="'extra': the sample lacks it"):
        shardkit.open(path, schema=schema)[0]


def test_lists_that_are_not_packed(tmp_path):
    def nested(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def masked(data):
        return struct.pack("<I", ((crc32c(data) >> 15 | crc32c(data) << 17) + 0xA282EAD8) % 2**32)

    floats = nested(2, b"".join(b"\x0d" + struct.pack("<f", value) for value in (1.5, 2)))
    entries = [
        nested(1, b"f") + nested(2, floats),
        nested(2, nested(3, b"\x08\x01\x08\xac\x02")) + nested(1, b"i"),
    ]
    payload = nested(1, b"".join(nested(1, entry) for entry in entries))
    length = struct.pack("<Q", len(payload))
    (tmp_path / "x").write_bytes(length + masked(length) + payload + masked(payload))
    (sample,) = shardkit.open(tmp_path / "x")
    assert (sample["f"].tolist(), sample["i"].tolist()) == ([1.5, 2], [1, 300])


def test_a_record_that_fails_its_crc_is_never_delivered(tmp_path):
    path = write_examples(tmp_path / "x.tfrecord", EXAMPLES)
    path.write_bytes(path.read_bytes().replace(JPEGS[2], JPEGS[2][::-1]))
    with pytest.raises(SampleError, match="record 2 fails its CRC"):
        list(shardkit.open(path))
    assert (
        shardkit.convert(shardkit.open(path), tmp_path / "out", on_error="skip").manifest.samples
        == 3
    )


def test_betons_by_ffcv_with_every_field(tmp_path):
    needs.extra("ffcv")
    import torch
    from ffcv import DatasetWriter, fields

    def sample(n):
        vector = np.arange(3, dtype="float32") + n
        return (
            picture(n, 16, 24),
            picture(n, 8, 8 + n),
            n,
            n / 4,
            np.arange(n + 1, dtype="uint8"),
            {"n": n},
            vector,
            torch.full((2,), n),
        )

    for part, numbers in enumerate([range(3), range(3, 5)]):
        kinds = {
            "photo": fields.RGBImageField("jpg", jpeg_quality=100),
            "raw": fields.RGBImageField("raw"),
            "number": fields.IntField(),
            "real": fields.FloatField(),
            "blob": fields.BytesField(),
            "meta": fields.JSONField(),
            "vector": fields.NDArrayField(np.dtype("float32"), (3,)),
            "tensor": fields.TorchTensorField(torch.int64, (2,)),
        }
        DatasetWriter(
            str(tmp_path / f"{part}.beton"), kinds, 1 << 21, num_workers=1
        ).from_indexed_dataset(list(map(sample, numbers)))
    found = rows(Loader(shardkit.open(tmp_path), 2, shuffle=False))
    assert [row["__key__"] for row in found[2:4]] == ["0.beton:2", "1.beton:0"]
    for n, row in enumerate(found):
        photo, raw, number, real, blob, meta, vector, tensor = sample(n)
        assert (row["number"], row["real"], row["blob"], json.loads(row["meta"])) == (
            number,
            real,
            blob.tobytes(),
            meta,
        )
        assert [row["raw"].tolist(), row["vector"].tolist(), row["tensor"].tolist()] == [
            raw.tolist(),
            vector.tolist(),
            tensor.tolist(),
        ]
        assert np.abs(row["photo"].astype(int) - photo).mean() < 6
    assert shardkit.verify(tmp_path, with_readers=["ffcv"], workers=1).findings == []


def test_recordio_and_its_index(tmp_path):
    with_magic = JPEGS[1] + bytes(-len(JPEGS[1]) % 4) + b"\x0a\x23\xd7\xce" + b"tail"
    legacy.write_recordio(tmp_path / "x.rec", [(JPEGS[0], 5), (with_magic, 7)])
    theirs = (tmp_path / "x.idx").read_text()
    assert [(s["label"], s["image"]) for s in shardkit.open(tmp_path, raw=["image"])] == [
        (5, JPEGS[0]),
        (7, with_magic),
    ]
    shardkit.index(tmp_path / "x.rec")
    assert (tmp_path / "x.rec.idx").read_text() == theirs


@pytest.mark.parametrize("raw", [False, True])
def test_caffe_lmdb(tmp_path, raw):
    needs.extra("lmdb")
    legacy.write_lmdb(tmp_path / "db", [(JPEGS[n], n) for n in range(3)], raw)
    shardkit.convert(
        data := shardkit.open(tmp_path / "db"), tmp_path / "out", shard_samples=1, workers=2
    )
    for found in (data, shardkit.open(tmp_path / "out")):
        assert [(s["__key__"], s["label"]) for s in found] == [(f"{n:08}", n) for n in range(3)]
        assert np.array_equal(found[2]["image"], pillow_pixels(JPEGS[2]))
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/data.mdb").write_bytes((tmp_path / "db/data.mdb").read_bytes()[:8192])
    with pytest.raises(DataError, match="cut short"):
        shardkit.open(tmp_path / "cut")


@pytest.mark.parametrize("name", ["x.{}.idx", "x.idx", "x_idx", "idx_files/x.{}.idx"])
@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_an_index_that_fits_is_used_and_another_is_not(tmp_path, name, kind, caplog, monkeypatch):
    def write(path, count):
        if kind == "tar":
            return write_webdataset(path, [{"__key__": f"{n}", "cls": n} for n in range(count)])
        return write_examples(path, [{"cls": [n]} for n in range(count)])

    shard, index = write(tmp_path / f"x.{kind}", 3), tmp_path / name.format(kind)
    shardkit.index(shard, index)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / ".cache"))
    assert [sample["cls"] for sample in shardkit.open(shard)] == [0, 1, 2]
    assert [
        p for p in tmp_path.rglob("*") if p.is_file() and p.read_bytes() == index.read_bytes()
    ] == [index]
    assert cache.exists()
    assert [sample["cls"] for sample in shardkit.open(write(shard, 4))] == [0, 1, 2, 3]
    assert "does not fit" in caplog.text
    assert [finding.path for finding in shardkit.verify(shard).findings] == [str(index)]


def test_read_only_data_gets_its_index_in_the_cache(tar, tmp_path):
    tmp_path.chmod(0o555)
    assert (len(shardkit.open(tar)), os.listdir(tmp_path)) == (6, ["x.tar"])
    tmp_path.chmod(0o755)
    shardkit.open(shutil.copy(tar, tmp_path / "y.tar"))
    assert (tmp_path / "y.tar.idx").exists()


def test_splits_are_not_mixed(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/manifest.json").write_text('{"made by": "another tool"}')
    for name in ("train-0.tar", "train-1.tar", "val-0.tar"):
        write_tar(tmp_path / "in" / name, {f"{name[:-4]}.cls": b"1"})
    with pytest.raises(UsageError, match="splits train, val"):
        shardkit.open(tmp_path / "in")
    shardkit_cli("convert", "shards", tmp_path / "in", "-o", tmp_path / "out")
    assert {n: len(d) for n, d in shardkit.open_splits(tmp_path / "out").items()} == {
        "train": 2,
        "val": 1,
    }


def test_a_cut_file_fails_or_is_skipped(tar, tmp_path):
    (tmp_path / "cut.tar").write_bytes(tar.read_bytes()[:5000])
    command = ["convert", "shards", tmp_path / "*.tar", "-o", tmp_path / "out"]
    assert "cut.tar" in shardkit_cli(*command, status=1).stderr
    assert "Skipped 1 input" in shardkit_cli(*command, "--on-error", "skip").stdout


def test_any_range_of_a_gzip_file(tmp_path, monkeypatch):
    for name, size in (
        ("_INPUT_BYTES", 300),
        ("_PIECE_BYTES", 1000),
        ("_CHECKPOINT_BYTES", 2000),
        ("_MOST_CHECKPOINTS", 8),
    ):
        monkeypatch.setattr(inflating, name, size)
    rng = np.random.default_rng(0)
    content = rng.integers(0, 4, 60_000, "uint8").tobytes() + bytes(30_000)
    (tmp_path / "x").write_bytes(
        gzip.compress(content[:777]) + gzip.compress(content[777:]) + bytes(900)
    )
    file = inflating.InflatedFile(OpenFile(tmp_path / "x"))
    assert file.size == len(content)
    for start, stop in np.sort(rng.integers(0, len(content) + 1, (200, 2))).tolist():
        assert file.read(start, stop - start) == content[start:stop]


def test_alpha_is_not_dropped_without_a_word(tmp_path):
    path = write_tar(tmp_path / "x.tar", {"a.png": encoded(PIL.Image.new("RGBA", (2, 2)), "PNG")})
    data = shardkit.open(path)
    assert data.schema["png"] == Image()
    assert "alpha" in str(shardkit.convert(data, tmp_path / "out"))


def test_a_dataset_inside_their_folder_hides_nothing(tar, tmp_path):
    for words in ("Wrote 6", "Nothing to do"):
        assert words in shardkit_cli("convert", "shards", tmp_path, "-o", tmp_path / "out").stdout
    (tmp_path / "y.tar.zst").write_bytes(b"\x28\xb5\x2f\xfd")
    assert "unzstd" in shardkit.verify(tmp_path, workers=1).findings[0].remedy


def test_one_odd_mask_does_not_turn_the_others_into_colours(tmp_path):
    masks = {f"{n}.seg.png": encoded(mask(n).astype("uint8"), "PNG") for n in range(3)}
    data = shardkit.open(
        write_tar(tmp_path / "x.tar", masks | {"z.seg.png": encoded(picture(0, 16, 24), "PNG")})
    )
    assert np.array_equal(data[0]["seg.png"], mask(0).astype("uint8"))
    with pytest.raises(SampleError, match=r"'z'.*shape"):
        data[3]


def test_a_raw_byte_is_not_a_digit(tmp_path):
    path = write_examples(tmp_path / "x.tfrecord", [{"label": [b"7"]}])
    assert shardkit.open(path, schema={"label": Scalar("uint8")})[0]["label"] == 55
