import json

import PIL.Image
import pytest

import shardkit
from shardkit import UsageError
from shardkit.base import extras
from tests.support import needs
from tests.support.cli import shardkit_cli
from tests.support.sources import Numbers

PEERS = {"tar": ["dali", "webdataset"], "tfrecord": ["tensorflow"], "beton": ["ffcv"]}


def test_each_peer_runs_on_every_kind_of_field(format, mixed):
    for extra in PEERS[format]:
        needs.extra(extra)
    names = [argument for name in PEERS[format] for argument in ("--loader", name)]
    options = ["--seconds", 0.1, "--runs", 1, "--batch-size", 4, "--json"]
    timings = json.loads(shardkit_cli("bench", mixed[format], *names, *options).stdout)["loaders"]
    assert [(t["loader"], t["status"]) for t in timings] == [(n, "ok") for n in PEERS[format]]
    for timing in timings:
        figures = (
            "samples",
            "first_batch_seconds",
            "cold_samples_per_second",
            "peak_memory_bytes",
            "shuffle_quality",
        )
        assert min(timing[name] for name in figures) > 0
        bytes_each = timing["megabytes_per_second"] * 1e6 / timing["samples_per_second"]
        on_disk = sum(path.stat().st_size for path in mixed[format].glob(f"*.{format}"))
        assert bytes_each == pytest.approx(on_disk / 23)


def test_formats_threads_runs_and_a_chart(tmp_path):
    shardkit.convert(Numbers(3000), tmp_path / "data")
    options = {"seconds": 0.05, "all_formats": True, "chart": tmp_path / "x.png"}
    result = shardkit.bench(tmp_path / "data", ["shardkit"], runs=1, threads=[1, 2], **options)
    assert [(t.format, t.threads) for t in result.timings] == [
        (f, n) for f in ("beton", "tar", "tfrecord") for n in (1, 2)
    ]
    assert ("C kernel," in str(result)) == shardkit.accelerated()
    assert [t.shuffle_quality for t in result.timings] == pytest.approx([1] * 6, abs=0.1)
    assert (40, 110, 190) in [
        colour for _, colour in PIL.Image.open(tmp_path / "x.png").getcolors(9999)
    ]
    (ceiling,) = shardkit.bench(tmp_path / "data", ["raw-read"], runs=2, seconds=0.05).timings
    assert (len(ceiling.runs), ceiling.shuffle_quality) == (2, None)


def test_a_loader_that_cannot_run_says_why(mixed, monkeypatch):
    monkeypatch.setitem(extras._MODULES, "webdataset", ("not_installed",))
    timings = shardkit.bench(mixed["tar"], ["ffcv", "webdataset"]).timings
    assert [timing.status for timing in timings] == ["unsuitable", "absent"]
    with pytest.raises(UsageError, match="choose from shardkit"):
        shardkit.bench(mixed["tar"], ["fcv"])


@pytest.mark.timeout(600)
def test_the_quick_suite_runs_every_row():
    for extra in ("dali", "dask", "ffcv", "tensorflow", "webdataset"):
        needs.extra(extra)
    suite = shardkit.bench(seconds=0.05)
    assert suite.errors == []
    assert len(suite.rows) >= 26
    assert {"Load web", "train_transforms against the crop"} <= {row.work for row in suite.rows}
    assert ("C kernel," in str(suite)) == shardkit.accelerated()
    assert all(row.ratio > 0 for row in suite.rows)
    assert "too small for the targets" in str(suite)
