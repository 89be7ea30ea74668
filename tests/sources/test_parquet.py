"""Plain tables in Parquet files."""

import datetime
import decimal
import json
import pickle
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import Array, Bytes, DataError, Image, Nullable, Scalar, Text, UsageError
from shardkit.cli.convert.guessing import likely_command
from shardkit.sources import Parquet
from tests.support import needs
from tests.support.detection import converted
from tests.support.sources import encoded, picture

needs.extra("parquet")
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.parquet import column, write

MOMENT = datetime.datetime(1970, 1, 2, 0, 0, 1)
TENSORS = np.arange(12, dtype="i2").reshape(2, 2, 3)
TYPES = {
    "flag": ([True, False], Scalar("bool"), None),
    "large": (pa.array([2**64 - 1, 0], pa.uint64()), Scalar("uint64"), None),
    "gap": ([None, 2**60 + 1], Nullable(Scalar("int64")), None),
    "text": (["é", ""], Text(), None),
    "view": (pa.array(["a", None], pa.string_view()), Nullable(Text()), None),
    "kind": (pa.array(["b", "a"]).dictionary_encode(), Text(), None),
    "blob": ([b"\0", b""], Bytes(), None),
    "tokens": ([[1, 2], []], Array("int64", (None,)), None),
    "maybe": ([None, [0.5]], Nullable(Array("float64", (None,))), None),
    "vector": (pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)), Array("f4", (2,)), None),
    "grid": ([[[1, 2], [3, 4]], [[5]]], Array("int64", (None, None)), None),
    "tensor": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(TENSORS),
        Array("int16", (2, 3)),
        TENSORS.tolist(),
    ),
    "ragged": ([[[1], [2, 3]], []], Text(), ["[[1], [2, 3]]", "[]"]),
    "tags": ([["a", "é"], None], Nullable(Text()), ['["a", "é"]', None]),
    "map": (pa.array([{"a": 1}, {}], pa.map_(pa.string(), pa.int8())), Text(), ['{"a": 1}', "{}"]),
    "price": ([decimal.Decimal("1.10"), decimal.Decimal("2.25")], Text(), ["1.10", "2.25"]),
    "day": ([MOMENT.date()] * 2, Scalar("int64"), [86400] * 2),
    "seen": (pa.array([MOMENT] * 2, pa.timestamp("ms", "UTC")), Scalar("int64"), [86401000] * 2),
    "time": (pa.array([MOMENT] * 2, pa.timestamp("ns")), Scalar("int64"), [86401] * 2),
    "wait": (pa.array([3, 4], pa.duration("ms")), Scalar("int64"), [3, 4]),
}


@pytest.mark.parametrize("statistics", [True, False])
def test_each_type_keeps_its_values(tmp_path, format, statistics):
    columns = {name: values for name, (values, _, _) in TYPES.items()}
    file = write(tmp_path / "a.parquet", columns, write_statistics=statistics)
    assert likely_command([str(file)]) == "parquet"
    summary = converted("parquet", file, "--format", format, "-o", tmp_path / "out")
    assert "'seen' counts milliseconds since 1970" in summary
    assert "'tags' is kept as JSON text" in summary
    data, table = shardkit.open(tmp_path / "out"), pq.read_table(file)
    assert dict(data.schema) == {name: field for name, (_, field, _) in TYPES.items()}
    for name, (_, _, expected) in TYPES.items():
        found = [v.tolist() if isinstance(v, np.ndarray) else v for v in column(data, name)]
        assert found == (expected or table[name].to_pylist()), name
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def test_structs_give_a_field_for_each_member(tmp_path):
    things = [[{"id": 1, "box": [1.0, 2.0]}, {"id": 2, "box": [3.0, 4.0]}], [], None]
    places = [{"x": 1, "in": {"town": "a"}}, None, {"x": 3, "in": {"town": None}}]
    file = write(tmp_path / "a.parquet", {"things": things, "place": places})
    first, second, third = Parquet(file)
    assert first["things.box"].tolist() == [[1, 2], [3, 4]]
    assert (second["things.id"].tolist(), third["things.id"]) == ([], None)
    assert column(Parquet(file), "place.in.town") == ["a", None, None]
    chosen = Parquet(file, columns=["at=place.x", "things:text"])
    assert column(chosen, "at") == [1, None, 3]
    assert json.loads(chosen[0]["things"]) == things[0]


def test_images_are_told_by_their_content_unless_stated(tmp_path):
    jpeg = encoded(picture(0, 8, 12))
    (tmp_path / "a.jpg").write_bytes(jpeg)
    file = write(tmp_path / "a.parquet", {"photo": [jpeg], "file": ["a.jpg"]})
    assert dict(Parquet(file).schema) == {"photo": Image(), "file": Text()}
    source = Parquet(file, columns=["photo:bytes", "file:image"])
    assert dict(source.schema) == {"photo": Bytes(), "file": Image()}
    assert source.read_columns(np.array([0]))["file"] == [jpeg]
    assert Parquet(file, max_side=6)[0]["photo"].shape == (4, 6, 3)


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("train-00000-of-00002 train-00001-of-00002 extra-00000-of-00001-9f", "train extra"),
        ("default/train/0000 default/train/0001 default/validation/0000", "train validation"),
        ("train_0 train_1 test", "train test"),
        ("split=train/a split=train/b split=val/a", "train val"),
        ("part-0 part-1 _delta_log/test", ""),
    ],
)
def test_names_give_splits(tmp_path, names, splits):
    for number, name in enumerate(names.split()):
        write(tmp_path / f"{name}.parquet", {"n": [number]})
    found = {name: column(split, "n") for name, split in Parquet(tmp_path).splits.items()}
    assert found == dict(zip(splits.split(), [[0, 1], [2]], strict=False))
    assert len(Parquet(tmp_path)) == (3 if splits else 2)


def test_doubtful_splits_are_refused_with_ways_out(tmp_path):
    for name in ("en/train", "en/test", "fr/train", "fr/test"):
        write(tmp_path / f"{name}.parquet", {"n": [1]})
    with pytest.raises(UsageError, match="two versions"):
        Parquet(tmp_path)
    assert column(Parquet(tmp_path / "*").splits["test"], "__key__") == [
        "en/test/000000000",
        "fr/test/000000000",
    ]
    write(tmp_path / "en/more-00000-of-00003.parquet", {"n": [1]})
    assert any("only 1 of the 3 files" in note for note in Parquet(tmp_path / "en").notes)
    write(tmp_path / "en/notes.parquet", {"n": [1]})
    with pytest.raises(DataError, match="--ignore-splits"):
        Parquet(tmp_path / "en")
    assert len(Parquet(tmp_path / "en", ignore_splits=True)) == 4


def test_the_names_of_partitions_are_columns(tmp_path):
    rows = {"n": [1, 2], "year": [2020, 2021], "zip": ["007", "1"], "town": ["a b", None]}
    pq.write_to_dataset(pa.table(rows), tmp_path, partition_cols=["year", "zip", "town"])
    assert {name: column(Parquet(tmp_path), name) for name in rows} == rows


def test_files_that_differ(tmp_path):
    write(tmp_path / "train-0.parquet", {"x": pa.array([1], "int8"), "y": [1], "z": [None]})
    write(tmp_path / "train-1.parquet", {"x": [0.5], "y": [2], "z": ["a"]})
    write(tmp_path / "test.parquet", {"x": [3], "z": ["b"]})
    splits = Parquet(tmp_path).splits
    assert dict(splits["train"].schema) == {"x": Scalar("f8"), "z": Nullable(Text()), "y": Scalar()}
    assert dict(splits["test"].schema) == {"x": Scalar("f8"), "z": Nullable(Text())}
    assert column(Parquet(tmp_path), "y") == [None, 1, 2]
    assert column(Parquet(tmp_path), "x") == [3, 1, 0.5]
    write(tmp_path / "test.parquet", {"x": ["3"], "y": [3]})
    with pytest.raises(DataError, match=r"'x' is .* in .*test.parquet.*--columns"):
        Parquet(tmp_path)
    assert column(Parquet(tmp_path, columns=["y"]), "y") == [3, 1, 2]


def test_keys(tmp_path):
    file = write(tmp_path / "a.parquet", {"id": [7, 8], "__key__": ["a", "a"], "n": [1, 2]})
    with pytest.raises(DataError, match="repeats 'a'"):
        Parquet(file)
    assert column(Parquet(file, key_column=""), "__key__") == ["a/000000000", "a/000000001"]
    assert Parquet(file, key_column="id")[1] == {"__key__": "8", "n": 2}
    with pytest.raises(UsageError, match="no column 'name'; it has id"):
        Parquet(file, key_column="name")


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("x", [[1]] * 64 + [[None]], "holds a null"),
        ("x", [[[1]]] * 64 + [[[1], []]], "several lengths"),
        ("time", pa.array([0] * 64 + [1], pa.timestamp("ms")), "would lose data"),
    ],
)
def test_a_row_that_does_not_fit_is_named_with_a_way_out(tmp_path, name, values, words):
    file = write(tmp_path / "a.parquet", {name: values})
    with pytest.raises(DataError, match=rf"a.parquet, row 64: .*{words}.*{name}:text"):
        shardkit.convert(Parquet(file), tmp_path / "out", workers=1)
    assert isinstance(Parquet(file, columns=[f"{name}:text"])[64][name], str)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not whole"),
        (b"PAR1 cut", "not whole"),
        (b"version https://git-lfs.x", "git lfs pull"),
    ],
)
def test_a_file_without_a_footer_is_a_fault(tmp_path, content, words):
    write(tmp_path / "in/a.parquet", {"n": [1]})
    (tmp_path / "in/b.parquet").write_bytes(content)
    with pytest.raises(DataError, match=rf"b.parquet.*{words}"):
        shardkit.convert(Parquet(tmp_path / "in"), tmp_path / "out", workers=1)
    done = shardkit.convert(Parquet(tmp_path / "in"), tmp_path / "out", workers=1, on_error="skip")
    assert (done.manifest.samples, len(done.manifest.skipped)) == (1, 1)


def test_a_damaged_row_group_costs_only_its_rows(tmp_path):
    texts = [f"row {n}" for n in range(6)]
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    file = write(tmp_path / "a.parquet", {"text": texts}, row_group_size=2, **options)
    source = Parquet(file)
    file.write_bytes(file.read_bytes().replace(b"row 3", b"row 9"))
    done = shardkit.convert(source, tmp_path / "out", workers=1, on_error="skip")
    assert column(shardkit.open(tmp_path / "out"), "text") == texts[:2] + texts[4:]
    assert "cannot be decoded" in done.manifest.skipped[0]


def test_it_is_read_from_a_zip_and_after_pickling(tmp_path):
    write(tmp_path / "in/a.parquet", {"n": [1, 2]})
    source = Parquet(shutil.make_archive(tmp_path / "download", "zip", tmp_path / "in"))
    assert column(pickle.loads(pickle.dumps(source)), "n") == [1, 2]
