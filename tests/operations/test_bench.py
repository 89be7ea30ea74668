import json

import pytest

import shardkit
from shardkit import UsageError
from tests.support import needs
from tests.support.cli import shardkit_cli

READERS = {
    "tar": ["shardkit", "dali", "webdataset"],
    "tfrecord": ["shardkit-dali", "shardkit-fast", "tensorflow"],
    "beton": ["shardkit-torch", "ffcv"],
}


def test_each_loader_runs_on_a_format_it_reads(format, mixed):
    for extra in ("dali", "ffcv", "tensorflow", "webdataset"):
        needs.extra(extra)
    names = [argument for name in READERS[format] for argument in ("--loader", name)]
    done = shardkit_cli(
        "bench", mixed[format], *names, "--seconds", 0.1, "--batch-size", 4, "--json"
    )
    timings = json.loads(done.stdout)["loaders"]
    assert [(t["loader"], t["status"]) for t in timings] == [(n, "ok") for n in READERS[format]]
    for timing in timings:
        assert min(timing["samples"], timing["first_batch_seconds"]) > 0
        bytes_each = timing["megabytes_per_second"] * 1e6 / timing["samples_per_second"]
        on_disk = sum(path.stat().st_size for path in mixed[format].glob(f"*.{format}"))
        assert bytes_each == pytest.approx(on_disk / 23)


def test_a_loader_for_another_format_says_so(mixed):
    assert "unsuitable  it does not read tar" in str(shardkit.bench(mixed["tar"], ["ffcv"]))
    with pytest.raises(UsageError, match="choose from shardkit"):
        shardkit.bench(mixed["tar"], ["fcv"])
