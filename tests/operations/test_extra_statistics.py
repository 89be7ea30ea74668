"""A source's own statistics in a conversion."""

import numpy as np

import shardkit
from shardkit.core.extra_statistics import ExtraStatistics
from tests.support.sources import Numbers


class Rises(ExtraStatistics):
    """How often `number` is larger than in the sample before."""

    shared_names = ("training_rises",)

    def measurer(self, source):
        last = []

        def measure(columns):
            numbers = np.concatenate([last, columns["number"]])
            last[:] = numbers[-1:]
            return [{"number": {"rises": int((np.diff(numbers) > 0).sum())}}]

        return measure

    def across_seam(self, written, start, stop):
        if not start:
            return []
        return self.measurer(written)(written.read_columns(np.array([start - 1, start])))

    def merge(self, parts):
        return {"number": {"rises": sum(part["number"]["rises"] for part in parts)}}

    def shared_attrs(self, train, stats):
        return {"training_rises": stats["number"]["rises"]}


class Rising(Numbers):
    def extra_statistics(self):
        return Rises()


def test_a_source_contributes_statistics_of_its_own(tmp_path):
    splits = {"train": Rising(5) + Rising(4).subset([3, 2]), "val": Rising(3)}
    for _ in range(2):
        shardkit.convert(splits, tmp_path, shard_samples=2, workers=1)
    val = shardkit.open(tmp_path / "val")
    assert (val.stats, val.attrs) == ({"number": {"rises": 2}}, {"training_rises": 4})
