"""Finding samples by key and leaving some out, and what that does to splits."""

import dataclasses
import pickle

import numpy as np
import pytest

import shardkit
from shardkit import DataError, SampleError, Scalar, Schema, Source, UsageError
from shardkit.pixels import codec
from shardkit.sources import Arrays, GeoTiffs, ImageFolder
from tests.core.leaves import write_inputs
from tests.support import scenes
from tests.support.sources import Listed, Numbers

KEY = "__key__"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(root := tmp_path_factory.mktemp("leaves"))
    return root


def keys_by_split(source, folder):
    shardkit.convert(source, folder, workers=1)
    return {name: sorted(split.keys()) for name, split in shardkit.open_splits(folder).items()}


def test_no_image_is_decoded_unless_the_filter_asks_for_it(inputs, monkeypatch):
    data, decoded, decode = shardkit.open(inputs / "images"), [], codec.decode
    monkeypatch.setattr(codec, "decode", lambda stored: decoded.append(1) or decode(stored))
    chosen = data.filter(lambda sample: sample["label"] == 1, fields="label").without("b/0")
    assert (chosen.keys(), len(decoded)) == (["b/1"], 0)
    assert (data.by_key("a/1")["label"], len(decoded)) == (0, 1)
    assert len(data.filter(lambda sample: sample["image"].shape == (8, 12, 3))) == 4
    assert len(decoded) == 5


def test_keys_that_are_absent_repeated_or_no_strings(inputs, caplog):
    data = shardkit.open(inputs / "images")
    with pytest.raises(
        KeyError, match=r"^the source has no key 'a/1.jpg'; its keys look like 'b/0'"
    ):
        data.by_key("a/1.jpg")
    with pytest.raises(DataError, match="2 samples have the key 'b/0'"):
        (data + data).by_key("b/0")
    for wrong in (lambda: data.by_key(0), lambda: data.without([0])):
        with pytest.raises(UsageError, match=r"ind(ex|ices)"):
            wrong()
    with pytest.raises(UsageError, match="for a file of keys"):
        data.without(inputs / "bad.txt")
    rest = data.without(key for key in ("a/0", "x", "x"))
    assert rest.notes[-2] == "Left out 1 sample by key"
    assert rest.notes[-1].startswith("Did not find 1 key to leave out, namely 'x'")
    assert caplog.messages == rest.notes[-1:]


def test_looking_up_a_key_leaves_no_trace_in_a_source():
    source = Numbers(5)
    before = pickle.dumps(source)
    assert source.by_key("n3") == {KEY: "n3", "number": 3}
    assert pickle.dumps(source) == before


def test_a_filters_failures_name_the_sample():
    with pytest.raises(SampleError, match="sample 2 of Numbers"):
        Numbers(4, failing=[2]).filter(bool)
    with pytest.raises(KeyError, match="gave its function __key__ of the sample 'n0'"):
        Numbers(4).filter(lambda sample: sample["number"], fields=[])
    with pytest.raises(UsageError, match="returned None"):
        Numbers(4).filter(lambda sample: None)
    with pytest.raises(UsageError, match="no field 'label'"):
        Numbers(4).filter(bool, fields="label")


def test_splits_are_kept(inputs, tmp_path, caplog):
    photos = ImageFolder(inputs / "photos")
    chosen = photos.filter(lambda sample: sample["label"] == 0, "label").without(["val/a/1"])
    expected = {"train": ["train/a/0", "train/a/1"], "val": ["val/a/0"]}
    assert keys_by_split(chosen, tmp_path) == expected
    assert not caplog.messages
    assert list(chosen.without("val/a/0").splits) == ["train"]
    assert "No sample is left in the split val" in caplog.text


def test_a_key_of_the_whole_finds_its_sample_in_a_split_that_spells_it_otherwise(inputs):
    splits = Arrays(inputs / "*.npz").without("val/000000002").splits
    assert [[sample["y"] for sample in split] for split in splits.values()] == [
        [0, 1, 2, 3],
        [0, 1, 3],
    ]


def test_splits_that_number_their_samples_anew_are_not_guessed_at():
    def unnamed(count):
        return Listed({"number": Scalar()}, [{"number": 0}] * count)

    whole = unnamed(6)
    whole.splits = {"train": unnamed(4), "val": unnamed(2)}
    with pytest.raises(UsageError, match="each number their samples from 0"):
        dict(whole.without("000000005").splits)
    with pytest.raises(UsageError, match="keys that differ in the splits"):
        dict(whole.filter(lambda sample: sample[KEY] != "000000005").splits)


def test_a_subset_that_mixes_splits_is_converted_with_a_warning(inputs, tmp_path, caplog):
    photos = ImageFolder(inputs / "photos")
    assert keys_by_split(photos.subset([0, 1]), tmp_path / "a") == {"": ["train/a/0", "train/a/1"]}
    assert not caplog.messages
    mixed = photos.subset([0, 7]).select("image")
    assert keys_by_split(mixed, tmp_path / "b") == {"": ["train/a/0", "val/b/1"]}
    assert "has put samples of the splits train and val together" in caplog.text


def test_a_range_of_dates_that_mixes_splits_warns_too(inputs, caplog):
    frames = shardkit.open(inputs / "weather/train").select("data", "time")
    frames.splits = {"train": frames.subset(slice(6)), "val": frames.subset(slice(6, None))}
    assert frames.between(end="2020-01-01").splits == {}
    assert not caplog.messages
    assert frames.between("2020-01-02").splits == {}
    assert "splits train and val together" in caplog.text


def test_tiles_keep_their_writing_order(tmp_path):
    files = [scenes.scene(tmp_path / f"{n}.tif", scenes.pixels(seed=n)) for n in (0, 1)]
    tiles = GeoTiffs(files, tile=5)
    order = tiles.for_writing(1)
    written = tiles.without(order.keys()[:1]).for_writing(1)
    assert written.keys() == order.keys()[1:]
    assert list(written.read_units) == [order.read_units[0] - 1, *order.read_units[1:]]


class Table:
    keys = ("x", "y")

    def filter(self):
        return "the table's"


class Base(Source):
    schema = Schema(number=Scalar())

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {KEY: self.keys[index], "number": index}


class WithAttributes(Base):
    def __init__(self):
        self.keys, self.filter = Table.keys, Table().filter


class WithLaterBase(Base, Table):
    pass


class WithGetattr(Base):
    def __getattr__(self, name):
        return getattr(Table(), name)


@dataclasses.dataclass
class WithFields(Base):
    keys: tuple
    filter: object
    with_no_default: int


@pytest.mark.parametrize(
    "source",
    [WithAttributes(), WithLaterBase(), WithGetattr(), WithFields(Table.keys, Table().filter, 0)],
    ids=lambda source: type(source).__name__,
)
def test_a_subclass_keeps_its_own_keys_and_filter(source, tmp_path):
    assert (source.keys, source.filter()) == (("x", "y"), "the table's")
    assert source.by_key("y")["number"] == 1
    merged = shardkit.merge([source, source.rename({"number": "again"})])
    assert keys_by_split(merged.without("x"), tmp_path) == {"": ["y"]}


def test_a_wrapper_does_not_answer_with_the_keys_of_what_it_wraps():
    class FirstTwo(Numbers):
        def __getattr__(self, name):
            return getattr(Numbers(9), name)

    assert FirstTwo(2).keys() == ["n0", "n1"]


def test_a_source_is_still_a_sequence_to_numpy_and_pandas():
    import pandas as pd

    source = Numbers(3)
    assert [sample["number"] for sample in np.array(source)] == [0, 1, 2]
    assert pd.DataFrame(source)["number"].tolist() == [0, 1, 2]
    assert [sample["number"] for sample in pd.Series(source)] == [0, 1, 2]
