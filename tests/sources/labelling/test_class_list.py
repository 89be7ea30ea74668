"""Files that list classes, as datasets come with them."""

import pytest

from shardkit import UsageError
from shardkit.sources.labelling.class_list import ClassList
from tests.support.labelling import write

NAMES = ["red fox", "café", "ant"]
FILES = {
    "lines": ("red fox\ncafé\nant\n", 0),
    "Windows": ("red fox \r\n\r\ncafé\r\nant".encode("utf-16"), 0),
    "a title": ("class\nred fox\ncafé\nant\n".encode("cp1252"), 0),
    "numbers first": ("1 red fox\n2 café\n3 ant\n", 1),
    "numbers last": ("ant 2\nred fox 0\ncafé 1\n", 0),
    "CSV": ("id;name\n2;ant\n0;red fox\n1;café\n", 0),
    "title rows": ("Animals\nMay;2024\nid;name\n0;red fox\n1;café\n2;ant\n", 0),
    "other titles": ("sep=,\nNr,Tier\n1,red fox\n2,café\n3,ant\n", 1),
    "synsets": ("n03 red fox\nn01 café\nn02 ant\n", 0),
    "JSON list": ('["red fox", "café", "ant"]', 0),
    "JSON by name": ('{"ant": 2, "red fox": 0, "café": 1}', 0),
    "a model's config": ('{"id2label": {"0": "red fox", "1": "café", "2": "ant"}}', 0),
    "Keras": ('{"0": ["n03", "red fox"], "1": ["n01", "café"], "2": ["n02", "ant"]}', 0),
}


def reading(folder, content, names):
    return ClassList.of(write(folder, files={"classes": content}) / "classes").reading_for(names)


@pytest.mark.parametrize("kind", FILES)
def test_the_names_in_the_order_of_their_numbers(tmp_path, kind):
    content, first = FILES[kind]
    assert reading(tmp_path, content, ["ant", "red fox"]) == (NAMES, first)


def test_the_data_tell_which_column_is_meant(tmp_path):
    assert reading(tmp_path, FILES["synsets"][0], ["n01"]).names == ["n03", "n01", "n02"]


def test_a_table_of_images_gives_its_labels_sorted(tmp_path):
    text = "id,label\nx1,dog\nx2,cat\nx3,dog\n"
    assert reading(tmp_path, text, ["dog"]) == (["cat", "dog"], 0)


def test_what_holds_no_classes_is_refused(tmp_path):
    with pytest.raises(UsageError, match="lists no classes"):
        reading(tmp_path, "\n", ["ant"])
    with pytest.raises(UsageError, match="not a converted dataset"):
        ClassList.of(tmp_path)
