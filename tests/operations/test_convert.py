import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import shardkit
from shardkit import Array, Bytes, DataError, Image, SampleError, Scalar, UsageError
from tests.support.cli import python, shardkit_cli
from tests.support.needs import ROOT
from tests.support.sources import Listed, Mixed, Numbers, folder_bytes


def test_the_bytes_do_not_depend_on_the_workers(format, real_data, tmp_path):
    for workers in (1, 2, 5):
        options = ["--format", format, "--shard-size", "2MB", "--workers", workers]
        shardkit_cli(
            "convert", "images", real_data / "photos", "-o", tmp_path / str(workers), *options
        )
    one, two, five = (folder_bytes(tmp_path / name) for name in "125")
    assert len([name for name in one if name.endswith(format)]) >= 5
    assert one == two == five


def test_fresh_interpreters_write_the_same_bytes_as_one_process(format, mixed, tmp_path):
    busy = threading.Timer(60, print)  # Another thread rules out forking.
    busy.start()
    try:
        shardkit.convert(Mixed(23), tmp_path, format, shard_samples=9, workers=2)
    finally:
        busy.cancel()
        busy.join()
    assert folder_bytes(tmp_path) == folder_bytes(mixed[format])


SCRIPT = """
import os, sys, threading, time, shardkit
class Mine:
    schema = {{"pid": shardkit.Scalar()}}
    def __len__(self): return 4
    def __getitem__(self, index):
        {action}
        return {{"pid": os.getpid()}}
if sys.argv[2] == "threaded":
    threading.Thread(target=time.sleep, args=(99,), daemon=True).start()
parent = os.getpid()
shardkit.convert(Mine(), sys.argv[1], shard_samples=1, workers=2)
print([sample["pid"] != parent for sample in shardkit.open(sys.argv[1])])
"""
either_start = pytest.mark.parametrize("start", ["forked", "threaded"])


@either_start
def test_a_plain_class_in_a_script_with_no_main_guard(tmp_path, start):
    (tmp_path / "script.py").write_text(SCRIPT.format(action="pass"))
    assert python(tmp_path / "script.py", tmp_path / "out", start).stdout == f"{[True] * 4}\n"


@either_start
def test_a_dead_worker_is_an_error(tmp_path, start):
    script = SCRIPT.format(action="index == 2 and os.getpid() != parent and os._exit(9)")
    assert "worker process died" in python("-c", script, tmp_path / "out", start, status=1).stderr
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_ends_its_workers_and_blocks_nobody(tmp_path, stop):
    script = SCRIPT.format(action="os.getpid() == parent or (print(flush=True), time.sleep(99))")
    command = [sys.executable, "-c", script, tmp_path, "forked"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as run:
        run.stdout.readline()
        with pytest.raises(UsageError, match="another conversion"):
            shardkit.convert(Numbers(1), tmp_path)
        run.send_signal(stop)
        run.communicate(timeout=30)  # The pipes close only when the workers have gone too.
    time.sleep(0.1)
    shardkit.convert(Numbers(1), tmp_path)
    assert sorted(os.listdir(tmp_path)) == [
        "manifest.json",
        "shard-000000.tar",
        "shard-000000.tar.idx",
    ]


def test_shard_samples_is_a_maximum(tmp_path):
    shardkit.convert(Numbers(25), tmp_path, shard_samples=10, workers=1)
    assert shardkit.open(tmp_path).shard_counts == [10, 10, 5]


def test_shard_size_is_close(format, tmp_path):
    source = Listed({"x": Bytes()}, [{"x": bytes(5000 + n % 7 * 500)} for n in range(400)])
    made = shardkit.convert(source, tmp_path, format, shard_size="500kB", workers=1)
    assert all(380_000 < shard.size < 550_000 for shard in made.manifest.shards)


def test_the_seed_fixes_the_shuffle(tmp_path):
    def order(name, **options):
        shardkit.convert(Numbers(50), tmp_path / name, **options)
        return [sample["number"] for sample in shardkit.open(tmp_path / name)]

    first = order("a", shuffle=True)
    assert sorted(first) == order("plain") == list(range(50)) != first
    assert first == order("b", shuffle=True, seed=0) != order("c", shuffle=True, seed=1)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failing_sample_is_named_and_the_old_dataset_is_kept(tmp_path, workers):
    shardkit.convert(Numbers(3), tmp_path)
    before = folder_bytes(tmp_path)
    with pytest.raises(SampleError, match="sample 7 of Numbers: ZeroDivisionError: no luck with 7"):
        shardkit.convert(
            Numbers(9, {7}), tmp_path, shard_samples=5, workers=workers, overwrite=True
        )
    assert folder_bytes(tmp_path).items() >= before.items()
    assert len(shardkit.open(tmp_path)) == 3


def test_skipped_samples_are_listed_and_empty_shards_not_written(format, tmp_path):
    source = Numbers(9, {1, 3, 4, 5})
    made = shardkit.convert(source, tmp_path, format, shard_samples=3, on_error="skip", workers=1)
    assert [sample["number"] for sample in shardkit.open(tmp_path)] == [0, 2, 6, 7, 8]
    assert [message.split()[1] for message in made.manifest.skipped] == ["1", "3", "4", "5"]
    assert len(list(tmp_path.glob(f"*.{format}"))) == 2
    assert "Skipped 4 inputs" in str(made)
    assert shardkit.verify(tmp_path, workers=1).ok


@pytest.mark.parametrize(
    ("sample", "words"),
    [({"n": 1, "extra": 2}, "extra"), ({}, "'n'"), ({"n": 0.5}, "field 'n'"), ((1,), "dict")],
)
def test_a_sample_that_differs_from_the_schema_is_an_error(tmp_path, sample, words):
    with pytest.raises(SampleError, match=f"sample 1 of Listed.*{words}"):
        shardkit.convert(Listed({"n": Scalar()}, [{"n": 0}, sample]), tmp_path)


def test_an_image_too_wide_for_a_beton_is_named(tmp_path):
    source = Listed({"image": Image()}, [{"image": np.zeros((1, 70_000, 3), "uint8")}])
    with pytest.raises(SampleError, match=r"sample 0.*70000 pixels"):
        shardkit.convert(source, tmp_path, "beton")


def test_a_source_may_reuse_its_buffer(format, tmp_path):
    buffer = np.zeros(2, "int64")

    def refill(sample):
        buffer[:] = sample["number"]
        return {"ragged": buffer, "dense": buffer}

    schema = {"ragged": Array("int64", (None,)), "dense": Array("int64", (2,))}
    shardkit.convert(Numbers(3).map(refill, schema), tmp_path, format)
    assert [(s["ragged"][0], s["dense"][0]) for s in shardkit.open(tmp_path)] == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]


def test_overwriting_needs_the_flag_and_removes_only_our_files(tmp_path):
    shardkit.convert(Numbers(4), tmp_path, shard_samples=1, workers=1)
    with pytest.raises(UsageError, match="--overwrite"):
        shardkit.convert(Numbers(2), tmp_path)
    with pytest.raises(UsageError, match="is or contains the input"):
        shardkit.convert(shardkit.open(tmp_path), tmp_path, "beton", overwrite=True)
    shardkit.convert(Numbers(4), tmp_path, "beton", overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["manifest.json", "shard-000000.beton"]
    assert len(shardkit.open(tmp_path)) == 4
    (tmp_path / "shard-000009.tar").write_text("somebody else's")
    before = folder_bytes(tmp_path)
    with pytest.raises(UsageError, match="shard-000009"):
        shardkit.convert(Numbers(2), tmp_path, overwrite=True)
    assert folder_bytes(tmp_path) == before


def test_attrs_survive_in_strict_json(tmp_path):
    attrs = {"nodata": -np.inf, "grid": np.array([1.5, 2]), "classes": ("é", "b")}
    shardkit.convert(Listed({"n": Scalar()}, [{"n": 0}], attrs), tmp_path)
    json.loads((tmp_path / "manifest.json").read_text(), parse_constant=pytest.fail)
    assert shardkit.open(tmp_path).attrs == {
        "nodata": -np.inf,
        "grid": [1.5, 2],
        "classes": ["é", "b"],
    }


def test_channel_statistics_equal_numpy_over_the_finite_values(tmp_path):
    values = np.random.default_rng(0).normal(1e6, 3, (11, 3, 200, 150)).astype("float32")
    values[2, 0, :50], values[5, 0, 0, 0], values[:4, 1], values[:, 2] = (
        np.nan,
        -np.inf,
        np.nan,
        np.nan,
    )
    schema = {"x": Array("float32", (3, 200, 150), channels="abc")}
    shardkit.convert(
        Listed(schema, [{"x": x} for x in values]), tmp_path, shard_samples=4, workers=1
    )
    stats = shardkit.open(tmp_path).stats["x"]
    for channel in (0, 1):
        finite = values[:, channel][np.isfinite(values[:, channel])].astype("float64")
        expected = [finite.size, finite.mean(), finite.std(), finite.min(), finite.max()]
        found = [stats[name][channel] for name in ("count", "mean", "std", "min", "max")]
        assert found == pytest.approx(expected, rel=1e-9)
    assert stats["nan_count"] == np.isnan(values).sum((0, 2, 3)).tolist()
    assert stats["count"][2] == 0
    assert np.isnan(stats["mean"][2])


@pytest.mark.parametrize(
    "options",
    [
        {"format": "zip"},
        {"shard_size": "big"},
        {"shard_size": 0},
        {"shard_samples": 0},
        {"shard_size": 9, "shard_samples": 9},
        {"workers": 0},
        {"on_error": "ignore"},
    ],
)
def test_bad_options_leave_no_folder(tmp_path, options):
    with pytest.raises(UsageError):
        shardkit.convert(Numbers(1), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_nothing_to_write_is_an_error(tmp_path):
    with pytest.raises(DataError, match="no samples"):
        shardkit.convert(Numbers(0), tmp_path)
    with pytest.raises(DataError, match="no sample could be converted"):
        shardkit.convert(Numbers(1, {0}), tmp_path, on_error="skip")
