"""A later release may add keys to a manifest, and mark those that must not be ignored."""

import json
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import DataError, UsageError
from shardkit.datasets.manifest import Manifest
from tests.support.cli import shardkit_cli
from tests.support.foreign import write_tar
from tests.support.sources import Mixed

LEVELS = {
    "top": lambda content: content,
    "shard": lambda content: content["shards"][1],
    "image field": lambda content: content["schema"]["image"],
    "array field": lambda content: content["schema"]["grid"],
    "image statistics": lambda content: content["stats"]["image"],
    "array statistics": lambda content: content["stats"]["grid"],
    "scalar statistics": lambda content: content["stats"].setdefault("label", {}),
}
NEW_VALUE = {"any": ["thing", None, {"$float": "inf"}]}


@pytest.fixture
def folder(mixed, tmp_path):
    return shutil.copytree(mixed["tar"], tmp_path / "data")


@pytest.fixture
def content(folder):
    return json.loads((folder / "manifest.json").read_text())


def save(folder, content):
    (folder / "manifest.json").write_text(json.dumps(content))


@pytest.fixture
def extended(folder, content):
    """The folder, with a new key at every level of its manifest."""
    for level in LEVELS.values():
        level(content)["novel"] = NEW_VALUE
    content["extras"] = "the name of an attribute, but not of a key"
    content["must_understand"] = ["compressed"]
    save(folder, content)
    return folder


def test_unknown_keys_are_ignored(extended, mixed):
    data, plain = shardkit.open(extended, check=True), shardkit.open(mixed["tar"])
    assert (data.schema, data.fingerprint()) == (plain.schema, plain.fingerprint())
    for found, given in zip(data, Mixed(23), strict=True):
        assert (found["__key__"], found["label"]) == (given["__key__"], given["label"])
        assert np.array_equal(found["grid"], given["grid"])
    assert shardkit.verify(extended, deep=True, workers=1).findings == []
    assert "23 samples" in str(shardkit.info(extended))
    joined = shardkit.open([extended, mixed["tar"]])
    assert joined.stats["grid"]["count"] == [2 * 23 * 6 * 5] * 2


def test_a_manifest_that_is_written_again_keeps_them(extended, content):
    assert json.loads(Manifest.read(extended).to_bytes()) == content


def test_mending_a_dataset_keeps_them(extended):
    before = (extended / "manifest.json").read_bytes()
    (extended / "shard-000000.tar.idx").unlink()
    shardkit.index(extended, workers=1)
    (extended / "shard-000001.tar").unlink()
    shardkit.convert(Mixed(23), extended, shard_samples=9, workers=1)
    assert (extended / "manifest.json").read_bytes() == before
    assert shardkit.verify(extended, workers=1).findings == []


def test_a_new_dataset_does_not_inherit_keys_that_described_other_shards(extended, tmp_path):
    shardkit.convert(shardkit.open(extended), tmp_path / "new", workers=1)
    new = json.loads((tmp_path / "new/manifest.json").read_text())
    assert not new.keys() & {"novel", "extras", "must_understand"}
    assert "novel" not in json.dumps([new["shards"], new["schema"]])


@pytest.mark.parametrize("level", LEVELS)
# The second name is one that this release knows only at another level.
@pytest.mark.parametrize("is_known_elsewhere", [False, True])
def test_a_marked_key_is_refused(folder, content, level, is_known_elsewhere):
    key = "novel"
    if is_known_elsewhere:
        key = "notes" if level == "shard" else "size"
    LEVELS[level](content)[key] = NEW_VALUE
    save(folder, content | {"must_understand": ["stats", key]})
    with pytest.raises(DataError, match=rf"'{key}'.*; upgrade shardkit$") as caught:
        shardkit.open(folder)
    assert str(caught.value).startswith(str(folder / "manifest.json"))
    assert "damaged" not in str(caught.value)


def test_a_marked_key_is_reported_before_what_it_has_changed(folder, content):
    save(folder, content | {"shards": "in shards.parquet", "must_understand": ["shard_table"]})
    for command in ("info", "verify"):
        message = shardkit_cli(command, folder, status=1).stderr
        assert "'shard_table'" in message
        assert "upgrade shardkit" in message


def test_convert_leaves_a_dataset_alone_that_it_does_not_understand(folder, content):
    save(folder, content | {"must_understand": ["novel"]})
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises((DataError, UsageError), match=r"manifest\.json"):
        shardkit.convert(Mixed(23), folder, shard_samples=9, workers=1)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_every_key_that_this_release_writes_may_be_marked(folder, content):
    keys = [key for level in LEVELS.values() for key in level(content)]
    save(folder, content | {"must_understand": [*keys, "nullable", "dims", "must_understand"]})
    assert len(shardkit.open(folder)) == 23


@pytest.mark.parametrize("marked", ["novel", [1], {"novel": True}, None])
def test_marks_that_are_no_list_of_names_are_damage(folder, content, marked):
    save(folder, content | {"must_understand": marked})
    with pytest.raises(DataError, match=r"damaged.*'must_understand'.*a list of strings"):
        shardkit.open(folder)


def test_an_unknown_kind_of_field_asks_for_an_upgrade(folder, content):
    content["schema"]["blob"] = {"kind": "video", "codec": "av1"}
    save(folder, content)
    with pytest.raises(DataError, match=r"manifest\.json.*'blob'.*'video'.*upgrade shardkit"):
        shardkit.open(folder)


@pytest.mark.parametrize("level", LEVELS)
def test_unknown_keys_count_towards_the_limit_on_nesting(folder, content, level):
    LEVELS[level](content)["novel"] = json.loads("[" * 99 + "]" * 99)
    save(folder, content)
    with pytest.raises(DataError, match="nesting"):
        shardkit.open(folder)


def test_a_schema_file_still_refuses_a_misspelt_key(tmp_path):
    (tmp_path / "schema.json").write_text('{"x": {"kind": "scalar", "dtpye": "float32"}}')
    with pytest.raises(UsageError, match="dtpye"):
        shardkit.Schema.from_file(tmp_path / "schema.json")


@pytest.mark.parametrize("renames_shards", [False, True])
def test_a_manifest_is_recognised_whichever_key_comes_first(folder, content, renames_shards):
    if renames_shards:
        for path in folder.glob("shard-*"):
            path.rename(path.with_name(f"part-{path.name}"))
        for entry in content["shards"]:
            entry["name"] = f"part-{entry['name']}"
    save(folder, {"novel": "x" * 300} | content)
    assert shardkit.open(folder).schema == Mixed.schema
    save(folder, {"must_understand": ["novel"]} | content)
    for given in (folder, folder / "*.tar"):
        with pytest.raises(DataError, match="upgrade shardkit"):
            shardkit.open(given)


@pytest.mark.parametrize("name", ["shard-000000.tar", "train-0.tar"])
@pytest.mark.parametrize("text", ['{"version": 2, "shards": []}', '[{"url": "train-0.tar"}]'])
def test_another_tools_manifest_is_not_taken_for_one(tmp_path, name, text):
    write_tar(tmp_path / name, {"a.cls": b"7"})
    (tmp_path / "manifest.json").write_text(text)
    assert shardkit.open(tmp_path)[0]["cls"] == 7
