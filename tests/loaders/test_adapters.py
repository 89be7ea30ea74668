"""The tf.data and webdataset adapters."""

import pytest
from hypothesis import given, settings

import shardkit
from shardkit import UsageError
from tests.support import needs, strategies
from tests.support.sources import Mixed, assert_same_sample


@pytest.fixture(scope="module")
def tf_dataset():
    needs.extra("tensorflow")
    from shardkit.loaders.tensorflow import tf_dataset

    return tf_dataset


@pytest.fixture(scope="module")
def webdataset_pipeline():
    needs.extra("webdataset")
    from shardkit.loaders.webdataset import webdataset_pipeline

    return webdataset_pipeline


@settings(max_examples=40)
@given(source=strategies.sources(keys=strategies.UTF8_KEYS))
def test_tf_data_gives_any_schemas_values(tf_dataset, tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("tf")
    shardkit.convert(source, folder, "tfrecord", shard_samples=4, workers=1)
    texts = [
        "__key__",
        *(name for name, field in source.schema.items() if field == shardkit.Text()),
    ]
    for found, sample in zip(
        tf_dataset(folder, shuffle=False).as_numpy_iterator(), source, strict=True
    ):
        assert_same_sample(
            source.schema, found | {name: found[name].decode() for name in texts}, sample
        )


@pytest.mark.parametrize("world_size", [2, 5])
def test_tf_data_splits_by_rank_and_reshuffles(tf_dataset, mixed, world_size):
    ranks = [
        tf_dataset(mixed["tfrecord"], ["label"], rank=r, world_size=world_size)
        for r in range(world_size)
    ]
    first, second = ([int(s["label"]) for rank in ranks for s in rank] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second


@settings(max_examples=40)
@given(source=strategies.sources())
def test_webdataset_gives_any_schemas_values(webdataset_pipeline, tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("wds")
    shardkit.convert(source, folder, shard_samples=4, workers=1)
    for found, sample in zip(webdataset_pipeline(folder, shuffle=False), source, strict=True):
        assert_same_sample(source.schema, found, sample)


@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_webdataset_splits_by_rank_and_worker(webdataset_pipeline, mixed, world_size):
    from torch.utils.data import DataLoader

    seen = []
    for rank in range(world_size):
        pipeline = webdataset_pipeline(mixed["tar"], rank=rank, world_size=world_size)
        own = [sample["__key__"] for sample in DataLoader(pipeline, None, num_workers=2)]
        assert own
        seen += own
    assert sorted(seen) == sorted(sample["__key__"] for sample in Mixed(23))


def test_mistakes_are_explained(tf_dataset, webdataset_pipeline, mixed):
    with pytest.raises(UsageError, match="--format tfrecord"):
        tf_dataset(mixed["tar"])
    for adapter, format in ((tf_dataset, "tfrecord"), (webdataset_pipeline, "tar")):
        with pytest.raises(UsageError, match="rank too"):
            adapter(mixed[format], world_size=2)
    with pytest.raises(UsageError, match="--format tar"):
        webdataset_pipeline(mixed["beton"])
