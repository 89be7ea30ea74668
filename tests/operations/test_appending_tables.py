"""Adding the rows of Parquet files to a finished dataset."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from shardkit import DataError
from shardkit.sources import Parquet


def append(path, output):
    shardkit.convert(Parquet(path), output, append=True, workers=1)
    return shardkit.open(output)


def test_times_of_two_units_never_share_a_field(tmp_path):
    files = {"a": (2_000, "ms"), "b": (3_000, "ms"), "c": (4_000_000, "us")}
    paths = [tmp_path / f"{name}.parquet" for name in files]
    for path, (count, unit) in zip(paths, files.values(), strict=True):
        times = pa.array([count], pa.timestamp(unit))
        pq.write_table(pa.table({"seen": times, "ended": times, "n": [1]}), path)
    append(paths[0], tmp_path / "out")
    data = append(paths[1], tmp_path / "out")
    assert [sample["seen"] for sample in data] == [2_000, 3_000]

    with pytest.raises(DataError, match=r"'us'.* in the input, and .*'ms'.*--overwrite"):
        append(paths[2], tmp_path / "out")
    with pytest.raises(DataError, match="'time_unit' differ"):
        shardkit.convert(data + Parquet(paths[2]), tmp_path / "joined", workers=1)
    assert len(data.select("n") + Parquet(paths[2]).select("n")) == 3
    first, *others = (sample["seen"] for sample in Parquet(paths))
    assert [2 * other / first for other in others] == [3, 4]


@pytest.mark.parametrize("order", [("labelled", "partly"), ("partly", "labelled")])
def test_rows_with_no_label_may_come_first_or_later(order, tmp_path):
    datasets = pytest.importorskip("datasets")
    tables = {"labelled": (["cat", "dog"], [1]), "partly": (["ant", "dog"], [0, -1])}
    for name in order:
        classes, labels = tables[name]
        features = datasets.Features(label=datasets.ClassLabel(names=classes))
        path = tmp_path / f"{name}.parquet"
        datasets.Dataset.from_dict({"label": labels}, features).to_parquet(path)
        data = append(path, tmp_path / "out")
    names = dict(enumerate(data.attrs["classes"])) | {data.attrs["ignore"]: "none"}
    assert sorted(names[sample["label"]] for sample in data) == ["ant", "dog", "none"]
    assert not shardkit.verify(tmp_path / "out", deep=True, against_source=True, workers=1).findings
