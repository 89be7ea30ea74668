"""Other tools' shards whose plain reading would be wrong."""

import struct
import tarfile

import numpy as np
import pytest

import shardkit
from shardkit import Array, Bytes, DataError, Image, Scalar
from tests.support import needs
from tests.support.foreign import write_examples, write_tar
from tests.support.sources import encoded, picture


@pytest.fixture(scope="module")
def tf():
    needs.extra("tensorflow")
    import tensorflow

    return tensorflow


def test_serialised_tensors_are_their_arrays(tmp_path, tf):
    dtypes = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    dtypes += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    samples = [
        {dtype: (np.arange(600).reshape(2, 300) * n % 100).astype(dtype) for dtype in dtypes}
        | {"boxes": np.ones((n, 4), "float32"), "number": np.int64(n), "one": np.array([n])}
        | {"half": tf.constant([1.5, -n], tf.bfloat16)}
        for n in range(3)
    ]
    examples = [
        {name: [tf.io.serialize_tensor(value).numpy()] for name, value in sample.items()}
        for sample in samples
    ]
    data = shardkit.open(write_examples(tmp_path / "x.tfrecord", examples))
    assert all(data.schema[dtype] == Array(dtype, (2, 300)) for dtype in dtypes)
    assert data.schema["boxes"] == Array("float32", (None, 4))
    assert (data.schema["number"], data.schema["one"]) == (Scalar(), Array("int64", (1,)))
    for n, sample in enumerate(samples):
        for name, value in (sample | {"half": [1.5, -n]}).items():
            assert np.array_equal(data[n][name], value), name
    assert shardkit.open(tmp_path, raw=["boxes"])[1]["boxes"] == examples[1]["boxes"][0]


def test_a_schema_never_takes_the_header_of_a_tensor_for_data(tmp_path, tf):
    values = np.arange(300, dtype="float32")
    tensors = {"x": values, "words": ["a", "bc"]}
    example = {name: [tf.io.serialize_tensor(value).numpy()] for name, value in tensors.items()}
    almost = example["x"][0] + b"\xff"
    path = write_examples(tmp_path / "x.tfrecord", [example | {"almost": [almost]}])

    def read(name, field):
        return shardkit.open(path, schema={name: field})[0][name]

    assert np.array_equal(read("x", Array("float32", (None,))), values)
    assert np.array_equal(read("x", Array("float32", (None, 4))), values.reshape(-1, 4))
    assert read("almost", Array("uint8", (None,))).tobytes() == almost
    assert shardkit.open(path).schema["words"] == Bytes()
    with pytest.raises(DataError, match="tensor of strings; read it as Bytes"):
        read("words", Array("uint8", (None,)))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_empty_tar_among_good_ones_is_passed_over(tmp_path, mode):
    write_tar(tmp_path / "0.tar", {}, mode=mode)
    write_tar(tmp_path / "1.tar", {"a.cls": b"1", "b.cls": b"2"}, mode=mode)
    with tarfile.open(tmp_path / "2.tar", mode) as only_a_folder:
        only_a_folder.add(tmp_path, "folder", recursive=False)
    for _ in ("surveyed", "cached"):
        data = shardkit.open(tmp_path, streaming=True)
        assert [data[n]["cls"] for n in range(len(data))] == [1, 2]
        assert data.notes == [
            "0.tar: it holds no samples, and is passed over (and so for 1 more file)"
        ]
    report = shardkit.verify(tmp_path, deep=True, workers=1)
    assert report.ok
    assert str(report).count("it holds no samples") == 2
    with pytest.raises(DataError, match="holds no samples"):
        shardkit.open(tmp_path / "0.tar", streaming=True)


@pytest.mark.parametrize("size", [0, 512, 1 << 20])
def test_a_failed_copy_is_not_an_empty_tar(tmp_path, size):
    write_tar(tmp_path / "0.tar", {"a.cls": b"1"})
    (tmp_path / "1.tar").write_bytes(bytes(size))
    with pytest.raises(DataError, match=r"1\.tar"):
        shardkit.open(tmp_path)


@pytest.mark.parametrize(
    ("stems", "are_merged"),
    [
        (["tile_45.25_7.5", "tile_45.25_7.6"], True),
        (["tile_45.25", "tile_45.75", "tile_46.25", "tile_46.75"], True),
        (["cat.0", "cat.1", "dog.0", "dog.1"], True),
        (["a_jpg.rf.fe1", "a_jpg.rf.c07", "b_jpg.rf.d9a"], True),
        (["a.left", "a.right"], False),
        (["a.view1", "a.view2", "b.view1", "b.view2"], False),
        (["v1.0/a", "v1.1/a"], False),
    ],
)
def test_names_that_merge_samples_are_reported(tmp_path, caplog, stems, are_merged):
    members = {f"{stem}.{end}": b"1" for stem in stems for end in ("txt", "cls")}
    path = write_tar(tmp_path / "x.tar", members)
    words = f"'{stems[0]}.txt' and '{stems[1]}.txt' are fields of one sample"
    assert (words in "".join(shardkit.open(path).notes)) == are_merged
    assert (words in caplog.text) == are_merged
    assert (words in str(shardkit.verify(path, workers=1))) == are_merged


def test_dots_are_named_as_the_cause_of_too_many_fields(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDKIT_LIMITS", "fields=3")
    path = write_tar(tmp_path / "x.tar", {f"cat.{n}.cls": b"1" for n in range(5)})
    with pytest.raises(DataError, match=r"first dot.*past the limit"):
        shardkit.open(path)


def write_records(path, records):
    frames = (struct.pack("<II", 0xCED7230A, len(r)) + r + bytes(-len(r) % 4) for r in records)
    path.write_bytes(b"".join(frames))
    return path


def ranged(id, first, end):
    return struct.pack("<IfQQff", 2, 0, id, 0, first, end)


JPEG = encoded(picture(0, 8, 8))
FACES = [struct.pack("<IfQQ", 0, n // 2, n + 1, 0) + JPEG for n in range(4)]
HEADER, IDENTITIES = [ranged(0, 5, 7)], [ranged(5, 1, 3), ranged(6, 3, 5)]


@pytest.mark.parametrize(
    "records",
    [HEADER + FACES + IDENTITIES, FACES + HEADER + IDENTITIES, FACES + IDENTITIES + HEADER],
    ids=["header first", "header between", "header last"],
)
def test_the_tables_of_a_face_recordio_are_not_samples(tmp_path, records):
    path = write_records(tmp_path / "train.rec", records)
    data = shardkit.open(path)
    assert dict(data.schema) == {"image": Image(), "label": Scalar(), "id": Scalar()}
    found = [(data[n]["id"], data[n]["label"]) for n in range(len(data))]
    assert found == [(1, 0), (2, 0), (3, 1), (4, 1)]
    assert "header and 2 identity records" in data.notes[0]
    assert "DALI takes them for samples" in str(shardkit.verify(path, workers=1))


def test_other_records_without_an_image_stay_samples(tmp_path):
    data = shardkit.open(write_records(tmp_path / "x.rec", FACES + IDENTITIES))
    assert [data[n]["image"] is None for n in range(len(data))] == [False] * 4 + [True] * 2
