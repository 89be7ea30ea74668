"""Subclasses of built-in sources, and plain classes, as sources."""

import numpy as np
import pytest

import shardkit
from recipes.demo import run as demo
from shardkit import DataError, Scalar, Schema, Source, Text
from shardkit.loaders import Loader
from shardkit.sources import ERA5, Arrays, GeoTiffs, ImageFolder
from tests.support import scenes
from tests.support.sources import Numbers, encoded, picture, rows
from tests.support.weather import frames_of, saved, weather


def read_in_every_way(source, folder, name):
    """A field's values by key, from a loader, a view, a join and a conversion."""
    shardkit.convert(source, folder, workers=1)
    assert shardkit.verify(folder, against_source=source, workers=1).findings == []
    ways = [rows(Loader(source, 4)), source.select(name), source + source, shardkit.open(folder)]
    return [{sample["__key__"]: sample[name] for sample in samples} for samples in ways]


class Relabelled(ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index) | {"label": 7}


def test_a_subclass_with_its_own_getitem_is_obeyed(tmp_path):
    demo.make_photos(tmp_path / "in")
    source = Relabelled(tmp_path / "in", max_side=40)
    for labels in read_in_every_way(
        source.subset(slice(9)).select("label"), tmp_path / "a", "label"
    ):
        assert list(labels.values()) == [7] * 9
    shardkit.convert(Relabelled(tmp_path / "in").split({"a": 0.5, "b": 0.5}), tmp_path / "b")
    stored = shardkit.open(tmp_path / "b/a").read_columns(np.arange(30))
    assert set(stored["label"].tolist()) == {7}
    assert stored["image"] == [
        (tmp_path / f"in/{key}.jpg").read_bytes() for key in stored["__key__"]
    ]


def negated(base, name):
    class Negated(base):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return sample | {name: -sample[name]}

    return Negated


def test_subclasses_of_weather_and_scenes_are_obeyed(tmp_path):
    frames = negated(ERA5, "data")(saved(weather(), tmp_path / "a.nc"))
    for found in read_in_every_way(frames, tmp_path / "a", "data"):
        assert np.array_equal([found[key] for key in sorted(found)], -frames_of(weather()))
    assert np.array_equal(frames.windows()[0]["targets"], -frames_of(weather())[1])
    assert np.array_equal(frames.between("2020-01-02")[0]["data"], -frames_of(weather())[4])

    for name in "ab":
        scenes.scene(tmp_path / f"in/{name}.tif", np.ones((1, 8, 8), "int16"))
    tiles = negated(GeoTiffs, "image")(tmp_path / "in", tile=4)
    for name, source in {"whole": tiles, **tiles.split({"a": 0.5, "b": 0.5})}.items():
        for found in read_in_every_way(source, tmp_path / "out" / name, "image"):
            assert np.unique(list(found.values())).tolist() == [-1]


def test_a_subclass_is_obeyed_in_its_splits(tmp_path):
    for name in ("train", "val"):
        np.savez(tmp_path / f"{name}.npz", x=np.ones((3, 2)))
    source = negated(Arrays, "x")(tmp_path / "*.npz")
    shardkit.convert(source, tmp_path / "out", workers=1)
    assert shardkit.open(tmp_path / "out/val")[0]["x"].tolist() == [-1, -1]


def test_a_subclass_may_have_its_own_length(tmp_path):
    class Twice(Arrays):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return {"x": super().__getitem__(index % 3)["x"]}

    np.savez(tmp_path / "a.npz", x=np.arange(3))
    for found in read_in_every_way(Twice(tmp_path / "a.npz"), tmp_path / "out", "x"):
        assert [found[key] for key in sorted(found)] == [0, 1, 2] * 2


class NumbersInFiles:
    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return {"x": int((self.folder / str(index)).read_text())}

    def input_state(self, indices):
        return [(self.folder / str(index)).read_text() for index in indices]


@pytest.mark.parametrize(
    ("bases", "schema"),
    [((), Schema(x=Scalar())), ((), {"x": Scalar()}), ((Source,), {"x": Scalar()})],
)
def test_the_input_state_of_any_class_counts(tmp_path, bases, schema):
    source = type("Own", (NumbersInFiles, *bases), {"schema": schema})(tmp_path)
    for index in range(20):
        (tmp_path / str(index)).write_text("bad" if index == 15 else "1")
    with pytest.raises(DataError):
        shardkit.convert(source, tmp_path / "out", shard_samples=5, workers=1)
    for index in (7, 15):
        (tmp_path / str(index)).write_text("2")
    done = shardkit.convert(source, tmp_path / "out", shard_samples=5, workers=1)
    assert (done.to_json()["shards_kept"], shardkit.open(tmp_path / "out")[7]["x"]) == (2, 2)


@pytest.fixture
def split_photos(tmp_path):
    for split in ("train", "val"):
        for name in ("a/0", "a/1", "b/0", "b/1"):
            (tmp_path / "in" / split / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / f"in/{split}/{name}.jpg").write_bytes(encoded(picture(0, 8, 8)))
    return tmp_path / "in"


class WithPaths(ImageFolder):
    """It keeps a list of its own beside the base's."""

    def __init__(self, folder):
        super().__init__(folder)
        self.schema, self.paths = Schema(self.schema, path=Text()), list(self.files)

    def __getitem__(self, index):
        return super().__getitem__(index) | {"path": self.paths[index]}


@pytest.mark.parametrize("fractions", [None, {"train": 0.5, "test": 0.5}])
def test_a_subclass_counts_through_the_whole_in_every_split(split_photos, tmp_path, fractions):
    source = WithPaths(split_photos)
    source = source.split(fractions) if fractions else source
    shardkit.convert(source, tmp_path / "out", workers=1)
    splits = shardkit.open_splits(tmp_path / "out")
    found = {sample["__key__"]: sample["path"] for split in splits.values() for sample in split}
    assert (len(found), len(splits["val"])) == (8, 4)
    assert found == {key: f"{split_photos}/{key}.jpg" for key in found}
    assert shardkit.verify(tmp_path / "out", against_source=source, workers=1).findings == []


def test_a_wrapper_that_forwards_attributes_is_not_taken_for_what_it_wraps(split_photos, tmp_path):
    class Wrapper:
        def __init__(self, label):
            self.inner, self.label = ImageFolder(split_photos), label

        def __getattr__(self, name):
            return getattr(vars(self).get("inner"), name)

        def __len__(self):
            return len(self.inner)

        def __getitem__(self, index):
            return self.inner[index] | {"label": self.label}

    shardkit.convert(Wrapper(7), tmp_path / "out", workers=1)
    assert [sample["label"] for sample in shardkit.open(tmp_path / "out")] == [7] * 8
    with pytest.raises(shardkit.UsageError, match="other inputs"):
        shardkit.convert(Wrapper(8), tmp_path / "out", workers=1)


def test_a_subclass_may_have_other_uses_for_our_names(tmp_path):
    source = Numbers(3)
    source.splits, source.stats = {"train": [0, 1]}, None
    shardkit.convert(source.map(dict) + source.subset([0]), tmp_path, workers=1)
    assert len(shardkit.open(tmp_path)) == 4


def test_a_subclass_can_skip_a_damaged_scene(tmp_path):
    scenes.scene(tmp_path / "in/a.tif", np.ones((1, 8, 8), "int16"))
    (tmp_path / "in/b.tif").write_bytes(b"II*")
    tiles = negated(GeoTiffs, "image")(tmp_path / "in", tile=4)
    done = shardkit.convert(tiles, tmp_path / "out", on_error="skip", workers=1)
    assert (done.manifest.samples, len(done.manifest.skipped)) == (4, 1)
