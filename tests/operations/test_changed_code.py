"""Conversions that are run again after a user's code, or something that it reads, has changed."""

import os
import subprocess
import sys

import pytest

import shardkit
from shardkit import Scalar, Schema, Source, UsageError

MODULE = """
import os, shardkit

def middle(number):
    return {middle}

def function(sample):
    return {{"x": sample["x"] if sample["x"] % 100 != 50 else middle(sample["x"])}}

class Mine(shardkit.Source):
    schema = shardkit.Schema(x=shardkit.Scalar())
    names = {{"a", "b", "c"}}

    def __len__(self):
        return 300

    def input_state(self, indices):
        return ["the files are unchanged"]

    def __getitem__(self, index):
        if str(index) == os.environ["FAILS_AT"]:
            raise ValueError
        return {{"x": index}}

class Inherited(Mine):
    def __getitem__(self, index):
        return function(super().__getitem__(index))
"""
SOURCES = ["Inherited()", "Mine().map(function)", "Inherited().select('x') + Mine().subset([])"]


def run(folder, source, middle, fails_at=None, **options):
    """Convert in a new process. Only the middle sample of each shard depends on `middle`."""
    (folder / "mine.py").write_text(MODULE.format(middle=middle))
    options |= {"shard_samples": 100, "workers": 1}
    program = f"from mine import *; print(shardkit.convert({source}, 'out', **{options}))"
    environment = os.environ | {"FAILS_AT": str(fails_at), "PYTHONHASHSEED": "random"}
    command = [sys.executable, "-B", "-c", program]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def middles(folder):
    return [shardkit.open(folder / "out")[index]["x"] for index in (50, 150, 250)]


@pytest.mark.parametrize("source", SOURCES)
def test_an_unfinished_run_keeps_nothing_of_other_code(tmp_path, source):
    assert "SampleError" in run(tmp_path, source, "1", fails_at=260)
    assert "Kept" not in run(tmp_path, source, "2")
    assert middles(tmp_path) == [2, 2, 2]


@pytest.mark.parametrize("source", SOURCES)
def test_the_same_code_resumes_and_says_what_cannot_be_told(tmp_path, source):
    run(tmp_path, source, "1", fails_at=260)
    summary = run(tmp_path, source, "1")
    assert ("Kept 2 shards" in summary, "fresh=True" in summary) == (True, True)


@pytest.mark.parametrize("source", SOURCES)
def test_a_finished_dataset_of_other_code_is_not_up_to_date(tmp_path, source):
    run(tmp_path, source, "1")
    assert "Nothing to do" in run(tmp_path, source, "1")
    assert "--overwrite" in run(tmp_path, source, "2")
    assert middles(tmp_path) == [1, 1, 1]


class FromEnvironment(Source):
    """What it reads is nothing that shardkit can see."""

    schema = Schema(x=Scalar())

    def __len__(self):
        return 300

    def input_state(self, indices):
        return ["unchanged"]

    def __getitem__(self, index):
        if str(index) == os.environ.get("FAILS_AT"):
            raise KeyboardInterrupt
        return {"x": int(os.environ["MIDDLE"]) if index % 100 == 50 else index}


@pytest.fixture
def convert(tmp_path, monkeypatch):
    def convert(middle, fails_at=None, **options):
        monkeypatch.setenv("MIDDLE", str(middle))
        monkeypatch.setenv("FAILS_AT", str(fails_at))
        options |= {"shard_samples": 100, "workers": 1}
        return str(shardkit.convert(FromEnvironment(), tmp_path / "out", **options))

    return convert


def test_a_fresh_start_holds_even_if_it_is_interrupted(convert, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        convert(1, fails_at=260)
    with pytest.raises(KeyboardInterrupt):
        convert(2, fails_at=160, fresh=True)
    assert "Kept 1 shard" in convert(2)
    assert middles(tmp_path) == [2, 2, 2]


def test_a_fresh_start_compares_a_finished_dataset(convert):
    convert(1)
    assert "fresh=True" in convert(1)
    assert "fresh=True" not in convert(1, fresh=True)
    with pytest.raises(UsageError, match="other inputs"):
        convert(2, fresh=True)
