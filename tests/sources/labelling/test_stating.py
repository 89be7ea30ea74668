"""Stating the layout with `--pattern`, and the numbering with `--classes`."""

import pytest

import shardkit
from shardkit import DataError, UsageError
from shardkit.sources import ImageFolder
from tests.support.labelling import labels_in, run, values, write

PETS = ["cat/1.jpg", "dog/2.jpg"]


def test_a_pattern_gives_splits_labels_and_keys_and_counts_the_rest(tmp_path):
    write(tmp_path / "in", ["cat/a/x_1.jpg", "dog/a/x_2.jpg", "dog/b/x_1.jpg", "logo.png"])
    shown = run(tmp_path, "images in --pattern '{label}/{split}/x_{key}.jpg'")
    assert "Passed over 1 file not matching the pattern, such as logo.png" in shown
    assert labels_in(tmp_path / "out") == {"a": {"1": 0, "2": 1}, "b": {"1": 1}}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"pattern": "{label}/*.png"}, DataError, "matches none"),
        ({"pattern": "{band}/*"}, UsageError, "has a part {band}"),
        ({"pattern": "{key}/*"}, DataError, "both have the key 'cat'"),
        ({"pattern": ["{split:cat}/*", "dog/*"]}, UsageError, "give it to all"),
        ({"pattern": "{label}/*", "class_depth": 2}, UsageError, "leave out --class-depth"),
        ({"classes": ["cat", "emu"]}, DataError, "'dog' is not among"),
        ({"classes": ["cat", "dog", "cat"]}, DataError, "'cat' twice"),
        ({"pattern": "*/*", "classes": ["cat"]}, UsageError, "no image has a label"),
    ],
)
def test_what_cannot_be_meant_is_refused(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        ImageFolder(write(tmp_path, [*PETS, "cat/3.jpg"]), **options)


@pytest.mark.parametrize("classes", ["emu,dog,cat", "classes.txt", "earlier", "earlier/train"])
def test_classes_from_names_a_file_or_a_dataset(tmp_path, classes):
    write(tmp_path, [f"in/train/{name}" for name in PETS], {"classes.txt": "emu\ndog\ncat\n"})
    source = ImageFolder(tmp_path / "in", classes=["emu", "dog", "cat"])
    shardkit.convert(source, tmp_path / "earlier", workers=1)
    assert "Class emu has no images" in run(tmp_path, f"images in/train --classes {classes}")
    assert labels_in(tmp_path / "out") == {"": {"cat/1": 2, "dog/2": 1}}
    assert shardkit.open(tmp_path / "out").attrs == {"classes": ["emu", "dog", "cat"]}
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


def test_classes_name_the_numbers_of_a_list(tmp_path):
    write(tmp_path, PETS, {"list": "cat/1.jpg 2\ndog/2.jpg 1\n"})
    options = {"labels": tmp_path / "list", "classes": ["dog", "cat"]}
    with pytest.raises(DataError, match="--first-label 1"):
        ImageFolder(tmp_path, **options)
    source = ImageFolder(tmp_path, first_label=1, **options)
    assert values(source) == {"cat/1": 2, "dog/2": 1}
    assert source.attrs == {"classes": ["dog", "cat"], "first_label": 1}


def test_the_options_in_a_config_file(tmp_path):
    lines = (
        "pattern = '{label}/*'\nclasses = ['dog', 'cat']\nsidecars = ['txt']\nmulti_label = true"
    )
    write(write(tmp_path, files={"job.toml": lines}) / "in", PETS, {"cat/1.txt": "A cat"})
    run(tmp_path, "images in --config job.toml")
    assert labels_in(tmp_path / "out") == {"": {"cat/1": [1], "dog/2": [0]}}
    assert values(shardkit.open(tmp_path / "out"), "txt") == {"cat/1": "A cat", "dog/2": None}
