"""Small samples are read with no Python work for each, from tables of a few bytes a sample."""

import functools
import os
import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardkit
from shardkit import Array, Bytes, DataError, Image, Scalar, Text
from shardkit.formats.table import PackedColumns
from shardkit.sources import ImageFolder
from shardkit.storage import open_files
from shardkit.storage.reading import read_files
from tests.support import needs
from tests.support.jpegs import ODDITIES, jpeg, noise
from tests.support.sources import Listed, Numbers, encoded, folder_bytes, python_calls

SCHEMA = {
    "image": Image(),
    "label": Scalar(),
    "small": Scalar("int8"),
    "weight": Scalar("float32"),
    "caption": Text(),
    "blob": Bytes(),
    "grid": Array("float32", (2, 3)),
}


def sample(n):
    return {
        "__key__": f"class {n % 7}/{n}.x",
        "image": jpeg(noise(n, 8, 8)),
        "label": n - 5,
        "small": n % 200 - 100,
        "weight": n / 4,
        "caption": f"number {n}",
        "blob": bytes([n % 256]) * (n % 3 * 6000),
        "grid": np.full((2, 3), n, "float32"),
    }


@pytest.fixture
def in_bulk(monkeypatch):
    needs.kernel()
    monkeypatch.delenv("SHARDKIT_KERNEL", raising=False)


def test_python_work_does_not_grow_with_the_samples(format, tmp_path, in_bulk):
    samples = list(map(sample, range(600)))
    shardkit.convert(Listed(SCHEMA, samples), tmp_path, format, shard_samples=200, workers=1)
    data, chosen = shardkit.open(tmp_path), np.random.default_rng(0).permutation(600)
    columns = data.read_columns(chosen)
    for name, column in columns.items():
        assert all(
            np.array_equal(found, samples[n][name]) for found, n in zip(column, chosen, strict=True)
        )
    few, many = np.array([0, 200, 400]), chosen
    assert python_calls(data.read_columns, many) == python_calls(data.read_columns, few)


def test_a_batch_from_more_shards_than_may_be_open(format, tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "_MOST", 64)
    shardkit.convert(Numbers(400), tmp_path, format, shard_samples=2, workers=1)
    chosen, before = np.random.default_rng(0).permutation(400), len(os.listdir("/proc/self/fd"))
    data = shardkit.open(tmp_path)
    columns = data.read_columns(chosen)
    assert np.array_equal(columns["number"], chosen)
    assert columns["__key__"] == [f"n{n}" for n in chosen]
    assert len(os.listdir("/proc/self/fd")) <= before + 64
    with pytest.raises(IndexError, match="outside the 400"):
        data.read_columns(np.array([3, 400]))


def test_numbers_are_cast_to_a_column_of_another_type(format, tmp_path):
    source = Listed({"n": Scalar("int32"), "x": Scalar("float32")}, [{"n": 2, "x": 0.5}])
    shardkit.convert(source, tmp_path, format)
    columns = {"n": np.zeros(1, "float32"), "x": np.zeros(1, "float64")}
    shardkit.open(tmp_path).read_into(np.arange(1), columns, np.arange(1))
    assert (columns["n"][0], columns["x"][0]) == (2, 0.5)


def test_folders_of_different_layouts_in_one_dataset(tmp_path):
    samples, names = list(map(sample, range(6))), list(SCHEMA)
    for folder, order in (("a", names), ("b", names[::-1])):
        source = Listed({name: SCHEMA[name] for name in order}, samples)
        shardkit.convert(source, tmp_path / folder, "tfrecord", workers=1)
    columns = shardkit.open([tmp_path / "a", tmp_path / "b"]).read_columns(np.arange(12))
    assert columns["caption"] == [each["caption"] for each in samples] * 2


def test_what_a_dataset_keeps_for_each_sample(format, tmp_path):
    shardkit.convert(Numbers(20_000), tmp_path, format, shard_samples=5000)
    shardkit.open(tmp_path)[0]  # So that no import is counted.
    data = shardkit.open(tmp_path)
    tracemalloc.start()
    try:
        data.read_columns(np.arange(0, 20_000, 5000))
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept / 20_000 < 16


def test_a_damaged_shard_reads_alike_on_both_paths(format, tmp_path, in_bulk, monkeypatch):
    schema = {name: field for name, field in SCHEMA.items() if name != "blob"}
    samples = [{n: v for n, v in sample(n).items() if n != "blob"} for n in range(2)]
    shardkit.convert(Listed(schema, samples), tmp_path, format, workers=1)
    shard, rng, refused = tmp_path / f"shard-000000.{format}", random.Random(0), 0
    good = shard.read_bytes()
    used = np.flatnonzero(np.frombuffer(good, "uint8")).tolist()

    def outcome(switch):
        monkeypatch.setenv("SHARDKIT_KERNEL", switch)
        try:
            columns = shardkit.open(tmp_path).read_columns(np.arange(2))
        except DataError as error:
            return str(error)
        return {name: list(map(repr, column)) for name, column in columns.items()}

    for at in rng.sample(used, 500):
        shard.write_bytes(
            good[:at] + rng.choice([b"\xff", b"\0", b"%", b"\\", b"9"]) + good[at + 1 :]
        )
        found = outcome("1")
        assert found == outcome("0")
        refused += isinstance(found, str)
    assert refused > 0


@given(
    st.lists(
        st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300), min_size=3, max_size=3),
        min_size=1,
    )
)
def test_packed_columns_keep_any_numbers(columns):
    packed, rows = PackedColumns(np.hsplit(np.array(columns, "int64"), [2])), np.array([2, 0, 1, 2])
    for number, column in enumerate(columns):
        assert packed.take(number, rows).tolist() == [column[row] for row in rows]


def test_python_work_in_writing_is_a_few_calls_for_each_small_file(format, tmp_path, in_bulk):
    """The calls that remain are methods of strings and of dicts, within comprehensions."""
    calls = []
    for count in (100, 100, 900):  # The first time fills caches.
        (folder := tmp_path / f"in{len(calls)}").mkdir()
        for n in range(count):
            (folder / f"{n}.jpg").write_bytes(jpeg(noise(n % 3, 8, 8)))
        output = tmp_path / f"out{len(calls)}"
        convert = functools.partial(
            shardkit.convert, ImageFolder(folder), output, format, workers=1
        )
        calls.append(python_calls(convert))
    assert (calls[2] - calls[1]) / 800 < 5


def test_both_paths_write_the_same_bytes_and_resume_each_other(
    format, tmp_path, in_bulk, monkeypatch
):
    (folder := tmp_path / "in").mkdir()
    for n, spoil in enumerate(ODDITIES.values()):
        (folder / f"{n}.jpg").write_bytes(spoil(jpeg(noise(n, 20 + 30 * n, 90))))
    (folder / "png.jpg").write_bytes(encoded(noise(0, 5, 5), "PNG"))
    states = []
    for switch in "01":
        monkeypatch.setenv("SHARDKIT_KERNEL", switch)
        shardkit.convert(ImageFolder(folder), tmp_path / switch, format, workers=1)
        states.append(ImageFolder(folder).input_state(np.arange(9)))
    assert folder_bytes(tmp_path / "0") == folder_bytes(tmp_path / "1")
    assert states[0] == states[1]


def test_small_files_that_cannot_be_read_are_named(tmp_path):
    (tmp_path / "good").write_bytes(b"x")
    os.mkfifo(tmp_path / "pipe")
    assert read_files([str(tmp_path / "good")] * 2) == [b"x", b"x"]
    for name, error in (("missing", FileNotFoundError), ("pipe", DataError)):
        with pytest.raises(error, match=name):
            read_files([str(tmp_path / "good"), str(tmp_path / name)])
