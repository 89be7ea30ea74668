import shutil
import struct

import numpy as np
import pytest

import shardkit
from shardkit import DataError, Scalar, Text, UsageError
from tests.support import needs
from tests.support.sources import Listed, Mixed, Numbers, assert_same, encoded, picture

needs.extra("dali")

from nvidia.dali import Pipeline, fn

from shardkit.loaders.dali import FixedLength, VariableLength, epoch_iterator, reader_nodes


def build(*arguments, batch_size=4, decode=(), **options):
    pipeline = Pipeline(batch_size, 1, None)
    with pipeline:
        nodes = reader_nodes(*arguments, **options)
        nodes |= {name: fn.decoders.image(nodes[name]) for name in decode}
        pipeline.set_outputs(*nodes.values())
    return pipeline, list(nodes)


def read(*arguments, epochs=1, **options):
    pipeline, names = build(*arguments, **options)
    pipeline.build()
    samples = []
    for _ in range(epochs * -(-pipeline.epoch_size("reader") // 4)):
        outputs = pipeline.run()
        samples += [
            {n: np.array(o[row]) for n, o in zip(names, outputs, strict=True)} for row in range(4)
        ]
    return samples[: epochs * pipeline.epoch_size("reader")]


@pytest.mark.parametrize("format", ["tar", "tfrecord"])
def test_every_field_of_our_shards(mixed, format):
    for found, sample in zip(read(mixed[format], decode=["image"]), Mixed(23), strict=True):
        found |= {"caption": found["caption"].tobytes().decode(), "blob": found["blob"].tobytes()}
        assert found["label"].shape == found["weight"].shape == ()
        for name, field in Mixed.schema.items():
            assert_same(field, found[name], sample[name])


@pytest.mark.parametrize("format", ["tar", "tfrecord"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"random_shuffle": True, "initial_fill": 6, "seed": 3},
        {"stick_to_shard": False, "lazy_init": False, "read_ahead": True},
        {"prefetch_queue_depth": 2, "skip_cached_images": False},
    ],
)
def test_the_defaults_give_each_sample_once_an_epoch(mixed, format, options):
    ranks = [
        epoch_iterator(
            *build(mixed[format], ["label", "boxes"], shard_id=rank, num_shards=3, **options),
            ragged=["boxes"],
        )
        for rank in range(3)
    ]
    for _ in range(3):
        batches = [batch for rank in ranks for (batch,) in rank]
        assert sorted(label for batch in batches for label in batch["label"].tolist()) == list(
            range(23)
        )
        for batch in batches:
            assert [len(boxes) for boxes in batch["boxes"]] == (batch["label"] % 3).tolist()


def test_the_dense_iterator_and_a_missing_index(mixed, tmp_path):
    copy = shutil.copytree(
        mixed["tfrecord"], tmp_path / "copy", ignore=shutil.ignore_patterns("*.idx")
    )
    iterator = epoch_iterator(*build(copy, ["label"]))
    for _ in range(2):
        assert [label for (batch,) in iterator for label in batch["label"].tolist()] == list(
            range(23)
        )


def test_scalar_types_in_tfrecords(tmp_path):
    sample = {"uint64": 2**64 - 1, "int8": -3, "bool": True, "float16": 0.5, "float32": 1.5}
    shardkit.convert(
        Listed({name: Scalar(name) for name in sample}, [sample]), tmp_path, "tfrecord"
    )
    (found,) = read(tmp_path)
    assert {value.dtype.name: value.item() for value in found.values()} == sample


def write_tar(path, samples):
    needs.extra("webdataset")
    import webdataset

    with webdataset.TarWriter(str(path)) as sink:
        for number, sample in enumerate(samples):
            sink.write({"__key__": f"s{number}", **sample})
    return path


def test_another_tools_tar_with_mixed_images_and_text_labels(tmp_path):
    pixels = picture(0, 8, 8)
    labels = [b"0", b"7", b"-1", b"1234\n", b" 42", b"9223372036854775807"]
    samples = [
        {"png" if n % 2 else "jpg": encoded(pixels, "PNG"), "cls": c} for n, c in enumerate(labels)
    ]
    found = read(write_tar(tmp_path / "x.tar", samples), decode=["jpg"])
    assert [sample["cls"].item() for sample in found] == list(map(int, labels))
    assert all(np.array_equal(sample["jpg"], pixels) for sample in found)
    assert list(read(tmp_path, {"image": "jpg;png"})[0]) == ["image"]


@pytest.mark.parametrize("label", [b"cat", b"", b"1 2", b"1.5", b"1-", b"9" * 20])
def test_a_cls_that_is_no_integer_fails(tmp_path, label):
    with pytest.raises((RuntimeError, ValueError), match="cls"):
        read(write_tar(tmp_path / "x.tar", [{"cls": b"1"}, {"cls": label}]))


def test_a_missing_member_fails(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?i)underful|missing"):
        read(write_tar(tmp_path / "x.tar", [{"cls": 1, "txt": "a"}, {"cls": 2}]))


def write_examples(path, records):
    needs.extra("tensorflow")
    import tensorflow as tf

    def feature(values):
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        return {kind: {"value": values}}

    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            features = {name: feature(values) for name, values in record.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    return path


@pytest.mark.parametrize(
    "options",
    [{}, {"random_shuffle": True, "initial_fill": 5, "seed": None}, {"shuffle_after_epoch": True}],
)
def test_absent_features_are_empty_or_default_and_stay_with_their_record(tmp_path, options):
    def record(n):
        volume = np.full((1 + n % 2, 2, 3), n, "float16")
        always = {"id": [n], "volume": [volume.tobytes()], "shape": list(volume.shape)}
        boxes = {"boxes": [float(n)] * 4 * (n % 3)} if n % 3 else {}
        return always | boxes | ({"pair": [n, -n], "note": [b"odd"]} if n % 2 else {})

    for part in range(3):
        write_examples(tmp_path / f"x-{part}-of-3", map(record, range(8 * part, 8 * part + 8)))
    features = {
        "id": FixedLength("int64"),
        "boxes": VariableLength("float32", row=(4,)),
        "pair": FixedLength("int64", (2,), default=-7),
        "note": FixedLength("bytes", default="none"),
        "never": VariableLength("int64"),
        "volume": FixedLength("bytes", view_as="float16", shape_from="shape"),
    }
    found = read(tmp_path, features=features, epochs=3, **options)
    assert sorted(int(sample["id"]) for sample in found) == sorted([*range(24)] * 3)
    for sample in found:
        n = int(sample["id"])
        assert np.array_equal(sample["boxes"], np.full((n % 3, 4), n))
        assert sample["pair"].tolist() == ([n, -n] if n % 2 else [-7, -7])
        assert sample["note"].tobytes() == (b"odd" if n % 2 else b"none")
        assert sample["never"].shape == (0,)
        assert np.array_equal(sample["volume"], np.full((1 + n % 2, 2, 3), n))


@pytest.mark.parametrize(
    ("second", "spec", "words"),
    [
        ({"y": [1]}, FixedLength("int64", (2,)), "absent"),
        ({"x": [1]}, FixedLength("int64", (2,), default=0), "1 values, not 2"),
        ({"x": [1.0, 2.0]}, FixedLength("int64", (2,)), "float list, not int64"),
        ({"x": [b"1"]}, VariableLength("int64"), "bytes list, not int64"),
        ({"x": [1, 2, 3]}, VariableLength("int64", (2,)), "not rows of"),
    ],
)
def test_what_dali_would_fill_with_garbage_is_an_error(tmp_path, second, spec, words):
    path = write_examples(tmp_path / "x.tfrecord", [{"x": [1, 300]}, second])
    with pytest.raises(DataError, match=f"x.tfrecord, record 1 .*'x'.*{words}"):
        read(path, features={"x": spec})


def test_image_folders(tmp_path):
    for number, name in enumerate(["b/0.png", "a/1.png", "b/2.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(np.full((2, 2, 3), number, "uint8"), "PNG"))
    found = read(tmp_path, decode=["image"])
    assert [(s["image"].max(), s["label"]) for s in found] == [(1, 0), (0, 1), (2, 1)]


def test_recordio_files_with_no_index(tmp_path):
    def part(flag, data):
        return struct.pack("<II", 0xCED7230A, flag << 29 | len(data)) + data + bytes(-len(data) % 4)

    def head(label):
        return struct.pack("<IfQQ", 0, label, 0, 0)

    (tmp_path / "a.rec").write_bytes(
        part(0, head(1) + b"first") + part(1, head(2) + b"left") + part(3, b"right")
    )
    (tmp_path / "b.rec").write_bytes(part(0, head(3) + b"third"))
    found = [(sample["label"].item(), sample["image"].tobytes()) for sample in read(tmp_path)]
    assert found == [(1, b"first"), (2, b"left\x0a\x23\xd7\xceright"), (3, b"third")]
    (tmp_path / "b.rec").write_bytes(part(0, head(3) + b"third")[:-5])
    with pytest.raises(DataError, match=r"b\.rec.*cut short"):
        read(tmp_path)


@pytest.mark.parametrize(
    "flag", [b"\x38\x01", b"\x38\x00", b""], ids=["encoded", "raw", "raw with no flag"]
)
def test_caffe_lmdb(tmp_path, flag):
    needs.extra("lmdb")
    import lmdb

    pictures, is_encoded = [picture(n, 2, 3) for n in range(3)], flag == b"\x38\x01"
    with lmdb.open(str(tmp_path), map_size=10**6) as database, database.begin(write=True) as write:
        for label, pixels in enumerate(pictures):
            data = (
                encoded(pixels, "PNG") if is_encoded else pixels.transpose(2, 0, 1)[::-1].tobytes()
            )
            write.put(
                b"%03d" % label, bytes([8, 3, 16, 2, 24, 3, 34, len(data), *data, 40, label]) + flag
            )
    found = read(tmp_path, decode=["image"] * is_encoded)
    assert [sample["label"].item() for sample in found] == [0, 1, 2]
    assert np.array_equal([sample["image"] for sample in found], pictures)


def test_what_cannot_be_read_says_what_to_do(mixed, tmp_path):
    with pytest.raises(UsageError, match="use DaliLoader"):
        read(mixed["beton"])
    with pytest.raises(UsageError, match="features="):
        read(write_examples(tmp_path / "x.tfrecord", [{"x": [1]}]))
    shardkit.convert(Numbers(9).map(lambda _: {"t": "x"}, {"t": Text()}), tmp_path / "cut")
    (tmp_path / "cut/shard-000000.tar").write_bytes(bytes(700))
    with pytest.raises(DataError, match="cut short"):
        read(tmp_path / "cut")


def test_the_iterator_takes_uint16(mixed):
    (batch,) = next(epoch_iterator(*build(mixed["tar"], ["volume"]), ragged=["volume"]))
    assert np.array_equal(batch["volume"][1], Mixed(23)[1]["volume"])
