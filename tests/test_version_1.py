"""Datasets written by format version 1 must open for ever. Never write them again."""

import importlib
import json
import pickle
import shutil

import numpy as np
import pytest

import shardkit
from shardkit.loaders import Loader
from tests.support.needs import ROOT
from tests.support.sources import keys

FOLDER = ROOT / "tests/version_1"


def test_it_opens_whole(format):
    data = shardkit.open(FOLDER / format, check=True)
    assert shardkit.verify(FOLDER / format, deep=True, workers=1).findings == []
    assert (len(data), data.attrs["classes"], data.static["height"].tolist()) == (
        3,
        ["a", "b", "c"],
        [1, 2],
    )
    for n, sample in enumerate(data):
        assert (sample["__key__"], sample["label"], sample["text"]) == (
            f"é.{n}/" + "k" * 60 * n,
            n,
            "ü" * n,
        )
        assert (sample["blob"], sample["maybe"]) == (bytes(n), 0.25 if n == 1 else None)
        assert np.array_equal(sample["image"], np.full((8, 8, 3), 128))
        assert np.array_equal(sample["packed"], np.arange(64) + n)
        assert (sample["half"].tolist(), sample["ragged"].tolist()) == ([n, 0.5], [[n, 7]] * n)


def test_a_dataset_that_has_grown_opens_whole_and_grows_on(tmp_path):
    folder = shutil.copytree(FOLDER / "grown", tmp_path / "grown")
    assert shardkit.verify(folder, deep=True, workers=1).findings == []
    assert "Writer()" in str(shardkit.info(folder))

    more = [{"__key__": "e", "label": 0, "value": [5.0]}]
    shardkit.convert(more, folder, append=True, workers=1)
    data = shardkit.open(folder)
    found = [(s["__key__"], data.attrs["classes"][s["label"]], s["value"][0]) for s in data]
    assert found == [
        ("a", "cat", 0),
        ("b", "dog", 1),
        ("c", "dog", 20),
        ("d", "ant", 3),
        ("e", "cat", 5),
    ]
    assert data.stats["value"]["mean"] == pytest.approx([29 / 5])


def test_a_loader_state_resumes():
    saved = json.loads((FOLDER / "state.json").read_text())
    loader = Loader(shardkit.open(FOLDER / "tar"), 1)
    loader.load_state_dict(saved["state"])
    assert keys(loader) == saved["rest"]


def test_its_samples_are_still_written_as_the_same_bytes(format, tmp_path):
    data = shardkit.open(FOLDER / format)
    compression = data.manifests[0].compressed["packed"]
    shardkit.convert(data, tmp_path, format, compression=compression, workers=1)
    for old in (FOLDER / format).glob("shard-*"):
        assert (tmp_path / old.name).read_bytes() == old.read_bytes()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("errors", "DataError"),
        ("fields", "Array"),
        ("schema", "Schema"),
        ("source", "Source"),
        ("joining", "concat"),
        ("dataset", "Dataset"),
        ("opening", "open"),
    ],
)
def test_public_names_are_still_in_the_modules_that_they_were_in(module, name):
    assert getattr(importlib.import_module(f"shardkit.{module}"), name) is getattr(shardkit, name)


def test_a_schema_pickled_into_a_checkpoint_loads():
    pickled = b"cshardkit.schema\nSchema\n(}Vimage\ncshardkit.fields\nImage\n)RstR."
    assert pickle.loads(pickled) == {"image": shardkit.Image()}
