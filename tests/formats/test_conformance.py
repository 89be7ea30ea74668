"""What every format must do. A new format passes this file unchanged."""

import json
import os
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from shardkit import Array, Bytes, DataError, Scalar
from tests.support import strategies
from tests.support.sources import (
    Listed,
    Mixed,
    Numbers,
    assert_same_sample,
    bytes_read,
    folder_bytes,
)


@settings(max_examples=60)
@given(source=strategies.sources(), shard_samples=st.integers(1, 6))
def test_any_samples_come_back_and_verify(format, tmp_path_factory, source, shard_samples):
    folder = tmp_path_factory.mktemp("any")
    shardkit.convert(source, folder, format, shard_samples=shard_samples, workers=1)
    data = shardkit.open(folder)
    assert (len(data), list(data.schema.items())) == (len(source), list(source.schema.items()))
    for found, sample in zip(data, source.samples, strict=True):
        assert_same_sample(source.schema, found, sample)
    uses = Counter(sample["__key__"] for sample in source.samples)
    findings = shardkit.verify(folder, workers=1).findings
    assert Counter(each.key for each in findings) == {key: 1 for key in uses if uses[key] > 1}


def test_awkward_keys_come_back(format, tmp_path):
    samples = [{"__key__": key, "n": n} for n, key in enumerate(strategies.AWKWARD_KEYS)]
    shardkit.convert(Listed({"n": Scalar()}, samples), tmp_path, format)
    assert list(shardkit.open(tmp_path)) == samples


def test_a_batch_may_repeat_and_reorder_samples(format, mixed):
    data, chosen = shardkit.open(mixed[format]), [22, 0, 9, 9, 8, 17, 0]
    columns = data.read_columns(np.array(chosen))
    for row, index in enumerate(chosen):
        found = {name: column[row] for name, column in columns.items()}
        found["image"] = data.schema["image"].decode(found["image"])
        assert_same_sample(data.schema, found, Mixed(23)[index])


@pytest.mark.parametrize("name", Mixed.schema)
def test_each_field_reads_alone(format, mixed, name):
    alone = shardkit.open(mixed[format]).select(name)
    assert list(alone[5]) == ["__key__", name]
    assert_same_sample(alone.schema, alone[5], Mixed(23)[5])


def test_unselected_fields_are_not_read(format, tmp_path):
    schema = {
        "before": Bytes(),
        "small": Array("int8", (9,)),
        "after": Array("float32", (250_000,)),
    }
    sample = {"before": bytes(10**6), "small": np.arange(9), "after": np.ones(250_000, "f4")}
    shardkit.convert(Listed(schema, [sample] * 8), tmp_path, format)
    small = shardkit.open(tmp_path).select("small")
    small[0]
    before = bytes_read()
    assert [found["small"].tolist() for found in small] == [list(range(9))] * 8
    assert bytes_read() - before < 100_000


def test_a_100_mb_sample_among_small_ones(format, tmp_path):
    arrays = [np.arange(size, dtype="float32") for size in (3, 25_000_000, 5)]
    source = Listed({"x": Array("float32", (None,))}, [{"x": array} for array in arrays])
    made = shardkit.convert(source, tmp_path, format, shard_samples=3)
    assert made.manifest.size < 100_100_000
    for found, array in zip(shardkit.open(tmp_path), arrays, strict=True):
        assert np.array_equal(found["x"], array)


def test_a_small_shard_is_a_small_file(format, tmp_path):
    assert shardkit.convert(Numbers(3), tmp_path, format).manifest.size < 5000


def test_transcoding_through_every_format_changes_nothing(mixed, tmp_path):
    source = mixed["tar"]
    for step, format in enumerate(["tfrecord", "beton", "tar"]):
        shardkit.convert(
            shardkit.open(source), tmp_path / str(step), format, shard_samples=9, workers=1
        )
        source = tmp_path / str(step)
    found, expected = folder_bytes(source), folder_bytes(mixed["tar"])
    for files in (found, expected):  # Only the record of how they were made differs.
        files["manifest.json"] = json.loads(files["manifest.json"]) | {"source": None}
    assert found == expected


def test_an_open_dataset_pickles(format, mixed):
    data = shardkit.open(mixed[format])
    data[0]
    assert_same_sample(data.schema, pickle.loads(pickle.dumps(data))[-1], Mixed(23)[22])


def test_a_shard_cut_before_or_after_opening_is_an_error(format, tmp_path):
    source = Listed({"x": Bytes()}, [{"x": bytes(9000)}] * 4)
    shardkit.convert(source, tmp_path, format)
    already_open = shardkit.open(tmp_path)
    already_open[0]
    os.truncate(tmp_path / f"shard-000000.{format}", 30_000)
    for data in (already_open, shardkit.open(tmp_path)):
        with pytest.raises(DataError, match=r"shard-000000.*cut short"):
            data[3]
