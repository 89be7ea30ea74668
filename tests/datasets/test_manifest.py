"""A manifest is read back as it was written, and an error says exactly what is wrong with one."""

import dataclasses
import json

import pytest

from shardkit import DataError
from shardkit.datasets import manifest_types
from shardkit.datasets.manifest import Manifest, Shard
from tests.support.needs import ROOT

ABSENT = object()


def changed(content, place, value):
    """The content with a value set, or removed, at a path such as "shards/0/size"."""
    *parents, last = (int(step) if step.isdigit() else step for step in place.split("/"))
    owner = content
    for step in parents:
        owner = owner[step]
    if value is ABSENT:
        del owner[last]
    else:
        owner[last] = value
    return content


def parse(content):
    return Manifest.parse(json.dumps(content).encode(), "data/manifest.json")


@pytest.fixture
def content(mixed):
    return json.loads((mixed["tar"] / "manifest.json").read_text())


def test_a_manifest_of_version_1_is_written_as_the_same_bytes(format):
    text = (ROOT / "tests/version_1" / format / "manifest.json").read_bytes()
    assert Manifest.parse(text, "manifest.json").to_bytes() == text


def test_every_key_that_is_written_has_a_type(content):
    assert content.keys() == manifest_types.TOP_LEVEL.keys()
    assert {field.name for field in dataclasses.fields(Shard)} == manifest_types.SHARD.keys()


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("version", "1", "'version' in the manifest should be an integer, not '1'"),
        ("names", ABSENT, "'names' is missing from the manifest"),
        ("notes", "text", "'notes' in the manifest should be a list of strings, not 'text'"),
        ("omitted", {"empty": True}, "'omitted' in the manifest should be an object of integers"),
        ("samples", 24, "its shards hold 23 samples, not 24"),
        ("shards", [], "it lists no shards"),
        ("shards/1/name", "shard-000000.tar", "it lists shard-000000.tar more than once"),
        ("shards/1/name", "/etc/x", "the shard name '/etc/x' is not a plain file name"),
        ("shards/1/name", "manifest.json", "the shard name 'manifest.json' is not a plain file"),
        ("shards/1/size", 1.5, "'size' in shard 1 should be an integer, not 1.5"),
        ("shards/0/size", 1, "shard-000000.tar cannot hold 9 samples in 1 bytes"),
        ("shards/2/checksum", ABSENT, "'checksum' is missing from shard 2"),
        ("shards/0/blocks", "AAAA", "the block checksums of shard-000000.tar do not fit"),
        ("splits", ["../x"], "the split name '../x' is not a plain folder name"),
        ("schema/grid/kind", ABSENT, "'kind' is missing from field 'grid'"),
        ("schema/grid/dtype", "object", "field 'grid': object cannot be stored"),
        ("schema/half/shape", [10**6], "the shape of 'half' does not fit the shards"),
        ("compressed", {"gone": "zstd"}, "'compressed' names the field 'gone'"),
        ("compressed", {"boxes": "zstd"}, "'boxes' is compressed, but is not an array of a fixed"),
        ("stats/gone", {}, "'stats' names the field 'gone'"),
        ("stats/grid/mean", [0], "'mean' in the statistics of 'grid' should be a list of 2 numb"),
        ("stats/grid/max", [0, "1"], "'max' in the statistics of 'grid' should be a list of 2 nu"),
        ("stats/grid/std", ABSENT, "the statistics of 'grid' have 'count' but not 'std'"),
        ("stats/label", {"histogram": {"cat": 1}}, "'histogram' in the statistics of 'label'"),
        ("stats/image/jpegs", 1.0, "'jpegs' in the statistics of 'image' should be an integer"),
        ("stats/image", {"images": 1}, "'min_size' is missing from the statistics of 'image'"),
        ("stats/image/min_size", [0, 4], "the smallest image in 'image' is said to be 4x0 pixels"),
    ],
)
def test_damage_is_named(content, place, value, cause):
    with pytest.raises(DataError, match=r"^data/manifest\.json is damaged") as caught:
        parse(changed(content, place, value))
    assert f"({cause}" in str(caught.value)


@pytest.mark.parametrize("text", [b"", b"[]", b"null", b"\xff", b"[" * 10**5], ids=range(5))
def test_what_is_no_json_object_is_damaged(text):
    with pytest.raises(DataError, match="is damaged"):
        Manifest.parse(text, "manifest.json")


def test_a_huge_image_is_past_the_limit(content):
    with pytest.raises(DataError, match=r"the pixels of 'image'.*past the limit"):
        parse(changed(content, "stats/image/min_size", [10**5, 10**5]))
