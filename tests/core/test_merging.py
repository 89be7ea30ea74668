"""Sources side by side, by key."""

from unittest import mock

import numpy as np
import pytest

import shardkit
from shardkit import Array, DataError, SampleError, Scalar, UsageError, merge
from shardkit.loaders import Loader
from shardkit.sources import Arrays, ImageFolder
from tests.core.leaves import write_inputs
from tests.support.sources import Listed, Numbers

KEY = "__key__"
KEYS = ["a/0", "a/1", "b/0", "b/1"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(root := tmp_path_factory.mktemp("leaves"))
    shardkit.convert(embeddings(KEYS), root / "embeddings", workers=1)
    return root


def vector(key):
    return [ord(key[-3]), ord(key[-1])]


def embeddings(keys):
    samples = [{KEY: key, "vector": vector(key)} for key in keys]
    return Listed({"vector": Array("f4", (2,))}, samples)


def opened(inputs):
    return shardkit.open(inputs / "images"), shardkit.open(inputs / "embeddings")


def test_a_merge_is_converted_with_its_jpegs_untouched_and_verified(inputs, tmp_path, format):
    images, vectors = opened(inputs)
    merged = merge([images, vectors]).without("b/0")
    assert merged.attrs == images.attrs
    shardkit.convert(merged, tmp_path, format, workers=1)
    columns = shardkit.open(tmp_path).read_columns(np.arange(3))
    assert columns[KEY] == ["a/1", "b/1", "a/0"]
    assert columns["vector"].tolist() == list(map(vector, columns[KEY]))
    assert columns["image"] == [
        (inputs / f"photos/train/{k}.jpg").read_bytes() for k in columns[KEY]
    ]
    assert shardkit.verify(tmp_path, against_source=True, workers=1).ok
    assert "merge(sources=[open(" in str(shardkit.info(tmp_path))


def test_only_the_side_with_a_wanted_field_is_read(inputs):
    images, vectors = opened(inputs)
    merged = merge([images, vectors])
    with mock.patch.object(images, "read_into", side_effect=AssertionError):
        found = merged.read_columns(np.array([0]), ["vector"])
    assert found["vector"].tolist() == [vector("b/0")]
    with mock.patch.object(vectors, "read_into", side_effect=AssertionError):
        assert merged.select("image", "label")[0]["label"] == 1


def test_a_loader_resumes_on_the_same_merge_and_on_no_other(inputs):
    images, vectors = opened(inputs)
    loader = Loader(merge([images, vectors]).select("vector"), 1, shuffle=True)
    expected = [batch[KEY] for batch in loader]
    loader = Loader(merge([images, vectors]).select("vector"), 1, shuffle=True)
    next(iter(loader))
    state = loader.state_dict()
    resumed = Loader(merge(opened(inputs)).select("vector"), 1, shuffle=True)
    resumed.load_state_dict(state)
    assert [batch[KEY] for batch in resumed] == expected[1:]
    other = Loader(merge([images, embeddings(KEYS[::-1])]).select("vector"), 1, shuffle=True)
    with pytest.raises(UsageError):
        other.load_state_dict(state)


def test_unmatched_keys_are_refused_or_left_out(inputs):
    images, _ = opened(inputs)
    other = embeddings(["c/0", *KEYS[1:]])
    with pytest.raises(DataError, match=r"1 key .* 'a/0'; and source 2 .* 'c/0'; pass how='inner'"):
        merge([images, other])
    inner = merge([images, other], how="inner")
    assert [(sample[KEY], sample["vector"].tolist()) for sample in inner] == [
        (key, vector(key)) for key in ("b/0", "a/1", "b/1")
    ]
    assert inner.notes[-1] == "Left out 1 unmatched sample of source 2 (vector), namely 'c/0'"
    assert "image" not in inner.stats
    with pytest.raises(DataError, match=r"no key is in all .* 'b/0'.* 'c/0'"):
        merge([images, embeddings(["c/0"])], how="inner")


@pytest.mark.parametrize("how", ["exact", "inner"])
def test_repeated_keys_are_refused_on_either_side(inputs, how):
    images, _ = opened(inputs)
    twice = embeddings([*KEYS, "a/1"])
    for sources in ([images, twice], [twice, images]):
        with pytest.raises(DataError, match=r"\(vector\) repeats 1 key, namely 'a/1'"):
            merge(sources, how=how)


def test_clashing_fields_and_wrong_arguments(inputs):
    images, vectors = opened(inputs)
    with pytest.raises(DataError, match="both have the field 'label'"):
        merge([images, images.select("label")])
    for sources, options in [
        (images, {}),
        ([], {}),
        ([images, vectors], {"how": "left"}),
        ([images, vectors], {"on": "time"}),
        ([vectors, vectors], {"on": "vector"}),
    ]:
        with pytest.raises(UsageError):
            merge(sources, **options)


def test_any_field_of_integers_can_be_matched_on():
    squares = [{"number": n, "square": n * n} for n in (2, 0, 1)]
    other = Listed({"number": Scalar("u1"), "square": Scalar()}, squares)
    assert [sample["square"] for sample in merge([Numbers(3), other], on="number")] == [0, 1, 4]


def test_class_names_stay_with_their_labels(inputs):
    images, _ = opened(inputs)
    samples = [{KEY: key, "cluster": 0} for key in KEYS]
    merged = merge([images, Listed({"cluster": Scalar()}, samples, {"classes": ["only"]})])
    assert merged.attrs["classes"] == ["a", "b"]
    assert merged.select("cluster").attrs == {"classes": ["only"]}


def test_a_source_without_splits_follows_those_of_another(inputs):
    photos = ImageFolder(inputs / "photos")
    column = embeddings(photos.keys()[:0:-1])
    for sources in ([photos, column], [column, photos]):
        splits = merge(sources, how="inner").splits
        assert sorted(splits["train"].keys()) == ["train/a/1", "train/b/0", "train/b/1"]
        assert [s["vector"].tolist() for s in splits["val"]] == [*map(vector, splits["val"].keys())]

    rows = Arrays(inputs / "*.npz")  # Its splits leave their own name out of their keys.
    places = Listed({"place": Scalar()}, [{KEY: k, "place": n} for n, k in enumerate(rows.keys())])
    assert [sample["place"] for sample in merge([rows, places]).splits["val"]] == [4, 5, 6, 7]


def test_splits_must_agree(inputs):
    photos = ImageFolder(inputs / "photos")
    keys = photos.keys()
    column = embeddings(keys)
    column.splits = {"train": embeddings(keys[:4]), "val": embeddings(keys[4:])}
    assert [len(split) for split in merge([photos, column]).splits.values()] == [4, 4]
    column.splits = {"train": embeddings(keys[:5]), "val": embeddings(keys[5:])}
    with pytest.raises(DataError, match=r"the split 'train', namely 'val/a/0'"):
        dict(merge([photos, column]).splits)
    assert len(merge([photos, column.subset(slice(None))]).splits["train"]) == 4


def test_a_bad_sample_is_traced_to_the_side_that_holds_it(inputs, tmp_path):
    images, _ = opened(inputs)
    shardkit.convert(embeddings(KEYS), tmp_path, workers=1)
    vectors = shardkit.open(tmp_path)
    merged = merge([images, vectors])
    read_into = vectors.read_into

    def failing(indices, columns, slots):
        if "vector" in columns:
            raise DataError("unreadable")
        read_into(indices, columns, slots)

    vectors.read_into = failing
    with pytest.raises(SampleError, match=r"merged with .* sample 2 with key 'b/0'") as raised:
        merged[0]
    assert (raised.value.key, raised.value.shard) == ("b/0", str(vectors.shards[0].path))
