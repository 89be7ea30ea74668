"""Job arrays: parts that share a folder with no lock, and the run that commits them."""

import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

import shardkit
from recipes.demo import run as demo
from shardkit import DataError, SampleError, UsageError
from shardkit.cli.convert import convert as convert_command
from shardkit.sources import ERA5, ImageFolder
from shardkit.storage.locking import locked
from tests.support.sources import Numbers, folder_bytes
from tests.support.weather import hours, saved, weather


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    demo.make_photos(folder := tmp_path_factory.mktemp("parts") / "photos")
    return folder


def convert(source, output, **options):
    return shardkit.convert(source, output, **{"shard_samples": 7, "workers": 1} | options)


def test_parts_at_once_and_a_commit_give_the_bytes_of_one_run(photos, tmp_path):
    arguments = ["images", str(photos), "--shard-samples", "2", "--split", "train=0.8,val=0.2"]
    command = [sys.executable, "-m", "shardkit", "convert", *arguments, "-o", tmp_path / "array"]
    parts = [
        subprocess.Popen([*command, "--workers", "1", "--json", "--part", part], stdout=-1)
        for part in ("0/3", "1/3", "2/3", "2/3")
    ]
    shares = [json.loads(part.communicate(timeout=120)[0]) for part in parts]
    assert [share["shards"] for share in shares] == [10] * 4
    with pytest.raises(DataError, match="unfinished"):
        shardkit.open(tmp_path / "array/train")

    def run(output):
        options = ["--workers", "1", "--json", "-o", str(tmp_path / output)]
        return json.loads(CliRunner().invoke(convert_command, [*arguments, *options]).stdout)

    assert (run("array")["shards_kept"], run("single")["shards_kept"]) == (30, 0)
    assert folder_bytes(tmp_path / "array") == folder_bytes(tmp_path / "single")


def test_the_commit_writes_what_no_part_did_and_measures_across_shards(tmp_path, format):
    source = ERA5(saved(weather(hours(30)), tmp_path / "era5.nc"))
    share = convert(source, tmp_path / "array", format=format, part=(1, 2))
    made = convert(source, tmp_path / "array", format=format)
    assert made.to_json()["shards_kept"] == share.shards
    convert(source, tmp_path / "single", format=format)
    assert folder_bytes(tmp_path / "array") == folder_bytes(tmp_path / "single")


def test_a_part_that_failed_goes_on_from_its_shards(photos, tmp_path):
    photos = shutil.copytree(photos, tmp_path / "photos")
    convert(ImageFolder(photos), tmp_path / "single")
    bad = photos / f"{shardkit.open(tmp_path / 'single')[30]['__key__']}.jpg"
    content = bad.read_bytes()
    bad.write_bytes(content[:300])
    with pytest.raises(SampleError, match=bad.name):
        convert(ImageFolder(photos), tmp_path / "array", part=(0, 2))
    bad.write_bytes(content)
    again = convert(ImageFolder(photos), tmp_path / "array", part=(0, 2))
    assert (again.shards, again.shards_kept) == (5, 2)
    convert(ImageFolder(photos), tmp_path / "array")
    assert folder_bytes(tmp_path / "array") == folder_bytes(tmp_path / "single")


@pytest.mark.parametrize("part", [(1, 2), None])
@pytest.mark.parametrize("change", ["option", "input"])
def test_other_inputs_or_options_are_refused_until_the_plan_is_deleted(
    photos, tmp_path, change, part
):
    photos, output = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "array"
    convert(ImageFolder(photos).split({"train": 0.5, "val": 0.5}), output, part=(0, 2))
    before = folder_bytes(output)
    if change == "input":
        (photos / "red/00.jpg").rename(photos / "red/000.jpg")
    source = ImageFolder(photos).split({"train": 0.5, "val": 0.5})
    options = {"seed": 1} if change == "option" else {}
    with pytest.raises(UsageError, match="other inputs or options") as refusal:
        convert(source, output, part=part, **options)
    assert folder_bytes(output) == before

    (tmp_path / str(refusal.value).rpartition("delete ")[2]).unlink()
    convert(source, output, part=(1, 2), **options)
    convert(source, output, **options)
    convert(source, tmp_path / "single", **options)
    assert folder_bytes(output) == folder_bytes(tmp_path / "single")


def test_parts_leave_a_finished_dataset_alone_or_readable(tmp_path):
    convert(Numbers(20), tmp_path)
    before = folder_bytes(tmp_path)
    assert "Nothing to do" in str(convert(Numbers(20), tmp_path, part=(0, 2)))
    with pytest.raises(UsageError, match=r"other options \(seed\)"):
        convert(Numbers(20), tmp_path, part=(0, 2), seed=1)
    assert folder_bytes(tmp_path) == before

    for number in range(8):  # More parts than shards.
        convert(Numbers(30), tmp_path, part=(number, 8), overwrite=True)
    assert len(shardkit.open(tmp_path)) == 20
    assert convert(Numbers(30), tmp_path, overwrite=True).to_json()["shards_kept"] == 5
    assert [sample["number"] for sample in shardkit.open(tmp_path)] == list(range(30))


def test_a_part_keeps_out_of_a_locked_or_foreign_folder(tmp_path):
    lock = tmp_path / "busy/.shardkit-staging/lock"
    with locked(lock, "busy"), pytest.raises(UsageError, match="another conversion"):
        convert(Numbers(20), tmp_path / "busy", part=(0, 2))
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UsageError, match="would not replace"):
        convert(Numbers(20), tmp_path, part=(0, 2))
    assert not list(tmp_path.rglob("*.parts"))


@pytest.mark.parametrize(
    ("part", "message"),
    [((2, 2), "from 0 to 1"), ((-1, 2), "part"), ((0, 0), "count"), (3, "a number and a count")],
)
def test_a_part_that_does_not_exist_is_refused(tmp_path, part, message):
    with pytest.raises(UsageError, match=message):
        convert(Numbers(2), tmp_path / "out", part=part)
