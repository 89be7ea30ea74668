"""A call of DALI's TFRecord reader gives the same through `reader_nodes`."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from shardkit import DataError, UsageError
from shardkit.formats.protobuf import encode_varint, wrap
from shardkit.formats.tfrecord.framing import frame
from tests.support import needs

needs.extra("dali")

from nvidia.dali import fn, pipeline_def, tfrecord
from nvidia.dali.tfrecord import FixedLenFeature, VarLenFeature

from shardkit.loaders.dali import FixedLength, VariableLength, reader_nodes

FEATURES = {
    "id": FixedLenFeature([1], tfrecord.int64, -1),
    "weight": FixedLenFeature([], tfrecord.float32, 0.0),
    "grid": FixedLenFeature([2, 2], tfrecord.int64, 0),
    "image": FixedLenFeature((), tfrecord.string, ""),
    "names": FixedLenFeature([1], tfrecord.string, ""),
    "labels": VarLenFeature(tfrecord.int64, 0),
    "boxes": VarLenFeature([2, 2], tfrecord.float32, 0.0),
}


def message(number, *parts):
    return wrap(number, sum(map(len, parts))) + b"".join(parts)


def feature(values):
    if isinstance(values[0], bytes):
        return message(1, *(message(1, value) for value in values))
    if isinstance(values[0], float):
        return message(2, message(1, np.array(values, "<f4").tobytes()))
    return message(3, message(1, *map(encode_varint, values)))


def write_examples(path, records):
    """A TFRecord, and beside it the index that DALI's `tfrecord2idx` would write."""
    with path.open("wb") as file, open(f"{path}.idx", "w") as index:
        for features in records:
            entries = [
                message(1, message(1, name.encode()), message(2, feature(values)))
                for name, values in features.items()
            ]
            start = file.tell()
            file.writelines(frame([message(1, *entries)]))
            print(start, file.tell() - start, file=index)
    return path


def write_tar(path, labels):
    with tarfile.open(path, "w") as tar:
        for label in labels:
            member = tarfile.TarInfo(f"s{label}.cls")
            member.size = 1
            tar.addfile(member, io.BytesIO(b"%d" % label))
    return path


def names_of(n):
    return [b"cat", b"zebra", b"ox"][: 1 + n % 3]


def record(n):
    always = {
        "id": [n],
        "weight": [n / 4],
        "grid": [n, -n, 300, 0],
        "image": [b"x" * (n + 1)],
        "names": names_of(n),
        "labels": [n] * (1 + n % 3),
        "boxes": [float(n)] * 4 * (1 + n % 3),
    }
    return always | ({"odd": [n], "pair": [b"a", b"bcd"]} if n % 2 else {})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two TFRecords, out of the order of their names."""
    folder = tmp_path_factory.mktemp("records")
    paths = [
        str(write_examples(folder / name, map(record, numbers)))
        for name, numbers in [("b.tfrecord", range(4)), ("a.tfrecord", range(4, 8))]
    ]
    return {"path": paths, "index_path": [f"{path}.idx" for path in paths]}


def read(reader, count=8, **arguments):
    names = []

    @pipeline_def(batch_size=count, num_threads=1, device_id=None)
    def graph():
        nodes = reader(**arguments)
        names.extend(nodes)
        return tuple(nodes.values())

    outputs = graph().run()
    return {name: list(map(np.array, rows)) for name, rows in zip(names, outputs, strict=True)}


def assert_as_dali(**arguments):
    ours, theirs = read(reader_nodes, **arguments), read(fn.readers.tfrecord, **arguments)
    assert list(ours) == list(theirs)
    for name in theirs:
        for found, expected in zip(ours[name], theirs[name], strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("options", [{}, {"random_shuffle": True, "initial_fill": 4, "seed": 3}])
def test_the_same_arguments_give_what_dali_gives(files, options, caplog):
    assert_as_dali(**files, features=FEATURES, **options)
    assert "several strings in the feature 'names'" in caplog.text


def test_dalis_defaults_fill_what_a_record_lacks(files):
    features = {
        "odd": FixedLenFeature([1], tfrecord.int64, -7),
        "no number": FixedLenFeature([2], tfrecord.float32, 0.1),
        "no text": FixedLenFeature([], tfrecord.string, "né"),
        "no boxes": VarLenFeature([4], tfrecord.float32, 0.0),
    }
    found = read(reader_nodes, **files, features=features)
    assert np.concatenate(found["odd"]).tolist() == [-7, 1, -7, 3, -7, 5, -7, 7]
    assert np.array_equal(found["no number"], np.full((8, 2), 0.1, "float32"))
    assert found["no text"][0].tobytes().decode() == "né"
    assert found["no boxes"][0].shape == (0, 4)


def test_lists_of_strings_come_as_padded_rows(files):
    def strings(rows):
        return [row.tobytes().rstrip(b"\0") for row in rows]

    features = {
        "id": FixedLength("int64"),
        "names": VarLenFeature(tfrecord.string, ""),
        "pair": FixedLenFeature([2], tfrecord.string, "none"),
        "never": VariableLength("bytes"),
    }
    found = read(reader_nodes, **files, features=features, random_shuffle=True)
    assert sorted(map(int, found["id"])) == list(range(8))
    for n, names, pair, never in zip(*found.values(), strict=True):
        assert strings(names) == names_of(n)
        assert strings(pair) == ([b"a", b"bcd"] if n % 2 else [b"none"] * 2)
        assert never.shape == (0, 0)
    with pytest.raises(DataError, match=r"record 0 .*'names' has 1 values, not 2"):
        read(reader_nodes, **files, features={"names": FixedLength("bytes", (2,))})
    with pytest.raises(UsageError, match="leave out row"):
        read(reader_nodes, **files, features={"names": VariableLength("bytes", row=(2,))})


def test_an_index_chooses_the_records_of_repaired_features_too(files, tmp_path, caplog):
    lines = Path(files["index_path"][0]).read_text().splitlines(keepends=True)
    (tmp_path / "some").write_text(lines[3] + lines[0] + lines[1])
    chosen = {"path": files["path"][0], "index_path": str(tmp_path / "some"), "count": 3}
    assert_as_dali(**chosen, features=FEATURES)
    features = {"id": FixedLength("int64"), "odd": FixedLength("int64", default=-1)}
    found = read(reader_nodes, **chosen, features=features)
    assert np.array_equal([found["id"], found["odd"]], [[3, 0, 1], [3, -1, 1]])
    assert "lists 3 of 4 records" in caplog.text


def test_indexes_that_do_not_fit_are_refused(files):
    def with_indexes(index_path):
        return read(reader_nodes, path=files["path"], index_path=index_path, features=FEATURES)

    with pytest.raises(DataError, match=r"a\.tfrecord\.idx is no record of .*b\.tfrecord"):
        with_indexes(files["index_path"][::-1])
    with pytest.raises(UsageError, match="1 indexes were given for 2 files"):
        with_indexes(files["index_path"][0])
    with pytest.raises(UsageError, match="there is no index absent"):
        with_indexes("absent")
    assert len(with_indexes(None)["id"]) == 8
    with pytest.raises(UsageError, match="its data once"):
        read(reader_nodes, features=FEATURES)


def test_our_own_records_with_their_indexes(mixed):
    paths = sorted(map(str, mixed["tfrecord"].glob("*.tfrecord")))
    given = {"path": paths, "index_path": [f"{path}.idx" for path in paths], "count": 23}
    assert_as_dali(
        **given, features={"image/class/label": FixedLenFeature([1], tfrecord.int64, -1)}
    )
    assert np.array_equal(read(reader_nodes, **given, fields=["label"])["label"], range(23))


def test_the_index_of_a_tar_must_list_it_whole(tmp_path):
    tar, index = write_tar(tmp_path / "x.tar", [4, 5]), tmp_path / "x.idx"
    script = Path(sys.executable).with_name("wds2idx")
    subprocess.run([sys.executable, script, tar, index], check=True, timeout=60)
    assert read(reader_nodes, 2, paths=[tar], index_paths=[index]) == {"cls": [4, 5]}
    write_tar(tar, [4, 5, 6])
    with pytest.raises(DataError, match="does not list the samples"):
        read(reader_nodes, 2, paths=[tar], index_paths=[index])
