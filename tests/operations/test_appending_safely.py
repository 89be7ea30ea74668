"""Appends that are killed."""

from tests.support.cli import python

EVERY_STEP = """
import itertools, os, shutil, signal, sys, shardkit
from pathlib import Path
from tests.support.sources import folder_bytes

root = Path(sys.argv[1])
out = root / "out"
os.fsync = lambda descriptor: None  # It takes time, and matters only to a power cut.
def samples(split, values):
    return [{"__key__": f"{split}{n}", "value": value} for n, value in enumerate(values)]
OLD = {"a": [0, 1, 2], "b": [3]}
NEW = {"a": [0, 10, 2, 4], "b": [3, 5], "c": [6]}
def convert(output, values, **options):
    source = {split: samples(split, each) for split, each in values.items()}
    shardkit.convert(source, output, shard_samples=2, workers=1, **options)
def held(split):
    data = shardkit.open(out / split)
    return [data.by_key(key)["value"] for key in sorted(data.keys())]

convert(root / "old", OLD)
shutil.copytree(root / "old", root / "new")
convert(root / "new", NEW, append=True, replace=True)
for last in itertools.count():
    shutil.copytree(root / "old", out)
    if not (child := os.fork()):
        steps, changes = itertools.count(), ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        def hook(event, _):
            if event in changes and next(steps) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        convert(out, NEW, append=True, replace=True)
        os._exit(0)
    was_killed = os.waitpid(child, 0)[1]
    for split in OLD:
        assert held(split) in (OLD[split], NEW[split]), (last, split)
    convert(out, NEW, append=True, replace=True)
    assert {split: held(split) for split in NEW} == NEW, last
    assert folder_bytes(out) == folder_bytes(root / "new"), last
    shutil.rmtree(out)
    if not was_killed:
        print(last)
        break
"""


def test_a_kill_at_every_step_leaves_each_split_old_or_new_and_the_next_run_finishes(tmp_path):
    assert int(python("-c", EVERY_STEP, tmp_path).stdout) > 30
