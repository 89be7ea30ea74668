"""More than one integer for an image: columns, several labels and sidecars."""

import json
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import DataError, UsageError
from shardkit.core.fields import Array
from shardkit.sources import ImageFolder
from tests.support.labelling import run, values, ways_out, write

FLAT = ["a.jpg", "b.jpg", "c.jpg"]
TABLE = """file,tags,caption,score,point
a.jpg,haze road,Un café,0.1,"[1, 2]"
b.jpg,,,2,"[3, 4]"
c.jpg,road,"Wet, at night",-7.5,"[5, 6]"
"""


def test_every_kind_of_field_comes_back_from_shards(tmp_path, format):
    sidecars = {f"{key}.json": json.dumps({"of": key}) for key in "abc"}
    sidecars |= {"a.txt": "Thé".encode("utf-16"), "b.jpg.txt": "", "c.bin": b"\xff\0"}
    folder = write(tmp_path / "in", FLAT, {"list.csv": TABLE, **sidecars})
    options = {"columns": "caption,score,point", "sidecars": "txt,json,bin", "multi_label": True}
    source = ImageFolder(folder, labels=folder / "list.csv", **options)
    shardkit.convert(source, tmp_path / "out", format, workers=1)
    data = shardkit.open(tmp_path / "out")
    assert (data.attrs["classes"], data.schema["label"]) == (
        ["haze", "road"],
        Array("int64", (None,)),
    )
    expected = {
        "label": [[0, 1], [], [1]],
        "caption": ["Un café", None, "Wet, at night"],
        "score": [0.1, 2, -7.5],
        "point": [[1, 2], [3, 4], [5, 6]],
        "txt": ["Thé", "", None],
        "json": [sidecars[f"{key}.json"] for key in "abc"],
        "bin": [None, None, b"\xff\0"],
    }
    for field, each in expected.items():
        assert values(data, field) == dict(zip("abc", each, strict=True))
    assert shardkit.verify(tmp_path / "out", deep=True, against_source=True, workers=1).ok


@pytest.mark.parametrize(
    "text",
    [
        "file,labels\na,cat dog\nb,dog\nc,emu cat\n",
        'file;labels\na;"cat;dog"\nb;dog\nc;"emu; cat"\n',
        'file,labels\na,"cat, dog"\nb,dog\nc,"emu,cat"\n',
        "file\tlabels\na\t['cat', 'dog']\nb\t['dog']\nc\t['emu' 'cat']\n",
        "file,label\na,cat\na,dog\nb,dog\nc,emu\nc,cat\n",
        "file,cat,dog,emu\na,1,1,0\nb,0,1,0\nc,1,0,1\n",
        "file;cat;dog;emu\na;1,0;1,0;0,0\nb;-1;1;-1\nc;TRUE;FALSE;TRUE\n",
        '{"a.jpg": ["cat", "dog"], "b.jpg": ["dog"], "c.jpg": ["emu", "cat"]}',
        'file,label\na,"[1, 1, 0]"\nb,[0. 1. 0.]\nc,"[True, False, True]"\n',
        "a.jpg 1 1 -1\nb.jpg -1 1 -1\nc.jpg 1 -1 1\n",
        "a.jpg 0 1\nb.jpg 1\nc.jpg 2 0\n",
    ],
)
def test_the_ways_of_listing_several_labels(tmp_path, text):
    write(tmp_path, FLAT, {"list": text})
    source = ImageFolder(tmp_path, labels=tmp_path / "list", multi_label=True)
    assert values(source) == {"a": [0, 1], "b": [1], "c": [0, 2]}


def test_celebas_attributes(tmp_path):
    text = "3\nBald Male Young \na.jpg -1  1  1\nb.jpg  1 -1 -1\nc.jpg -1 -1 -1\n"
    source = ImageFolder(
        write(tmp_path, FLAT, {"list": text}), labels=tmp_path / "list", multi_label=True
    )
    assert source.attrs["classes"] == ["Bald", "Male", "Young"]
    assert values(source) == {"a": [1, 2], "b": [0], "c": []}


def test_columns_of_flags_beside_others_must_be_named(tmp_path):
    write(tmp_path, FLAT, {"list": "file,cat,dog,by\na,1,1,Ann\nb,0,1,Bo\nc,0,0,Ann\n"})
    message = run(tmp_path, "images *.jpg --labels list --multi-label", status=1)
    run(tmp_path, f"images *.jpg --labels list {' '.join(ways_out(message)[-2:])}")
    assert values(shardkit.open(tmp_path / "out")) == {"a": [0, 1], "b": [1], "c": []}


def test_a_split_of_several_labels_shares_the_rare_class(tmp_path):
    rows = [f"{n}.jpg,{'common|rare' if n < 2 else 'common'}\n" for n in range(20)]
    write(tmp_path, [f"{n}.jpg" for n in range(20)], {"list": "".join(rows)})
    source = ImageFolder(tmp_path, labels=tmp_path / "list", multi_label=True)
    for part in source.split({"train": 0.5, "val": 0.5}).values():
        assert sorted(values(part).values()) == [[0]] * 9 + [[0, 1]]


def test_a_column_of_measurements_is_a_field_and_not_classes(tmp_path):
    write(tmp_path, FLAT, {"list": "id,score\na,0.5\nb,2.25\nc,1\n"})
    source = ImageFolder(tmp_path, labels=tmp_path / "list")
    assert list(source.schema) == ["image", "score"]
    assert values(source, "score") == {"a": 0.5, "b": 2.25, "c": 1}


def test_the_summary_says_how_to_keep_hugging_faces_metadata(tmp_path):
    for split, label in (("train", "dog"), ("test", "cat")):
        row = {"file_name": "a.jpg", "text": f"A {label}", "label": label}
        write(tmp_path / "in" / split, ["a.jpg"], {"metadata.jsonl": json.dumps(row)})
    options = ways_out(run(tmp_path, "images in --dry-run"))
    assert options == ["--label-column label", "--columns text"]
    run(tmp_path, f"images in {' '.join(options)}")
    train = shardkit.open(tmp_path / "out/train")
    assert (values(train), values(train, "text")) == ({"train/a": 1}, {"train/a": "A dog"})


def test_metadata_adds_to_class_folders(tmp_path):
    text = "file_name,age,note\ncat/a.jpg,3,x\ndog/a.jpg,4,y\n"
    source = ImageFolder(
        write(tmp_path, ["cat/a.jpg", "dog/a.jpg"], {"metadata.csv": text}), columns="*"
    )
    assert list(source.schema) == ["image", "label", "age", "note"]
    assert (values(source), values(source, "age")) == (
        {"cat/a": 0, "dog/a": 1},
        {"cat/a": 3, "dog/a": 4},
    )


def test_sidecars_in_a_folder_of_their_own(tmp_path):
    write(tmp_path, ["images/a.jpg", "images/b.jpg"], {"texts/a.txt": "A", "texts/b.txt": "B"})
    assert values(ImageFolder(tmp_path, sidecars=["txt"]), "txt") == {
        "images/a": "A",
        "images/b": "B",
    }


def test_metadata_sidecars_and_classes_within_archives(tmp_path):
    for split in ("train", "test"):
        row = {"file_name": "a.jpg", "text": f"In {split}", "label": "cat"}
        files = {"metadata.jsonl": json.dumps(row), "a.txt": split, f"{split}.names": "dog\ncat"}
        shutil.make_archive(
            tmp_path / split, "zip", write(tmp_path / "in" / split, ["a.jpg"], files)
        )
    run(tmp_path, "images train.zip test.zip --columns text --sidecars txt --classes train.names")
    test = shardkit.open(tmp_path / "out/test")
    assert [values(test, field)["test/a"] for field in ("label", "text", "txt")] == [
        1,
        "In test",
        "test",
    ]
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"sidecars": "txt"}, DataError, r"no image has a \.txt file"),
        ({"columns": "score"}, UsageError, "give --labels"),
        (
            {"labels": "list.csv", "columns": "size"},
            UsageError,
            "no column 'size', only file, tags",
        ),
        ({"labels": "list.csv", "columns": "image=score"}, UsageError, "field 'image' already"),
        ({"labels": "list.csv"}, DataError, "--label-column, or .*--columns tags,caption"),
    ],
)
def test_what_is_not_there_is_refused(tmp_path, monkeypatch, options, error, words):
    monkeypatch.chdir(write(tmp_path, FLAT, {"list.csv": TABLE}))
    with pytest.raises(error, match=words):
        ImageFolder(tmp_path, **options)


@pytest.mark.parametrize("multi_label", [None, True])
def test_a_samples_state_goes_by_its_own_class_name_row_and_sidecar(tmp_path, multi_label):
    def state(rows):
        write(tmp_path, files={"list": f"file,label,age\n{rows}"})
        options = {"columns": "age", "sidecars": "txt", "multi_label": multi_label}
        source = ImageFolder(tmp_path, labels=tmp_path / "list", **options)
        return source.input_state(np.array([list(values(source)).index("b")]))

    write(tmp_path, ["b.jpg"], {"b.txt": "A dog"})
    before = state("b,dog,3\n")
    write(tmp_path, ["a.jpg"], {"a.txt": "An ant"})
    assert state("a,ant,1\nb,dog,3\n") == before
    assert state("b,emu,3\n") != before
    assert state("b,dog,4\n") != before
    write(tmp_path, files={"b.txt": "A wet dog"})
    assert state("b,dog,3\n") != before
