"""Conversions that are stopped, repeated, or run on inputs that have changed."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

import shardkit
from recipes.demo import run as demo
from shardkit import DataError, SampleError, UsageError
from shardkit.sources import ERA5, GeoTiffs, ImageFolder
from tests.support import scenes
from tests.support.cli import python, shardkit_cli
from tests.support.sources import Numbers, folder_bytes
from tests.support.weather import saved, weather

KILLS = int(os.environ.get("KILLS", "3"))


@pytest.fixture
def photos(tmp_path):
    demo.make_photos(tmp_path / "photos")
    return tmp_path / "photos"


def convert(photos, output, **options):
    return shardkit.convert(
        ImageFolder(photos), output, **{"shard_samples": 10, "workers": 1} | options
    )


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("shard-*")}


def everything(folder):
    return folder_bytes(folder), sorted(path.relative_to(folder) for path in folder.rglob("*"))


@pytest.mark.timeout(60 + 10 * KILLS)
def test_kills_at_random_moments(photos, tmp_path):
    def command(output, format):
        options = [
            "--format",
            format,
            "--shard-samples",
            "2",
            "--max-side",
            "130",
            "--split",
            "train=0.8,val=0.2",
        ]
        return [
            sys.executable,
            "-m",
            "shardkit",
            "convert",
            "images",
            photos,
            *options,
            "-o",
            output,
        ]

    def start(output, format):
        """The clock starts when the folder appears, so that kills do not fall on the imports."""
        run = subprocess.Popen(
            command(output, format), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while not output.exists() and run.poll() is None:
            time.sleep(0.001)
        return run, time.monotonic()

    formats, seconds, rng = ("tar", "tfrecord", "beton"), [], random.Random(0)
    for format in formats:
        run, started = start(tmp_path / format, format)
        assert run.wait() == 0
        seconds.append(time.monotonic() - started)
    for number in range(KILLS):
        run, _ = start(output := tmp_path / "killed", format := formats[number % 3])
        time.sleep(rng.uniform(0, 0.8 * min(seconds)))
        run.send_signal(signal.SIGKILL if number % 5 != 2 else signal.SIGINT)
        run.wait()
        subprocess.run(command(output, format), check=True, capture_output=True)
        assert everything(output) == everything(tmp_path / format)
        shutil.rmtree(output)


EVERY_STEP = """
import itertools, os, shutil, signal, sys, shardkit
from pathlib import Path
from tests.support.sources import Numbers, folder_bytes

root, stop = Path(sys.argv[1]), signal.Signals[sys.argv[2]]
old, new = ([name.strip("-") for name in names.split(",")] for names in sys.argv[3:])
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # As under Lightning; otherwise it is a kill.
os.fsync = lambda descriptor: None  # It takes time, and matters only to a power cut.
def convert(output, splits, count):
    source = {name: Numbers(count) for name in splits}
    shardkit.convert(source, output, shard_samples=2, workers=1, overwrite=True)
def lengths(splits):
    for name in splits:
        try:
            if (root / "out" / name / "manifest.json").exists() or name in old and old == new:
                yield len(list(shardkit.open(root / "out" / name)))
        except shardkit.DataError as error:
            assert "unfinished" in str(error), error

convert(root / "old", old, 5)
convert(root / "new", new, 3)
for last in itertools.count():
    shutil.copytree(root / "old", root / "out")
    if not (child := os.fork()):
        steps, changes = itertools.count(), ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        def hook(event, _):
            if event in changes and next(steps) == last:
                os.kill(os.getpid(), stop)
        sys.addaudithook(hook)
        try:
            convert(root / "out", new, 3)
        except (KeyboardInterrupt, SystemExit):
            os._exit(1)
        os._exit(0)
    was_killed = os.waitpid(child, 0)[1]
    assert len(set(lengths({*old, *new}))) <= 1
    if last % 2:  # A run that fails in between must not take away what the next one needs.
        try:
            convert(root / "out", new, 0)
        except shardkit.DataError as error:
            assert "no samples" in str(error), error
    convert(root / "out", new, 3)
    assert folder_bytes(root / "out") == folder_bytes(root / "new")
    assert len([*(root / "out").rglob("*")]) == len([*(root / "new").rglob("*")])
    shutil.rmtree(root / "out")
    if not was_killed:
        print(last)
        break
"""


OVERWRITES = [("-", "-"), ("a,b", "a,b"), ("a,b", "-"), ("-", "a"), ("a,b", "a")]
STOPS = [(*splits, "SIGKILL") for splits in OVERWRITES[:4]]
STOPS += [("a,b", "a", "SIGINT"), ("-", "a", "SIGINT"), ("a,b", "-", "SIGTERM")]
if "KILLS" in os.environ:
    STOPS = [(*splits, stop) for splits in OVERWRITES for stop in ("SIGKILL", "SIGINT", "SIGTERM")]


@pytest.mark.parametrize(("old", "new", "stop"), STOPS)
def test_a_signal_at_every_step_of_an_overwrite(tmp_path, old, new, stop):
    assert int(python("-c", EVERY_STEP, tmp_path, stop, old, new).stdout) > 15


@pytest.mark.parametrize("way_on", ["mend", "skip"])
def test_a_bad_file_costs_one_shard(photos, tmp_path, way_on):
    convert(photos, tmp_path / "whole")
    bad = photos / f"{shardkit.open(tmp_path / 'whole')[45]['__key__']}.jpg"
    content, output = bad.read_bytes(), tmp_path / "out"
    bad.write_bytes(content[:300])
    with pytest.raises(SampleError, match=bad.name):
        convert(photos, output)
    before = stamps(output)
    for unfinished in (output, f"{output}/*.tar"):
        with pytest.raises(DataError, match=r"unfinished.*same `shardkit convert`"):
            shardkit.open(unfinished)
    assert "unfinished" in shardkit_cli("verify", output, status=1).stderr
    options = {"on_error": "skip"} if way_on == "skip" else {}
    if way_on == "mend":
        bad.write_bytes(content)
    assert "Kept 4 shards" in str(convert(photos, output, **options))
    assert stamps(output).items() >= before.items()
    convert(photos, tmp_path / "undisturbed", **options)
    assert everything(output) == everything(tmp_path / "undisturbed")


def test_an_unfinished_run_redoes_the_shards_whose_inputs_changed(photos, tmp_path):
    convert(photos, tmp_path / "whole")
    early, bad = (
        photos / f"{shardkit.open(tmp_path / 'whole')[n]['__key__']}.jpg" for n in (12, 59)
    )
    content = bad.read_bytes()
    bad.write_bytes(b"")
    with pytest.raises(SampleError):
        convert(photos, tmp_path / "out")
    bad.write_bytes(content)
    early.write_bytes(content)
    assert convert(photos, tmp_path / "out").to_json()["shards_kept"] == 4
    assert shardkit.verify(tmp_path / "out", against_source=True, workers=1).ok


class Flaky(Numbers):
    """Its attributes stay the same, whatever the class is told."""

    stops_at, offset, reads = None, 0, 0

    def __getitem__(self, index):
        Flaky.reads += 1
        if index == self.stops_at:
            raise KeyboardInterrupt
        return {"number": index + self.offset}


@pytest.mark.parametrize(("offset", "kept"), [(0, 7), (1, 0)])
def test_a_source_of_ones_own_resumes_unless_its_samples_differ(
    tmp_path, monkeypatch, offset, kept
):
    monkeypatch.setattr(Flaky, "stops_at", 770)
    with pytest.raises(KeyboardInterrupt):
        shardkit.convert(Flaky(1000), tmp_path, shard_samples=100, workers=1)
    for name, value in {"stops_at": None, "offset": offset, "reads": 0}.items():
        monkeypatch.setattr(Flaky, name, value)
    assert (
        shardkit.convert(Flaky(1000), tmp_path, shard_samples=100, workers=1).to_json()[
            "shards_kept"
        ]
        == kept
    )
    assert Flaky.reads < 1100 - 100 * kept
    assert [sample["number"] for sample in shardkit.open(tmp_path)] == list(
        range(offset, 1000 + offset)
    )


def test_a_full_disk_is_explained_and_resumed(photos, tmp_path):
    limited = "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); "
    command = ["convert", "images", photos, "--shard-samples", 10, "-o", tmp_path / "out"]
    done = python(
        "-c", limited + "runpy.run_module('shardkit', {}, '__main__')", *command, status=1
    )
    assert "no room to write" in done.stderr
    assert "Traceback" not in done.stderr
    shardkit_cli(*command)
    convert(photos, tmp_path / "undisturbed")
    assert everything(tmp_path / "out") == everything(tmp_path / "undisturbed")


def test_a_finished_conversion_is_left_alone_repaired_or_refused(photos, tmp_path, format):
    convert(photos, output := tmp_path / "out", format=format)
    before, whole = stamps(output), everything(output)
    (photos / "red/00.jpg").touch()
    for _ in range(2):
        assert "Nothing to do" in str(convert(photos, output, format=format))
    assert stamps(output) == before
    (output / f"shard-000002.{format}").unlink()
    assert "1 missing shard again" in str(convert(photos, output, format=format))
    with pytest.raises(UsageError, match=r"other options \(seed\).*--overwrite"):
        convert(photos, output, format=format, seed=1)
    shutil.copy(photos / "red/03.jpg", photos / "red/00.jpg")
    with pytest.raises(UsageError, match=r"other inputs.*--overwrite"):
        convert(photos, output, format=format)
    assert everything(output) == whole


@pytest.mark.parametrize("name", ["x.nc", "x.zarr", "x.tif"])
def test_changed_weather_and_scenes_are_noticed(tmp_path, name):
    def run(seed):
        if name == "x.tif":
            source = GeoTiffs(scenes.scene(tmp_path / name, scenes.pixels(seed=seed)), tile=10)
        else:
            source = ERA5(saved(weather() + seed, tmp_path / name, mode="w"))
        return str(shardkit.convert(source, tmp_path / "out", shard_samples=2, workers=1))

    assert ["Wrote" in run(0), "Nothing to do" in run(0)] == [True, True]
    with pytest.raises(UsageError, match="other inputs"):
        run(1)


def test_the_output_may_lie_inside_the_input_but_not_around_it(photos, tmp_path):
    convert(photos, photos / "shards")
    assert "Nothing to do" in str(convert(photos, photos / "shards"))
    (tmp_path / "link").symlink_to(photos)
    for output in (photos, tmp_path, tmp_path / "link"):
        with pytest.raises(UsageError, match="is or contains the input"):
            convert(photos, output, overwrite=True)


def test_a_dry_run_forecasts_and_writes_nothing(photos, tmp_path):
    command = [
        "convert",
        "images",
        photos,
        "--shard-size",
        "50kB",
        "-o",
        tmp_path / "out",
        "--json",
    ]
    forecast = json.loads(shardkit_cli(*command, "--dry-run").stdout)
    assert not (tmp_path / "out").exists()
    made = json.loads(shardkit_cli(*command).stdout)
    assert [forecast[key] for key in ("samples", "shards", "schema")] == [
        60,
        made["shards"],
        made["schema"],
    ]
    assert (forecast["bytes"], forecast["warnings"]) == (pytest.approx(made["bytes"], rel=0.1), [])
    vast = shardkit.convert(Numbers(10**12), tmp_path / "vast", shard_size="1TB", dry_run=True)
    assert "the disk is too small" in str(vast)


def test_datasets_join_unless_their_classes_differ(photos, tmp_path):
    convert(photos, tmp_path / "a")
    (photos / "red/00.jpg").unlink()
    convert(photos, tmp_path / "b", format="beton")
    both = shardkit.open([tmp_path / "a", tmp_path / "b"])
    assert len(both) == both.stats["image"]["jpegs"] == 119
    (photos / "red").rename(photos / "pink")
    convert(photos, tmp_path / "c")
    with pytest.raises(DataError, match="'classes' differ"):
        shardkit.open([tmp_path / "a", tmp_path / "c"])


def test_overwriting_spares_datasets_that_are_not_its_splits(tmp_path):
    shardkit.convert(Numbers(2), tmp_path / "data/imagenet")
    shardkit.convert({"train": Numbers(2)}, tmp_path / "elsewhere")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/train").symlink_to(tmp_path / "elsewhere/train")
    before = everything(tmp_path)
    for name in ("data", "linked"):
        with pytest.raises(UsageError, match="would not replace"):
            shardkit.convert(Numbers(1), tmp_path / name, overwrite=True)
    with pytest.raises(UsageError, match="contains the input"):
        shardkit.convert(
            shardkit.open(f"{tmp_path}/d{{a,a}}ta/*"), tmp_path / "data/imagenet", overwrite=True
        )
    assert everything(tmp_path) == before
