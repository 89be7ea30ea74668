import numpy as np
import pytest

import shardkit
from shardkit import DataError, Scalar, UsageError
from tests.support.sources import Listed, Mixed, Numbers


def numbers(source):
    return [sample["number"] for sample in source]


def test_subset_takes_slices_masks_and_indices():
    source = Numbers(6)
    assert numbers(source.subset(slice(1, None, 2))) == [1, 3, 5]
    assert numbers(source.subset(np.arange(6) > 3)) == [4, 5]
    assert numbers(source.subset([5, -6, 5]).subset([1, 2])) == [0, 5]
    assert numbers(source.subset([])) == []
    for bad in ([6], [0.5], [True, False]):
        with pytest.raises(UsageError):
            source.subset(bad)


def test_concatenation_reads_across_its_parts():
    joined = Numbers(2) + Numbers(0) + Numbers(3)
    assert numbers(joined) == [0, 1, 0, 1, 2]
    assert joined.read_columns(np.array([4, 0, 2]))["number"].tolist() == [2, 0, 0]


def test_different_fields_or_classes_are_not_joined():
    with pytest.raises(DataError, match="cannot be joined"):
        Numbers(1) + Mixed(1)
    cats, dogs = (Listed({"n": Scalar()}, [{"n": 0}], {"classes": [c]}) for c in ("cat", "dog"))
    with pytest.raises(DataError, match="'classes' differ"):
        cats + dogs


def test_select_names_the_fields_there_are():
    with pytest.raises(UsageError, match="no field 'lable'; the fields are image, label"):
        Mixed(1).select("lable")


def test_open_takes_some_shards_or_several_datasets(mixed):
    def labels(data):
        return [sample["label"] for sample in data.select("label")]

    assert labels(shardkit.open(f"{mixed['tar']}/shard-00000{{2,0}}.tar")) == [
        *range(18, 23),
        *range(9),
    ]
    assert labels(shardkit.open(f"{mixed['tfrecord']}/*")) == list(range(23))
    joined = shardkit.open([mixed["tar"], mixed["beton"]])
    assert labels(joined) == [*range(23), *range(23)]
    assert joined.stats["grid"]["count"] == [2 * 23 * 30] * 2


def test_indexing_outside_a_dataset(mixed):
    data = shardkit.open(mixed["tar"])
    assert data[np.int32(-23)]["label"] == 0
    for index in (23, -24):
        with pytest.raises(IndexError):
            data[index]
