"""Subclasses of built-in sources, and plain classes, as sources."""

import numpy as np
import pytest

import shardkit
from recipes.demo import run as demo
from shardkit import DataError, Scalar, Schema, Source
from shardkit.loaders import Loader
from shardkit.sources import ERA5, Arrays, GeoTiffs, ImageFolder
from tests.support import scenes
from tests.support.sources import rows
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
